//! Replays runs of the JDK's and Tomcat's pools. `tests/data/README.md` has the format.

use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use coremax::{
    CancelOutcome, CancelToken, Growth, JoinHandle, Pool, Queue, RejectionPolicy, State,
    cancellable,
};

use crate::support::{Gate, HOUR, finish, until_eq};

enum Progress {
    NotStarted,
    Running(CancelToken),
    Returned,
    RanOnCaller,
}

struct Tracked {
    progress: Arc<Mutex<Progress>>,
    gate: Gate,
    handle: JoinHandle<()>,
}

impl Tracked {
    fn submit(pool: &Pool) -> Tracked {
        let (progress, gate) = (Arc::new(Mutex::new(Progress::NotStarted)), Gate::default());
        let (shared, wait, caller) = (Arc::clone(&progress), gate.wait(), thread::current().id());
        let handle = pool.submit(cancellable(move |token| {
            let set = |progress| *shared.lock().unwrap() = progress;
            if thread::current().id() == caller {
                return set(Progress::RanOnCaller);
            }
            set(Progress::Running(token.clone()));
            wait();
            set(Progress::Returned);
        }));
        Tracked {
            progress,
            gate,
            handle,
        }
    }

    fn letter(&self) -> char {
        match (&*self.progress.lock().unwrap(), self.handle.is_finished()) {
            (Progress::NotStarted, false) => 'Q',
            (Progress::NotStarted, true) => 'X',
            (Progress::Running(token), _) if token.is_cancelled() => 'I',
            (Progress::Running(_), _) | (_, false) => 'R',
            (Progress::Returned, true) => 'D',
            (Progress::RanOnCaller, true) => 'C',
        }
    }
}

fn build(header: &str) -> Pool {
    let ["pool", _seed, growth, core, max, queue, policy] = words(header)[..] else {
        panic!("bad header: {header}");
    };
    Pool::builder()
        .core_threads(number(core))
        .max_threads(number(max))
        .keep_alive(HOUR)
        .growth(match growth {
            "queue_first" => Growth::QueueFirst,
            "threads_first" => Growth::ThreadsFirst,
            _ => panic!("bad growth: {header}"),
        })
        .queue(match queue {
            "unbounded" => Queue::Unbounded,
            capacity => Queue::Bounded(number(capacity)),
        })
        .rejection(match policy {
            "abort" => RejectionPolicy::Abort,
            "caller_runs" => RejectionPolicy::CallerRuns,
            "discard" => RejectionPolicy::Discard,
            "discard_oldest" => RejectionPolicy::DiscardOldest,
            _ => panic!("bad policy: {header}"),
        })
        .build()
        .unwrap()
}

fn observe(pool: &Pool, tasks: &[Tracked]) -> String {
    let phase = match pool.state() {
        State::Running => "running",
        State::Terminated => "terminated",
        _ => "closed",
    };
    let letters: String = tasks.iter().map(Tracked::letter).collect();
    let metrics = pool.metrics();
    // An interrupted task's handle resolves early, so only this shows that its worker is free.
    let busy = letters.matches(['R', 'I']).count();
    let settling = if metrics.active() == busy {
        ""
    } else {
        " (settling)"
    };
    let letters = if letters.is_empty() { "-" } else { &letters };
    format!(
        "{phase} {} {} {letters}{settling}",
        metrics.threads(),
        metrics.largest_threads()
    )
}

fn replay(scenario: &str) {
    let (header, steps) = scenario.split_once('\n').unwrap();
    let (pool, mut tasks) = (build(header), Vec::new());
    for line in steps.lines() {
        let (step, expected) = line.split_once(" | ").unwrap();
        match words(step)[..] {
            ["submit"] => tasks.push(Tracked::submit(&pool)),
            ["finish", task] => tasks[number(task)].gate.open(),
            ["cancel", task] => {
                assert_eq!(
                    tasks[number(task)].handle.cancel(),
                    CancelOutcome::BeforeStart
                );
            }
            ["resize", core, max] => pool.resize(number(core), number(max)).unwrap(),
            ["prestart_all"] => _ = pool.prestart_all().unwrap(),
            ["shutdown"] => _ = pool.shutdown(),
            ["shutdown_now", count] => assert_eq!(pool.shutdown_now().len(), number(count)),
            _ => panic!("bad step: {line}"),
        }
        until_eq(
            || (header, step, observe(&pool, &tasks)),
            (header, step, expected.to_owned()),
        );
    }
    drop(tasks);
    finish(&pool);
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn number(word: &str) -> usize {
    word.parse().unwrap()
}

#[test]
fn every_recorded_scenario_agrees_at_every_step() {
    let recorded = include_str!("../data/pools.txt");
    let extra = env::var_os("COREMAX_TRACES").map(|path| fs::read_to_string(path).unwrap());
    let replay_all = |text: &str| {
        text.replace("\r\n", "\n")
            .trim()
            .split("\n\n")
            .map(replay)
            .count()
    };
    assert_eq!(replay_all(recorded), 200);
    extra.as_deref().map(replay_all);
}
