//! Reading and changing the settings of a pool that is running.

use std::fmt::Debug;
use std::time::Duration;

use super::Executor;
use super::timer::{DeadlineKind, QueueLimit};
use crate::config::{Settings, check_limits};
use crate::error::ConfigError;

impl Executor {
    pub(crate) fn settings(&self) -> Settings {
        let limits = self.lock.read(|scheduler| *scheduler.limits());
        Settings {
            core_threads: Some(limits.core),
            max_threads: Some(limits.max),
            keep_alive: Some(limits.keep_alive),
            queue: Some(limits.queue),
            order: Some(self.config.order),
            growth: Some(limits.growth),
            rejection: limits.rejection,
            has_rejection_hook: limits.rejection.is_none(),
            max_waiters: Some(limits.max_waiters),
            // Not `None`, or these settings could not lift a limit that is set later.
            max_queue_wait: Some(self.queue_limit.get().unwrap_or(Duration::MAX)),
            thread_priority: Some(self.config.thread_priority),
            spin: Some(self.spinner.is_on()),
        }
    }

    /// Makes every change in one step, or none if the result would be invalid.
    pub(crate) fn reconfigure(&self, settings: &Settings) -> Result<(), ConfigError> {
        let order = self.config.order;
        let priority = self.config.thread_priority;
        self.check_unchanged("order", order, settings.order)?;
        self.check_unchanged("thread_priority", priority, settings.thread_priority)?;
        let old_limit = self.queue_limit.get();
        let tasks = self.step(|scheduler| {
            let old = *scheduler.limits();
            let mut new = *scheduler.limits();
            settings.apply_to(&mut new);
            if !new.has_own_core {
                new.core = new.core.min(new.max);
            }
            if settings.has_rejection_hook && self.hooks.choose_policy.is_some() {
                new.rejection = settings.rejection;
            }
            if self.config.fixed_size && (new.core, new.max) != (old.core, old.max) {
                return Err(ConfigError::fixed_size(&self.name));
            }
            check_limits(&self.name, &new)?;
            scheduler.set_limits(new);
            if let Some(is_on) = settings.spin {
                self.spinner.switch(is_on);
            }
            let is_new_limit = self.queue_limit.update(settings.max_queue_wait);
            Ok(is_new_limit.then(|| scheduler.stored_tasks()))
        })?;
        let tasks = tasks.unwrap_or_default();
        let now = self.clock.now();
        for task in tasks
            .into_iter()
            .filter(|task| QueueLimit::applies_to(task.header()))
        {
            let since = || QueueLimit::counts_from(task.header(), old_limit, now);
            let (at, _) = self.queue_limit.first_deadline(task.header(), since);
            // The task may start meanwhile, and must then keep the entry for its own timeout.
            if let Err(rejected) = self.set_deadline(&task, at, DeadlineKind::Start)
                && task.forbid_start()
            {
                task.cancel(rejected.into());
            }
        }
        // A limit that was lifted may have left the timer with nothing to wait for.
        self.timer.recheck(now);
        Ok(())
    }

    /// Refuses a change of a setting that is fixed when the pool is built.
    fn check_unchanged<T: Debug + PartialEq>(
        &self,
        name: &str,
        current: T,
        wanted: Option<T>,
    ) -> Result<(), ConfigError> {
        let Some(wanted) = wanted.filter(|wanted| *wanted != current) else {
            return Ok(());
        };
        let message = format!(
            "{name} cannot change from {current:?} to {wanted:?} while the pool runs; \
             leave it out of the settings, or build a new pool"
        );
        Err(ConfigError::new(&self.name, message))
    }
}
