//! Draws how three floods divide the threads' time, and what becomes of a light tenant.

use crate::floods::{CONTENDERS, LIGHT_METRICS, QUEUES, TENANTS, THREADS};
use crate::harness::{Line, median, svg};

/// Blue, orange and green, in shades that colour-blind readers can tell apart.
const COLOURS: [&str; TENANTS.len()] = ["#56b4e9", "#e6a23c", "#4cc3a0"];
/// Room for the longest label.
const LEFT: f64 = 200.0;
/// Room for the title and the legend.
const TOP: f64 = 84.0;
/// Room for the text about the light tenant.
const RIGHT_MARGIN: f64 = 190.0;
/// Makes the picture about as wide as a page of documentation.
const PIXELS_PER_POINT: f64 = 4.0;
const BAR_HEIGHT: f64 = 22.0;
/// A bar and a gap.
const ROW_HEIGHT: f64 = 32.0;
/// Room for a legend entry.
const LEGEND_STEP: f64 = 135.0;
/// A smaller share has no room for its number.
const SMALLEST_LABELLED: f64 = 5.0;
const RIGHT: f64 = LEFT + 100.0 * PIXELS_PER_POINT;

/// `None` unless every row of the chart was measured.
pub fn draw(lines: &[Line]) -> Option<String> {
    let weights: u32 = TENANTS.iter().map(|flood| flood.weight).sum();
    let fair = TENANTS.map(|flood| 100.0 * f64::from(flood.weight) / f64::from(weights));
    let mut bars = vec![("their weights".to_owned(), fair.to_vec(), String::new())];
    for (contender, _) in CONTENDERS {
        for (row, _) in QUEUES {
            let measured = |metric| median(lines, row, metric, contender);
            let shares = TENANTS.iter().map(|flood| measured(flood.metric));
            let [refused, wait, _] = LIGHT_METRICS.map(measured);
            let light = match (refused?, wait?) {
                (refused, wait) if wait.is_nan() => format!("{refused:.0}% refused"),
                (refused, wait) => format!("{refused:.0}% refused, waits {wait:.1} ms"),
            };
            bars.push((
                format!("{contender}, {row}"),
                shares.collect::<Option<_>>()?,
                light,
            ));
        }
    }

    let size = (RIGHT + RIGHT_MARGIN, TOP + ROW_HEIGHT * bars.len() as f64);
    let subtitle = format!(
        "Each flood's share of the time of {THREADS} threads, and the median wait of a light fourth tenant."
    );
    let mut parts = vec![svg::begin(size, "Three tenants flood one pool", &subtitle)];
    for (index, (flood, colour)) in TENANTS.iter().zip(COLOURS).enumerate() {
        let name = format!("weight {}, {:?}", flood.weight, flood.task);
        parts.push(svg::legend(
            LEFT + LEGEND_STEP * index as f64,
            58.0,
            colour,
            &name,
        ));
    }
    parts.push(svg::text(RIGHT + 12.0, 68.0, "start", "the light tenant"));
    for (index, (label, shares, light)) in bars.iter().enumerate() {
        let (top, mut left) = (TOP + ROW_HEIGHT * index as f64, LEFT);
        let baseline = top + 15.0;
        parts.push(svg::text(12.0, baseline, "start", label));
        parts.push(svg::text(RIGHT + 12.0, baseline, "start", light));
        for (share, colour) in shares.iter().zip(COLOURS) {
            let width = share * PIXELS_PER_POINT;
            parts.push(format!(
                r#"<rect x="{left:.1}" y="{top}" width="{width:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>"#
            ));
            if *share >= SMALLEST_LABELLED {
                parts.push(svg::text(
                    left + width / 2.0,
                    baseline,
                    "middle",
                    &format!("{share:.0}%"),
                ));
            }
            left += width;
        }
    }
    Some(svg::end(&parts))
}
