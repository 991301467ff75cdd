//! Draws the latency of a service's other requests while it is hashing.

use crate::harness::{Line, median, svg};
use crate::{HASHING, HASHING_METRICS, SEMAPHORE};

/// Each contender, and what the chart calls it.
const BARS: [(&str, &str); 4] = [
    ("tokio", "spawn_blocking"),
    (SEMAPHORE, "spawn_blocking with a semaphore"),
    ("normal priority", "coremax, normal priority"),
    ("low priority", "coremax, Pool::compute()"),
];
/// Blue and orange, in shades that colour-blind readers can tell apart.
const SERIES: [(&str, &str); 2] = [("#56b4e9", "a page"), ("#e6a23c", "a database query")];
/// Room for the longest label, and for the title and the legend.
const LEFT: f64 = 220.0;
const TOP: f64 = 84.0;
/// The scale is logarithmic, because the latencies differ a thousandfold. It starts at 10 µs.
const FIRST_DECADE: f64 = 1.0;
const DECADES: [&str; 5] = ["0.01", "0.1", "1", "10", "100 ms"];
const DECADE_WIDTH: f64 = 100.0;
const BAR_HEIGHT: f64 = 16.0;
/// Two bars and a gap.
const ROW_HEIGHT: f64 = 44.0;
const BOTTOM: f64 = TOP + ROW_HEIGHT * BARS.len() as f64;

/// `None` unless every bar of the chart was measured.
pub fn draw(lines: &[Line]) -> Option<String> {
    let size = (LEFT + DECADE_WIDTH * DECADES.len() as f64, BOTTOM + 28.0);
    let subtitle = "p99 latency while password hashes fill both CPUs. Shorter is better, and the scale is logarithmic.";
    let mut parts = vec![svg::begin(
        size,
        "Other requests while a service is hashing",
        subtitle,
    )];
    for (index, label) in DECADES.iter().enumerate() {
        let x = LEFT + DECADE_WIDTH * index as f64;
        let top = TOP - 4.0;
        parts.push(format!(
            r##"<line x1="{x}" x2="{x}" y1="{top}" y2="{BOTTOM}" stroke="#ddd"/>"##
        ));
        parts.push(svg::text(x, BOTTOM + 16.0, "middle", label));
    }
    for (series, ((colour, name), metric)) in SERIES.iter().zip(HASHING_METRICS).enumerate() {
        parts.push(svg::legend(
            LEFT + DECADE_WIDTH * series as f64,
            56.0,
            colour,
            name,
        ));
        for (row, (contender, label)) in BARS.iter().enumerate() {
            let micros = median(lines, HASHING, metric, contender)?;
            let top = TOP + ROW_HEIGHT * row as f64 + BAR_HEIGHT * series as f64;
            let width = (micros.log10() - FIRST_DECADE) * DECADE_WIDTH;
            parts.push(format!(
                r#"<rect x="{LEFT}" y="{top}" width="{width:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>"#
            ));
            let decimals = if micros < 1e3 {
                2
            } else {
                usize::from(micros < 1e4)
            };
            let figure = format!("{:.decimals$} ms", micros / 1e3);
            parts.push(svg::text(LEFT + width + 5.0, top + 12.0, "start", &figure));
            if series == 0 {
                parts.push(svg::text(12.0, top + BAR_HEIGHT + 4.0, "start", label));
            }
        }
    }
    Some(svg::end(&parts))
}
