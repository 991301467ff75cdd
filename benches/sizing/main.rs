//! How close `Pool::auto()` comes to the best fixed size, and with how many threads.
//!
//! Arguments name the parts to run, which are listed in `PARTS`. With none, all of them run.

mod chart;
mod load;
mod open_loop;
mod random;
mod work;

use std::path::Path;
use std::process::{self, Command};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use chart::{Phase, Point};
use coremax::Pool;
use load::{CALLERS, Load, Measurement};
use work::{CPUS, Work, compute_until};

type Part = fn(&mut Table);

const PARTS: [(&str, Part); 13] = [
    ("cold", cold),
    ("changes", changes),
    ("mixed", mixed),
    ("bursts", bursts),
    ("neighbour", neighbour),
    ("slow", slow),
    ("barrier", barrier),
    ("endless", endless),
    ("arrivals", open_loop::arrivals),
    ("blocked", open_loop::blocked),
    ("slow-calls", open_loop::slow_calls),
    ("outage", open_loop::outage),
    ("random", random::random),
];
/// Not a default part, as it takes a minute and a half.
const ALL_CHANGES: &str = "all-changes";
/// Makes this program the other process that uses the CPUs.
const NEIGHBOUR_FLAG: &str = "--neighbour";

/// The seconds that the pool gets to find its size from cold, and after a change.
const COLD_START: f64 = 1.0;
const AFTER_CHANGE: f64 = 3.0;
/// The seconds of a measurement. It spans several of the pool's decisions.
const MEASURE: f64 = 1.3;
/// A fixed pool only has to start its threads, and its throughput is steady.
const FIXED_START: f64 = 0.15;
const FIXED_MEASURE: f64 = 0.6;
/// The seconds between the chart's points.
const CHART_STEP: f64 = 0.05;

#[derive(Default)]
struct Table {
    has_header: bool,
    best: Vec<(Work, f64)>,
}

impl Table {
    /// The better throughput of the size that is enough and of twice that.
    fn best(&mut self, work: Work) -> f64 {
        if let Some((_, best)) = self.best.iter().find(|(known, _)| *known == work) {
            return *best;
        }
        let sizes = [work.enough(), 2 * work.enough()].into_iter();
        let measure = |threads| run(Pool::fixed(threads), work, FIXED_START, FIXED_MEASURE);
        let results = sizes.filter(|threads| *threads <= CALLERS).map(measure);
        let best = results.fold(0.0, |best, result| result.throughput().max(best));
        self.best.push((work, best));
        best
    }

    fn row(&mut self, work: Work, case: &str, auto: &Measurement, fixed: f64) {
        if !std::mem::replace(&mut self.has_header, true) {
            println!("\n| Work | Case | Fixed, a second | Auto ÷ fixed | Mean threads | Most |");
            println!("|---|---|--:|--:|--:|--:|");
        }
        println!(
            "| {} | {case} | {fixed:.0} | {:.2} | {:.1} | {} |",
            work.name(),
            auto.throughput() / fixed,
            auto.mean_threads(),
            auto.most_threads()
        );
    }

    fn note(&mut self, text: &str) {
        self.has_header = false;
        println!("\n{text}");
    }
}

fn run(pool: Pool, work: Work, start: f64, seconds: f64) -> Measurement {
    let load = Load::start(pool, work);
    load.measure(start);
    load.measure(seconds)
}

fn cold(table: &mut Table) {
    for work in Work::KINDS {
        let best = table.best(work);
        let auto = run(Pool::auto(), work, COLD_START, MEASURE);
        table.row(work, "1 s from cold", &auto, best);
    }
}

/// Takes one pool through `kinds`, with a row for each change.
fn follow(table: &mut Table, kinds: &[Work]) -> Vec<Phase> {
    let best = Vec::from_iter(kinds.iter().map(|work| table.best(*work)));
    let (load, start) = (Load::start(Pool::auto(), kinds[0]), Instant::now());
    let mut phases = Vec::<Phase>::new();
    for (&work, best) in kinds.iter().zip(best) {
        load.set_work(Some(work));
        let (changed, mut points) = (Instant::now(), Vec::new());
        let mut settled = Measurement::default();
        while let age = changed.elapsed().as_secs_f64()
            && age < AFTER_CHANGE + MEASURE
        {
            let step = load.measure(CHART_STEP);
            points.push(Point {
                seconds: start.elapsed().as_secs_f64(),
                threads: step.mean_threads(),
                throughput: step.throughput(),
            });
            if age >= AFTER_CHANGE {
                settled.add(step);
            }
        }
        if let Some(last) = phases.last() {
            let case = format!("3 s after {}", last.work.name());
            table.row(work, &case, &settled, best);
        }
        phases.push(Phase { work, best, points });
    }
    phases
}

fn changes(table: &mut Table) {
    use Work::{Both, Computing, Connections, Mutex, Sleeping};
    let kinds = [Connections, Sleeping, Computing, Both, Mutex];
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sizing-over-time.svg");
    fs::write(&path, chart::draw(&follow(table, &kinds))).unwrap();
    eprintln!("The chart is in {}", path.display());
}

fn all_changes(table: &mut Table) {
    // Five steps of each stride lead back to the start, and together they make all 20 changes.
    let count = Work::KINDS.len();
    let steps = (1..count).flat_map(|stride| (1..=count).map(move |step| step * stride % count));
    let kinds = [0].into_iter().chain(steps).map(|index| Work::KINDS[index]);
    follow(table, &Vec::from_iter(kinds));
}

/// A long task counts as the short ones that it equals, or chance would swamp the figure.
fn mixed(table: &mut Table) {
    // Measurements of such uneven tasks take the pool longer.
    const START: f64 = 5.0;
    const SECONDS: f64 = 2.5;
    for work in [Work::MixedComputing, Work::MixedSleeping] {
        let fixed = run(Pool::fixed(work.enough()), work, 0.3, SECONDS);
        let auto = run(Pool::auto(), work, START, SECONDS);
        table.row(work, "5 s from cold", &auto, fixed.throughput());
    }
}

/// So few tasks finish that a count would be chance. What matters is how many threads there are.
fn slow(table: &mut Table) {
    for (work, start) in [(Work::SlowComputing, 4.0), (Work::SlowSleeping, 2.0)] {
        let auto = run(Pool::auto(), work, start, 1.0);
        let (name, most, enough) = (work.name(), auto.most_threads(), work.enough());
        table.note(&format!(
            "Tasks {name}: {most} threads {start} s from cold, where {enough} are enough."
        ));
    }
}

fn bursts(table: &mut Table) {
    const ON: f64 = 0.3;
    /// Long enough for the controller to stop.
    const OFF: f64 = 0.3;
    const MEASURED_BURSTS: usize = 4;
    let run = |pool, work, unmeasured: usize| {
        let (load, mut total) = (Load::start(pool, work), Measurement::default());
        for index in 0..unmeasured + MEASURED_BURSTS {
            load.set_work(Some(work));
            let burst = load.measure(ON);
            load.set_work(None);
            load.measure(OFF);
            if index >= unmeasured {
                total.add(burst);
            }
        }
        total
    };
    for work in [Work::Sleeping, Work::Both] {
        let fixed = run(Pool::fixed(work.enough()), work, 0).throughput();
        let auto = run(Pool::auto(), work, 3);
        table.row(work, "0.3 s on and off, from the fourth", &auto, fixed);
    }
}

fn neighbour(table: &mut Table) {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut other = command.arg(NEIGHBOUR_FLAG).spawn().unwrap();
    for work in [Work::Computing, Work::Both] {
        let fixed = run(Pool::fixed(work.enough()), work, FIXED_START, MEASURE);
        let auto = run(Pool::auto(), work, COLD_START, MEASURE);
        table.row(work, "beside a busy process", &auto, fixed.throughput());
    }
    let (work, seconds) = (Work::LongComputing, 8.0);
    let most = run(Pool::auto(), work, 0.0, seconds).most_threads();
    table.note(&format!(
        "Tasks {}, beside a busy process: at most {most} threads in {seconds} s.",
        work.name()
    ));
    other.kill().unwrap();
    other.wait().unwrap();
}

fn be_neighbour() {
    /// It ends by itself, in case the benchmark is interrupted.
    const LIFETIME: Duration = Duration::from_secs(25);
    let end = Instant::now() + LIFETIME;
    thread::scope(|scope| (0..*CPUS).for_each(|_| _ = scope.spawn(|| compute_until(end))));
}

fn barrier(table: &mut Table) {
    const TASKS: usize = 100;
    let (pool, barrier, start) = (Pool::auto(), Arc::new(Barrier::new(TASKS)), Instant::now());
    for _ in 0..TASKS {
        let barrier = Arc::clone(&barrier);
        pool.execute(move || _ = barrier.wait()).unwrap();
    }
    pool.shutdown().blocking_wait();
    let seconds = start.elapsed().as_secs_f64();
    table.note(&format!(
        "{TASKS} tasks met at a barrier in {seconds:.2} s."
    ));
}

fn endless(table: &mut Table) {
    const LENGTH: Duration = Duration::from_secs(3);
    const PAUSE: Duration = Duration::from_millis(5);
    let (pool, end) = (Pool::auto(), Instant::now() + LENGTH);
    (0..*CPUS).for_each(|_| pool.execute(move || compute_until(end)).unwrap());
    let mut waits = Vec::new();
    while let start = Instant::now()
        && start < end
    {
        pool.submit(|| ()).blocking_join().unwrap();
        waits.push(start.elapsed());
        thread::sleep(PAUSE);
    }
    let (first, longest) = (waits[0], waits[1..].iter().max().copied());
    table.note(&format!(
        "Behind endless computations, the first short task waited {first:.0?} and the next {} at \
         most {:.0?}, with {} threads.",
        waits.len() - 1,
        longest.unwrap_or_default(),
        pool.metrics().largest_threads()
    ));
}

fn main() {
    // cargo adds `--bench`.
    let mut names = Vec::from_iter(env::args().skip(1).filter(|arg| arg != "--bench"));
    if names == [NEIGHBOUR_FLAG] {
        return be_neighbour();
    }
    if names.is_empty() {
        names.extend(PARTS.map(|(name, _)| name.to_owned()));
    }
    let known = Vec::from_iter(
        PARTS
            .into_iter()
            .chain([(ALL_CHANGES, all_changes as Part)]),
    );
    let find = |name: &String| {
        let part = known.iter().find(|(known, _)| known == name);
        part.map(|(_, part)| *part).unwrap_or_else(|| {
            let known = Vec::from_iter(known.iter().map(|(name, _)| *name));
            eprintln!("{name} is not one of the parts: {}", known.join(", "));
            process::exit(1)
        })
    };
    let mut table = Table::default();
    for part in Vec::from_iter(names.iter().map(find)) {
        part(&mut table);
    }
}
