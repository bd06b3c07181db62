//! What the user is told of a job's results.

use std::path::Path;

use rollcall_client::Bytes;
use rollcall_client::extras::{Destination, FetchReport, Leftovers};
use rollcall_schemas::nodeset::fold;
use rollcall_support::text::{counted, excerpt};

/// How many conflicts, and how many problems, are told one by one.
const SHOWN_ITEMS: usize = 10;

/// The lines that tell how a fetch has gone, without the program's name before them.
pub fn of_fetch(report: &FetchReport, destination: &Destination) -> Vec<String> {
    let shown = |path: &Path| {
        let inside = path.strip_prefix(&destination.root).unwrap_or(path);
        excerpt(&inside.to_string_lossy(), 200)
    };
    let mut lines = Vec::new();
    if report.files > 0 {
        let into = report
            .folder
            .as_deref()
            .map(|folder| format!(" into {}", shown(folder)));
        let amount = amount(report.files, report.bytes);
        lines.push(format!("fetched {amount}{}", into.unwrap_or_default()));
    }

    let conflicts = report.conflicts.iter().map(|conflict| {
        let path = shown(&conflict.path);
        let stored_as = shown(&conflict.stored_as);
        format!("{path} differs here and is left as it is; the job's is in {stored_as}")
    });
    lines.extend(first_few(conflicts, "such file"));
    if !report.conflicts.is_empty() {
        lines.push("--overwrite lets results replace the files here".into());
    }
    let problems = report.problems.iter();
    let problems =
        problems.map(|(node, reason)| format!("not fetched from {}: {reason}", excerpt(node, 100)));
    lines.extend(first_few(problems, "failure"));

    if report.problems.is_empty() {
        for path in report.fruitless(&destination.paths) {
            lines.push(format!("the job has written nothing at {path}"));
        }
    }
    lines
}

/// Tells of the results that nobody has fetched, such as `3 files (2 MiB) on n[1-2], such as a.pt`.
pub fn of_leftovers<'a>(left: impl Iterator<Item = (&'a str, &'a Leftovers)>) -> Option<String> {
    let left: Vec<_> = left.filter(|(_, left)| left.files > 0).collect();
    let (_, largest) = left.iter().max_by_key(|(_, left)| left.bytes)?;
    let example = largest.example.as_ref()?;
    let files = left
        .iter()
        .fold(0, |sum, (_, left)| left.files.saturating_add(sum));
    let bytes = left
        .iter()
        .fold(0, |sum, (_, left)| left.bytes.saturating_add(sum));
    let nodes = excerpt(&fold(left.iter().map(|(node, _)| *node)), 200);
    let which = if files == 1 { ":" } else { ", such as" };
    Some(format!(
        "{} on {nodes}{which} {example}",
        amount(files, bytes)
    ))
}

pub fn amount(files: u64, bytes: u64) -> String {
    format!("{} ({})", counted(files, "file"), Bytes(bytes))
}

fn first_few(lines: impl ExactSizeIterator<Item = String>, noun: &str) -> Vec<String> {
    let more = lines.len().saturating_sub(SHOWN_ITEMS) as u64;
    let mut shown: Vec<_> = lines.take(SHOWN_ITEMS).collect();
    if more > 0 {
        shown.push(format!("and {}", counted(more, &format!("more {noun}"))));
    }
    shown
}
