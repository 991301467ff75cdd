//! Reading and changing the settings of a pool that is running.

use std::time::Duration;

use super::Executor;
use crate::config::TenantLimits;
use crate::error::{ConfigErrorKind, check_limits};
use crate::key::Key;
use crate::settings::Settings;
use crate::task::Header;
use crate::util::Timestamp;

impl Executor {
    pub(crate) fn settings(&self) -> Settings {
        let scheduler = self.scheduler.lock();
        let limits = scheduler.limits();
        Settings {
            core_threads: Some(limits.core),
            max_threads: Some(limits.max),
            keep_alive: Some(limits.keep_alive),
            queue: Some(limits.queue),
            order: Some(scheduler.order()),
            growth: Some(limits.growth),
            rejection: limits.rejection,
            max_waiters: Some(limits.max_waiters),
            // Not `None`, or these settings could not lift a limit that is set later.
            max_queue_wait: Some(self.time.max_queue_wait.get().unwrap_or(Duration::MAX)),
        }
    }

    /// Makes every change in one step, or none if the result would be invalid.
    pub(crate) fn reconfigure(&self, settings: &Settings) -> Result<(), ConfigErrorKind> {
        let waiting = self.step_and_apply(|scheduler| {
            let (old, mut new) = (scheduler.limits(), scheduler.limits());
            settings.apply_to(&mut new);
            if let Some(wanted) = settings.order.filter(|order| *order != scheduler.order()) {
                let current = scheduler.order();
                return Err(ConfigErrorKind::OrderChanged { current, wanted });
            }
            if self.config.fixed_size && (new.core, new.max) != (old.core, old.max) {
                return Err(ConfigErrorKind::FixedSize);
            }
            check_limits(&new)?;
            scheduler.set_limits(new);
            let old_limit = self.time.max_queue_wait.get();
            let has_changed = |limit: Duration| self.time.max_queue_wait.replace(limit);
            Ok(settings
                .max_queue_wait
                .is_some_and(has_changed)
                .then(|| (scheduler.stored_tasks(), old_limit)))
        })?;
        let (tasks, old_limit) = waiting.unwrap_or_default();
        for task in tasks {
            let since = waiting_since(task.header(), old_limit);
            if let Err(rejected) = self.set_start_deadline(&task, since)
                && task.forbid_start()
            {
                task.cancel(rejected.into());
            }
        }
        Ok(())
    }

    /// `None` restores the defaults.
    pub(crate) fn set_tenant(&self, tenant: &Key, limits: Option<TenantLimits>) {
        let now = self.clock.now();
        self.step_and_apply(|scheduler| scheduler.set_tenant(tenant, limits, now));
    }
}

/// When the old `max_queue_wait` began to count for `task`. A batch's task is ready long before it
/// is submitted, and a new limit must not hold that time against it.
fn waiting_since(task: &Header, old_limit: Option<Duration>) -> Timestamp {
    let deadline = task.start_by().timeout_from(Timestamp::ZERO);
    let since = deadline
        .zip(old_limit)
        .map_or(Duration::ZERO, |(at, limit)| at.saturating_sub(limit));
    task.ready_at().max(Timestamp::ZERO.plus(since))
}
