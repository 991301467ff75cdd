//! Draws the rows that do real work, for someone who is choosing a pool, in SVG.

use crate::harness::{Line, Rival, TOKIO, svg};

const ROWS: [(&str, &str); 9] = [
    ("query_1/2", "SQLite query, 1 caller"),
    ("sweep_4/4", "SQLite query, 4 callers"),
    ("query_64/8", "SQLite query, 64 callers"),
    ("file_1/2", "4 KB file read, 1 caller"),
    ("file_64/8", "4 KB file read, 64 callers"),
    ("small_64/2", "Short computation, 64 callers"),
    ("compute/2", "Longer computation, 64 callers"),
    ("compute/64", "Longer computation, 64 callers"),
    ("sleep/64", "1 ms sleep, 128 callers"),
];
/// Blue and orange, which colour-blind readers can tell apart.
const SERIES: [(Rival, &str, &str); 2] = [
    (TOKIO, "against spawn_blocking", "#1f6fb2"),
    (Rival::Best, "against the best other pool", "#e08a1e"),
];
/// On real work the ratios fall in this range. A bar that goes beyond it stops at the edge.
const TICKS: [f64; 7] = [0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0];

/// Room for the longest label.
const LEFT: f64 = 230.0;
/// Room for the title and the legend.
const TOP: f64 = 84.0;
/// Room for the text after a bar that reaches the edge.
const RIGHT_MARGIN: f64 = 120.0;
/// Room for the ticks' labels.
const BOTTOM_MARGIN: f64 = 30.0;
/// Makes the picture about as wide as a page of documentation.
const PIXELS_PER_DOUBLING: f64 = 150.0;
/// As high as a line of text, since each bar has one beside it.
const BAR_HEIGHT: f64 = 14.0;
/// Two bars and a gap.
const ROW_HEIGHT: f64 = 3.0 * BAR_HEIGHT;
/// Room for a legend entry.
const LEGEND_STEP: f64 = 190.0;

/// Logarithmic, so that half the speed and twice the speed get bars of one length.
fn x(ratio: f64) -> f64 {
    let [low, .., high] = TICKS;
    LEFT + (ratio.clamp(low, high) / low).log2() * PIXELS_PER_DOUBLING
}

/// `None` unless every row of the chart was measured against every peer.
pub fn draw(lines: &[Line]) -> Option<String> {
    let bottom = TOP + ROW_HEIGHT * ROWS.len() as f64;
    let (width, height) = (x(f64::MAX) + RIGHT_MARGIN, bottom + BOTTOM_MARGIN);
    let mut svg = vec![svg::begin(
        (width, height),
        "How fast coremax is beside other pools",
        "Tasks a second, as a multiple of the other pool's. Right of 1× is coremax ahead. Log scale.",
    )];
    for (index, (_, name, colour)) in SERIES.iter().enumerate() {
        svg.push(svg::legend(
            LEFT + LEGEND_STEP * index as f64,
            54.0,
            colour,
            name,
        ));
    }
    for ratio in TICKS {
        let (x, colour) = (x(ratio), if ratio == 1.0 { "#333" } else { "#e4e4e4" });
        svg.push(format!(
            r#"<path d="M{x:.1} {TOP}V{bottom}" stroke="{colour}"/><text x="{x:.1}" y="{bottom}" dy="16" text-anchor="middle">{ratio}×</text>"#
        ));
    }
    for (index, (row, label)) in ROWS.iter().enumerate() {
        let line = lines
            .iter()
            .find(|line| line.row == *row && line.has_every_peer)?;
        let top = TOP + ROW_HEIGHT * index as f64 + BAR_HEIGHT / 2.0;
        svg.extend(bars(line, label, top)?);
    }
    Some(svg::end(&svg))
}

fn bars(line: &Line, label: &str, top: f64) -> Option<Vec<String>> {
    let (_, threads) = line.row.split_once('/')?;
    let mut svg = vec![format!(
        r##"<text x="12" y="{top}" dy="11">{label}</text><text x="12" y="{top}" dy="25" font-size="10" fill="#666">{threads} threads</text>"##
    )];
    for (index, (rival, _, colour)) in SERIES.iter().enumerate() {
        let (name, ratio) = line.ratio(*rival)?;
        let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        let (width, y) = (right - left, top + BAR_HEIGHT * index as f64);
        // The legend cannot say which pool is best, as that differs from row to row.
        let text = match rival {
            Rival::Best => format!("{ratio:.2}× {name}"),
            Rival::Named(_) => format!("{ratio:.2}×"),
        };
        svg.push(format!(
            r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="{BAR_HEIGHT}" fill="{colour}"/><text x="{right:.1}" dx="4" y="{y}" dy="11" font-size="10">{text}</text>"#
        ));
    }
    Some(svg)
}
