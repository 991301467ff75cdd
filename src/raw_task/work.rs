//! What counts as a task.

use std::fmt;

use super::token::CancelToken;

/// Work for a pool. Every `FnOnce() -> T + Send + 'static` is a task.
///
/// ```
/// # use coremax::{CancelToken, Task, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// struct Double(u32);
///
/// impl Task for Double {
///     type Output = u32;
///
///     fn run(self, _: &CancelToken) -> u32 {
///         2 * self.0
///     }
/// }
///
/// assert_eq!(pool.run(Double(21)).await?, 42);
/// # Ok(()) }
/// ```
#[doc(alias = "Callable", alias = "Runnable")]
pub trait Task: Send + 'static {
    /// What the task returns.
    type Output: Send + 'static;

    /// Does the work. `token` is signalled once the result is no longer wanted.
    fn run(self, token: &CancelToken) -> Self::Output;
}

/// This exists for the compiler's errors. For `pool.run(|token| ..)` the compiler prints no note of
/// ours, but it does name the trait that the closure lacks.
#[diagnostic::on_unimplemented(
    message = "a task is a closure that takes no arguments",
    label = "this is not such a closure",
    note = "for a closure that takes a `CancelToken`, write `coremax::cancellable(|token| ..)`"
)]
pub trait TakesNoArgumentsElseUseCancellable {
    type Value;

    fn call_closure(self) -> Self::Value;
}

#[diagnostic::do_not_recommend]
impl<F: FnOnce() -> T, T> TakesNoArgumentsElseUseCancellable for F {
    type Value = T;

    fn call_closure(self) -> T {
        self()
    }
}

/// Every closure that takes no arguments.
impl<F: TakesNoArgumentsElseUseCancellable<Value: Send + 'static> + Send + 'static> Task for F {
    type Output = F::Value;

    fn run(self, _: &CancelToken) -> F::Value {
        self.call_closure()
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
///
/// ```
/// # use coremax::{cancellable, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let task = cancellable(|token| token.is_cancelled());
/// assert!(!pool.run(task).await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a task does nothing until it is given to a pool"]
pub struct Cancellable<F>(F);

impl<F> fmt::Debug for Cancellable<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellable").finish_non_exhaustive()
    }
}

impl<F: FnOnce(&CancelToken) -> T + Send + 'static, T: Send + 'static> Task for Cancellable<F> {
    type Output = T;

    fn run(self, token: &CancelToken) -> T {
        (self.0)(token)
    }
}

/// A task that is too large to be passed by value.
pub(super) struct Boxed<T>(pub(super) Box<T>);

impl<T: Task> Task for Boxed<T> {
    type Output = T::Output;

    fn run(self, token: &CancelToken) -> T::Output {
        self.0.run(token)
    }
}
