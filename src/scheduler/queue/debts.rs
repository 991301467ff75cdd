//! The virtual times of tenants that were forgotten while they were ahead of the others.

use crate::config::{Key, KeyMap};

/// How many debts are kept, in about 100 KB. The largest matter most, and those are kept.
const MAX_DEBTS: usize = if cfg!(test) { 16 } else { 1024 };

#[derive(Default)]
pub(super) struct Debts(KeyMap<u128>);

impl Debts {
    /// Remembers a tenant's virtual time, if that is above the `floor` at which new tenants start.
    pub(super) fn insert(&mut self, tenant: &Key, virtual_time: u128, floor: u128) {
        if virtual_time <= floor {
            return;
        }
        if self.0.len() == MAX_DEBTS {
            let mut times = Vec::from_iter(self.0.values().copied());
            let (_, median, _) = times.select_nth_unstable(MAX_DEBTS / 2);
            self.0.retain(|_, time| *time > floor.max(*median));
        }
        self.0.insert(tenant.clone(), virtual_time);
    }

    /// The virtual time of a tenant that comes back, or 0.
    pub(super) fn take(&mut self, tenant: &Key) -> u128 {
        self.0.swap_remove(tenant).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_debt_outlasts_any_number_of_small_ones() {
        let mut debts = Debts::default();
        debts.insert(&"large".into(), 1_000_000, 0);
        (1..10_000_u32).for_each(|n| debts.insert(&n.into(), n.into(), 0));
        assert!(debts.0.len() <= MAX_DEBTS);
        assert_eq!(debts.take(&"large".into()), 1_000_000);
    }
}
