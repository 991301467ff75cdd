//! Reading and changing the settings of a pool that is running.

use std::time::Duration;

use super::Executor;
use crate::config::TenantLimits;
use crate::error::{ConfigError, check_limits};
use crate::key::Key;
use crate::settings::Settings;
use crate::time::{Limit, QueueLimit};

impl Executor {
    pub(crate) fn settings(&self) -> Settings {
        let limits = self.core.read(|scheduler| *scheduler.limits());
        Settings {
            core_threads: Some(limits.core),
            max_threads: Some(limits.max),
            keep_alive: Some(limits.keep_alive),
            queue: Some(limits.queue),
            order: Some(self.config.order),
            growth: Some(limits.growth),
            rejection: limits.rejection,
            max_waiters: Some(limits.max_waiters),
            // Not `None`, or these settings could not lift a limit that is set later.
            max_queue_wait: Some(self.queue_limit.get().unwrap_or(Duration::MAX)),
        }
    }

    /// Makes every change in one step, or none if the result would be invalid.
    pub(crate) fn reconfigure(&self, settings: &Settings) -> Result<(), ConfigError> {
        let (current, old_limit) = (self.config.order, self.queue_limit.get());
        if let Some(wanted) = settings.order.filter(|order| *order != current) {
            let message = format!(
                "order cannot change from {current:?} to {wanted:?} while the pool runs; \
                 leave it out of the settings, or build a new pool"
            );
            return Err(ConfigError::new(&self.name, message));
        }
        let tasks = self.step(|scheduler| {
            let (old, mut new) = (*scheduler.limits(), *scheduler.limits());
            settings.apply_to(&mut new);
            if self.config.fixed_size && (new.core, new.max) != (old.core, old.max) {
                return Err(ConfigError::fixed_size(&self.name));
            }
            check_limits(&self.name, &new)?;
            scheduler.set_limits(new);
            Ok(match settings.max_queue_wait {
                Some(limit) if self.queue_limit.replace(limit) => scheduler.stored_tasks(),
                _ => Vec::new(),
            })
        })?;
        let now = self.clock.now();
        for task in tasks {
            let since = || QueueLimit::counts_from(task.header(), old_limit, now);
            let (at, _) = self.queue_limit.first_deadline(task.header(), since);
            // The task may start meanwhile, and must then keep the entry for its own timeout.
            if let Err(rejected) = self.set_deadline(&task, at, Limit::Start)
                && task.forbid_start()
            {
                task.cancel(rejected.into());
            }
        }
        // A limit that was lifted may have left the timer with nothing to wait for.
        self.timer.recheck(now);
        Ok(())
    }

    /// `None` restores the defaults.
    pub(crate) fn set_tenant(&self, tenant: &Key, limits: Option<TenantLimits>) {
        let now = self.clock.now();
        self.step(|scheduler| scheduler.set_tenant(tenant, limits, now));
    }
}
