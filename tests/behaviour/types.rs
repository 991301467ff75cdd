//! What must compile.

use std::error::Error;
use std::fmt::Debug;
use std::rc::Rc;

use coremax::*;
use futures::{Stream, StreamExt, TryStreamExt};

use crate::support::{HOUR, resolve};

type BoxError = Box<dyn Error + Send + Sync>;

/// Each call is made inside `tokio::spawn`, where a future that names its closure's type fails
/// with a lifetime error.
macro_rules! every_call_in_spawn {
    ($pool:ident, $task:expr) => {{
        let $pool = $pool.clone();
        tokio::spawn(async move {
            let mut set = TaskSet::new(&$pool);
            set.submit($task);
            set.enqueue($task);
            let results = [
                $pool.submit($task).await.is_ok(),
                $pool.submit($task).cancel_on_drop().await.is_ok(),
                $pool.run($task).await.is_ok(),
                $pool.try_run($task).await.is_ok(),
                $pool.task($task).timeout(HOUR).run().await.is_ok(),
                $pool.reserve().await.unwrap().submit($task).await.is_ok(),
                $pool.invoke_all(["a"].iter().map(|_| $task)).await[0].is_ok(),
                $pool.invoke_all_timeout([$task], HOUR).await[0].is_ok(),
                set.join_next().await.unwrap().is_ok(),
                set.join_next_with_id().await.unwrap().is_ok(),
                $pool.enqueue($task).await.is_ok(),
                $pool.with(TaskOptions::new()).run($task).await.is_ok(),
            ];
            assert_eq!(results, [true; 12]);
            $pool.task($task).detached().enqueue().stopped().await;
            set.shutdown().await;
            $pool.idle().await;
        })
    }};
}

#[tokio::test]
async fn awkward_closures_work_inside_spawn() {
    let pool = Pool::fixed(2);
    let any = pool.clone();
    let spawned = [
        every_call_in_spawn!(pool, || "a"),
        every_call_in_spawn!(pool, Box::new(|| 1) as Box<dyn FnOnce() -> i32 + Send>),
        every_call_in_spawn!(pool, || Err::<(), BoxError>("failed".into())),
        every_call_in_spawn!(pool, cancellable(|token| Ok::<_, BoxError>(token.check()?))),
        tokio::spawn(async move {
            type Attempt = Box<dyn FnOnce() -> Result<&'static str, BoxError> + Send>;
            let attempts = || ["a"].iter().map(|text| Box::new(|| Ok(*text)) as Attempt);
            assert_eq!(any.invoke_any(attempts()).await.unwrap(), "a");
            assert_eq!(any.invoke_any_timeout(attempts(), HOUR).await.unwrap(), "a");
        }),
    ];
    futures::future::try_join_all(spawned).await.unwrap();
}

macro_rules! implement {
    ($bounds:tt: $($type:ty),+ $(,)?) => {$(implement!(@one $bounds $type);)+};
    (@one [$($bounds:tt)+] $type:ty) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$type>();
        };
    };
}

/// `Send`, but neither `Sync`, `Unpin` nor `Debug`.
struct Value(
    #[expect(dead_code)] std::cell::Cell<u8>,
    std::marker::PhantomPinned,
);

implement!([Clone + Debug + Send + Sync]:
    Pool, CancelToken, CancelHandle, LimitLatch, Metrics, WorkerLocal<Rc<u8>, ()>);
implement!([Error + Send + Sync + 'static]:
    ConfigError, JoinError, Rejected, Cancelled, TrySubmitError<fn()>, InvokeAnyError<BoxError>);
implement!([Copy + Eq + Debug]:
    State, Queue, Order, Growth, RejectionPolicy, CancelOutcome, JoinErrorKind, RejectReason,
    InvokeAnyErrorKind, TaskId);
implement!([Future + Debug + Send + 'static]:
    Run<Value>, Reserve, InvokeAll<Value>, InvokeAny<Value, Value>, Termination,
    TerminationTimeout, ShutdownTimeout);
implement!([Future + Debug + Send + Unpin]: JoinHandle<Value>, CancelOnDrop<Value>);
implement!([Clone + Debug + Send + Sync + 'static]: coremax::Batcher<Value, Value, ()>);
implement!([Clone + Error + Send + Sync + 'static]: coremax::BatchError<std::io::Error>);
implement!([Debug + Send + 'static]: coremax::BatcherBuilder<Value, Value, ()>, coremax::BlockingIo<Value>);
implement!([Debug + Send + 'static]: Builder, Permit, LatchPermit, Unstarted, TaskSet<Value>);
implement!([Clone + Debug + Default + Send + Sync + 'static]: TaskOptions);
implement!([Debug + Send + Sync + Unpin + 'static]: Lease<Rc<u8>>, Sender<Value>, TaskStream<Value, Value>);
implement!([Copy + Eq + Debug]: ShutdownReport);

#[tokio::test]
async fn leases_and_streams_work_inside_spawn() {
    let pool = Pool::fixed(2);
    let spawned = tokio::spawn(async move {
        let local = WorkerLocal::new(|| Ok::<_, BoxError>(Rc::new("a")), |_| true);
        let mut lease = pool.lease(&local).await??;
        assert_eq!(lease.call(|text| **text).await?, "a");
        lease.call(|_| Ok::<_, BoxError>(())).await??;
        lease.finish().await?;

        let mut texts = pool.stream(1, |sender| Ok::<_, BoxError>(sender.send("a")?));
        assert_eq!(texts.try_next().await?, Some("a"));
        type Produce = Box<dyn FnOnce(&Sender<&'static str>) -> Result<(), BoxError> + Send>;
        let mut texts = pool.stream(1, Box::new(|_: &Sender<_>| Ok(())) as Produce);
        assert_eq!(texts.try_next().await?, None);
        Ok::<_, BoxError>(())
    });
    spawned.await.unwrap().unwrap();
}

/// Each function returns its future from a pool, a handle or a local that it drops.
#[test]
fn futures_outlive_what_they_were_made_from() {
    fn idle() -> impl Future<Output = ()> + Send + 'static {
        Pool::fixed(1).idle()
    }
    fn stopped() -> impl Future<Output = ((), ())> + Send + 'static {
        let handle = Pool::fixed(1).enqueue(|| ());
        futures::future::join(handle.stopped(), handle.cancel_handle().stopped())
    }
    fn lease() -> impl Future<Output = Result<Result<Lease<u8>, ()>, JoinError>> + Send + 'static {
        Pool::fixed(1).lease(&WorkerLocal::new(|| Ok(1), |_| true))
    }
    fn stream() -> impl Stream<Item = Result<u8, JoinError>> + Send + Unpin + 'static {
        let view = Pool::fixed(1).with(TaskOptions::new());
        view.stream::<u8, JoinError>(1, |sender| sender.send(1))
    }
    resolve(async {
        idle().await;
        stopped().await;
        lease().await.unwrap().unwrap().finish().await.unwrap();
        assert_eq!(stream().count().await, 1);
    });
}

implement!([Default + Eq + std::hash::Hash + std::fmt::Display]: Queue, Order, Growth, RejectionPolicy, ThreadPriority);
implement!([Default + Eq + std::hash::Hash]: TenantLimits, ShutdownReport, Cancelled);
implement!([futures::stream::FusedStream]: TaskSet<u8>, TaskStream<u8, JoinError>);
implement!([From<Rejected>]: JoinError, std::io::Error);
implement!([Default + Eq]: Settings);
implement!([std::panic::UnwindSafe + std::panic::RefUnwindSafe]: Pool);

#[test]
fn enums_display_as_the_words_of_a_settings_file() {
    let shown = format!(
        "{} {} {}",
        JoinErrorKind::TimedOut,
        State::Running,
        Queue::Bounded(8)
    );
    assert_eq!(shown, "timed_out running bounded(8)");
}

#[test]
fn keys_are_made_from_borrowed_text_and_from_pairs() {
    let (tenant, pool) = ("acme".to_owned(), Pool::default());
    let task = pool.task(|| 7).tenant(&tenant).serial((&tenant, 42));
    assert_eq!(resolve(task.run()).unwrap(), 7);
    assert_eq!(Key::from((&tenant, 42_u8)), Key::from(("acme", 42_i64)));
    assert_ne!(Key::from((1, 2)), Key::from((2, 1)));
    assert_ne!(Key::from(("a", "b")), Key::from("(a, b)"));
}

#[test]
fn debug_text_honours_the_alternate_flag() {
    let latch = format!("{:#?}", LimitLatch::new(3));
    assert_eq!(latch, "LimitLatch {\n    limit: 3,\n    in_use: 0,\n}");
    assert_eq!(
        format!("{:?}", Key::from(("a", -1))),
        r#"Key(Key("a"), Key(-1))"#
    );
}
