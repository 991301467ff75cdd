//! What must compile.

use std::error::Error;
use std::fmt::Debug;

use coremax::*;

use crate::support::HOUR;

type BoxError = Box<dyn Error + Send + Sync>;

/// Each call is made inside `tokio::spawn`, where a future that names its closure's type fails
/// with a lifetime error.
macro_rules! every_call_in_spawn {
    ($pool:ident, $task:expr) => {{
        let $pool = $pool.clone();
        tokio::spawn(async move {
            let mut set = TaskSet::new(&$pool);
            set.submit($task);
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
            ];
            assert_eq!(results, [true; 9]);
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
    Pool, CancelToken, CancelHandle, LimitLatch, Metrics, WorkerLocal<std::rc::Rc<u8>, ()>);
implement!([Error + Send + Sync + 'static]:
    ConfigError, JoinError, Rejected, Cancelled, TrySubmitError<fn()>, InvokeAnyError<BoxError>);
implement!([Copy + Eq + Debug]:
    State, Queue, Order, Growth, RejectionPolicy, CancelOutcome, JoinErrorKind, RejectReason,
    InvokeAnyErrorKind, TaskId);
implement!([Future + Debug + Send + 'static]:
    Run<Value>, Reserve, InvokeAll<Value>, InvokeAny<Value, Value>, Termination,
    TerminationTimeout, ShutdownTimeout);
implement!([Future + Debug + Send + Unpin]: JoinHandle<Value>, CancelOnDrop<Value>);
implement!([Debug + Send + 'static]: Builder, Permit, LatchPermit, Unstarted, TaskSet<Value>);
