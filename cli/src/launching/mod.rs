//! What the commands that start processes share. `run`, `shell` and `alloc` set a job up from the
//! same flags and end in the same way, and `each` has some of those flags.

mod alloc_hint;
mod args;
pub mod command_hint;
mod context;
mod detach;
mod device_hint;
mod files;
mod news;
mod setting;

use std::ffi::OsString;
use std::sync::Arc;

use rollcall_client::extras::{Forward, JobExtras};
use rollcall_client::run::{Cause, Job, Launcher, Recovery, Report, Signal};
use rollcall_client::{Client, Request, config};

use self::alloc_hint::RankNeeds;
pub use self::args::{EXIT_CODES, ForwardArgs, LaunchingArgs, StopArgs, parse_exit_codes};
pub use self::context::{ContextPlan, Fetching, JobContext};
pub use self::detach::{DetachArgs, Role, parse_name, warn_of_unread_input};
use self::device_hint::DeviceHint;
pub use self::files::{FilesArgs, own_directory, result_path_parser};
pub use self::news::{JobKind, lines_for_log};
pub use self::setting::SettingArgs;
use crate::failure::{Failure, NOT_THE_JOBS};
use crate::report_file::ReportFile;

/// What a command wants started.
pub struct LaunchPlan<'a> {
    pub command: &'a [OsString],
    pub kind: JobKind,
    pub context: ContextPlan<'a>,
    pub forwards: &'a [Forward],
    /// Whether the job gets a terminal.
    pub has_terminal: bool,
}

/// A job that is ready to start.
pub struct Launch {
    pub client: Client,
    pub request: Request,
    pub launcher: Launcher,
    pub recovery: Recovery,
    context: JobContext,
    report_file: Option<ReportFile>,
    /// The command as the user has typed it, for hints.
    command: Vec<OsString>,
    kind: JobKind,
    has_threads: bool,
}

impl Launch {
    /// Sets `job` up. If that or the making of `job` has failed, `--report` says so too.
    pub fn prepare(
        args: &LaunchingArgs,
        job: Result<Job, Failure>,
        plan: LaunchPlan<'_>,
    ) -> Result<Self, Failure> {
        let report_file = args.report.as_deref().map(ReportFile::create).transpose()?;
        match job.and_then(|job| Self::new(args, job, plan)) {
            Ok(launch) => Ok(Self {
                report_file,
                ..launch
            }),
            Err(failure) => {
                if let Some(file) = report_file {
                    file.write(&Report::of_usage(&failure.message().unwrap_or_default()))?;
                }
                Err(failure)
            }
        }
    }

    fn new(args: &LaunchingArgs, job: Job, plan: LaunchPlan<'_>) -> Result<Self, Failure> {
        let (client, request) = args.placing.open()?;
        if plan.has_terminal && !request.is_for_one_rank() {
            let message = "a terminal is for one process; give that more with --cores or --gpus";
            return Err(Failure::Usage(message.into()));
        }
        Forward::check_all(plan.forwards).map_err(|cause| Failure::Usage(cause.to_string()))?;

        let kind = plan.kind;
        let sees_own_gpus = kind == JobKind::Ranks && !job.has_node_gpus();
        let device_hint = sees_own_gpus.then(DeviceHint::default);
        let job = args.apply_to(job).terminal(plan.has_terminal);
        let (context, launcher) = JobContext::new(plan.context, &args.placing, job)?;
        let narrator = Arc::clone(&context.narrator);
        let observe = context.observer();
        let client = client.observe(move |event| {
            observe(&event);
            for line in news::lines_for(&event, kind) {
                narrator.say(&line);
            }
            if let Some(hint) = device_hint.as_ref().and_then(|hint| hint.for_event(&event)) {
                narrator.say(hint);
            }
        });
        let extras = JobExtras {
            forwards: plan.forwards.into(),
            ..context.extras()
        };
        Ok(Self {
            has_threads: args.placing.request.cores().is_some(),
            client: client.extras(extras),
            request,
            launcher,
            recovery: args.recovery(),
            context,
            report_file: None,
            command: plan.command.into(),
            kind,
        })
    }

    /// Starts the job's ranks, and concludes once they have ended for good.
    pub async fn run(mut self) -> Result<(), Failure> {
        let running = self
            .client
            .run(&self.request, &mut self.launcher, &self.recovery);
        let report = running.await;
        self.conclude(report).await
    }

    /// Tells how the job has ended, fetches its results, writes the report, and gives the exit code.
    pub async fn conclude(mut self, mut report: Report) -> Result<(), Failure> {
        let narrator = &self.context.narrator;
        if let Some(message) = self.last_message(&mut report) {
            narrator.say(&message);
        }
        for hint in self.hints(&report) {
            narrator.say(&hint);
        }
        if self.context.settle_files(&mut self.launcher).await == Fetching::Failed {
            report.on_failed_fetch();
        }
        let mut exit_code = report.exit_code;
        if let Some(file) = self.report_file
            && let Err(error) = file.write(&report)
        {
            narrator.say(&error.to_string());
            if exit_code == 0 {
                exit_code = NOT_THE_JOBS;
            }
        }
        self.launcher.flush().await;

        if exit_code == Signal::INT.exit_code() {
            self.launcher.pass_on_interrupt();
        }
        self.context.end(exit_code)
    }

    /// What to type instead, if the way in which the job was given has kept it from starting.
    fn hints(&self, report: &Report) -> Vec<String> {
        if let Some(mpirun) = report.ranks.iter().find_map(|rank| rank.mpirun.as_ref()) {
            // The first two words are `rollcall run`, and the command comes last.
            let mut flags: Vec<_> = std::env::args_os().skip(2).collect();
            flags.truncate(flags.len().saturating_sub(self.command.len()));
            let needs = RankNeeds {
                has_gpus: self.request.takes_gpus(),
                has_threads: self.has_threads,
                variables: config::job_variables().unwrap_or_default(),
            };
            return alloc_hint::lines(&flags, &self.command, mpirun, &needs);
        }
        let mut causes = report.ranks.iter().map(|rank| rank.cause);
        if causes.any(|cause| cause == Some(Cause::NoProgram)) {
            return Vec::from_iter(command_hint::for_missing_program(&self.command, self.kind));
        }
        Vec::new()
    }

    /// Why the job did not start, or did not start again. An attempt has told of its own end.
    fn last_message(&self, report: &mut Report) -> Option<String> {
        let failure = report
            .unplaced
            .take()
            .map(|error| self.context.narrator.refuse(error));
        if report.attempts == 0 {
            return match failure {
                Some(failure) => failure.message(),
                None => Some(report.error.as_ref()?.message.clone()),
            };
        }
        let cause = match failure? {
            Failure::Usage(_) => "no other node is listed".into(),
            other => other.message()?,
        };
        Some(format!("the job cannot start again: {cause}"))
    }
}
