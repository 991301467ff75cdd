//! Draws each line's ratios as a pair of bars, in SVG.

use std::fmt::Write;

use super::{Line, Rival};

const LABEL_WIDTH: f64 = 270.0;
const LINE_HEIGHT: f64 = 30.0;
const TOP: f64 = 70.0;
const PIXELS_PER_DOUBLING: f64 = 62.0;
/// The axis, in doublings: from a quarter of the rival's speed to 32 times it.
const AXIS: std::ops::RangeInclusive<i32> = -2..=5;

fn x(ratio: f64) -> f64 {
    let (low, high) = (f64::from(*AXIS.start()), f64::from(*AXIS.end()));
    LABEL_WIDTH + (ratio.log2().clamp(low, high) - low) * PIXELS_PER_DOUBLING
}

pub fn draw(lines: &[Line], baseline: &'static str) -> Result<String, std::fmt::Error> {
    let series = [
        (Rival::Named(baseline), baseline, "#1f6fb2"),
        (Rival::Best, "the best peer on that row", "#e08a1e"),
    ];
    let lines: Vec<&Line> = lines
        .iter()
        .filter(|line| line.ratio(series[0].0).is_some())
        .collect();
    let (width, bottom) = (x(f64::MAX) + 60.0, TOP + LINE_HEIGHT * lines.len() as f64);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="15">A peer's cost divided by coremax's (log scale; right of 1× is coremax ahead)</text>"#,
        bottom + 30.0
    )?;
    for (index, (_, name, colour)) in series.iter().enumerate() {
        let left = LABEL_WIDTH + 110.0 * index as f64;
        writeln!(
            svg,
            r#"<rect x="{left}" y="40" width="11" height="11" fill="{colour}"/>"#
        )?;
        writeln!(svg, r#"<text x="{}" y="50">{name}</text>"#, left + 16.0)?;
    }
    for ratio in AXIS.map(|doublings| 2_f64.powi(doublings)) {
        let (x, colour) = (x(ratio), if ratio == 1.0 { "#333" } else { "#ddd" });
        writeln!(
            svg,
            r#"<path d="M{x} {}V{bottom}" stroke="{colour}"/>"#,
            TOP - 6.0
        )?;
        writeln!(
            svg,
            r#"<text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#,
            bottom + 16.0
        )?;
    }
    for (index, line) in lines.iter().enumerate() {
        let top = TOP + LINE_HEIGHT * index as f64;
        let (right, middle) = (LABEL_WIDTH - 10.0, top + 15.0);
        writeln!(
            svg,
            r#"<text x="{right}" y="{middle}" text-anchor="end">{}</text>"#,
            line.name
        )?;
        for (bar, (rival, _, colour)) in series.iter().enumerate() {
            let Some((_, ratio)) = line.ratio(*rival) else {
                continue;
            };
            let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
            let y = top + 12.0 * bar as f64;
            writeln!(
                svg,
                r#"<rect x="{left:.1}" y="{y}" width="{:.1}" height="11" fill="{colour}"/><text x="{:.1}" y="{}" font-size="10">{ratio:.2}</text>"#,
                right - left,
                right + 4.0,
                y + 9.0
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}
