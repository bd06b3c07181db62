//! `rollcall doctor`.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, SystemTime};

use rollcall_client::checkup::Examination;
use rollcall_client::doctor::{Finding, scontrol_changes, scontrol_commands};
use rollcall_client::model::{Capability, Cluster, Node};
use rollcall_client::overview::next_step_for;
use rollcall_schemas::Layout;
use rollcall_schemas::nodeset::{expand, fold, fold_by, fold_for_slurm};
use rollcall_support::text::{counted, excerpt, printable};
use serde_json::json;

use crate::doctor_args::DoctorArgs;
use crate::failure::Failure;
use crate::hints;
use crate::nodes::{NodeArgs, none_left};
use crate::terminal::{self, BOLD, paragraph, print_json};

const EXIT_FOUND_SOMETHING: u8 = 1;
const NEW_FOR: Duration = Duration::from_secs(60);

/// Name the nodes that are slow, broken or unlike their peers
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 nothing found, 1 something found, 2 bad usage.")]
pub struct Args {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    doctor: DoctorArgs,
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
    /// Commands that would drain those in Slurm, and resume the mended
    #[value(alias = "slurm")]
    Scontrol,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut client = args.nodes.open(|options| options.clocks(true))?;
    // Only Slurm knows whose drains must stay, and which are the doctor's to lift.
    let changes_slurm = matches!(args.format, Format::Scontrol);
    if changes_slurm {
        client = client.slurm(args.nodes.slurm_source.clone());
    }
    let examined = client.examine(&args.doctor.doctor(), changes_slurm).await;
    let Examination {
        cluster,
        findings,
        unsteady,
    } = examined.map_err(|error| Failure::Failed(error.to_string()))?;
    if cluster.nodes.is_empty() {
        return Err(none_left());
    }
    for benchmark in args.doctor.floors.benchmarks() {
        warn_if_unreported(&cluster, benchmark);
    }

    let printed = match args.format {
        Format::Text => terminal::print(&report(&cluster, &findings, &args.nodes)),
        Format::Json => print_json(&json!({"findings": findings}), Layout::Indented),
        Format::Nodeset => print_suspects(&findings),
        Format::Scontrol => {
            let is_known = args.nodes.slurm_source.is_answering();
            print_changes(cluster, &findings, &unsteady, is_known)
        }
    };
    // The exit code tells of findings even if the reader, such as `head`, has left early.
    if let Err(error) = printed
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    if findings.is_empty() {
        Ok(())
    } else {
        Err(Failure::Told(EXIT_FOUND_SOMETHING))
    }
}

fn capabilities(cluster: &Cluster) -> impl Iterator<Item = &Capability> {
    let nodes = cluster.nodes.iter();
    nodes.filter_map(|node| node.capability.as_deref())
}

/// No benchmark can mend the findings of a floor with a misspelt name.
fn warn_if_unreported(cluster: &Cluster, benchmark: &str) {
    if !capabilities(cluster).any(|capability| capability.benchmark(benchmark).is_some()) {
        let name = excerpt(benchmark, 60);
        terminal::tell(&[format!("rollcall: no node reports the benchmark '{name}'")]);
    }
}

fn print_suspects(findings: &[Finding]) -> io::Result<()> {
    let suspects: Vec<&str> = findings
        .iter()
        .filter(|finding| finding.suspect)
        .map(|finding| finding.node.as_str())
        .collect();
    if suspects.is_empty() {
        return Ok(());
    }
    print_lines(&[fold_for_slurm(suspects)])
}

/// Prints the commands for the nodes whose two readings agree. `is_slurm_known` says whether the
/// nodes have Slurm's word.
fn print_changes(
    mut cluster: Cluster,
    findings: &[Finding],
    unsteady: &HashSet<String>,
    is_slurm_known: bool,
) -> io::Result<()> {
    if !unsteady.is_empty() {
        let names = fold(unsteady.iter().map(String::as_str));
        terminal::tell(&[format!(
            "rollcall: {names}: left alone, since two readings disagree"
        )]);
    }
    let mut findings = findings.to_vec();
    findings.retain(|finding| !unsteady.contains(&finding.node));
    cluster.nodes.retain(|node| !unsteady.contains(&node.name));
    if is_slurm_known {
        print_lines(&scontrol_changes(&cluster, &findings))
    } else {
        print_lines(&scontrol_commands(&findings))
    }
}

fn print_lines(lines: &[String]) -> io::Result<()> {
    for line in lines {
        terminal::print(&format!("{line}\n"))?;
    }
    Ok(())
}

/// Each finding with its next step, and then a summary. Nodes with the same finding share an entry.
fn report(cluster: &Cluster, findings: &[Finding], flags: &NodeArgs) -> String {
    let width = terminal::width();
    let nodes_by_name: HashMap<&str, &Node> = cluster
        .nodes
        .iter()
        .map(|node| (&*node.name, node))
        .collect();
    let mut findings_by_message = HashMap::new();
    let mut entries = Vec::new();
    for finding in findings {
        let entry = (&finding.message, since(finding), finding.next_step);
        findings_by_message.insert(entry.clone(), finding);
        entries.push((&*finding.node, entry));
    }

    let mut text = String::new();
    for (nodes, entry) in fold_by(entries.into_iter()) {
        let finding = findings_by_message[&entry];
        let (message, since, _) = entry;
        let headline = format!("{nodes}: {}", excerpt(message, 600));
        text += &paragraph(&headline, "", "  ", width);
        if let Some(since) = since {
            text += &format!("  since {since}\n");
        }
        let names = expand(&nodes).unwrap_or_default();
        let named = names
            .iter()
            .filter_map(|name| nodes_by_name.get(&**name).copied());
        let next_step = next_step_for(finding, named, &flags.from.repeated());
        if next_step == finding.next_step {
            text += &paragraph(&next_step, "  next: ", "        ", width);
        } else {
            text += &step_with_whole_command(&printable(&next_step), width);
        }
    }
    text + &format!("{BOLD}{}{BOLD:#}\n", summary(cluster, findings, flags))
}

/// The minute since which a finding holds, such as `2027-01-05 14:03 UTC`, unless it is new.
fn since(finding: &Finding) -> Option<String> {
    let since = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(finding.since_unix_s?))?;
    if since.elapsed().ok()? < NEW_FOR {
        return None;
    }
    let time = humantime::format_rfc3339_seconds(since).to_string();
    let (minute, _seconds) = time.rsplit_once(':')?;
    Some(format!("{} UTC", minute.replace('T', " ")))
}

/// The lines of a next step whose command has names in it. That command is never wrapped.
fn step_with_whole_command(next_step: &str, width: usize) -> String {
    let end = next_step.rfind('`').unwrap_or(next_step.len());
    let (up_to_command, after) = next_step.split_at(end);
    let (mark, rest) = after.split_at(after.find(' ').unwrap_or(after.len()));
    let first_line = format!("  next: {up_to_command}{mark}\n");
    match rest.trim() {
        "" => first_line,
        rest => first_line + &paragraph(rest, "        ", "        ", width),
    }
}

fn summary(cluster: &Cluster, findings: &[Finding], flags: &NodeArgs) -> String {
    let nodes = counted(cluster.nodes.len() as u64, "node");
    let mut summary = match findings.len() {
        0 => format!("{nodes}: nothing found"),
        count => format!("{nodes}: {}", counted(count as u64, "finding")),
    };
    let is_unmeasured = |node: &&Node| {
        let capability = node.capability.as_ref();
        capability.is_some_and(|capability| capability.own_benchmarks().next().is_none())
    };
    let unmeasured: Vec<&Node> = cluster.nodes.iter().filter(is_unmeasured).collect();
    if !unmeasured.is_empty() {
        summary += &format!("; no speeds are measured on {}", unmeasured.len());
        // A service does not learn what a user measures.
        if flags.from.url().is_none() {
            let hosts = hints::flag("-w", &hints::node_set(unmeasured));
            summary += &format!(" (run `rollcall bench{hosts}`)");
        }
    }
    summary
}
