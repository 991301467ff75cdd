//! The tenants and serial keys of the tasks that one worker is in the middle of.
//!
//! Each inline join asks about those. Reading all the tasks each time would make a chain of joins
//! take time in the square of its depth.

use crate::config::{Key, KeyMap};
use crate::raw_task::TaskRef;

/// Each key has the depth of the outermost task that has it, and the keys are in that order.
#[derive(Default)]
pub(super) struct KeyIndex {
    tenants: KeyMap<usize>,
    serial_keys: KeyMap<usize>,
}

impl KeyIndex {
    /// Makes this the index of `tasks`, of which the first `unchanged` were there the last time.
    pub(super) fn update(&mut self, tasks: &[TaskRef], unchanged: usize) {
        for keys in [&mut self.tenants, &mut self.serial_keys] {
            keys.truncate(keys.partition_point(|_, depth| *depth < unchanged));
        }
        for (depth, task) in tasks.iter().enumerate().skip(unchanged) {
            let options = task.header().options();
            if let Some(tenant) = options.tenant_key() {
                self.tenants.entry(tenant.clone()).or_insert(depth);
            }
            if let Some(key) = options.serial_key() {
                self.serial_keys.entry(key.clone()).or_insert(depth);
            }
        }
    }

    pub(super) fn has_tenant(&self, tenant: &Key) -> bool {
        self.tenants.contains_key(tenant)
    }

    pub(super) fn has_serial_key(&self, key: &Key) -> bool {
        self.serial_keys.contains_key(key)
    }
}
