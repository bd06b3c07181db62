//! The matrix of `rollcall links --all-pairs`, with a row for each sender.

use rollcall_client::links::{Fault, LinksReport, MeasuredWay};

use crate::terminal::{BOLD, paragraph};

const MARKS: &str = "* is slow, ! loses packets, m loses large ones, x is blocked";

/// A matrix of figures if that fits into `width`, and else one of marks.
pub(super) fn render(report: &LinksReport, width: usize) -> String {
    let count = report.nodes.len();
    // A pair that was tested again keeps the figure from its round with all others.
    let mut ways = vec![vec![None; count]; count];
    for way in report.pairs.iter().rev() {
        ways[way.ends[0]][way.ends[1]] = Some(way);
    }
    let names: Vec<&str> = report.nodes.iter().map(|node| node.name.as_str()).collect();
    let name_width = names.iter().map(|name| name.len()).max().unwrap_or(0);
    let figure_width = report
        .pairs
        .iter()
        .map(|way| mbit(way).len())
        .fold(name_width, usize::max);
    let has_figures = name_width + count * (figure_width + 2) <= width;

    let mut text;
    if has_figures {
        text = paragraph(
            &format!("Mbit/s from each row to each column; {MARKS}"),
            "",
            "",
            width,
        );
        let heading: String = names
            .iter()
            .map(|name| format!(" {name:>figure_width$} "))
            .collect();
        text += &format!("{BOLD}{:name_width$}{}{BOLD:#}\n", "", heading.trim_end());
    } else {
        let legend =
            format!("From each row to each column, in the order of the rows; . is good, {MARKS}");
        text = paragraph(&legend, "", "", width);
    }
    for (name, row) in names.iter().zip(ways) {
        let mut line = format!("{name:name_width$}");
        if !has_figures {
            line.push(' ');
        }
        for way in row {
            line += &match way {
                Some(way) if has_figures => {
                    format!(" {:>figure_width$}{}", mbit(way), mark(way).unwrap_or(' '))
                }
                None if has_figures => format!(" {:>figure_width$} ", "-"),
                Some(way) => mark(way).unwrap_or('.').to_string(),
                None => " ".into(),
            };
        }
        text += &format!("{}\n", line.trim_end());
    }
    text
}

fn mbit(way: &MeasuredWay) -> String {
    way.bytes_per_s
        .map_or(String::new(), |rate| (rate / 125_000).to_string())
}

fn mark(way: &MeasuredWay) -> Option<char> {
    Some(match way.fault? {
        Fault::Slow => '*',
        Fault::Loss => '!',
        Fault::BlackHole | Fault::OddMtu => 'm',
        Fault::Blocked => 'x',
    })
}
