//! The report of `rollcall links`, for a person.

use rollcall_client::links::{LinksReport, MeasuredNode, bit_rate};
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::counted;

use super::matrix;
use crate::terminal::{self, BOLD, paragraph};

const TITLES: [&str; 6] = ["SEND", "RECEIVE", "LATENCY", "LOSS", "MTU", "PORT"];

/// The nodes' figures, the matrix if there is one, the findings, the notes and a summary.
pub(super) fn render(report: &LinksReport, has_matrix: bool) -> String {
    let width = terminal::width();
    let mut text = table(&report.nodes);
    if has_matrix {
        text += &format!("\n{}\n", matrix::render(report, width));
    }

    let of_nodes = report.findings.iter().filter_map(|finding| {
        Some((
            finding.node.as_deref()?,
            (&finding.message, finding.next_step),
        ))
    });
    let mut entries: Vec<_> = fold_by(of_nodes)
        .into_iter()
        .map(|(nodes, (message, next_step))| (format!("{nodes}: {message}"), next_step))
        .collect();
    for finding in report
        .findings
        .iter()
        .filter(|finding| finding.node.is_none())
    {
        entries.push((finding.message.clone(), finding.next_step));
    }
    for (headline, next_step) in entries {
        text += &paragraph(&headline, "", "  ", width);
        text += &paragraph(next_step, "  next: ", "        ", width);
    }
    for note in &report.notes {
        text += &paragraph(note, "", "  ", width);
    }

    let found = match report.findings.len() {
        0 => "nothing found".into(),
        count => counted(count as u64, "finding"),
    };
    let mut summary = format!("{}: {found}", counted(report.nodes.len() as u64, "node"));
    if !report.left_out.is_empty() {
        summary += &format!("; {} left out", report.left_out.len());
    }
    text + &format!("{BOLD}{summary}{BOLD:#}\n")
}

fn table(nodes: &[MeasuredNode]) -> String {
    let rows: Vec<_> = nodes.iter().map(cells).collect();
    let name_width = nodes
        .iter()
        .map(|node| node.name.len())
        .fold("NODE".len(), usize::max);
    let widths: Vec<usize> = (0..TITLES.len())
        .map(|column| {
            rows.iter()
                .map(|row| row[column].len())
                .fold(TITLES[column].len(), usize::max)
        })
        .collect();
    let line = |name: &str, cells: &[String]| {
        let mut line = format!("{name:name_width$}");
        for (cell, width) in cells.iter().zip(&widths) {
            line += &format!("  {cell:>width$}");
        }
        line
    };

    let mut table = format!(
        "{BOLD}{}{BOLD:#}\n",
        line("NODE", &TITLES.map(String::from))
    );
    for (node, row) in nodes.iter().zip(&rows) {
        table += &(line(&node.name, row) + "\n");
    }
    table
}

fn cells(node: &MeasuredNode) -> [String; TITLES.len()] {
    let cells = [
        node.send_bytes_per_s.map(|rate| bit_rate(rate as f64)),
        node.receive_bytes_per_s.map(|rate| bit_rate(rate as f64)),
        node.latency_us.map(|time| format!("{time:.0} us")),
        node.loss.map(|share| format!("{:.1}%", share * 100.0)),
        node.mtu_bytes.map(|bytes| bytes.to_string()),
        node.port_mbit.map(|mbit| bit_rate(mbit as f64 * 125_000.0)),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}
