//! The list of the process's pools.

use coremax::Pool;
use tokio::runtime::{Builder, Runtime};

use crate::alone;

fn names() -> Vec<String> {
    let mut names = Vec::from_iter(Pool::all().iter().map(|pool| pool.name().to_owned()));
    names.sort();
    names
}

/// A runtime that has run `tasks` tasks, as one of actix's workers would have.
fn runtime(tasks: usize) -> Runtime {
    let runtime = Builder::new_current_thread().build().unwrap();
    for _ in 0..tasks {
        let task = async { coremax::task::spawn_blocking(|| ()).await };
        runtime.block_on(task).unwrap();
    }
    runtime
}

#[test]
fn a_pool_is_listed_once_until_it_is_dropped() {
    alone(|| {
        let db = Pool::builder().name("db").build().unwrap();
        let (view, handle) = (db.with(coremax::TaskOptions::new()), db.submit(|| ()));
        let runtimes = [runtime(1), runtime(1)];
        assert_eq!(names(), ["db", "tokio", "tokio"]);
        drop((db, runtimes));
        assert_eq!(names(), ["db"]);
        drop(view);
        assert!(names().is_empty() && handle.is_finished());
    });
}

#[cfg(feature = "prometheus")]
#[test]
fn a_collector_of_all_tells_the_pools_of_one_name_apart() {
    alone(|| {
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(coremax::prometheus::PoolCollector::all()));
        let succeeded = || {
            let mut page = String::new();
            prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
            let series = page
                .lines()
                .filter_map(|line| line.strip_prefix("coremax_tasks_succeeded_total"));
            Vec::from_iter(series.map(String::from))
        };
        let [first, _second] = [runtime(1), runtime(2)];
        let both = [
            r#"{pool="tokio",pool_id="0"} 1"#,
            r#"{pool="tokio",pool_id="1"} 2"#,
        ];
        assert_eq!(succeeded(), both);
        drop(first);
        assert_eq!(succeeded(), both[1..]);
    });
}
