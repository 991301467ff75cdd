//! The builder's methods that observe a pool: hooks, warnings and contexts.

use std::sync::Arc;
use std::time::Duration;

use super::Builder;
use crate::error::Rejected;
use crate::metrics::{TaskInfo, WorkerInfo};
use crate::raw_task::Scope;

/// # Hooks, warnings and context
impl Builder {
    /// Called when a task or a [`reserve`](crate::Pool::reserve) is refused for any reason, or a task meets
    /// a full pool's policy. It runs at most once per task, before the policy.
    pub fn on_reject(mut self, f: impl Fn(&Rejected) + Send + Sync + 'static) -> Self {
        self.parts.hooks.on_reject.push(Box::new(f));
        self
    }

    /// Called on each new thread, before its first task.
    pub fn on_thread_start(mut self, f: impl Fn() + Send + Sync + 'static) -> Self {
        self.parts.hooks.on_thread_start.push(Box::new(f));
        self
    }

    /// Called on each thread, after its last task.
    pub fn on_thread_stop(mut self, f: impl Fn() + Send + Sync + 'static) -> Self {
        self.parts.hooks.on_thread_stop.push(Box::new(f));
        self
    }

    /// Called before each task, on its thread and in its span.
    #[doc(alias = "beforeExecute")]
    pub fn before_task(mut self, f: impl Fn(&TaskInfo) + Send + Sync + 'static) -> Self {
        self.parts.hooks.before_task.push(Box::new(f));
        self
    }

    /// Called after each task that started, on its thread and in its span, before its value is
    /// visible.
    #[doc(alias = "afterExecute")]
    pub fn after_task(mut self, f: impl Fn(&TaskInfo) + Send + Sync + 'static) -> Self {
        self.parts.hooks.after_task.push(Box::new(f));
        self
    }

    /// Called once for a task that has run for `limit`, while it still runs. The pool also logs a
    /// warning then, and another when the task ends.
    ///
    /// `f` runs on a helper thread, and [`WorkerInfo::current_task`] is the slow task.
    ///
    /// ```
    /// let builder = coremax::Pool::builder().on_slow_task(std::time::Duration::from_secs(30), |worker| {
    ///     eprintln!("{} is stuck in {:?}", worker.name(), worker.current_task());
    /// });
    /// # builder.build().unwrap();
    /// ```
    pub fn on_slow_task(
        mut self,
        limit: Duration,
        f: impl Fn(&WorkerInfo) + Send + Sync + 'static,
    ) -> Self {
        self.parts.on_slow_task.push((limit, Arc::new(f)));
        self
    }

    /// Called once, after every worker has been joined and before the pool is `Terminated`.
    pub fn on_terminated(mut self, f: impl Fn() + Send + Sync + 'static) -> Self {
        self.parts.hooks.on_terminated.push(Box::new(f));
        self
    }

    /// If tasks have waited this long and none has started, the pool logs one warning with its
    /// [dump](crate::Pool::dump), and a line when it moves again. Default 5 seconds; `Duration::MAX` is
    /// never. The default also holds for [`task::pool`](crate::task::pool).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// // Each report takes minutes, so a wait of seconds is no news.
    /// let reports = coremax::Pool::builder().max_threads(2).warn_when_stalled(Duration::from_secs(900));
    /// # reports.build().unwrap();
    /// ```
    pub fn warn_when_stalled(mut self, after: Duration) -> Self {
        self.parts.config.warn_when_stalled = after;
        self
    }

    /// On a refusal, at most once per `interval`, logs a warning with the pool's metrics and each
    /// running task, as a [dump](crate::Pool::dump) describes it.
    #[doc(alias = "AbortPolicyWithReport")]
    pub fn report_rejections(mut self, interval: Duration) -> Self {
        self.parts.config.report_interval = Some(interval);
        self
    }

    /// Carries a clone of a `tokio::task_local!` value from the submitter into each task.
    ///
    /// ```
    /// tokio::task_local!(static REQUEST: u32);
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = coremax::Pool::builder().propagate(&REQUEST).build()?;
    /// assert_eq!(REQUEST.scope(7, pool.run(|| REQUEST.get())).await?, 7);
    /// # Ok(()) }
    /// ```
    pub fn propagate<V: Clone + Send + 'static>(
        self,
        key: &'static tokio::task::LocalKey<V>,
    ) -> Self {
        self.add_reader(move || {
            let value = key.try_with(V::clone).ok()?;
            Some(Box::new(move |body: &mut dyn FnMut()| {
                key.sync_scope(value, body)
            }))
        })
    }

    /// Carries any context into each task, such as OpenTelemetry's or Sentry's.
    ///
    /// `capture` runs at submission. `enter` runs on the worker before the task, and its guard is
    /// dropped after it. If you give several, they are entered in that order. As with
    /// [`propagate`](Self::propagate), a [detached](crate::TaskOptions::detached) task takes none, and
    /// after a panic in either function the task runs without.
    ///
    /// ```
    /// use std::cell::Cell;
    ///
    /// thread_local!(static USER: Cell<u32> = Cell::new(0));
    ///
    /// struct Restore(u32);
    ///
    /// impl Drop for Restore {
    ///     fn drop(&mut self) {
    ///         USER.set(self.0);
    ///     }
    /// }
    ///
    /// let builder = coremax::Pool::builder();
    /// let pool = builder.propagate_with(|| USER.get(), |user| Restore(USER.replace(*user))).build()?;
    /// USER.set(7);
    /// assert_eq!(pool.submit(|| USER.get()).blocking_join()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn propagate_with<C: Send + Sync + 'static, G: 'static>(
        self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        enter: impl Fn(&C) -> G + Send + Sync + 'static,
    ) -> Self {
        let enter = Arc::new(enter);
        self.add_reader(move || {
            let value = Arc::new(capture());
            let enter = Arc::clone(&enter);
            Some(Box::new(move |body: &mut dyn FnMut()| {
                let _guard = enter(&value);
                body();
            }))
        })
    }

    fn add_reader(
        mut self,
        read: impl Fn() -> Option<Box<dyn Scope>> + Send + Sync + 'static,
    ) -> Self {
        self.parts.hooks.context.readers.push(Box::new(read));
        self
    }
}
