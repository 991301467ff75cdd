//! Who uses the pool: the metrics for each name and each tenant.

use std::time::Duration;

use coremax::{JoinErrorKind, Pool};

use crate::support::{Gate, bounded, finish, join, occupy, until, until_eq};

#[test]
fn outcomes_are_counted_by_name_before_the_handle_resolves() {
    let pool = bounded(1, 1).build().unwrap();
    join(pool.task(|| ()).name("read").submit()).unwrap();
    join(pool.task(|| panic!("boom")).name("write").submit()).unwrap_err();
    let _gate = occupy(&pool, 1);
    let queued = pool.task(|| ()).name("read").submit();
    join(pool.task(|| ()).name("write").submit()).unwrap_err();
    queued.cancel();

    let metrics = pool.metrics();
    let figures = metrics.by_name().iter().map(|tasks| {
        use JoinErrorKind::{Cancelled, Panicked, Rejected};
        let failed = [Cancelled, Panicked, Rejected].map(|kind| tasks.failed(kind));
        (tasks.name(), tasks.succeeded(), failed)
    });
    assert_eq!(
        Vec::from_iter(figures),
        [("read", 1, [1, 0, 0]), ("write", 0, [0, 1, 1])]
    );
}

#[test]
fn names_after_the_first_256_share_one_entry() {
    let pool = Pool::fixed(2);
    for n in (0..300).chain([0]) {
        pool.task(|| ()).name(n.to_string()).enqueue();
    }
    let metrics = finish(&pool);
    let entry = |at: usize| &metrics.by_name()[at];
    assert_eq!(metrics.by_name().len(), 257);
    assert_eq!((entry(0).name(), entry(0).succeeded()), ("0", 2));
    assert_eq!((entry(255).name(), entry(255).succeeded()), ("255", 1));
    assert_eq!((entry(256).name(), entry(256).succeeded()), ("(other)", 44));
}

#[test]
fn busy_time_never_falls_or_outruns_the_clock() {
    let start = std::time::Instant::now();
    let builder = Pool::builder().core_threads(0).max_threads(2);
    let pool = builder.keep_alive(Duration::ZERO).build().unwrap();
    let mut last = [Duration::ZERO; 2];
    for _ in 0..200 {
        let tasks = [(); 3].map(|()| pool.task(std::thread::yield_now).name("a").enqueue());
        until(|| {
            let metrics = pool.metrics();
            let now = [metrics.busy_time(), metrics.by_name()[0].busy_time()];
            assert!(now[0] >= last[0] && now[1] >= last[1]);
            assert!(now.iter().all(|time| *time <= 2 * start.elapsed()));
            assert!(metrics.longest_running() <= start.elapsed());
            last = now;
            tasks.iter().all(|task| task.is_finished())
        });
    }
}

#[test]
fn tenants_are_listed_while_they_have_tasks() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let tenants = || {
        let metrics = pool.metrics();
        let tenants = metrics.tenants().iter();
        let mut tenants =
            Vec::from_iter(tenants.map(|t| (t.key().to_string(), t.running(), t.queued())));
        tenants.sort();
        tenants
    };
    pool.set_tenant("idle", coremax::TenantLimits::new().weight(2));
    for _ in 0..2 {
        pool.task(gate.wait()).tenant("a").enqueue();
    }
    gate.await_arrivals(2);
    for tenant in ["a", "b", "b"] {
        pool.task(|| ()).tenant(tenant).enqueue();
    }
    pool.enqueue(|| ());
    assert_eq!(tenants(), [("a".into(), 2, 1), ("b".into(), 0, 2)]);
    gate.open();
    until_eq(tenants, Vec::new());
}
