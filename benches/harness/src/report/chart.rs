//! The chart, as SVG: for each row, a bar from 1 to its ratio to the fastest peer, on a log scale.

use super::Record;
use super::record::figure;

const PANELS: usize = 2;
const PANEL_WIDTH: f64 = 490.0;
const NAME_WIDTH: f64 = 180.0;
const BAR_WIDTH: f64 = 200.0;
const TOP: f64 = 76.0;
const LINE: f64 = 16.0;

/// The ratios that the axis spans. A bar beyond them is cut, and its figure is not.
const AXIS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

// A pair that stays apart without red and green.
const MET: &str = "#0072b2";
const MISSED: &str = "#d55e00";

/// Draws each row's record with the most threads.
pub(super) fn draw(rows: &[Vec<&Record>]) -> String {
    // Planning compares two sizes of our own, so its ratio is neither a win nor a loss.
    let records =
        rows.iter().flat_map(|row| row.last()).filter(|it| !it.name.starts_with("planning"));
    let bars: Vec<_> = records.filter_map(|record| Some((*record, record.closest()?))).collect();
    let lines = bars.len().div_ceil(PANELS).max(1);
    let (width, bottom) = (PANELS as f64 * PANEL_WIDTH, TOP + lines as f64 * LINE);
    let height = bottom + LINE;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">"#
        ),
        rectangle([0.0, width], 0.0, height, "white"),
        text(
            12.0,
            22.0,
            r#"font-size="15""#,
            "The fastest peer's time over ndkeel's, with all threads",
        ),
        text(12.0, 42.0, &format!(r#"fill="{MET}""#), "■ meets its targets"),
        text(132.0, 42.0, &format!(r#"fill="{MISSED}""#), "■ misses one"),
        text(222.0, 42.0, "", "Right of 1, ndkeel is faster."),
    ];
    for (panel, bars) in bars.chunks(lines).enumerate() {
        let left = panel as f64 * PANEL_WIDTH + NAME_WIDTH;
        let x = |ratio: f64| left + BAR_WIDTH * share(ratio);
        for tick in AXIS {
            let colour = if tick == 1.0 { "black" } else { "#ddd" };
            svg.push(rectangle([x(tick) - 0.5, x(tick) + 0.5], TOP, bottom - TOP, colour));
            svg.push(text(x(tick), TOP - 6.0, r#"text-anchor="middle""#, &tick.to_string()));
        }
        for (line, (record, ratio)) in bars.iter().enumerate() {
            let (y, colour) = (TOP + line as f64 * LINE, if record.holds() { MET } else { MISSED });
            let note = format!("{} {}", figure(ratio.value), ratio.peer);
            svg.push(text(left - 8.0, y + 12.0, r#"text-anchor="end""#, &record.name));
            svg.push(rectangle([x(1.0), x(ratio.value)], y + 3.0, LINE - 5.0, colour));
            svg.push(text(left + BAR_WIDTH + 8.0, y + 12.0, &format!(r#"fill="{colour}""#), &note));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}

/// How far along the axis a ratio lies, from 0 to 1.
fn share(ratio: f64) -> f64 {
    let [least, .., most] = AXIS;
    (ratio.clamp(least, most) / least).ln() / (most / least).ln()
}

fn rectangle([a, b]: [f64; 2], y: f64, height: f64, colour: &str) -> String {
    let (x, width) = (a.min(b), (a - b).abs());
    format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" {attributes}>{words}</text>"#)
}
