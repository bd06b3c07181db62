//! `rollcall each`.

mod news;
mod sources;
mod summary;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_client::Event;
use rollcall_client::each::{Sweep, SweepReport, Values};
use rollcall_client::run::{Cause, Job, Signal};
use rollcall_schemas::IdSet;
use rollcall_schemas::text::parse_duration;
use rollcall_support::lock;

use self::news::News;
use self::sources::CommandLine;
use crate::failure::{Failure, NOT_THE_JOBS};
use crate::launching::{
    ContextPlan, DetachArgs, Fetching, FilesArgs, JobContext, JobKind, Role, SettingArgs, StopArgs,
    command_hint, parse_exit_codes,
};
use crate::placing::{Narrator, PlacingArgs};

const AFTER_HELP: &str = "\
There is a task for each combination of the values after ':::', and of the lines of the files after \
'::::'. Without those, there is one for each line of standard input. In the command, {} is the \
task's values, {1} the first of them, and {#} the task's number. Without such a mark, the values \
are appended. The flags for what a job needs describe one task.

Exit codes: 0 every task succeeded, 1 some failed, 125 bad usage, no room or no logs, 128 + N after \
signal N.";

/// The flags of a request that mean nothing for a task, which is one process.
const FLAGS_OF_RANKS: [&str; 5] = ["np", "all-cpus", "all-nodes", "shape", "addresses"];

/// Run a command for each of many values, on whatever is free
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, mut_args(adapt_flag))]
pub struct Args {
    /// Run at most N tasks at a time [default: as many as there is room for]
    #[arg(short = 'j', long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    jobs: Option<u32>,
    /// Write each task's output, and a record of all tasks, into this folder
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Skip the tasks that have succeeded, by the record in --logs
    #[arg(long, requires = "logs")]
    resume: bool,
    /// On standard input, values end with a NUL and not with a line
    #[arg(short = '0', long)]
    null: bool,
    #[command(flatten)]
    setting: SettingArgs,
    /// The program and its arguments, then ::: VALUE... or :::: FILE...; no shell reads them
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    files: FilesArgs,
    #[command(flatten)]
    detach: DetachArgs,
    #[command(flatten)]
    recovery: RecoveryArgs,
    #[command(flatten)]
    placing: PlacingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping and recovery")]
struct RecoveryArgs {
    /// Stop each task this long after its start
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    #[command(flatten)]
    stop: StopArgs,
    /// Start a task again at most N times, after a lost node or a code of --retry-on [default: 3]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=10_000))]
    retries: Option<u32>,
    /// Also start a task again if it fails with one of these codes, such as 75,137-143
    #[arg(long, value_name = "CODES|any", value_parser = parse_exit_codes)]
    retry_on: Option<IdSet>,
}

fn adapt_flag(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "wait" => flag.help("Give up when no task has had room for this long [default: never]"),
        "detach" => flag.conflicts_with("overwrite"),
        "per-node" => flag.help("At most K tasks on a node"),
        "oversubscribe" => flag.help("Let tasks share cores, up to -j of them"),
        name if FLAGS_OF_RANKS.contains(&name) => flag.hide(true),
        _ => flag,
    }
}

impl Args {
    fn job(&self, command: &[OsString]) -> Result<Job, Failure> {
        let job = self
            .setting
            .apply_to(self.detach.apply_name_to(Job::new(command)))?;
        let job = self.recovery.stop.apply_to(job);
        Ok(match self.recovery.time_limit {
            Some(limit) => job.time_limit(limit),
            None => job,
        })
    }

    fn sweep(&self, values: Values) -> Sweep {
        let mut sweep = Sweep::new(values).resume(self.resume);
        if let Some(jobs) = self.jobs {
            sweep = sweep.jobs(jobs);
        }
        if let Some(folder) = &self.logs {
            sweep = sweep.logs(folder);
        }
        if let Some(retries) = self.recovery.retries {
            sweep = sweep.retries(retries);
        }
        if let Some(codes) = &self.recovery.retry_on {
            sweep = sweep.retry_on(codes.iter().map(|code| code as u8));
        }
        sweep
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let Some(role) = args.detach.take_role().await? else {
        return Ok(());
    };
    let line = CommandLine::split(&args.command)?;
    let job = args.job(line.command)?;
    let (client, request) = args.placing.open()?;
    let values = line.values(args.null, matches!(role, Role::Keeper { .. }))?;

    let plan = ContextPlan {
        role,
        files: &args.files,
        chdir: args.setting.chdir.as_deref(),
    };
    let (context, mut launcher) = JobContext::new(plan, &args.placing, job)?;
    let narrator = Arc::clone(&context.narrator);
    let voice = Arc::clone(&narrator);
    let news = News::new(
        move |line| voice.tell(&[line.into()]),
        launcher.status_line(),
    );
    let news = Mutex::new(news);
    let observe = context.observer();
    let client = client.extras(context.extras()).observe(move |event| {
        observe(&event);
        if let Event::Sweep(event) = &event {
            lock(&news).on_event(event);
        }
    });

    let started_at = Instant::now();
    let mut report = client
        .each(&request, &mut launcher, args.sweep(values))
        .await;
    launcher.status_line()("");
    let rerun = summary::Rerun {
        command: line.command,
        words_of_values: args.command.len() - line.command.len(),
        reads_input: line.reads_input(),
        logs: args.logs.as_deref(),
        is_resumed: args.resume,
        retries_nothing: args.recovery.retries > Some(0) && args.recovery.retry_on.is_none(),
    };
    tell_error(&mut report, &narrator, line.command);
    narrator.tell(&summary::lines(&report, started_at.elapsed(), &rerun));
    let fetching = context.settle_files(&mut launcher).await;
    if fetching == Fetching::Failed && report.exit_code == 0 {
        report.exit_code = NOT_THE_JOBS;
    }
    launcher.flush().await;

    if report.exit_code == Signal::INT.exit_code() {
        launcher.pass_on_interrupt();
    }
    context.end(report.exit_code)
}

fn tell_error(report: &mut SweepReport, narrator: &Narrator, command: &[OsString]) {
    let Some(error) = report.error.take() else {
        return;
    };
    let mut messages = match narrator.refuse(error) {
        Failure::NoFit(no_fit) if no_fit.is_never() => {
            vec!["a task can never fit on these nodes".into()]
        }
        Failure::NoFit(_) => vec!["there is no room for a task now".into()],
        other => Vec::from_iter(other.message()),
    };
    if report
        .set_aside
        .iter()
        .any(|place| place.cause == Some(Cause::NoProgram))
    {
        messages.extend(command_hint::for_missing_program(command, JobKind::Ranks));
    }
    for message in messages {
        narrator.say(&message);
    }
}
