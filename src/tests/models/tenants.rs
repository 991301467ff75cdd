//! A tenant's cap against a cancel and a change of its limits.

use super::*;
use crate::{TaskOptions, TenantLimits};

const TENANT: &str = "tenant";

fn cap(threads: usize) -> TenantLimits {
    TenantLimits::new().max_running(threads)
}

#[test]
fn a_cap_holds_and_strands_nothing_when_it_is_raised_during_a_cancel() {
    let builder = || workers::<3>().tenant_defaults(cap(1));
    check(builder, &["held task released"], |pool| {
        // How many tasks are running, and the most that may be.
        let counts = Arc::new(Mutex::new((0, 1)));
        let is_passed = Arc::new(Mutex::new(false));
        let view = pool.with(TaskOptions::new().tenant(TENANT));
        let [first, second, third] = [(); 3].map(|()| {
            let (counts, is_passed) = (Arc::clone(&counts), Arc::clone(&is_passed));
            view.submit(move || {
                let (running, allowed) = {
                    let mut counts = counts.lock();
                    counts.0 += 1;
                    *counts
                };
                *is_passed.lock() |= running > allowed;
                counts.lock().0 -= 1;
            })
        });
        let raiser = race(pool, move |pool| {
            counts.lock().1 = 2;
            pool.set_tenant(TENANT, cap(2));
            pool.reset_tenant(TENANT);
        });
        first.cancel();
        second.blocking_join().unwrap();
        third.blocking_join().unwrap();
        raiser.join().unwrap();
        assert!(!*is_passed.lock());
    });
}
