//! Draws the answers in time against the load, with a panel for each way of giving up.

use crate::harness::{Line, median, svg};
use crate::{LOADS, PATIENCE, SETUPS, TASK, THREADS, WAYS, capacity, row_name};

/// A colour and a dash pattern for each setup. Several lines coincide, and the dashes show that.
const STYLES: [(&str, &str); SETUPS.len()] = [
    ("#222222", "none"),
    ("#999999", "none"),
    ("#1f6fb2", "none"),
    ("#56b4e9", "7 4"),
    ("#009e73", "2 4"),
    ("#e08a1e", "7 4"),
    ("#c0392b", "2 4"),
];
const TITLES: [&str; WAYS.len()] = ["Giving up by a timeout", "Giving up by dropping the future"];
/// Room for the labels of a panel's axis.
const LEFT: f64 = 50.0;
/// Room for the title, the legend and the panels' titles.
const TOP: f64 = 125.0;
/// Room for the loads and the name of their axis.
const BOTTOM_MARGIN: f64 = 45.0;
/// Two panels are about as wide as a page of documentation.
const PANEL: (f64, f64) = (330.0, 220.0);
/// The width and height of a legend entry.
const LEGEND_STEP: (f64, f64) = (180.0, 18.0);
/// As many entries as fit across the picture.
const LEGEND_COLUMNS: usize = 4;
/// The gridlines divide the capacity into this many parts.
const GRID: u32 = 5;

/// `None` unless everything was measured.
pub fn draw(lines: &[Line]) -> Option<String> {
    let size = (2.0 * PANEL.0 + 2.5 * LEFT, TOP + PANEL.1 + BOTTOM_MARGIN);
    let setting = format!(
        "{THREADS} threads, tasks of {TASK:?}, callers who give up after {PATIENCE:?}. Higher is better."
    );
    let mut parts = vec![svg::begin(
        size,
        "Answers in time, each second, as the load grows",
        &setting,
    )];
    for (index, ((name, _), (colour, _))) in SETUPS.iter().zip(STYLES).enumerate() {
        let left = LEFT + LEGEND_STEP.0 * (index % LEGEND_COLUMNS) as f64;
        let top = 54.0 + LEGEND_STEP.1 * (index / LEGEND_COLUMNS) as f64;
        parts.push(svg::legend(left, top, colour, name));
    }
    for (index, ((metric, _), title)) in WAYS.iter().zip(TITLES).enumerate() {
        let left = LEFT + (PANEL.0 + LEFT) * index as f64;
        parts.push(svg::text(left, TOP - 14.0, "start", title));
        parts.extend(panel(lines, metric, left)?);
    }
    Some(svg::end(&parts))
}

fn panel(lines: &[Line], metric: &str, left: f64) -> Option<Vec<String>> {
    let ([low, .., high], (width, height)) = (LOADS, PANEL);
    let x = |load: f64| left + width * (load / low).ln() / (high / low).ln();
    let y = |answers: f64| TOP + height * (1.0 - answers / capacity());
    let axis = "load, as a multiple of capacity (log scale)";
    let mut parts = vec![svg::text(left + width / 2.0, y(0.0) + 35.0, "middle", axis)];
    for answers in (0..=GRID).map(|step| capacity() * f64::from(step) / f64::from(GRID)) {
        let y = y(answers);
        parts.push(format!(
            r##"<path d="M{left} {y:.1}h{width}" stroke="#e4e4e4"/>"##
        ));
        parts.push(svg::text(
            left - 6.0,
            y + 4.0,
            "end",
            &format!("{answers:.0}"),
        ));
    }
    parts
        .extend(LOADS.map(|load| svg::text(x(load), y(0.0) + 17.0, "middle", &format!("{load}×"))));
    for ((name, _), (colour, dashes)) in SETUPS.iter().zip(STYLES) {
        let point = |load| {
            let answers = median(lines, &row_name(load), metric, name)?;
            Some(format!("{:.1},{:.1}", x(load), y(answers)))
        };
        let points = LOADS
            .into_iter()
            .map(point)
            .collect::<Option<Vec<_>>>()?
            .join(" ");
        parts.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>"#
        ));
    }
    Some(parts)
}
