//! `rollcall jobs`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rollcall_client::jobs::{JobState, KnownJob, Unasked};
use rollcall_schemas::Layout;
use rollcall_schemas::nodeset::fold;
use rollcall_support::text::excerpt;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::finding::ask;
use crate::choices::TableOrJson;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::results;
use crate::terminal::{self, BOLD, clip};
use crate::views::Cell;

const TITLES: [&str; 7] = ["ID", "NAME", "STATE", "CODE", "AGE", "NODES", "COMMAND"];
/// The command gets this much room, even if the line is then too long.
const LEAST_COMMAND_WIDTH: usize = 20;

/// List your detached jobs, and the results that jobs have left on nodes
#[derive(clap::Args)]
pub struct ListArgs {
    /// How to list them
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Serialize)]
struct Listing<'a> {
    jobs: Vec<Row<'a>>,
    results: Vec<Unfetched<'a>>,
    unasked: &'a [Unasked],
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    name: Option<&'a str>,
    user: &'a str,
    state: &'static str,
    nodes: &'a [String],
    exit_code: Option<u8>,
    age_s: u64,
    /// The host name of the machine that keeps the job.
    kept_by: &'a str,
    command: &'a [String],
}

/// What one job has left on one node.
#[derive(Serialize)]
struct Unfetched<'a> {
    id: &'a str,
    node: &'a str,
    files: u64,
    bytes: u64,
}

pub async fn list(args: ListArgs) -> Result<(), Failure> {
    let counts_leftovers = true;
    let jobs = ask(&args.nodes.open(|options| options)?, counts_leftovers).await?;
    let rows: Vec<_> = jobs.all.iter().filter_map(Row::of).collect();
    match args.format {
        TableOrJson::Table => terminal::print(&(table(&rows) + &notes_of_results(&jobs.all)))?,
        TableOrJson::Json => {
            let listing = Listing {
                jobs: rows,
                results: jobs.all.iter().flat_map(Unfetched::all_of).collect(),
                unasked: &jobs.unasked,
            };
            terminal::print_json(&listing, Layout::Indented)?;
        }
    }
    Ok(())
}

impl<'a> Row<'a> {
    /// A job has a row if it is detached, and its state is known.
    fn of(job: &'a KnownJob) -> Option<Self> {
        let listed = job.detached()?;
        let (state, exit_code) = match listed.state {
            JobState::Waiting => ("waiting", None),
            JobState::Running => ("running", None),
            JobState::Ended { exit_code, .. } => ("ended", Some(exit_code)),
            JobState::Lost => ("lost", None),
            JobState::KeptElsewhere => return None,
        };
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let record = &listed.record;
        Some(Self {
            id: &record.id,
            name: record.name.as_deref(),
            user: &record.user,
            state,
            nodes: &record.nodes,
            exit_code,
            age_s: now
                .saturating_sub(Duration::from_millis(record.created_ms))
                .as_secs(),
            kept_by: record.keeper_hostname(),
            command: &record.command,
        })
    }

    fn cells(&self) -> [String; TITLES.len()] {
        let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
        [
            self.id.into(),
            or_dash(excerpt(self.name.unwrap_or_default(), 64)),
            self.state.into(),
            or_dash(
                self.exit_code
                    .map(|code| code.to_string())
                    .unwrap_or_default(),
            ),
            Cell::Seconds(self.age_s).for_people(),
            or_dash(clip(&fold(self.nodes.iter().map(String::as_str)), 30)),
            self.command.join(" ").replace(['\n', '\t'], " "),
        ]
    }
}

impl<'a> Unfetched<'a> {
    fn all_of(job: &'a KnownJob) -> impl Iterator<Item = Self> {
        let with_results = job.snapshots().filter(|it| it.leftovers.files > 0);
        with_results.map(|snapshot| Self {
            id: &job.id,
            node: &snapshot.about.node,
            files: snapshot.leftovers.files,
            bytes: snapshot.leftovers.bytes,
        })
    }
}

fn table(rows: &[Row<'_>]) -> String {
    if rows.is_empty() {
        return "no detached job\n".into();
    }
    let mut lines = vec![TITLES.map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let width_of = |column: usize| lines.iter().map(|cells| cells[column].width()).max();
    let widths: Vec<_> = (0..TITLES.len()).filter_map(width_of).collect();

    let mut table = String::new();
    for (index, [cells @ .., command]) in lines.iter().enumerate() {
        let mut line = String::new();
        for (cell, width) in cells.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width - cell.width() + 2);
        }
        let room = terminal::width().saturating_sub(line.width());
        line += &clip(command, room.max(LEAST_COMMAND_WIDTH));
        table += &match index {
            0 => format!("{BOLD}{line}{BOLD:#}\n"),
            _ => format!("{line}\n"),
        };
    }
    table
}

fn notes_of_results(jobs: &[KnownJob]) -> String {
    let mut notes = String::new();
    for job in jobs {
        let left = job.snapshots().map(|it| (&*it.about.node, &it.leftovers));
        if let Some(left) = results::of_leftovers(left) {
            notes += &format!("{} has left {left}\n", job.id);
        }
    }
    if !notes.is_empty() {
        notes += "`rollcall fetch ID .` brings what a job has left, and `rollcall forget ID` removes it\n";
    }
    notes
}
