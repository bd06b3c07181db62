//! `rollcall doctor`.

use std::collections::BTreeMap;
use std::io;

use rollcall_client::doctor::{Doctor, Finding};
use rollcall_client::model::Cluster;
use rollcall_schemas::nodeset::fold_by;
use rollcall_schemas::{Layout, nodeset};
use rollcall_support::text::{counted, excerpt};
use serde_json::json;

use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::terminal::{self, BOLD, wrap};

/// Name the nodes that are slow, broken or unlike their peers
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 nothing found, 1 something found, 2 bad usage.")]
pub struct Args {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    /// The worst that a benchmark may give on any node, such as triad.node=180; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = floor)]
    floor: Vec<(String, f64)>,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each finding, with a next step
    Text,
    /// The same, for programs
    Json,
    /// The nodes that jobs should keep off
    Nodeset,
    /// Commands that would drain those in Slurm
    #[value(alias = "slurm")]
    Scontrol,
}

fn floor(text: &str) -> Result<(String, f64), &'static str> {
    let pair = text.split_once('=').and_then(|(name, value)| {
        Some((name.trim().to_owned(), value.trim().parse::<f64>().ok()?))
    });
    pair.filter(|(_, value)| value.is_finite() && *value > 0.0)
        .ok_or("expected a benchmark and a number above 0, such as triad.node=180")
}

fn text(cluster: &Cluster, findings: &[Finding], width: usize) -> String {
    let indented = |text: &str, first: &str, later: &str| -> String {
        let lines = wrap(text, width - later.len()).into_iter().enumerate();
        lines
            .map(|(number, line)| format!("{}{line}\n", if number == 0 { first } else { later }))
            .collect()
    };
    let folded = fold_by(
        findings
            .iter()
            .map(|finding| (&*finding.node, (&finding.message, finding.next_step))),
    );
    let entry = |(names, (message, next_step)): &(String, (&String, &str))| {
        indented(&format!("{names}: {}", excerpt(message, 600)), "", "  ")
            + &indented(next_step, "  next: ", "        ")
    };
    let unmeasured = cluster
        .nodes
        .iter()
        .filter(|node| {
            node.capability
                .as_ref()
                .is_some_and(|capability| capability.benchmarks.is_empty())
        })
        .count();
    let unmeasured = if unmeasured > 0 {
        format!("; no speeds are measured on {unmeasured} (see `rollcall bench`)")
    } else {
        String::new()
    };
    let found = if findings.is_empty() {
        "nothing found".into()
    } else {
        counted(findings.len() as u64, "finding")
    };
    format!(
        "{}{BOLD}{}: {found}{unmeasured}{BOLD:#}\n",
        folded.iter().map(entry).collect::<String>(),
        counted(cluster.nodes.len() as u64, "node")
    )
}

/// The reasons hold only our own words, so that nothing that a node says reaches the admin's shell.
fn scontrol(suspects: &[&Finding]) -> String {
    let mut kinds = BTreeMap::<&str, Vec<&str>>::new();
    for finding in suspects {
        let kinds = kinds.entry(&finding.node).or_default();
        kinds.extend(Some(finding.kind).filter(|kind| !kinds.contains(kind)));
    }
    let mut by_kinds = BTreeMap::<_, Vec<_>>::new();
    kinds
        .into_iter()
        .for_each(|(name, kinds)| by_kinds.entry(kinds.join(", ")).or_default().push(name));
    let command = |(kinds, names)| {
        format!(
            "scontrol update NodeName='{}' State=DRAIN Reason='rollcall doctor: {kinds}'\n",
            nodeset::fold_for_slurm(names)
        )
    };
    by_kinds.into_iter().map(command).collect()
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let cluster = survey(&args.nodes.open(|options| options.clocks(true))?).await?;
    for (name, _) in &args.floor {
        if !cluster.nodes.iter().any(|node| {
            node.capability
                .as_ref()
                .is_some_and(|capability| capability.benchmark(name).is_some())
        }) {
            terminal::tell(&[format!(
                "rollcall: no node reports the benchmark '{}'",
                excerpt(name, 60)
            )]);
        }
    }
    let findings = args
        .floor
        .iter()
        .fold(Doctor::default(), |doctor, (name, worst)| {
            doctor.floor(name, *worst)
        })
        .examine(&cluster);
    let suspects: Vec<_> = findings.iter().filter(|finding| finding.suspect).collect();
    let printed = match args.format {
        Format::Text => terminal::print(&text(&cluster, &findings, terminal::width())),
        Format::Json => super::print_json(&json!({"findings": findings}), Layout::Indented),
        Format::Nodeset if suspects.is_empty() => Ok(()),
        Format::Nodeset => terminal::print(
            &(nodeset::fold_for_slurm(suspects.iter().map(|finding| &*finding.node)) + "\n"),
        ),
        Format::Scontrol => terminal::print(&scontrol(&suspects)),
    };
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if findings.is_empty() => Ok(()),
        _ => Err(Failure::Told(1)),
    }
}
