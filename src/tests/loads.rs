//! Seeded random loads, on which the heuristics are compared with having none.

use std::ops::Range;

use fastrand::Rng;

/// A load lasts this many seconds, so that a pool's first second is a small part of it.
const SECONDS: f64 = 30.0;
/// A load has at most this many tasks a second, which keeps its simulation quick.
const MAX_RATE: f64 = 1_500.0;
/// The range of a task's mean time, in seconds.
const MEAN_TIMES: Range<f64> = 0.001..1.0;

/// How the tasks' times vary about their mean.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Times {
    Constant,
    Exponential,
    /// This share of the tasks is so many times longer than the others.
    TwoPeaks {
        share: f64,
        factor: f64,
    },
    /// A log-normal distribution with this sigma.
    HeavyTail(f64),
}

impl Times {
    /// A task's time over the mean.
    pub(crate) fn draw(self, random: &mut Rng) -> f64 {
        match self {
            Times::Constant => 1.0,
            Times::Exponential => exponential(random),
            Times::TwoPeaks { share, factor } => {
                let length = if random.f64() < share { factor } else { 1.0 };
                length / (1.0 + share * (factor - 1.0))
            }
            Times::HeavyTail(sigma) => {
                let angle = std::f64::consts::TAU * random.f64();
                let normal = (2.0 * exponential(random)).sqrt() * angle.cos();
                (sigma * normal - sigma * sigma / 2.0).exp()
            }
        }
    }

    fn random(random: &mut Rng) -> Times {
        match random.u8(0..4) {
            0 => Times::Constant,
            1 => Times::Exponential,
            2 => Times::TwoPeaks {
                share: log_uniform(random, 0.01..0.3),
                factor: log_uniform(random, 3.0..2_000.0),
            },
            _ => Times::HeavyTail(log_uniform(random, 1.0..2.0)),
        }
    }
}

/// How a load changes over time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Steady,
    /// The work changes twice, to anything.
    Steps,
    /// The demand is several times higher for a short while, again and again.
    Bursts,
    /// What the tasks wait for answers nothing, twice.
    Outages,
    /// The work goes back and forth between two kinds, at most a few seconds apart.
    Flapping,
}

/// A time during which a load stays the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    pub(crate) seconds: f64,
    /// The mean time of a task that does not have to wait for a CPU, in seconds.
    pub(crate) mean: f64,
    /// The share of that time for which it computes.
    pub(crate) computing: f64,
    /// The callers of a closed loop, or the threads that an open loop would keep busy.
    pub(crate) demand: f64,
    /// Whether no task ends.
    pub(crate) is_down: bool,
}

impl Phase {
    /// The tasks that an open loop sends in a second.
    pub(crate) fn rate(&self) -> f64 {
        self.demand / self.mean
    }

    fn random(random: &mut Rng, demands: &Range<f64>) -> Phase {
        let demand = log_uniform(random, demands.clone());
        Phase {
            seconds: SECONDS,
            mean: log_uniform(random, MEAN_TIMES).max(demand / MAX_RATE),
            computing: match random.u8(0..4) {
                0 => 0.0,
                1 => 1.0,
                _ => log_uniform(random, 0.005..1.0),
            },
            demand,
            is_down: false,
        }
    }

    fn lasting(self, seconds: f64) -> Phase {
        Phase { seconds, ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub(crate) cpus: usize,
    pub(crate) times: Times,
    /// Whether each caller waits for its task before it sends the next.
    pub(crate) is_closed: bool,
    pub(crate) shape: Shape,
    /// These repeat until the load ends.
    pub(crate) cycle: Vec<Phase>,
}

impl Load {
    /// `demands` gives the range of the demand on so many CPUs.
    pub(crate) fn random(seed: u64, demands: impl Fn(f64) -> Range<f64>) -> Load {
        use Shape::{Bursts, Flapping, Outages, Steady, Steps};
        let random = &mut Rng::with_seed(seed);
        let cpus = log_uniform(random, 1.0..64.0).round();
        let demands = demands(cpus);
        let shape = [Steady, Steps, Bursts, Outages, Flapping][random.usize(0..5)];
        let [first, second, third] = [(); 3].map(|()| Phase::random(random, &demands));
        let short = log_uniform(random, 0.1..3.0);
        let cycle = match shape {
            Steady => vec![first],
            Steps => Vec::from([first, second, third].map(|phase| phase.lasting(SECONDS / 3.0))),
            Bursts => {
                let demand = first.demand / log_uniform(random, 2.0..50.0);
                let calm = Phase { demand, ..first };
                vec![calm.lasting(4.0 * short), first.lasting(short)]
            }
            Outages => {
                let is_down = true;
                let down = Phase { is_down, ..first };
                vec![first.lasting(SECONDS / 3.0), down.lasting(short)]
            }
            Flapping => vec![first.lasting(short), second.lasting(short)],
        };
        Load {
            cpus: cpus as usize,
            times: Times::random(random),
            is_closed: random.bool(),
            shape,
            cycle,
        }
    }

    /// The phases from the start to the end.
    pub(crate) fn phases(&self) -> impl Iterator<Item = Phase> {
        self.cycle.iter().cycle().scan(SECONDS, |left, phase| {
            let seconds = phase.seconds.min(*left);
            *left -= seconds;
            (seconds > 1e-6).then(|| phase.lasting(seconds))
        })
    }
}

/// The seeds to try: the first `quick` ones, or as many as `COREMAX_SEEDS` says.
pub(crate) fn seeds(quick: u64) -> Range<u64> {
    let wanted = std::env::var("COREMAX_SEEDS");
    0..wanted.map_or(quick, |count| count.parse().expect("a number of seeds"))
}

/// A number whose logarithm is uniform, so that each order of magnitude is as likely as the next.
pub(crate) fn log_uniform(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(random.f64())
}

/// A number with an exponential distribution and a mean of 1.
pub(crate) fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
