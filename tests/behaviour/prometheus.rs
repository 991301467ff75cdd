//! The collector.

use std::io::Write;
use std::process::{Command, Stdio};

use coremax::Pool;
use coremax::prometheus::PoolCollector;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;

use crate::support::{finish, join, occupy, until};

const AWKWARD_NAME: &str = "a \"quoted\"\nback\\slash} 1";

fn named(name: &str) -> Pool {
    Pool::builder().name(name).core_threads(1).build().unwrap()
}

fn scraper(pools: &[&Pool]) -> impl Fn() -> String + use<> {
    let (collector, mut registry) = (PoolCollector::new(), Registry::default());
    pools.iter().for_each(|pool| collector.add(pool).unwrap());
    registry.register_collector(Box::new(collector));
    move || {
        let mut page = String::new();
        encode(&mut page, &registry).unwrap();
        page
    }
}

#[test]
fn pools_are_read_at_each_scrape_and_told_apart_by_label() {
    let (db, awkward) = (named("db"), named(AWKWARD_NAME));
    let scrape = scraper(&[&db, &awkward]);
    assert!(scrape().contains("coremax_threads{pool=\"db\"} 0\n"));
    join(db.submit(|| panic!("boom"))).unwrap_err();
    let _gate = occupy(&awkward, 1);
    let page = scrape();
    for line in [
        r#"coremax_threads{pool="db"} 1"#,
        r#"coremax_tasks_failed_total{pool="db",kind="panicked"} 1"#,
        r#"coremax_run_time_seconds_bucket{le="+Inf",pool="db"} 1"#,
        r#"coremax_run_time_seconds_count{pool="db"} 1"#,
        r#"coremax_active_threads{pool="a \"quoted\"\nback\\slash} 1"} 1"#,
    ] {
        assert!(
            page.lines().any(|found| found == line),
            "no {line} in\n{page}"
        );
    }
}

#[test]
fn a_stuck_task_and_the_tasks_behind_it_show_in_a_scrape() {
    let pool = named("db");
    let scrape = scraper(&[&pool]);
    let value = |series: &str| {
        let (page, start) = (scrape(), format!("coremax_{series}{{pool=\"db\"}} "));
        let value = page.lines().find_map(|line| line.strip_prefix(&start));
        value.expect(series).parse::<f64>().unwrap()
    };
    let _gate = occupy(&pool, 1);
    let queued = pool.task(|| ()).tenant("secret").submit();
    until(|| value("longest_waiting_seconds") > 0.0);
    until(|| value("longest_running_seconds") > 0.0);
    assert!(value("busy_seconds_total") > 0.0);
    assert_eq!((value("thread_limit"), value("tenants")), (1.0, 1.0));
    assert!(!scrape().contains("secret"));
    queued.cancel();
    assert_eq!(value("abandoned_wait_seconds_count"), 1.0);
}

#[test]
fn task_names_are_escaped_and_capped() {
    let pool = named("db");
    pool.task(|| ()).name(AWKWARD_NAME).enqueue();
    for n in 0..300 {
        pool.task(|| ()).name(n.to_string()).enqueue();
    }
    finish(&pool);
    let page = scraper(&[&pool])();
    let start = "coremax_named_tasks_succeeded_total{pool=\"db\",task=";
    let series = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix(start)));
    assert_eq!(series.len(), 257);
    assert_eq!(series[0], r#""a \"quoted\"\nback\\slash} 1"} 1"#);
    assert_eq!(series[256], r#""(other)"} 45"#);
}

#[test]
fn the_collector_does_not_keep_a_pool_alive() {
    let pool = named("db");
    let scrape = scraper(&[&pool]);
    join(pool.submit(|| ())).unwrap();
    drop(pool);
    until(|| !scrape().contains("pool="));
}

#[test]
fn a_name_can_be_reused_only_after_shutdown() {
    let (collector, old, new) = (PoolCollector::new(), named("db"), named("db"));
    collector.add(&old).unwrap();
    assert!(
        collector
            .add(&new)
            .unwrap_err()
            .to_string()
            .contains("Builder::name")
    );
    old.shutdown();
    collector.add(&new).unwrap();
}

#[test]
#[ignore = "needs Python's prometheus_client; .ci/run installs it"]
fn the_reference_parser_reads_the_page() {
    const SCRIPT: &str = "
import sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
for family in parse(sys.stdin.read()):
    for sample in family.samples:
        if sample.name == 'coremax_queue_wait_seconds_count':
            print(sample.labels['pool'], int(sample.value), sep='=', end=';')
        if sample.name == 'coremax_named_tasks_succeeded_total':
            named = f\"{sample.labels['task']}={int(sample.value)}\"
            assert named == sys.argv[1] + '=3', named
assert named
";
    let (db, awkward) = (named("db"), named(AWKWARD_NAME));
    (0..3).for_each(|_| join(awkward.task(|| ()).name(AWKWARD_NAME).submit()).unwrap());
    let mut python = Command::new("python3");
    python
        .args(["-c", SCRIPT, AWKWARD_NAME])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut python = python.spawn().unwrap();
    python
        .stdin
        .take()
        .unwrap()
        .write_all(scraper(&[&db, &awkward])().as_bytes())
        .unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!("db=0;{AWKWARD_NAME}=3;")
    );
}

#[test]
fn a_terminated_pool_is_exported_until_it_is_dropped_whatever_handles_live() {
    let pool = named("db");
    let scrape = scraper(&[&pool]);
    let (_handle, _termination) = (pool.submit(|| ()), pool.await_termination());
    finish(&pool);
    assert!(scrape().contains("pool=\"db\""));
    drop(pool);
    assert!(!scrape().contains("pool="));
}

#[tokio::test]
async fn a_dropped_pool_is_exported_until_it_has_terminated() {
    let pool = named("db");
    let scrape = scraper(&[&pool]);
    let (gate, _handle) = (occupy(&pool, 1), pool.submit(|| ()));
    drop(pool);
    assert!(scrape().contains("pool=\"db\""));
    gate.open();
    until(|| !scrape().contains("pool="));
}

#[test]
fn many_pools_can_be_added_and_keep_their_order() {
    let adding = std::thread::spawn(|| {
        let collector = PoolCollector::new();
        let pools = Vec::from_iter((0..60_000).map(|n| named(&n.to_string())));
        pools.iter().for_each(|pool| collector.add(pool).unwrap());
        let names = Vec::from_iter(pools.iter().map(Pool::name));
        assert!(format!("{collector:?}") == format!("PoolCollector {{ pools: {names:?} }}"));
    });
    until(|| adding.is_finished());
    adding.join().unwrap();
}
