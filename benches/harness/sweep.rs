//! Draws the rate at each number of callers, beside tokio, the best other pool and the inline limit.

use super::{INLINE, Line, Rival, TOKIO, svg};

/// Each curve's rival, name and colour. Colour-blind readers can tell these apart.
const CURVES: [(Option<Rival>, &str, &str); 4] = [
    (None, "coremax", "#1f6fb2"),
    (Some(TOKIO), "spawn_blocking", "#e08a1e"),
    (Some(Rival::Best), "the best other pool", "#009e73"),
    (Some(Rival::Named(INLINE)), "called inline", "#999"),
];
/// Room for the labels of the rates, and for the title and the legend.
const LEFT: f64 = 60.0;
const TOP: f64 = 90.0;
/// About as wide as a page of documentation.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 260.0;
const MARGIN: f64 = 44.0;
const LEGEND_STEP: f64 = 150.0;
/// The most lines that the grid has.
const GRID_LINES: f64 = 8.0;

/// `rows` has each number of `callers`, and the name of its row, whose metric is nanoseconds.
/// `None` unless all were measured against every peer.
pub fn draw(
    lines: &[Line],
    title: &str,
    callers: &str,
    rows: &[(usize, String)],
) -> Option<String> {
    let mut curves = Vec::new();
    for (rival, ..) in CURVES {
        let rates = rows
            .iter()
            .map(|(_, row)| thousands_a_second(lines, row, rival));
        curves.push(rates.collect::<Option<Vec<f64>>>()?);
    }
    let highest = curves.iter().flatten().copied().fold(1.0, f64::max);
    let step = grid_step(highest);
    let steps = (highest / step).ceil();
    let x = |index: usize| LEFT + WIDTH * index as f64 / (rows.len() - 1) as f64;
    let y = |rate: f64| TOP + HEIGHT * (1.0 - rate / (steps * step));

    let size = (LEFT + WIDTH + MARGIN, TOP + HEIGHT + MARGIN);
    let subtitle = "Thousands of SQLite queries a second. Higher is better.";
    let mut parts = vec![svg::begin(size, title, subtitle)];
    for rate in (0..=steps as u32).map(|line| f64::from(line) * step) {
        let y = y(rate);
        parts.push(format!(
            r##"<path d="M{LEFT} {y:.1}h{WIDTH}" stroke="#e4e4e4"/>"##
        ));
        parts.push(svg::text(LEFT - 8.0, y + 4.0, "end", &rate.to_string()));
    }
    for (index, (count, _)) in rows.iter().enumerate() {
        parts.push(svg::text(
            x(index),
            y(0.0) + 18.0,
            "middle",
            &count.to_string(),
        ));
    }
    parts.push(svg::text(
        LEFT + WIDTH / 2.0,
        y(0.0) + 36.0,
        "middle",
        callers,
    ));
    for (index, ((_, name, colour), rates)) in CURVES.iter().zip(&curves).enumerate() {
        parts.push(svg::legend(
            LEFT + LEGEND_STEP * index as f64,
            56.0,
            colour,
            name,
        ));
        let point = |(index, rate): (usize, &f64)| format!("{:.1},{:.1}", x(index), y(*rate));
        let points = Vec::from_iter(rates.iter().enumerate().map(point)).join(" ");
        parts.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#
        ));
    }
    Some(svg::end(&parts))
}

/// The rate of `rival`, or else of the first contender.
fn thousands_a_second(lines: &[Line], row: &str, rival: Option<Rival>) -> Option<f64> {
    let line = lines
        .iter()
        .find(|line| line.row == row && line.has_every_peer)?;
    let ratio = match rival {
        Some(rival) => line.ratio(rival)?.1,
        None => 1.0,
    };
    Some(1e6 / (line.results[0].median * ratio))
}

/// 1, 2 or 5 times a power of ten.
fn grid_step(highest: f64) -> f64 {
    let least = highest / GRID_LINES;
    let power = 10_f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps.find(|step| *step >= least).unwrap_or(10.0 * power)
}
