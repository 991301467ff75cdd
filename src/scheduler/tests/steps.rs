//! Single steps, with the workers' moves made by hand.

use std::io;
use std::task::Waker;
use std::time::Duration;

use crate::raw_task::{OnShutdown, TaskKind, TaskOptions};
use crate::scheduler::queue::Cap;
use crate::scheduler::workers::MAX_SEARCHERS;
use crate::scheduler::*;

use crate::util::Timestamp;
use crate::{Growth, Pool, Queue, TaskBuilder};

const KEEP_ALIVE: Duration = Duration::from_secs(1);
const FINISHED: WorkerEvent = WorkerEvent::Finished(crate::scheduler::AfterTask::TakeOrSearch);
const GAVE_UP: WorkerEvent = WorkerEvent::Searched { gave_up: true };
const WAIT: OnFull = OnFull::WaitUntil(Timestamp::NEVER);

struct Test {
    scheduler: Scheduler,
    out: Actions,
    /// It only allocates the tasks.
    pool: Pool,
}

/// A pool of `core` to `max` threads that queues first.
fn test(core: usize, max: usize, slots: usize) -> Test {
    let limits = Limits {
        has_own_core: true,
        core,
        max,
        keep_alive: KEEP_ALIVE,
        core_timeout: false,
        queue: Queue::Bounded(slots),
        growth: Growth::QueueFirst,
        max_waiters: 2,
        rejection: None,
    };
    Test {
        scheduler: Scheduler::new(
            "test".into(),
            limits,
            &Config {
                warn_when_stalled: Duration::MAX,
                ..Config::new(crate::config::Cpus(2))
            },
            false,
        ),
        out: Actions::default(),
        pool: Pool::single(),
    }
}

impl Test {
    fn step<R>(&mut self, f: impl FnOnce(&mut Scheduler) -> R) -> R {
        let result = f(&mut self.scheduler);
        self.scheduler.rebalance(&mut self.out);
        result
    }

    fn builder(&self) -> TaskBuilder<'_, fn()> {
        self.pool.task(|| ())
    }

    fn task(&self) -> TaskRef {
        self.builder().build(TaskKind::Awaited).0
    }

    fn exclusive(&self) -> TaskRef {
        self.builder().serial("key").build(TaskKind::Awaited).0
    }

    /// Admits a task, and says where it went.
    fn admit(&mut self, task: &TaskRef, on_full: OnFull) -> &'static str {
        let waiting = self.scheduler.waiters.len();
        let (task, when) = (Arc::clone(task), When::Now(on_full));
        match self.step(|scheduler| scheduler.admit(task, when, Timestamp::ZERO)) {
            AdmitResult::Done if self.scheduler.waiters.len() > waiting => "waiting",
            AdmitResult::Done => "queued",
            AdmitResult::StartWorker(_) => "new worker",
            AdmitResult::RunExternal(..) => "external",
            AdmitResult::Rejected(..) => "rejected",
        }
    }

    fn next(&mut self, event: WorkerEvent) -> WorkerCommand {
        self.step(|scheduler| scheduler.next(event, || None))
    }

    /// Gives `task` to a new worker, which starts it.
    fn start(&mut self, task: &TaskRef) {
        assert_eq!(self.admit(task, OnFull::Reject), "new worker");
        assert_runs(
            self.next(WorkerEvent::Started(Some(task.header().seq()))),
            task,
        );
    }

    fn finish(&mut self, task: &TaskRef) -> WorkerCommand {
        self.step(|scheduler| {
            scheduler.on_finish(task.header(), Timestamp::ZERO);
            scheduler.next(FINISHED, || None)
        })
    }

    /// Starts and parks `count` workers, and returns the event of each one's keep-alive passing.
    fn park_workers(&mut self, count: usize) -> Vec<WorkerEvent> {
        let park = |_| {
            self.step(|scheduler| scheduler.workers.add(None, &mut scheduler.actions));
            let _ = self.next(WorkerEvent::Started(None));
            let WorkerCommand::Park(sleep_seq, ..) = self.next(GAVE_UP) else {
                panic!("the worker did not park")
            };
            let idle_for = KEEP_ALIVE;
            WorkerEvent::Woke(sleep_seq, idle_for)
        };
        (0..count).map(park).collect()
    }

    /// The kinds of the actions since the last call, without the logging.
    fn actions(&mut self) -> Vec<&'static str> {
        let kind = |action| match action {
            Action::Unpark(_) => Some("unpark"),
            Action::StartWorker(_) => Some("start"),
            Action::Wake(_) => Some("wake"),
            Action::Abort(..) => Some("abort"),
            Action::ArmTimer(_) => Some("arm"),
            Action::Terminate => Some("terminate"),
            _ => None,
        };
        self.out.list.drain(..).filter_map(kind).collect()
    }

    fn refuse_thread(&mut self, first: &TaskRef) -> bool {
        let (first, error) = (first.header().seq(), Arc::new(io::Error::other("no")));
        self.step(|scheduler| scheduler.undo_add_worker(Some(first), &error))
            .is_some()
    }
}

#[track_caller]
fn assert_runs(command: WorkerCommand, task: &TaskRef) {
    assert!(matches!(command, WorkerCommand::Run(given) if given.id() == task.id()));
}

#[test]
fn the_two_growth_orders() {
    for (growth, second, third) in [
        (Growth::QueueFirst, "queued", "new worker"),
        (Growth::ThreadsFirst, "new worker", "queued"),
    ] {
        let mut t = test(1, 2, 1);
        t.scheduler.workers.limits.growth = growth;
        let places = [(); 4].map(|()| t.admit(&t.task(), OnFull::Reject));
        assert_eq!(places, ["new worker", second, third, "rejected"]);
    }
}

#[test]
fn i4_each_queued_task_wakes_one_worker_up_to_the_limit() {
    let mut t = test(0, MAX_SEARCHERS + 1, 0);
    t.park_workers(MAX_SEARCHERS + 1);
    (0..=MAX_SEARCHERS).for_each(|_| assert_eq!(t.admit(&t.task(), OnFull::Reject), "queued"));
    assert_eq!(t.actions(), ["unpark"; MAX_SEARCHERS]);
    assert!(matches!(t.next(GAVE_UP), WorkerCommand::Run(_)));
    assert_eq!(t.actions(), ["unpark"]);
}

#[test]
fn i4_an_expired_worker_that_was_not_woken_still_takes_a_task() {
    let mut t = test(0, MAX_SEARCHERS + 1, 0);
    let oldest = t.park_workers(MAX_SEARCHERS + 1)[0];
    let tasks = [(); MAX_SEARCHERS + 1].map(|()| t.task());
    tasks
        .iter()
        .for_each(|task| _ = t.admit(task, OnFull::Reject));
    // Every task was admitted counting on a worker, this one included.
    assert_runs(t.next(oldest), &tasks[0]);
}

#[test]
fn p7_only_workers_above_the_core_size_expire() {
    let mut t = test(1, 2, 0);
    let expired = t.park_workers(2);
    assert!(matches!(t.next(expired[0]), WorkerCommand::Exit));
    assert!(matches!(t.next(expired[1]), WorkerCommand::Park(_, None)));
}

#[test]
fn i6_room_goes_to_the_waiters_in_order_and_stays_reserved() {
    let mut t = test(1, 1, 0);
    let [running, waiting] = [t.task(), t.task()];
    t.start(&running);
    let reserved = t.step(|scheduler| {
        scheduler.reserve(
            &mut PermitRequest::new(TaskOptions::new()),
            &mut Waker::noop().clone(),
            Timestamp::ZERO,
        )
    });
    assert!(reserved.is_pending());
    assert_eq!(t.admit(&waiting, WAIT), "waiting");
    assert_eq!(t.admit(&t.task(), WAIT), "rejected");

    assert!(matches!(t.finish(&running), WorkerCommand::Search));
    assert_eq!(t.actions(), ["wake"]);
    assert_eq!(t.admit(&t.task(), OnFull::Reject), "rejected");
    t.step(|scheduler| scheduler.release_permit(&crate::TaskOptions::new()));
    assert_runs(t.next(GAVE_UP), &waiting);
}

#[test]
fn a_tick_starts_due_tasks_and_refuses_waiters_whose_time_is_up() {
    let mut t = test(1, 1, 0);
    let running = t.task();
    t.start(&running);
    t.admit(&t.task(), OnFull::WaitUntil(Timestamp(20)));
    let (due, _) = t.builder().build(TaskKind::Scheduled(OnShutdown::RunIfDue));
    let (task, when) = (Arc::clone(&due), When::At(Timestamp(10)));
    let _ = t.step(|scheduler| scheduler.admit(task, when, Timestamp::ZERO));
    assert_eq!(t.actions(), ["arm", "arm"]);

    let times = [9, 10, 20].map(|now| t.step(|scheduler| scheduler.tick(Timestamp(now))));
    assert_eq!(times, [Timestamp(10), Timestamp(20), Timestamp::NEVER]);
    assert_eq!(t.actions(), ["abort"]);
    assert_runs(t.finish(&running), &due);
}

#[test]
fn i9_termination_waits_for_the_last_worker_and_for_external_work() {
    let mut t = test(1, 1, 0);
    let running = t.task();
    t.start(&running);
    assert!(t.step(|scheduler| scheduler.shutdown(Timestamp::ZERO)));
    assert!(matches!(t.finish(&running), WorkerCommand::Exit));
    assert_eq!(
        (t.scheduler.state(), t.actions()),
        (State::Shutdown, vec![])
    );
    t.step(|scheduler| scheduler.end_external(External::Caller));
    assert_eq!(
        (t.scheduler.state(), t.actions()),
        (State::Tidying, vec!["terminate"])
    );
}

#[test]
fn i10_the_queue_is_refused_when_its_only_worker_does_not_start() {
    let mut t = test(1, 1, 2);
    let tasks = [t.exclusive(), t.exclusive(), t.task()];
    tasks
        .iter()
        .for_each(|task| _ = t.admit(task, OnFull::Reject));
    assert!(t.refuse_thread(&tasks[0]));
    assert_eq!(t.actions(), ["abort"; 2]);
    assert_eq!(t.admit(&t.exclusive(), OnFull::Reject), "new worker");
}

#[test]
fn a_held_task_takes_a_slot_and_neither_wakes_nor_starts_a_worker() {
    let mut t = test(3, 3, 1);
    let [first, held] = [t.exclusive(), t.exclusive()];
    t.start(&first);
    t.park_workers(1);
    assert_eq!(t.admit(&held, OnFull::Reject), "queued");
    assert_eq!((t.scheduler.slots_taken(), t.actions()), (1, vec![]));
    assert_eq!(t.admit(&t.exclusive(), OnFull::Reject), "rejected");
    assert_runs(t.finish(&first), &held);
}

#[test]
fn no_way_of_starting_passes_over_the_queue() {
    let mut t = test(1, 1, 1);
    let [first, held, waiting] = [(); 3].map(|()| t.exclusive());
    t.start(&first);
    assert_eq!(
        [t.admit(&held, WAIT), t.admit(&waiting, WAIT)],
        ["queued", "waiting"]
    );
    for kind in [External::Caller, External::Overflow] {
        assert_eq!(
            t.admit(&t.exclusive(), OnFull::RunExternal(kind)),
            "rejected"
        );
        assert_eq!(t.admit(&t.task(), OnFull::RunExternal(kind)), "external");
    }
    for task in [held, waiting] {
        assert!(
            t.step(|scheduler| scheduler.claim(task.header(), |_| false, Timestamp::ZERO))
                .is_none()
        );
    }
}

#[test]
fn i10_a_task_that_becomes_runnable_gets_a_worker() {
    let mut t = test(0, 1, 1);
    let [external, held] = [t.exclusive(), t.exclusive()];
    assert!(t.scheduler.queue.try_claim(&external, Cap::Enforce));
    assert_eq!(t.admit(&held, OnFull::Reject), "queued");
    t.step(|scheduler| scheduler.on_finish(external.header(), Timestamp::ZERO));
    assert_eq!(t.actions(), ["start"]);
    assert_runs(t.next(WorkerEvent::Started(None)), &held);
}

#[test]
fn a_task_whose_thread_does_not_start_keeps_its_place() {
    let mut t = test(2, 2, 8);
    let [running, first, second, later] = [t.task(), t.exclusive(), t.exclusive(), t.task()];
    t.start(&running);
    let places = [&first, &second, &later].map(|task| t.admit(task, OnFull::Reject));
    assert_eq!(places, ["new worker", "queued", "queued"]);
    assert!(!t.refuse_thread(&first));
    assert_runs(t.finish(&running), &first);
    assert_runs(t.finish(&first), &second);
}
