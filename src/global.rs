//! One pool for the whole process.

use std::sync::OnceLock;
use std::time::Duration;

use crate::pool::Pool;
use crate::task::JoinHandle;

/// The same as tokio's defaults.
const MAX_THREADS: usize = 512;
const KEEP_ALIVE: Duration = Duration::from_secs(10);

static GLOBAL: OnceLock<Pool> = OnceLock::new();

/// Runs `f` on the [`global`] pool, which needs no runtime and does not hold up the exit.
///
/// It is `global().enqueue(f)`: the task is submitted now, and runs even if the handle is dropped.
/// To replace tokio's function, use [`task::spawn_blocking`](crate::task::spawn_blocking) instead.
///
/// ```
/// use coremax::spawn_blocking;
///
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// assert_eq!(spawn_blocking(|| 6 * 7).await?, 42);
/// # Ok(()) }
/// ```
#[track_caller]
pub fn spawn_blocking<F: FnOnce() -> R + Send + 'static, R: Send + 'static>(f: F) -> JoinHandle<R> {
    global().enqueue(f)
}

/// The pool that [`spawn_blocking`] uses.
///
/// Unless [`set_global`] has chosen another, it is named `global` and is like tokio's. It starts a
/// thread whenever none is idle, up to 512. Its queue is unbounded, and a thread exits after 10
/// seconds without work.
///
/// Nothing waits for it when the process exits, so await the handle of any task that must not be lost.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// coremax::spawn_blocking(|| println!("saved")).await?;
/// println!("{} threads", coremax::global().metrics().threads());
/// # Ok(()) }
/// ```
pub fn global() -> &'static Pool {
    GLOBAL.get_or_init(|| {
        let builder = Pool::builder().name("global").keep_alive(KEEP_ALIVE);
        let builder = builder.core_threads(0).max_threads(MAX_THREADS);
        builder.build_preset()
    })
}

/// Makes `pool` the [`global`] pool. Call it at the start of `main`.
///
/// ```
/// let pool = coremax::Pool::builder().name("blocking").max_threads(32).build()?;
/// coremax::set_global(pool).expect("nothing has used the global pool yet");
/// assert_eq!(coremax::global().name(), "blocking");
/// # Ok::<(), coremax::ConfigError>(())
/// ```
///
/// # Errors
///
/// Hands `pool` back if the global pool has already been set or used.
pub fn set_global(pool: Pool) -> Result<(), Pool> {
    GLOBAL.set(pool)
}
