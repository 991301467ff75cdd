//! Runs each sample in a process of its own, contenders interleaved, and prints a Markdown table.
//!
//! Arguments: words that a row's name must contain, and `--samples N`.

#![allow(dead_code, reason = "each benchmark uses a part of the harness")]

pub mod chart;

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const DEFAULT_SAMPLES: usize = 9;

/// One workload. Lower figures are better, and the first contender is the one being judged.
pub struct Row {
    name: String,
    figures: Vec<Figure>,
    contenders: Vec<Contender>,
}

struct Figure {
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
            figures: Vec::new(),
            contenders: Vec::new(),
        }
    }

    /// Names the next figure of a sample. A target of 2 means half the rival's cost.
    pub fn figure(mut self, label: &'static str, targets: &[(Rival, f64)]) -> Row {
        self.figures.push(Figure {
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

/// One figure of one row, for every contender.
pub struct Line {
    pub name: String,
    pub results: Vec<Summary>,
    targets: Vec<(Rival, f64)>,
}

pub struct Summary {
    pub contender: &'static str,
    pub median: f64,
    /// Half the interquartile range, as a share of the median.
    spread: f64,
}

impl Line {
    /// The rival's cost over the first contender's.
    pub fn ratio(&self, rival: Rival) -> Option<(&'static str, f64)> {
        let mut rivals = self.results[1..].iter();
        let rival = match rival {
            Rival::Named(name) => rivals.find(|summary| summary.contender == name),
            Rival::Best => rivals.min_by(|a, b| a.median.total_cmp(&b.median)),
        }?;
        Some((rival.contender, rival.median / self.results[0].median))
    }
}

/// Measures and prints the rows that the arguments select. Returns the lines if that was all rows.
pub fn run(rows: &[Row]) -> Option<Vec<Line>> {
    let mut args: Vec<String> = env::args().skip(1).collect();
    if let [flag, row, contender] = &args[..]
        && flag == "--sample"
    {
        let contender =
            &rows[row.parse::<usize>().ok()?].contenders[contender.parse::<usize>().ok()?];
        (contender.sample)()
            .iter()
            .for_each(|figure| println!("{figure}"));
        return None;
    }
    // `cargo test --all-targets` runs benchmarks too, unoptimised and without this flag.
    args.iter()
        .position(|arg| arg == "--bench")
        .map(|index| args.remove(index))?;
    let samples = args
        .iter()
        .position(|arg| arg == "--samples")
        .map_or(DEFAULT_SAMPLES, |index| {
            let count = args
                .drain(index..)
                .nth(1)
                .and_then(|count| count.parse().ok());
            count
                .filter(|count| *count > 0)
                .expect("--samples comes last, with a count above 0")
        });

    let wanted = |row: &Row| args.is_empty() || args.iter().any(|word| row.name.contains(word));
    let selected: Vec<_> = rows
        .iter()
        .enumerate()
        .filter(|(_, row)| wanted(row))
        .collect();
    let names: Vec<&str> = rows.iter().map(|row| &*row.name).collect();
    assert!(
        !selected.is_empty(),
        "no row matches {args:?}; the rows are {names:?}"
    );
    let mut lines = Vec::new();
    for (done, (index, row)) in selected.iter().enumerate() {
        eprint!("[{}/{}] {} ", done + 1, selected.len(), row.name);
        lines.extend(measure(*index, row, samples));
        eprintln!();
    }
    print_tables(&lines);
    args.is_empty().then_some(lines)
}

fn measure(index: usize, row: &Row, samples: usize) -> Vec<Line> {
    let mut taken = vec![Vec::new(); row.contenders.len()];
    for round in 0..samples {
        for turn in 0..row.contenders.len() {
            // Rotated, so that no one always runs in the wake of the same rival.
            let who = (round + turn) % row.contenders.len();
            taken[who].push(sample(index, who, &row.contenders[who]));
        }
        eprint!(".");
    }
    let line = |(column, figure): (usize, &Figure)| {
        let summary = |(contender, samples): (&Contender, &Vec<Vec<f64>>)| {
            let mut values: Vec<f64> = samples.iter().map(|sample| sample[column]).collect();
            let [low, median, high] = quantiles(&mut values, [0.25, 0.5, 0.75]);
            Summary {
                contender: contender.name,
                median,
                spread: (high - low) / 2.0 / median.max(f64::MIN_POSITIVE),
            }
        };
        Line {
            name: format!("{}, {}", row.name, figure.label),
            results: row.contenders.iter().zip(&taken).map(summary).collect(),
            targets: figure.targets.clone(),
        }
    };
    row.figures.iter().enumerate().map(line).collect()
}

fn sample(row: usize, index: usize, contender: &Contender) -> Vec<f64> {
    let output = Command::new(env::current_exe().expect("the benchmark's path"))
        .args(["--sample", &row.to_string(), &index.to_string()])
        .envs(contender.env.iter().cloned())
        .stderr(Stdio::inherit())
        .output()
        .expect("a sample process");
    assert!(
        output.status.success(),
        "a sample of {} failed",
        contender.name
    );
    let figures = String::from_utf8_lossy(&output.stdout);
    figures
        .lines()
        .map(|figure| figure.parse().expect("a figure"))
        .collect()
}

fn print_tables(lines: &[Line]) {
    let mut header = Vec::new();
    for line in lines {
        let names: Vec<&str> = line
            .results
            .iter()
            .map(|summary| summary.contender)
            .collect();
        if names != header {
            println!("\n| Row | {} | Ratio (target) |", names.join(" | "));
            println!("|---|{}---|", "--:|".repeat(names.len()));
            header = names;
        }
        let cell = |Summary { median, spread, .. }: &Summary| {
            format!(
                "{median:.*} ±{:.0}%",
                if *median < 20.0 { 2 } else { 0 },
                spread * 100.0
            )
        };
        let verdict = |&(rival, target): &(Rival, f64)| {
            let (name, ratio) = line.ratio(rival)?;
            let miss = if ratio < target { ", **missed**" } else { "" };
            Some(format!("{ratio:.2} × {name} ({target}{miss})"))
        };
        let mut verdicts: Vec<String> = line.targets.iter().filter_map(verdict).collect();
        if verdicts.is_empty() {
            verdicts.extend(
                line.ratio(Rival::Best)
                    .map(|(name, ratio)| format!("{ratio:.2} × {name}")),
            );
        }
        let cells: Vec<String> = line.results.iter().map(cell).collect();
        println!(
            "| {} | {} | {} |",
            line.name,
            cells.join(" | "),
            verdicts.join("; ")
        );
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

/// Runs `workload` as a task on a runtime with two workers and `blocking_threads` for blocking.
pub fn on_runtime<T: Send + 'static>(
    blocking_threads: usize,
    workload: impl Future<Output = T> + Send + 'static,
) -> T {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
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
