//! Throughput as an SVG bar chart: a panel for each workload, scaled to its fastest engine.

use super::{Report, Row, Section, Table};
use crate::engines::Kind;

const COLUMNS: usize = 3;
const MARGIN: usize = 20;
const PANEL_WIDTH: usize = 290;
const LABEL_WIDTH: usize = 112;
const LONGEST_BAR: f64 = 120.0;
const LINE: usize = 18;

impl Report {
    pub fn chart(&self) -> String {
        let mut y = MARGIN + LINE / 2;
        let caption = format!("Operations a second; longer is better. {}, no SGX.", self.machine);
        let mut body = text(MARGIN, y, "", &caption);
        for section in &self.sections {
            let rows: Vec<_> = section.rows_of(Table::Throughput).collect();
            y += 2 * LINE;
            body += &text(MARGIN, y, "title", &section.scenario.to_string());
            for panels in rows.chunks(COLUMNS) {
                y += 3 * LINE / 2;
                for (column, row) in panels.iter().enumerate() {
                    body += &panel(section, row, MARGIN + column * PANEL_WIDTH, y);
                }
                y += section.scenario.engines.len() * LINE;
            }
        }
        let width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
        let height = y + MARGIN;
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<style>text {{ font: 12px sans-serif; fill: #1f2328 }} .name, .title {{ font-weight: bold }} .title {{ font-size: 15px }}</style>
<rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
        )
    }
}

fn panel(section: &Section, row: &Row, x: usize, mut y: usize) -> String {
    let engines = section.scenario.engines.iter();
    let rates: Vec<_> = engines.filter_map(|&e| Some((e, row.median(e)?))).collect();
    let fastest = rates.iter().map(|rate| rate.1).fold(1.0, f64::max);
    let mut svg = text(x, y, "name", &row.name);
    for (engine, rate) in rates {
        y += LINE;
        let left = x + LABEL_WIDTH;
        let top = y - 11;
        let width = (LONGEST_BAR * rate / fastest).ceil() as usize;
        let fill = colour(engine);
        svg += &text(x, y, "", &engine.to_string());
        svg +=
            &format!(r#"<rect x="{left}" y="{top}" width="{width}" height="14" fill="{fill}"/>"#);
        svg += &text(left + width + 4, y, "", &row.table.format(rate));
    }
    svg
}

fn text(x: usize, y: usize, class: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{content}</text>\n")
}

fn colour(engine: Kind) -> &'static str {
    match engine {
        Kind::Sealstone => "#0072b2",
        Kind::SealstoneTweezer => "#56b4e9",
        Kind::SealstoneHost => "#009e73",
        Kind::SealstoneApart => "#003f66",
        Kind::Rocksdb => "#e69f00",
        Kind::Blobdb => "#d55e00",
        Kind::Fjall => "#999999",
        Kind::FjallApart => "#555555",
    }
}
