//! When a pool warns of a stall, on a clock that only the test moves.

use std::time::Duration;

use super::support::{Gate, Logs, finish, occupy, until, until_eq};
use crate::{Builder, Pool};

/// The time between two looks under the default limit.
const LOOK: Duration = Duration::from_millis(250);

struct Watched {
    pool: Pool,
    logs: Logs,
}

impl Watched {
    fn new(builder: Builder) -> Watched {
        let logs = Logs::default();
        let _subscriber = logs.install();
        let pool = builder.manual_clock().build().unwrap();
        Watched { pool, logs }
    }

    /// Moves the clock on, and lets the pool look and log on the way.
    fn pass(&self, seconds: u64) {
        let executor = self.pool.executor();
        for _ in 0..Duration::from_secs(seconds).div_duration_f32(LOOK) as u32 {
            executor.advance(LOOK);
            until(|| executor.next_stall_look() > executor.clock.now());
        }
    }

    /// How many warnings and how many recoveries have been logged.
    fn lines(&self) -> [usize; 2] {
        ["none has started", "moving again"].map(|text| self.logs.lines_with(text).len())
    }

    /// `lines`, once the pool has logged all that it ever will.
    fn final_lines(&self) -> [usize; 2] {
        finish(&self.pool);
        self.lines()
    }
}

fn one_thread() -> Watched {
    Watched::new(Pool::builder().max_threads(1))
}

#[test]
fn each_stall_is_one_warning_and_one_line_at_its_end() {
    let watched = one_thread();
    for stall in 1..=2 {
        let gate = occupy(&watched.pool, 1);
        let leaves = watched.pool.enqueue(|| ());
        watched.pass(6);
        until_eq(|| watched.lines(), [stall, stall - 1]);
        leaves.cancel();
        watched.pass(2);
        watched.pool.enqueue(|| ());
        watched.pass(20);
        gate.open();
        until(|| watched.pool.executor().is_at_rest());
        watched.pass(1);
        until_eq(|| watched.lines(), [stall, stall]);
        assert!(!watched.pool.executor().is_watching_for_stall());
    }
    assert_eq!(watched.final_lines(), [2, 2]);
    assert_eq!(watched.logs.lines_with("started for 5.0s").len(), 2);
}

#[test]
fn a_pool_that_is_busy_but_moving_logs_nothing() {
    let watched = one_thread();
    let gates = [(); 10].map(|()| Gate::default());
    gates
        .iter()
        .for_each(|gate| _ = watched.pool.enqueue(gate.wait()));
    for gate in gates {
        gate.await_arrivals(1);
        watched.pass(4);
    }
    assert_eq!(watched.final_lines(), [0, 0]);
}

#[test]
fn a_long_task_that_holds_up_no_other_is_not_even_watched() {
    let watched = one_thread();
    let gate = occupy(&watched.pool, 1);
    watched.pool.schedule(Duration::from_secs(3600), || ());
    assert!(!watched.pool.executor().is_watching_for_stall());
    watched.pass(60);
    watched.pool.enqueue(|| ());
    watched.pass(4);
    gate.open();
    assert_eq!(watched.final_lines(), [0, 0]);
}

#[test]
fn callers_who_give_up_at_once_do_not_hide_a_stall_unless_they_are_rare() {
    for (pause, warnings) in [(1, 1), (6, 0)] {
        let watched = one_thread();
        let gate = occupy(&watched.pool, 1);
        for _ in 0..8 {
            watched.pool.enqueue(|| ()).cancel();
            watched.pass(pause);
        }
        until_eq(|| watched.lines()[0], warnings);
        gate.open();
        assert_eq!(watched.final_lines()[0], warnings);
    }
}

#[test]
fn a_task_that_waits_for_its_key_or_for_room_counts() {
    let keyed = Watched::new(Pool::builder().max_threads(4));
    let gate = Gate::default();
    keyed.pool.task(gate.wait()).serial(1).enqueue();
    gate.await_arrivals(1);
    keyed.pool.task(|| ()).serial(1).enqueue();
    let full = Watched::new(super::support::bounded(1, 0));
    let _busy = occupy(&full.pool, 1);
    let _caller = super::support::pending(full.pool.reserve());
    for watched in [&keyed, &full] {
        watched.pass(6);
        until_eq(|| watched.lines(), [1, 0]);
    }
    gate.open();
}

#[test]
fn the_limit_can_be_changed_or_lifted() {
    for (limit, warnings) in [(Duration::from_secs(30), [0, 1]), (Duration::MAX, [0, 0])] {
        let watched = Watched::new(Pool::builder().max_threads(1).warn_when_stalled(limit));
        let gate = occupy(&watched.pool, 1);
        watched.pool.enqueue(|| ());
        watched.pass(29);
        assert_eq!(watched.lines()[0], warnings[0]);
        watched.pass(2);
        until_eq(|| watched.lines()[0], warnings[1]);
        assert_eq!(
            watched.pool.executor().is_watching_for_stall(),
            limit != Duration::MAX
        );
        gate.open();
    }
}

#[test]
fn a_page_of_a_dump_is_as_short_for_a_long_queue_as_for_a_short_one() {
    let longest_page = |tasks: u32| {
        let watched = one_thread();
        let _gate = occupy(&watched.pool, 1);
        for n in 0..tasks {
            watched.pool.enqueue(|| ());
            watched.pool.task(|| ()).tenant(n).serial(n % 2).enqueue();
        }
        let pages = watched.pool.executor().page_lengths();
        assert_eq!(pages.iter().sum::<usize>(), 2 * tasks as usize);
        pages.into_iter().max()
    };
    assert_eq!(longest_page(10), longest_page(1_000));
}
