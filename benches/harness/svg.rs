//! What the charts have in common. None has a blank line, which would end it inside Markdown.

use std::path::Path;

/// The start of a picture. It has a white background, so that it is legible on a dark page.
pub fn begin((width, height): (f64, f64), title: &str, subtitle: &str) -> String {
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="15">{title}</text>
<text x="12" y="40" fill="#666">{subtitle}</text>"##
    )
}

pub fn legend(left: f64, top: f64, colour: &str, name: &str) -> String {
    let baseline = top + 10.0;
    format!(
        r#"<rect x="{left}" y="{top}" width="11" height="11" fill="{colour}"/><text x="{left}" dx="16" y="{baseline}">{name}</text>"#
    )
}

/// `anchor` is `start`, `middle` or `end`.
pub fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

pub fn end(parts: &[String]) -> String {
    parts.join("\n") + "\n</svg>\n"
}

pub fn save(name: &str, svg: &str) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, svg).expect("a chart file");
    eprintln!("\nThe chart is in {}", path.display());
}
