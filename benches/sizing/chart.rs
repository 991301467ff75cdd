//! Draws threads and throughput over time, in SVG.

use crate::work::Work;

/// One kind of work, and what the pool did during it.
pub struct Phase {
    pub work: Work,
    /// The throughput of the best fixed size.
    pub best: f64,
    pub points: Vec<Point>,
}

pub struct Point {
    /// Since the start of the first phase.
    pub seconds: f64,
    pub threads: f64,
    pub throughput: f64,
}

/// About as wide as a page of documentation.
const WIDTH: f64 = 800.0;
/// Room for the ticks' labels.
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 16.0;
/// Room for the title and the names of the phases.
const TOP: f64 = 112.0;
const PANEL_HEIGHT: f64 = 150.0;
/// Room below a panel, for the next one's title or for the times.
const GAP: f64 = 40.0;
const BOTTOM: f64 = TOP + 2.0 * PANEL_HEIGHT + GAP;
/// Blue and orange, which colour-blind readers can tell apart.
const POOL: &str = "#1f6fb2";
const REFERENCE: &str = "#e08a1e";

/// A plot with a logarithmic axis, since the kinds of work differ a hundredfold.
struct Panel {
    title: &'static str,
    reference_name: &'static str,
    top: f64,
    ticks: &'static [f64],
    value: fn(&Point) -> f64,
    reference: fn(&Phase) -> f64,
}

const PANELS: [Panel; 2] = [
    Panel {
        title: "Threads running tasks",
        reference_name: "threads that are enough",
        top: TOP,
        ticks: &[1.0, 4.0, 16.0, 64.0, 256.0],
        value: |point| point.threads,
        reference: |phase| phase.work.enough() as f64,
    },
    Panel {
        title: "Tasks a second",
        reference_name: "the best fixed size",
        top: TOP + PANEL_HEIGHT + GAP,
        ticks: &[100.0, 1e3, 1e4, 1e5],
        value: |point| point.throughput,
        reference: |phase| phase.best,
    },
];

impl Panel {
    fn y(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        self.top + PANEL_HEIGHT * (1.0 - (value.clamp(low, high) / low).log(high / low))
    }

    fn draw(&self, phases: &[Phase], x: impl Fn(f64) -> f64, svg: &mut Vec<String>) {
        let (top, title, name) = (self.top, self.title, self.reference_name);
        svg.push(format!(
            r#"<text x="{LEFT}" y="{top}" dy="-8" fill="{POOL}">{title}</text><text x="{RIGHT}" y="{top}" dy="-8" text-anchor="end" fill="{REFERENCE}">Dashed: {name}</text>"#
        ));
        for &tick in self.ticks {
            let y = self.y(tick);
            svg.push(format!(
                r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/><text x="{LEFT}" dx="-6" y="{y:.1}" dy="4" text-anchor="end">{tick}</text>"##
            ));
        }
        for (phase, (start, end)) in phases.iter().zip(spans(phases)) {
            let (left, right, y) = (x(start), x(end), self.y((self.reference)(phase)));
            svg.push(format!(
                r#"<path d="M{left:.1} {y:.1}H{right:.1}" stroke="{REFERENCE}" stroke-width="2" stroke-dasharray="5 3"/>"#
            ));
        }
        let place = |point: &Point| (x(point.seconds), self.y((self.value)(point)));
        let points = phases.iter().flat_map(|phase| &phase.points).map(place);
        let points = Vec::from_iter(points.map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
        svg.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{POOL}" stroke-width="1.5"/>"#
        ));
    }
}

/// When each phase starts and ends.
fn spans(phases: &[Phase]) -> impl Iterator<Item = (f64, f64)> {
    phases.iter().scan(0.0, |start, phase| {
        let end = phase.points.last()?.seconds;
        Some((std::mem::replace(start, end), end))
    })
}

pub fn draw(phases: &[Phase]) -> String {
    let total = spans(phases).last().map_or(1.0, |(_, end)| end);
    let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / total;
    let height = BOTTOM + GAP;
    let mut svg = vec![format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="15">Pool::auto() as the work changes</text>
<text x="12" y="40" fill="#666">200 callers on one pool, from cold. The brief steps up and down are trials. Log scales.</text>"##
    )];
    for (phase, (start, end)) in phases.iter().zip(spans(phases)) {
        let (left, middle) = (x(start), x((start + end) / 2.0));
        for (name, y) in phase.work.name().split(", ").zip([66, 79]) {
            svg.push(format!(
                r#"<text x="{middle:.1}" y="{y}" text-anchor="middle" font-size="10">{name}</text>"#
            ));
        }
        for Panel { top, .. } in PANELS {
            svg.push(format!(
                r##"<path d="M{left:.1} {top}v{PANEL_HEIGHT}" stroke="#aaa"/>"##
            ));
        }
        svg.push(format!(
            r#"<text x="{left:.1}" y="{BOTTOM}" dy="18" text-anchor="middle">{start:.0} s</text>"#
        ));
    }
    for panel in PANELS {
        panel.draw(phases, x, &mut svg);
    }
    svg.join("\n") + "\n</svg>\n"
}
