//! `dump`, `Pool::all`, and the warning of a stall. Its exact times are tested on a manual clock.

use std::io::Read;

use coremax::{Dump, Pool, RejectionPolicy, TaskOptions, WaitingFor, cancellable};

use crate::support::*;

fn waiting(dump: &Dump) -> Vec<(Option<String>, usize)> {
    let groups = dump.waiting().iter();
    Vec::from_iter(groups.map(|group| (group.name().map(String::from), group.count())))
}

fn waits(pool: &Pool) -> Vec<Option<WaitingFor>> {
    let dump = pool.dump();
    Vec::from_iter(
        dump.running()
            .iter()
            .map(|task| task.waiting_for().cloned()),
    )
}

#[test]
fn a_running_task_is_described_in_full_also_after_its_cancel() {
    let (logs, gate) = (Logs::default(), Gate::default());
    let _subscriber = logs.install();
    let pool = Pool::builder().name("password-hashing").max_threads(1);
    let pool = pool.build().unwrap();
    let task = pool
        .task(gate.wait())
        .name("export")
        .tenant("acme")
        .serial(7);
    let handle = tracing::info_span!("checkout").in_scope(|| task.enqueue());
    gate.await_arrivals(1);
    assert!(!pool.dump().running()[0].is_cancelled());
    handle.cancel();

    let dump = pool.dump();
    let [running] = dump.running() else {
        panic!("{dump}")
    };
    let task = running.task();
    assert!(running.is_cancelled() && running.waiting_for().is_none());
    assert_eq!((task.id(), task.span()), (handle.id(), Some("checkout")));
    assert_eq!(task.location().file(), file!());
    let facts = r#"span "checkout", tenant "acme", key "7", has run for"#;
    let line = running.to_string();
    assert!(
        line.contains(facts) && line.ends_with("cancelled"),
        "{line}"
    );
    if cfg!(target_os = "linux") {
        assert_eq!(running.thread_name(), "password-hash-1");
        let comm = format!("/proc/self/task/{}/comm", running.thread_id().unwrap());
        assert_eq!(std::fs::read_to_string(comm).unwrap(), "password-hash-1\n");
    }
}

#[test]
fn every_kind_of_waiting_task_is_counted_once_and_the_largest_group_is_first() {
    let pool = bounded(1, 9_000).build().unwrap();
    let gate = occupy(&pool, 1);
    let named = |name| pool.with(TaskOptions::new().name(name));
    for n in 0..2_000 {
        named("ranked").task(|| ()).priority(n % 7).enqueue();
    }
    for n in 0..1_500 {
        named("tenants").task(|| ()).tenant(n % 600).enqueue();
    }
    for n in 0..1_000 {
        named("keys").task(|| ()).serial(n % 3).enqueue();
    }
    (0..7_000).for_each(|_| _ = named("plain").enqueue(|| ()));
    let (reserve, line) = (pending(named("permit").reserve()), line!());
    pool.schedule(HOUR, || ());
    assert!(pool.metrics().waiting_for_room() > 1_000);

    let dump = pool.dump();
    let expected = [
        ("plain", 7_000),
        ("ranked", 2_000),
        ("tenants", 1_500),
        ("keys", 1_000),
        ("permit", 1),
    ];
    assert_eq!(
        waiting(&dump),
        expected.map(|(name, count)| (Some(name.into()), count))
    );
    let [plain, ranked, .., permit] = dump.waiting() else {
        unreachable!()
    };
    assert!(ranked.longest_wait() > plain.longest_wait());
    assert_eq!(
        (permit.location().file(), permit.location().line()),
        (file!(), line)
    );
    drop((reserve, gate));
}

#[test]
fn the_report_fits_on_a_screen_and_users_text_starts_no_line() {
    const FORGED: &str = "x\nFORGED\rFORGED\u{2028}FORGED\u{1b}[2J";
    let pool = Pool::builder()
        .name(FORGED)
        .max_threads(60)
        .build()
        .unwrap();
    let crowd = occupy(&pool, 59);
    let odd = pool.task(crowd.wait()).name(FORGED).tenant(FORGED);
    odd.serial("k".repeat(100_000)).enqueue();
    crowd.await_arrivals(60);
    for n in 0..500 {
        pool.task(|| ()).name(format!("{FORGED}{n}")).enqueue();
    }
    let report = pool.dump().to_string();
    assert!(
        report.lines().count() < 24 && report.len() < 3_000,
        "{report}"
    );
    assert!(!report.contains(['\r', '\u{2028}', '\u{1b}']) && !report.contains("\nFORGED"));
    for part in [
        "60 running",
        "and 58 more like it",
        "key \"kkk",
        "500 waiting",
        "and 490 others",
    ] {
        assert!(report.contains(part), "no {part} in {report}");
    }
}

#[test]
fn a_wait_is_shown_only_while_it_lasts() {
    let (pool, other, gate) = (Pool::fixed(1), Pool::fixed(1), Gate::default());
    let (near, far) = tokio::io::duplex(1);
    let (busy, wait) = (occupy(&other, 1), gate.wait());
    let joined = other.enqueue(|| ());
    let id = joined.id();
    pool.enqueue(cancellable(move |token| {
        assert_eq!(token.blocking_io(near).read(&mut [0]).unwrap(), 0);
        joined.blocking_join().unwrap();
        wait();
    }));
    until_eq(|| waits(&pool), vec![Some(WaitingFor::BlockingIo)]);
    drop(far);
    until(|| matches!(waits(&pool)[..], [Some(WaitingFor::Task { id: other, .. })] if other == id));
    busy.open();
    gate.await_arrivals(1);
    assert_eq!(waits(&pool), [None]);
}

#[test]
fn a_task_that_has_given_up_on_another_is_not_waiting() {
    let (pool, other, gate) = (Pool::fixed(2), Pool::fixed(1), Gate::default());
    let _busy = occupy(&other, 1);
    let (dropped, wait) = (other.enqueue(|| ()), gate.wait());
    pool.enqueue(move || (drop(pending(dropped)), wait()));
    let (kept, wait) = (other.enqueue(|| ()), gate.wait());
    pool.enqueue(move || (kept.blocking_join_timeout(SOON), wait()));
    gate.await_arrivals(2);
    assert_eq!(waits(&pool), [None, None]);
}

#[test]
fn a_task_waits_for_the_one_that_runs_inside_it() {
    let pool = Pool::fixed(1);
    let [outer, inner] = [pool.clone(), pool.clone()];
    let dump = join(pool.enqueue(move || outer.enqueue(move || inner.dump()).blocking_join()));
    let dump = dump.unwrap().unwrap();
    let [outer, inner] = dump.running() else {
        panic!("{dump}")
    };
    let inner = inner.task().id();
    assert!(matches!(outer.waiting_for(), Some(WaitingFor::Task { id, .. }) if *id == inner));
}

#[cfg(target_os = "linux")]
#[test]
fn a_task_that_its_caller_runs_has_the_callers_thread() {
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::CallerRuns)
        .build()
        .unwrap();
    let (_busy, inner) = (occupy(&pool, 1), pool.clone());
    let dump = join(pool.submit(move || inner.dump())).unwrap();
    assert_eq!(dump.running()[1].thread_name(), &thread_name()[..15]);
}

#[cfg(feature = "serde")]
#[test]
fn a_dump_can_be_serialized() {
    let pool = Pool::builder().name("db").max_threads(1).build().unwrap();
    let db = coremax::WorkerLocal::new(|| Ok::<_, ()>(()), |_| true);
    let _lease = resolve(pool.with(TaskOptions::new().tenant("a\"b")).lease(&db));
    let (_, line) = (pool.task(|| ()).name("query").enqueue(), line!());
    until_eq(|| waits(&pool), vec![Some(WaitingFor::LeaseCaller)]);
    let dump = serde_json::to_value(pool.dump()).unwrap();
    assert_eq!(dump["pool"], "db");
    assert_eq!(dump["running"][0]["tenant"], "a\"b");
    assert_eq!(dump["running"][0]["waiting_for"]["kind"], "lease_caller");
    assert_eq!(dump["waiting"][0]["count"], 1);
    let site = dump["waiting"][0]["location"].as_str().unwrap();
    assert!(site.starts_with(&format!("{}:{line}:", file!())), "{site}");
    assert!(
        toml::to_string(&pool.dump())
            .unwrap()
            .contains("name = \"query\"")
    );
}

#[test]
fn debug_shows_the_threads_and_the_backlog() {
    let pool = bounded(2, 3).build().unwrap();
    let _busy = occupy(&pool, 2);
    (0..7).for_each(|_| _ = pool.enqueue(|| ()));
    let shown = format!("{pool:?}");
    assert!(
        shown.contains("threads: 2, max_threads: 2, queued: 3, waiting_for_room: 4"),
        "{shown}"
    );
}

#[test]
fn a_slow_task_and_a_refusal_are_reported_with_the_span() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = bounded(1, 0)
        .on_slow_task(SOON, |_| ())
        .report_rejections(HOUR);
    let pool = pool.build().unwrap();
    let gate = tracing::info_span!("checkout").in_scope(|| occupy(&pool, 1));
    pool.execute(|| ()).unwrap_err();
    until_eq(|| logs.lines_with("still running").len(), 1);
    let described = pool.dump().running()[0].task().to_string();
    let (described, _) = described.split_once("has run for").unwrap();
    assert!(described.contains("span \"checkout\""));
    gate.open();
    finish(&pool);
    for message in ["still running", "has ended", "refusing tasks"] {
        assert!(logs.lines_with(message)[0].contains(described), "{message}");
    }
}

#[test]
fn the_runtimes_pool_warns_of_tasks_that_tokio_holds_back() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .build();
    let runtime = runtime.unwrap();
    let (_entered, gate) = (runtime.enter(), Gate::default());
    coremax::task::spawn_blocking(gate.wait());
    gate.await_arrivals(1);
    let (_, line) = (coremax::task::spawn_blocking(|| ()), line!());
    until(|| {
        std::thread::park_timeout(SOON);
        logs.lines_with(&format!("  1 from {}:{line}:", file!()))
            .len()
            == 1
    });
}
