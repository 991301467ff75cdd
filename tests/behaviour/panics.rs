//! User code that panics, or calls back into the pool.

use std::panic::panic_any;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};

use coremax::{JoinErrorKind, Pool, WorkerLocal, cancellable};
use tokio_test::assert_pending;

use crate::support::{
    Counter, Gate, Logs, OnDrop, SOON, bomb, bounded, error_now, finish, join, occupy, thread_name,
};

/// Checks that the pool's first thread still works, and that the pool can terminate.
#[track_caller]
fn assert_unharmed(pool: &Pool) {
    assert_eq!(join(pool.submit(thread_name)).unwrap(), "coremax-1");
    finish(pool);
}

#[test]
fn p3_a_panic_in_every_hook_loses_nothing() {
    let later_hooks = Counter::default();
    let pool = bounded(1, 1)
        .on_thread_start(|| panic!("start"))
        .before_task(|_| panic!("before"))
        .after_task(|_| panic!("after"))
        .on_reject(|_| panic!("reject"))
        .rejection_with(|_| panic!("choose"))
        .on_thread_stop(|| panic!("stop"))
        .on_thread_stop(later_hooks.calls())
        .on_terminated(|| panic!("terminated"))
        .on_terminated(later_hooks.calls());
    let pool = pool.build().unwrap();
    let (gate, queued) = (occupy(&pool, 1), pool.submit(|| 1));
    assert_eq!(error_now(pool.submit(|| 2)).kind(), JoinErrorKind::Rejected);
    gate.open();
    assert_eq!(join(queued).unwrap(), 1);
    assert_unharmed(&pool);
    assert_eq!(later_hooks.get(), 2);
}

#[test]
fn p3_a_panicking_destructor_loses_nothing_wherever_it_runs() {
    let pool = Pool::fixed(1);
    let gate = occupy(&pool, 1);
    let cancelled = pool.submit(bomb().in_task());
    cancelled.cancel();
    assert!(error_now(cancelled).is_cancelled());
    let timed_out = pool.task(bomb().in_task()).timeout(SOON).submit();
    assert_eq!(join(timed_out).unwrap_err().kind(), JoinErrorKind::TimedOut);

    let capture = pool.submit(bomb().in_task());
    drop(pool.submit(bomb));
    drop(pool.submit(|| panic_any(bomb())));
    let local = WorkerLocal::new(|| Ok::<_, ()>(bomb()), |_| true);
    drop(pool.submit(move || local.with(|_| Ok(()))));
    gate.open();
    assert!(join(capture).unwrap_err().is_panic());
    assert_unharmed(&pool);
    assert_eq!(
        error_now(pool.submit(bomb().in_task())).kind(),
        JoinErrorKind::Shutdown
    );
}

#[test]
fn p3_a_panicking_waker_or_callback_costs_no_thread() {
    struct Faulty;

    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("waker");
        }
    }

    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let wait = gate.wait();
    let running = pool.submit(cancellable(move |token| {
        let _guard = token.on_cancel(|| panic!("callback"));
        wait();
    }));
    let mut queued = pool.submit(|| 1);
    let waker = Waker::from(Arc::new(Faulty));
    assert_pending!(pin!(&mut queued).poll(&mut Context::from_waker(&waker)));
    gate.await_arrivals(1);
    running.cancel();
    gate.open();
    assert_eq!(join(queued).unwrap(), 1);
    assert_unharmed(&pool);
}

#[test]
fn p3_no_user_code_runs_under_a_pool_lock() {
    let (cell, calls) = (Arc::new(OnceLock::<Pool>::new()), Counter::default());
    let (shared, count) = (Arc::clone(&cell), calls.calls());
    // Takes the roster's, each desk's and the pool's lock.
    let reenter = move || (shared.get().unwrap().metrics(), count()).1;
    let [start, before, after, reject, factory, stop, end] = [(); 7].map(|()| reenter.clone());
    let pool = bounded(1, 1)
        .thread_factory(move |thread, main| (factory(), thread.spawn(main)).1)
        .on_thread_start(start)
        .before_task(move |_| before())
        .after_task(move |_| after())
        .on_reject(move |_| reject())
        .on_thread_stop(stop)
        .on_terminated(end);
    let pool = cell.get_or_init(|| pool.build().unwrap());
    let gate = occupy(pool, 1);
    let task = || OnDrop::new(reenter.clone()).in_task();
    let (queued, _refused) = (pool.submit(task()), pool.submit(task()));
    queued.cancel();
    gate.open();
    finish(pool);
    assert_eq!(calls.get(), 9);
}

#[test]
fn only_a_panic_that_no_one_awaits_is_logged() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = Pool::fixed(1);
    assert!(join(pool.submit(|| panic!("awaited"))).is_err());
    pool.task(|| panic!("detached"))
        .name("sweep")
        .execute()
        .unwrap();
    let abandoned = pool.submit(|| panic!("abandoned"));
    finish(&pool);
    drop(abandoned);

    let [first, second] = &logs.lines_with("ERROR")[..] else {
        panic!("not two errors")
    };
    assert!(first.contains("detached") && first.contains("sweep") && first.contains(file!()));
    assert!(second.contains("abandoned"));
}

#[test]
fn p3_a_waker_whose_destructor_panics_loses_no_room() {
    struct Faulty(#[expect(dead_code)] OnDrop);

    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            unreachable!("this waker is replaced before anything can wake it");
        }
    }

    /// Polls twice, so that the second poll drops the first one's waker.
    fn replace_faulty_waker(mut future: std::pin::Pin<&mut impl Future>) {
        let waker = Waker::from(Arc::new(Faulty(bomb())));
        assert!(
            future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        drop(waker);
        assert!(
            future
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
    }

    let pool = bounded(1, 0).build().unwrap();
    let permit = futures::executor::block_on(pool.reserve());
    replace_faulty_waker(pin!(pool.reserve()));
    drop(permit);
    assert_unharmed(&pool);

    let latch = coremax::LimitLatch::new(0);
    replace_faulty_waker(pin!(latch.acquire()));
    latch.set_limit(1);
    assert_eq!(latch.in_use(), 0);
}

#[test]
fn the_first_clone_of_an_error_to_ask_gets_the_payload_and_the_others_its_message() {
    let pool = Pool::fixed(1);
    let error = join(pool.submit(|| panic!("boom"))).unwrap_err();
    let copy = error.clone();
    assert_eq!(error.into_panic().downcast_ref(), Some(&"boom"));
    assert!(
        copy.to_string()
            .ends_with(r#"panicked with message "boom""#)
    );
    assert_eq!(copy.into_panic().downcast_ref(), Some(&"boom".to_owned()));

    let error = join(pool.submit(|| std::panic::panic_any(7_u8))).unwrap_err();
    assert_eq!(error.clone().into_panic().downcast_ref(), Some(&7_u8));
    assert!(error.into_panic().is::<()>());
}
