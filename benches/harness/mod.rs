//! Runs each sample in a process of its own, contenders interleaved, and prints a Markdown table.
//!
//! The arguments are listed in `args.rs`.

#![allow(dead_code, reason = "each benchmark uses a part of the harness")]

mod args;
pub mod svg;
pub mod sweep;
mod table;

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use args::{Args, exit_with_usage};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Builder;

/// What most users would otherwise use, so its ratio is always printed.
pub const TOKIO: Rival = Rival::Named("tokio");
/// The column of the other build. It is not a peer, so it is never the best one.
const BASELINE: &str = "baseline";
/// The contender that uses no pool. It blocks the runtime, so it is a limit and not a peer.
pub const INLINE: &str = "inline";
/// How the harness asks a process for one sample. A row's name and a contender's index follow.
const SAMPLE_FLAG: &str = "--sample";

/// One workload. Lower metrics are better, and the first contender is the one being judged.
pub struct Row {
    name: String,
    metrics: Vec<Metric>,
    contenders: Vec<Contender>,
    max_samples: usize,
}

struct Metric {
    label: &'static str,
    targets: Vec<(Rival, f64)>,
}

struct Contender {
    name: &'static str,
    env: Vec<(&'static str, String)>,
    sample: Box<dyn Fn() -> Vec<f64>>,
}

#[derive(Clone, Copy)]
pub enum Rival {
    Named(&'static str),
    Best,
}

impl Row {
    pub fn new(name: impl Into<String>) -> Row {
        Row {
            name: name.into(),
            metrics: Vec::new(),
            contenders: Vec::new(),
            max_samples: usize::MAX,
        }
    }

    /// For a slow row, whose every sample is already an average of many tasks.
    pub fn max_samples(self, max_samples: usize) -> Row {
        Row {
            max_samples,
            ..self
        }
    }

    /// Names the next metric of a sample. A target of 2 means half the rival's cost.
    pub fn metric(mut self, label: &'static str, targets: &[(Rival, f64)]) -> Row {
        self.metrics.push(Metric {
            label,
            targets: targets.to_vec(),
        });
        self
    }

    pub fn contender(mut self, name: &'static str, sample: impl Fn() -> Vec<f64> + 'static) -> Row {
        self.contenders.push(Contender {
            name,
            env: Vec::new(),
            sample: Box::new(sample),
        });
        self
    }

    /// Sets a variable for the last contender's processes.
    pub fn env(mut self, key: &'static str, value: impl ToString) -> Row {
        self.contenders
            .last_mut()
            .expect("a contender")
            .env
            .push((key, value.to_string()));
        self
    }
}

/// One metric of one row, for every contender.
pub struct Line {
    pub row: String,
    metric: &'static str,
    /// False if `--only` left a peer out, which might have been the best.
    pub has_every_peer: bool,
    results: Vec<Summary>,
    targets: Vec<(Rival, f64)>,
}

struct Summary {
    contender: &'static str,
    median: f64,
    /// Half the interquartile range, as a share of the median.
    spread: f64,
}

impl Line {
    /// The rival's cost over the first contender's.
    pub fn ratio(&self, rival: Rival) -> Option<(&'static str, f64)> {
        let mut rivals = self.results[1..].iter();
        let rival = match rival {
            Rival::Named(name) => rivals.find(|summary| summary.contender == name),
            Rival::Best => rivals
                .filter(|summary| ![BASELINE, INLINE].contains(&summary.contender))
                .min_by(|a, b| a.median.total_cmp(&b.median)),
        }?;
        Some((rival.contender, rival.median / self.results[0].median))
    }
}

/// A contender's median, if it was measured.
pub fn median(lines: &[Line], row: &str, metric: &str, contender: &str) -> Option<f64> {
    let mut lines = lines.iter();
    let line = lines.find(|line| line.row == row && line.metric == metric)?;
    let mut results = line.results.iter();
    Some(results.find(|result| result.contender == contender)?.median)
}

/// A contender of a row, and the build that runs it.
struct Column<'a> {
    name: &'static str,
    program: &'a Path,
    contender: usize,
}

/// Measures, prints and returns the rows that the arguments select.
pub fn run(rows: &[Row]) -> Vec<Line> {
    let given: Vec<String> = env::args().skip(1).collect();
    if let [flag, row, contender] = &given[..]
        && flag == SAMPLE_FLAG
    {
        print_sample(rows, row, contender.parse().expect("a contender's index"));
        return Vec::new();
    }
    // `cargo test --all-targets` runs benchmarks too, unoptimised and without this flag.
    if !given.iter().any(|arg| arg == "--bench") {
        return Vec::new();
    }
    let args = Args::parse().unwrap_or_else(|problem| exit_with_usage(&problem));
    let selected = select(rows, &args).unwrap_or_else(|problem| exit_with_usage(&problem));
    let mut lines = Vec::new();
    for (done, row) in selected.iter().enumerate() {
        eprint!("[{}/{}] {} ", done + 1, selected.len(), row.name);
        lines.extend(measure(row, &args));
        eprintln!();
    }
    table::print(&lines, args.targets);
    lines
}

fn select<'a>(rows: &'a [Row], args: &Args) -> Result<Vec<&'a Row>, String> {
    let selected: Vec<&Row> = rows
        .iter()
        .filter(|row| args.keeps_row(&row.name))
        .collect();
    if selected.is_empty() {
        let names: Vec<&str> = rows.iter().map(|row| &*row.name).collect();
        return Err(format!(
            "no row matches {:?}; the rows are {names:?}",
            args.words
        ));
    }
    for name in args.only.iter().flatten() {
        let mut contenders = selected.iter().flat_map(|row| &row.contenders);
        if name != BASELINE && !contenders.any(|contender| contender.name == name) {
            return Err(format!("no selected row has a contender {name:?}"));
        }
    }
    Ok(selected)
}

fn columns<'a>(row: &Row, args: &'a Args, this_build: &'a Path) -> Vec<Column<'a>> {
    let mut columns = Vec::new();
    for (contender, Contender { name, .. }) in row.contenders.iter().enumerate() {
        if contender == 0 || args.keeps_rival(name) {
            columns.push(Column {
                name,
                program: this_build,
                contender,
            });
        }
    }
    if let Some(program) = &args.baseline {
        columns.push(Column {
            name: BASELINE,
            program,
            contender: 0,
        });
    }
    columns
}

fn measure(row: &Row, args: &Args) -> Vec<Line> {
    let this_build = env::current_exe().expect("the benchmark's path");
    let columns = columns(row, args, &this_build);
    let mut taken = vec![Vec::new(); columns.len()];
    for round in 0..args.samples.min(row.max_samples) {
        for turn in 0..columns.len() {
            // Rotated, so that no one always runs in the wake of the same rival.
            let who = (round + turn) % columns.len();
            taken[who].push(sample(row, &columns[who]));
        }
        eprint!(".");
    }
    let line = |(index, metric): (usize, &Metric)| {
        let summary = |(column, samples): (&Column, &Vec<Vec<f64>>)| {
            let mut values: Vec<f64> = samples.iter().map(|sample| sample[index]).collect();
            let [low, median, high] = quantiles(&mut values, [0.25, 0.5, 0.75]);
            Summary {
                contender: column.name,
                median,
                spread: (high - low) / 2.0 / median.max(f64::MIN_POSITIVE),
            }
        };
        Line {
            row: row.name.clone(),
            metric: metric.label,
            has_every_peer: row.contenders[1..]
                .iter()
                .all(|peer| args.keeps_rival(peer.name)),
            results: columns.iter().zip(&taken).map(summary).collect(),
            targets: metric.targets.clone(),
        }
    };
    row.metrics.iter().enumerate().map(line).collect()
}

fn sample(row: &Row, column: &Column) -> Vec<f64> {
    // The row goes by name, since the baseline's rows may be in another order.
    let output = Command::new(column.program)
        .args([SAMPLE_FLAG, &row.name, &column.contender.to_string()])
        .envs(row.contenders[column.contender].env.iter().cloned())
        .stderr(Stdio::inherit())
        .output()
        .expect("a sample process");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.lines().count() == row.metrics.len(),
        "{} gave no sample of {}",
        column.name,
        row.name
    );
    printed
        .lines()
        .map(|metric| metric.parse().expect("a metric"))
        .collect()
}

fn print_sample(rows: &[Row], name: &str, contender: usize) {
    let row = rows.iter().find(|row| row.name == name);
    let row = row.unwrap_or_else(|| panic!("this build has no row {name:?}"));
    for metric in (row.contenders[contender].sample)() {
        println!("{metric}");
    }
}

pub fn quantiles<const N: usize>(values: &mut [f64], qs: [f64; N]) -> [f64; N] {
    values.sort_by(f64::total_cmp);
    qs.map(|q| values[(q * (values.len() - 1) as f64).round() as usize])
}

pub fn nanos_each(total: Duration, count: usize) -> f64 {
    total.as_nanos() as f64 / count as f64
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub fn process_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .expect("CPU time is not negative")
}

/// The kind of runtime that the callers are on.
#[derive(Clone, Copy)]
pub enum Runtime {
    TwoWorkers,
    CurrentThread,
}

impl Runtime {
    /// Runs `workload` as a task on a new runtime, which has `blocking_threads` for blocking.
    pub fn run<T: Send + 'static>(
        self,
        blocking_threads: usize,
        workload: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let mut builder = match self {
            Runtime::TwoWorkers => Builder::new_multi_thread(),
            Runtime::CurrentThread => Builder::new_current_thread(),
        };
        // A `current_thread` runtime ignores the number of workers.
        builder
            .worker_threads(2)
            .max_blocking_threads(blocking_threads)
            .enable_time();
        let runtime = builder.build().expect("a runtime");
        let result = runtime
            .block_on(runtime.spawn(workload))
            .expect("the workload");
        runtime.shutdown_background();
        result
    }
}

/// Runs `workload` on the usual runtime, which has two workers.
pub fn on_runtime<T: Send + 'static>(
    blocking_threads: usize,
    workload: impl Future<Output = T> + Send + 'static,
) -> T {
    Runtime::TwoWorkers.run(blocking_threads, workload)
}
