//! What counts as a task.

use std::fmt;

use super::token::CancelToken;

/// Work for a pool. Every `FnOnce() -> T + Send + 'static` is a task.
#[doc(alias = "Callable", alias = "Runnable")]
pub trait Task: Send + 'static {
    /// What the task returns.
    type Output: Send + 'static;

    /// Does the work. `token` is signalled once the result is no longer wanted.
    fn run(self, token: &CancelToken) -> Self::Output;
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Task for F {
    type Output = T;

    fn run(self, _: &CancelToken) -> T {
        self()
    }
}

/// Makes a task that can see its [`CancelToken`].
///
/// ```
/// use coremax::{Cancelled, Pool, cancellable};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::fixed(2);
/// let sum = pool.run(cancellable(|token| {
///     (1..=100).try_fold(0, |sum, n| token.check().map(|()| sum + n))
/// }));
/// assert_eq!(sum.await?, Ok::<_, Cancelled>(5050));
/// # Ok(()) }
/// ```
pub fn cancellable<F: FnOnce(&CancelToken) -> T + Send + 'static, T: Send + 'static>(
    f: F,
) -> Cancellable<F> {
    Cancellable(f)
}

/// The task made by [`cancellable`].
#[derive(Clone, Copy)]
#[must_use = "a task does nothing until it is given to a pool"]
pub struct Cancellable<F>(F);

impl<F: FnOnce(&CancelToken) -> T + Send + 'static, T: Send + 'static> Task for Cancellable<F> {
    type Output = T;

    fn run(self, token: &CancelToken) -> T {
        (self.0)(token)
    }
}

impl<F> fmt::Debug for Cancellable<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellable").finish_non_exhaustive()
    }
}
