//! What `run` and `alloc` share: the flags for stopping and recovering, and what is said of an attempt.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_client::run::{
    Attempt, Job, Launcher, NodeFailure, Outcome, RankReport, Recovery, Report, Signal, Signals,
    Verdict,
};
use rollcall_client::{Client, Event, Request};
use rollcall_schemas::text::parse_duration;
use rollcall_schemas::{IdSet, nodeset};
use rollcall_support::text::{counted, excerpt};

use crate::choices::one_of;
use crate::durations;
use crate::failure::Failure;
use crate::placing::{Narrator, PlacingArgs};
use crate::report_file::ReportFile;
use crate::terminal::rounded;

pub const EXIT_CODES: &str = "Exit codes: the job's, or 128 + N after signal N; 124 its time ran out, 125 bad usage, no placement or \
                              a lost node, 126 it cannot be run, 127 it was not found.";
/// How many kinds of ending are told. `--report` has all.
const SHOWN_ENDINGS: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping and recovery")]
pub struct LaunchingArgs {
    /// Stop the job this long after its first start
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    /// Send this signal, such as USR1, and wait for the grace time before any stop
    #[arg(long, value_name = "SIGNAL")]
    checkpoint_signal: Option<Signal>,
    /// How long ranks have after the first signal of a stop
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = durations::grace)]
    grace: Duration,
    /// How long ranks outlive a silent link
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = durations::link_grace)]
    link_grace: Duration,
    /// End the job, or start it again smaller or at full size [default: abort; with --retries, replace]
    #[arg(long, value_name = "POLICY", value_parser = one_of(vec![("abort", NodeFailure::Abort), ("shrink", NodeFailure::Shrink), ("replace", NodeFailure::Replace)]))]
    on_node_failure: Option<NodeFailure>,
    /// Start again at most N times after a node's fault [default: 3 if another flag asks for any]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000), allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Also start again if the job fails with one of these codes, such as 75,137-143
    #[arg(long, value_name = "CODES|any", value_parser = codes)]
    retry_on: Option<IdSet>,
    /// Write how each rank has ended, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    pub placing: PlacingArgs,
}

#[derive(Debug, thiserror::Error)]
#[error("expected exit codes from 1 to 255, such as 75,137-143, or 'any'")]
struct ExitCodesError;

fn codes(text: &str) -> Result<IdSet, ExitCodesError> {
    let codes = IdSet::parse(if text.eq_ignore_ascii_case("any") {
        "1-255"
    } else {
        text
    });
    let codes = codes
        .filter(|codes| !codes.is_empty() && codes.iter().all(|code| (1..=255).contains(&code)));
    codes.ok_or(ExitCodesError)
}

/// A job that is ready to start.
pub struct Launch {
    pub client: Client,
    pub request: Request,
    pub launcher: Launcher,
    pub recovery: Recovery,
    narrator: Arc<Narrator>,
    file: Option<ReportFile>,
}

/// Ranks that ended alike share a line. Those that we stopped come last.
fn endings(attempt: &Attempt, has_ranks: bool) -> Vec<String> {
    let mut ranks: Vec<_> = attempt
        .ranks
        .iter()
        .filter(|rank| rank.code != Some(0))
        .collect();
    // Whoever pressed Ctrl-C, or closed the pipe, knows.
    let is_wanted = matches!(attempt.verdict, Verdict::Interrupted(_))
        || attempt.verdict.exit_code() == Signal::PIPE.exit_code();
    let is_ours = |rank: &RankReport| {
        matches!(
            rank.outcome,
            Outcome::NodeLost | Outcome::NotLaunched | Outcome::TimedOut
        )
    };
    ranks.retain(|rank| is_ours(rank) || has_ranks && !is_wanted);
    ranks.sort_by_key(|rank| (rank.outcome == Outcome::Cancelled, &rank.reason));
    let line = |alike: &[&RankReport]| {
        let nodes = excerpt(&nodeset::fold(alike.iter().map(|rank| &*rank.node)), 200);
        let numbers = excerpt(
            &alike
                .iter()
                .map(|rank| rank.rank)
                .collect::<IdSet>()
                .to_string(),
            200,
        );
        let who = match (has_ranks, alike.len()) {
            (false, _) => nodes,
            (true, 1) => format!("rank {numbers} on {nodes}"),
            (true, _) => format!("ranks {numbers} on {nodes}"),
        };
        format!("rollcall: {who}: {}", alike[0].reason)
    };
    let mut lines: Vec<_> = ranks
        .chunk_by(|a, b| a.reason == b.reason)
        .map(line)
        .collect();
    if lines.len() > SHOWN_ENDINGS {
        let more = lines.drain(SHOWN_ENDINGS..).count();
        lines.push(format!(
            "rollcall: and {}; --report has all",
            counted(more as u64, "other ending")
        ));
    }
    let left = attempt
        .gone_by
        .map(|by| rounded(by.saturating_duration_since(Instant::now())));
    lines.extend(left.map(|left| {
        format!("rollcall: ranks that are left on a lost node stop by themselves within {left}")
    }));
    lines
}

fn news(event: &Event<'_>, has_ranks: bool) -> Vec<String> {
    let line = match event {
        Event::Ended(attempt) => return endings(attempt, has_ranks),
        Event::Placed(number @ 2.., placement) => {
            let nodes = excerpt(
                &nodeset::fold(placement.nodes.iter().map(|node| &*node.name)),
                200,
            );
            format!(
                "attempt {number}: {} on {nodes}",
                counted(placement.ranks().into(), "rank")
            )
        }
        Event::LeftToSrun => "inside a Slurm job, ranks on other nodes are left to srun".into(),
        Event::Retrying {
            number,
            most,
            pause,
            awaits_ranks,
            ..
        } => {
            let why = if *awaits_ranks {
                ", when the old ranks must be gone"
            } else {
                ""
            };
            format!(
                "attempt {number} of {most} follows in {}{why}",
                rounded(*pause)
            )
        }
        Event::ClaimLost => {
            "the claim was released or has expired; the job goes on without it".into()
        }
        Event::ClaimLeft(error) => {
            format!("the claim is not released, and expires within a minute: {error}")
        }
        _ => return Vec::new(),
    };
    vec![format!("rollcall: {line}")]
}

impl LaunchingArgs {
    fn recovery(&self) -> Recovery {
        let recovery = Recovery::default().fewest_ranks(self.placing.request.min());
        let recovery = self
            .on_node_failure
            .into_iter()
            .fold(recovery, Recovery::on_node_failure);
        let codes = self
            .retry_on
            .iter()
            .flat_map(IdSet::iter)
            .map(|code| code as u8);
        self.retries
            .into_iter()
            .fold(recovery, Recovery::retries)
            .retry_on(codes)
    }

    fn launch(&self, job: Job, has_ranks: bool) -> Result<Launch, Failure> {
        let job = self.time_limit.into_iter().fold(
            job.grace(self.grace).link_grace(self.link_grace),
            Job::time_limit,
        );
        let job = self
            .checkpoint_signal
            .into_iter()
            .fold(job, Job::checkpoint_signal);
        let (client, request) = self.placing.open()?;
        let launcher = Launcher::new(job, Signals::of_process()?)?;
        let narrator = self.placing.narrator(launcher.voice());
        let observer = Arc::clone(&narrator);
        let client = client.observe(move |event| {
            observer.on_event(&event);
            observer.tell(&news(&event, has_ranks));
        });
        Ok(Launch {
            client,
            request,
            launcher,
            recovery: self.recovery(),
            narrator,
            file: None,
        })
    }
}

impl Launch {
    /// Without `has_ranks`, the job is a command that starts its own.
    pub fn prepare(
        args: &LaunchingArgs,
        job: Result<Job, Failure>,
        has_ranks: bool,
    ) -> Result<Self, Failure> {
        let file = args.report.as_deref().map(ReportFile::create).transpose()?;
        match job.and_then(|job| args.launch(job, has_ranks)) {
            Ok(launch) => Ok(Self { file, ..launch }),
            Err(failure) => {
                file.map(|file| {
                    file.write(&Report::of_usage(&failure.message().unwrap_or_default()))
                })
                .transpose()?;
                Err(failure)
            }
        }
    }

    pub async fn conclude(mut self, mut report: Report) -> Result<(), Failure> {
        let has_run = report.attempts > 0;
        let message = match report
            .unplaced
            .take()
            .map(|error| self.narrator.refuse(error))
        {
            Some(Failure::Usage(_)) if has_run => {
                Some("the job cannot start again: no other node is listed".into())
            }
            Some(failure) if has_run => failure
                .message()
                .map(|why| format!("the job cannot start again: {why}")),
            Some(failure) => failure.message(),
            None => report
                .error
                .as_ref()
                .filter(|_| !has_run)
                .map(|error| error.message.clone()),
        };
        let unwritten = self
            .file
            .and_then(|file| file.write(&report).err())
            .map(|error| error.to_string());
        let lines: Vec<_> = message
            .iter()
            .chain(&unwritten)
            .map(|line| format!("rollcall: {line}"))
            .collect();
        self.narrator.tell(&lines);
        self.launcher.flush().await;
        if report.exit_code == Signal::INT.exit_code() {
            self.launcher.pass_on_interrupt();
        }
        match report.exit_code {
            0 if unwritten.is_none() => Ok(()),
            0 => Err(Failure::Told(crate::failure::NOT_THE_JOBS)),
            code => Err(Failure::Told(code)),
        }
    }
}
