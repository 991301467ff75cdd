//! Tenants, serial keys and changes of settings, with the checks that keys and caps hold.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coremax::{CancelToken, Growth, Pool, Queue, Settings, Task, TaskOptions, TenantLimits};
use fastrand::Rng;

use crate::support::{Counter, OnDrop};
use crate::tasks::Chaos;
use crate::{Books, DRIVERS, brief};

/// Few tenants and keys, so that tasks often share one. Tenant `n`'s cap is never above `n + 1`.
const NAMES: usize = 2;

/// Tasks must be able to start in time, or a periodic job would never reach its last run.
const SHORTEST_QUEUE_WAIT: Duration = Duration::from_micros(200);

/// What the tasks have seen of each other.
#[derive(Default)]
pub struct Ledger {
    running_by_tenant: [usize; NAMES],
    running_by_key: [usize; NAMES],
    /// For each key and driver, the last step whose task has started.
    last_steps: [[usize; DRIVERS]; NAMES],
    /// A panic in a task would only become its outcome, so faults are collected.
    pub faults: Vec<&'static str>,
}

/// A task's tenant and key, and where it comes among those of its driver.
#[derive(Clone, Copy)]
pub struct Label {
    tenant: Option<usize>,
    key: Option<usize>,
    driver: usize,
    step: usize,
}

impl Label {
    /// With no `is_shared`, the pool keeps to its plain queue.
    pub fn random(rng: &mut Rng, is_shared: bool, driver: usize, step: usize) -> Label {
        let [tenant, key] = [(); 2].map(|()| (is_shared && rng.bool()).then(|| rng.usize(..NAMES)));
        Label {
            tenant,
            key,
            driver,
            step,
        }
    }

    pub fn add_to(self, options: TaskOptions) -> TaskOptions {
        let options = self.tenant.into_iter().fold(options, TaskOptions::tenant);
        self.key.into_iter().fold(options, TaskOptions::serial)
    }

    /// The task must be submitted at once, with this label's options.
    pub fn watch(self, chaos: Chaos, books: &Books) -> Watched {
        Watched {
            chaos,
            label: self,
            ledger: Arc::clone(&books.ledger),
            stops: books.stops.clone(),
        }
    }
}

pub struct Watched {
    chaos: Chaos,
    label: Label,
    ledger: Arc<Mutex<Ledger>>,
    stops: Counter,
}

impl Ledger {
    fn begin(&mut self, label: Label) {
        if let Some(tenant) = label.tenant {
            self.running_by_tenant[tenant] += 1;
            self.check(
                self.running_by_tenant[tenant] <= tenant + 1,
                "a cap was passed",
            );
        }
        if let Some(key) = label.key {
            self.running_by_key[key] += 1;
            self.check(self.running_by_key[key] == 1, "a key overlapped");
            let last = std::mem::replace(&mut self.last_steps[key][label.driver], label.step);
            self.check(last <= label.step, "a key was reordered");
        }
    }

    fn end(&mut self, label: Label) {
        label
            .tenant
            .inspect(|tenant| self.running_by_tenant[*tenant] -= 1);
        label.key.inspect(|key| self.running_by_key[*key] -= 1);
    }

    fn check(&mut self, holds: bool, fault: &'static str) {
        self.faults.extend((!holds).then_some(fault));
    }
}

impl Task for Watched {
    type Output = OnDrop;

    fn run(self, token: &CancelToken) -> OnDrop {
        let (label, ledger) = (self.label, self.ledger);
        // The drivers run what `shutdown_now` hands back, and the pool has no say in that.
        let _end = (self.stops.get() == 0).then(|| {
            ledger.lock().unwrap().begin(label);
            OnDrop::new(move || ledger.lock().unwrap().end(label))
        });
        self.chaos.run(token)
    }
}

pub fn change_tenant(pool: &Pool, rng: &mut Rng) {
    let tenant = rng.usize(..NAMES);
    let limits = TenantLimits::new()
        .weight(rng.u32(1..4))
        .max_running(rng.usize(1..=tenant + 1))
        .max_queued([0, 2, usize::MAX][rng.usize(..3)]);
    match rng.u8(..4) {
        0 => pool.reset_tenant(tenant),
        _ => pool.set_tenant(tenant, limits),
    }
}

pub fn random_queue_wait(rng: &mut Rng) -> Duration {
    match rng.u8(..3) {
        0 => SHORTEST_QUEUE_WAIT + brief(rng),
        _ => Duration::MAX,
    }
}

pub fn reconfigure(pool: &Pool, rng: &mut Rng) {
    let mut settings = Settings::default();
    settings.queue = rng.bool().then(|| Queue::Bounded(rng.usize(..6)));
    settings.growth = rng.choice([Growth::QueueFirst, Growth::ThreadsFirst]);
    settings.max_waiters = rng.bool().then(|| rng.usize(..20));
    settings.max_queue_wait = rng.bool().then(|| random_queue_wait(rng));
    pool.reconfigure(&settings).unwrap();
}
