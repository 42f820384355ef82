//! Medians as Markdown tables, with each Sealstone variant's ratio to each peer of its kind.

use std::collections::BTreeSet;
use std::iter;

use super::{Report, Section, Table};
use crate::engines::Kind;

impl Report {
    pub fn markdown(&self) -> String {
        let mut text = format!("{}. Native figures, without SGX.\n", self.machine);
        for section in &self.sections {
            let scenario = &section.scenario;
            text += &format!(
                "\n### {scenario}\n\nRuns per median: {}. Each timed workload lasts {:?}.\n",
                scenario.runs, scenario.duration
            );
            for table in section.rows.iter().map(|row| row.table).collect::<BTreeSet<_>>() {
                text += "\n";
                text += &render_table(section, table);
            }
        }
        for failure in &self.failures {
            text += &format!("\n**Failed:** {failure}\n");
        }
        text
    }
}

fn render_table(section: &Section, table: Table) -> String {
    let measured = |&engine: &Kind| section.rows_of(table).any(|row| row.median(engine).is_some());
    let engines: Vec<_> = section.scenario.engines.iter().copied().filter(measured).collect();
    let (peers, ours): (Vec<Kind>, Vec<Kind>) = engines.iter().partition(|e| e.is_peer());
    let pairs = ours.iter().flat_map(|&a| peers.iter().map(move |&b| (a, b)));
    let pairs: Vec<_> =
        pairs.filter(|(a, b)| a.keeps_values_apart() == b.keeps_values_apart()).collect();

    let names = engines.iter().map(Kind::to_string);
    let ratio_names = pairs.iter().map(|(ours, peer)| format!("{ours} ÷ {peer}"));
    let mut text = line(table.title(), names.chain(ratio_names).map(Some));
    text += &line("---", iter::repeat_n(Some("--:".into()), engines.len() + pairs.len()));
    for row in section.rows_of(table) {
        let medians = engines.iter().map(|&engine| Some(table.format(row.median(engine)?)));
        let ratios = pairs.iter().map(|&(ours, peer)| {
            let ratio = row.median(ours)? / row.median(peer)?;
            ratio.is_finite().then(|| format!("{ratio:.2}"))
        });
        text += &line(&row.name, medians.chain(ratios));
    }
    text
}

fn line(label: &str, cells: impl Iterator<Item = Option<String>>) -> String {
    let cells: Vec<_> = cells.map(|cell| cell.unwrap_or_else(|| "–".into())).collect();
    format!("| {label} | {} |\n", cells.join(" | "))
}
