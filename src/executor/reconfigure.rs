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
        let (tasks, old_limit) = self.step_and_apply(|scheduler| {
            let (old, mut new) = (*scheduler.limits(), *scheduler.limits());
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
            let mut tasks = Vec::new();
            if let Some(limit) = settings.max_queue_wait
                && self.time.max_queue_wait.replace(limit)
            {
                tasks = scheduler.stored_tasks();
            }
            Ok((tasks, old_limit))
        })?;
        let now = self.clock.now();
        for task in tasks {
            let since = waiting_since(task.header(), old_limit, now);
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

/// When `max_queue_wait` begins to count for `task`. A batch's task is ready long before it is
/// submitted, and a new limit must not hold that time against it.
fn waiting_since(task: &Header, old_limit: Option<Duration>, now: Timestamp) -> Timestamp {
    match old_limit {
        _ if !task.is_in_batch() => task.ready_at(),
        Some(limit) if task.start_by() != Timestamp::NEVER => task.start_by().minus(limit),
        _ => now,
    }
}
