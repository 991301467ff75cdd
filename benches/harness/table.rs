//! Prints results as Markdown tables.

use super::{BASELINE, Line, Rival, Summary, TOKIO};

/// Below this, rounding to a whole number would hide differences of several percent.
const DECIMALS_BELOW: f64 = 20.0;

/// Starts a new table wherever the contenders change.
pub fn print(lines: &[Line], with_targets: bool) {
    let mut header = Vec::new();
    for line in lines {
        let names: Vec<&str> = line.results.iter().map(|result| result.contender).collect();
        if names != header {
            let last = if with_targets {
                "Ratio (target)"
            } else {
                "Ratio"
            };
            println!("\n| Row | {} | {last} |", names.join(" | "));
            println!("|---|{}---|", "--:|".repeat(names.len()));
            header = names;
        }
        let cells: Vec<String> = line.results.iter().map(cell).collect();
        println!(
            "| {}, {} | {} | {} |",
            line.row,
            line.metric,
            cells.join(" | "),
            ratios(line, with_targets).join("; ")
        );
    }
}

fn cell(Summary { median, spread, .. }: &Summary) -> String {
    if median.is_nan() {
        return "none".to_owned();
    }
    let decimals = if *median < DECIMALS_BELOW { 2 } else { 0 };
    format!("{median:.decimals$} ±{:.0}%", spread * 100.0)
}

/// The ratios to tokio, the best peer, the baseline, and any other rival whose target is shown.
fn ratios(line: &Line, with_targets: bool) -> Vec<String> {
    let always = [TOKIO, Rival::Best, Rival::Named(BASELINE)];
    let describe = |result: &Summary| {
        let (name, ratio) = line.ratio(Rival::Named(result.contender))?;
        let is_this = |rival| line.ratio(rival).is_some_and(|(found, _)| found == name);
        // A named rival may also be the best peer. The stricter target then counts.
        let targets = line.targets.iter().filter(|(rival, _)| is_this(*rival));
        let target = targets.map(|(_, target)| *target).reduce(f64::max);
        let plain = format!("{ratio:.2} × {name}");
        match target.filter(|_| with_targets) {
            Some(target) if ratio < target => Some(format!("{plain} ({target}, **missed**)")),
            Some(target) => Some(format!("{plain} ({target})")),
            None => always.into_iter().any(is_this).then_some(plain),
        }
    };
    line.results.iter().filter_map(describe).collect()
}
