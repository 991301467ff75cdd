//! What tenants and serial keys give, and what they cost.

mod chart;
mod cost;
mod floods;
#[path = "../harness/mod.rs"]
mod harness;

use cost::{Label, burst, callers, many_active, resident_after};
use floods::{CONTENDERS, LIGHT_METRICS, QUEUES, TENANTS};
use harness::{Rival, Row, TOKIO};

/// A task with a tenant or a key should cost at most twice one without.
const COST_TARGET: (Rival, f64) = (Rival::Named("without"), 0.5);
/// The logarithm of 10,000 over that of 100,000.
const SCALE_TARGET: (Rival, f64) = (Rival::Best, 0.8);

fn main() {
    let mut rows = Vec::new();
    for (name, queue) in QUEUES {
        let mut row = Row::new(name).max_samples(3);
        for metric in TENANTS
            .map(|flood| flood.metric)
            .into_iter()
            .chain(LIGHT_METRICS)
        {
            row = row.metric(metric, &[]);
        }
        for (name, has_tenants) in CONTENDERS {
            row = row.contender(name, move || floods::sample(queue, has_tenants));
        }
        rows.push(row);
    }
    let labels = [("tenant", Label::Tenant), ("key", Label::Key)];
    for (name, label) in labels {
        for (workload, sample) in [("callers", callers as fn(_) -> _), ("burst", burst)] {
            let row = Row::new(format!("cost of a {name}, {workload}"))
                .metric("ns", &[COST_TARGET])
                .contender("with", move || sample(label))
                .contender("without", move || sample(Label::None));
            rows.push(row);
        }
    }
    rows.extend(labels.map(|(name, label)| {
        Row::new(format!("active {name}s"))
            .max_samples(5)
            .metric("ns", &[SCALE_TARGET])
            .contender("100,000", move || many_active(label, 100_000))
            .contender("10,000", move || many_active(label, 10_000))
    }));
    rows.push(
        Row::new("keys seen once")
            .max_samples(1)
            .metric("resident KB", &[])
            .contender("10,000,000", || resident_after(10_000_000))
            .contender("100,000", || resident_after(100_000)),
    );
    for keys in [2, 8, cost::NAMES] {
        rows.extend([2, 8, 64].map(|threads| {
            Row::new(format!("ordered work, {keys} keys, {threads} threads"))
                .metric("ns", &[(TOKIO, 2.0)])
                .contender("coremax", move || cost::ordered_by_key(keys, threads))
                .contender("tokio", move || cost::ordered_by_mutex(keys, threads))
        }));
    }
    if let Some(svg) = chart::draw(&harness::run(&rows)) {
        harness::svg::save("sharing.svg", &svg);
    }
}
