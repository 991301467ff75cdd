//! One thread's random steps.

use std::thread;
use std::time::Duration;

use coremax::{JoinErrorKind, JoinHandle, Pool, TaskOptions};
use fastrand::Rng;
use futures::FutureExt;

use crate::sharing::{self, Label};
use crate::support::{Counter, OnDrop, join, resolve};
use crate::tasks::{Chaos, Probe, verify};
use crate::{Books, MAX_WORKERS, batches, brief, leases, panic_quietly, streams};

const STEPS: usize = 60;

#[derive(PartialEq)]
enum Entry {
    Now,
    Scheduled,
    /// `enqueue` has accepted it.
    Kept,
}

struct Submitted(JoinHandle<OnDrop>, Probe, Entry);

/// Takes random steps, and returns the run counts of the tasks that are said never to have begun.
pub fn drive(
    pool: &Pool,
    local: &leases::Local,
    mut rng: Rng,
    books: &Books,
    driver: usize,
    is_shared: bool,
) -> Vec<Counter> {
    let (mut handles, mut lazy, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    let mut never_started = Vec::new();
    for step in 0..STEPS {
        let (chaos, probe) = Chaos::new(pool, rng.fork(), books);
        let timeout = if rng.u8(..3) == 0 {
            brief(&mut rng)
        } else {
            Duration::MAX
        };
        let priority = rng.i32(-1..=1);
        let label = Label::random(&mut rng, is_shared, driver, step);
        let labelled = pool.with(label.add_to(TaskOptions::new()));
        let task = |chaos| {
            let labelled = if is_shared { &labelled } else { pool };
            labelled
                .task(label.watch(chaos, books))
                .priority(priority)
                .timeout(timeout)
        };
        let view = labelled.with(TaskOptions::new().priority(priority).timeout(timeout));
        let either = if rng.bool() { pool } else { &view };
        let now = |handle| Submitted(handle, probe.clone(), Entry::Now);
        match rng.u8(..137) {
            0..30 => handles.push(now(task(chaos).submit())),
            30..36 => handles.extend(task(chaos).try_submit().ok().map(now)),
            36..46 => {
                let handle = view.task(chaos).schedule(brief(&mut rng));
                handles.push(Submitted(handle, probe, Entry::Scheduled));
            }
            46..56 => {
                let mut run = task(chaos).run();
                lazy.extend((&mut run).now_or_never().is_none().then_some((run, probe)));
            }
            56..60 => {
                let permit = either.reserve().now_or_never().and_then(Result::ok);
                handles.extend(permit.map(|permit| now(permit.submit(chaos))));
            }
            60..62 => {
                _ = pool
                    .invoke_all_timeout([chaos], brief(&mut rng))
                    .now_or_never()
            }
            62..65 => jobs.push(periodic(either, timeout, &mut rng, books)),
            65..78 => _ = rng.choice(&handles).map(|task| task.0.cancel()),
            78..80 => _ = rng.choice(&jobs).map(JoinHandle::cancel),
            80..84 => drop(lazy.pop()),
            84..90 => _ = pool.resize(rng.usize(..=2), rng.usize(2..=MAX_WORKERS)),
            90..92 => _ = pool.prestart_all(),
            92 if rng.u8(..6) == 0 => _ = pool.shutdown(),
            93 if rng.u8(..6) == 0 => {
                books.stops.add();
                let unstarted = pool.shutdown_now().into_iter();
                unstarted.filter(|_| rng.bool()).for_each(|task| task.run());
            }
            94..97 => thread::sleep(brief(&mut rng)),
            100..112 => {
                let handle = view.enqueue(label.watch(chaos, books));
                let entry = if handle.is_finished() {
                    Entry::Now
                } else {
                    Entry::Kept
                };
                handles.push(Submitted(handle, probe, entry));
            }
            112..117 => {
                let cancelled = handles.last().filter(|task| task.0.cancel_if_unstarted());
                never_started.extend(cancelled.map(|task| task.1.runs.clone()));
            }
            117 => _ = rng.choice(&jobs).map(JoinHandle::cancel_if_unstarted),
            118..120 => rng.choice(&handles).into_iter().for_each(await_stop),
            120 => await_idle(pool, &handles),
            121 => {
                let (more, probes): (Vec<_>, Vec<_>) =
                    (0..4).map(|_| Chaos::new(pool, rng.fork(), books)).unzip();
                for (outcome, probe) in resolve(view.invoke_all(more)).into_iter().zip(probes) {
                    verify(outcome, probe.runs, &mut never_started);
                }
            }
            122..124 => _ = resolve(leases::transact(&view, local, rng.fork(), books)),
            124..126 => resolve(streams::consume(&view, rng.fork(), books)),
            126..130 if is_shared => sharing::change_tenant(pool, &mut rng),
            130..134 => sharing::reconfigure(pool, &mut rng),
            134..137 => batches::race(&view, rng.fork(), books),
            _ => assert!(pool.metrics().threads() <= MAX_WORKERS),
        }
    }

    // With no shutdown to flush them out, so a stranded task or a lost wake-up is a hang.
    for Submitted(handle, probe, entry) in handles {
        let outcome = if rng.bool() {
            resolve(handle)
        } else {
            join(handle)
        };
        if let (Err(error), Entry::Kept) = (&outcome, entry) {
            let may_be_stopped = books.stops.get() > 0;
            assert_ne!(error.kind(), JoinErrorKind::Discarded);
            assert!(error.kind() != JoinErrorKind::Shutdown || may_be_stopped);
        }
        verify(outcome, probe.runs, &mut never_started);
    }
    for (run, probe) in lazy {
        verify(resolve(run), probe.runs, &mut never_started);
    }
    for job in jobs {
        resolve(job.stopped());
        assert!(job.is_finished());
    }
    never_started
}

fn periodic(pool: &Pool, timeout: Duration, rng: &mut Rng, books: &Books) -> JoinHandle<()> {
    let (capture, runs) = (books.capture(), Counter::default());
    let period = brief(rng) + Duration::from_nanos(1);
    let job = pool.schedule_at_fixed_rate(brief(rng), period, move |tick| {
        match (runs.add(), &capture).0 {
            2 => panic_quietly(),
            4 => tick.stop(),
            _ => {}
        }
    });
    job.timeout(timeout)
        .continue_after_panic(rng.bool())
        .start()
}

fn await_stop(Submitted(handle, probe, _): &Submitted) {
    resolve(handle.stopped());
    assert!(
        probe.ends.get() == 1 && handle.is_finished(),
        "it has not stopped"
    );
}

fn await_idle(pool: &Pool, handles: &[Submitted]) {
    resolve(pool.idle());
    for Submitted(_, probe, entry) in handles {
        let is_running = probe.runs.get() > probe.ends.get();
        // Another driver may be running a task that `shutdown_now` handed back.
        let is_excused = *entry == Entry::Scheduled || pool.is_shutdown();
        assert!(!is_running || is_excused, "the pool was not idle");
    }
}
