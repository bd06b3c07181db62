//! What the commands that start processes share. `run` and `alloc` set a job up from the same flags
//! and end in the same way, and `each` has some of those flags.

mod args;
pub mod command_hint;
mod device_hint;
mod news;
mod setting;

use std::ffi::OsString;
use std::sync::Arc;

use rollcall_client::run::{Cause, Job, Launcher, Recovery, Report, Signal, Signals};
use rollcall_client::{Client, Request};

pub use self::args::{EXIT_CODES, LaunchingArgs, StopArgs, parse_exit_codes};
use self::device_hint::DeviceHint;
pub use self::news::JobKind;
pub use self::setting::SettingArgs;
use crate::failure::{Failure, NOT_THE_JOBS};
use crate::placing::Narrator;
use crate::report_file::ReportFile;

/// A job that is ready to start.
pub struct Launch {
    pub client: Client,
    pub request: Request,
    pub launcher: Launcher,
    pub recovery: Recovery,
    narrator: Arc<Narrator>,
    report_file: Option<ReportFile>,
    /// What to say if the program is not found.
    command_hint: Option<String>,
}

impl Launch {
    /// Sets `job` up. If that or the making of `job` has failed, `--report` says so too.
    pub fn prepare(
        args: &LaunchingArgs,
        command: &[OsString],
        job: Result<Job, Failure>,
        kind: JobKind,
    ) -> Result<Self, Failure> {
        let report_file = args.report.as_deref().map(ReportFile::create).transpose()?;
        match job.and_then(|job| Self::new(args, job, kind)) {
            Ok(launch) => Ok(Self {
                report_file,
                command_hint: command_hint::for_missing_program(command, kind),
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

    fn new(args: &LaunchingArgs, job: Job, kind: JobKind) -> Result<Self, Failure> {
        let (client, request) = args.placing.open()?;
        let sees_own_gpus = kind == JobKind::Ranks && !job.has_node_gpus();
        let device_hint = sees_own_gpus.then(DeviceHint::default);
        let launcher = Launcher::new(args.apply_to(job), Signals::of_process()?)?;
        let narrator = args.placing.narrator(launcher.voice());
        let observer = Arc::clone(&narrator);
        let client = client.observe(move |event| {
            observer.on_event(&event);
            for line in news::lines_for(&event, kind) {
                say(&observer, &line);
            }
            if let Some(hint) = device_hint.as_ref().and_then(|hint| hint.for_event(&event)) {
                say(&observer, hint);
            }
        });
        Ok(Self {
            client,
            request,
            launcher,
            recovery: args.recovery(),
            narrator,
            report_file: None,
            command_hint: None,
        })
    }

    /// Tells how the job has ended, writes the report, and gives the exit code.
    pub async fn conclude(mut self, mut report: Report) -> Result<(), Failure> {
        if let Some(message) = self.last_message(&mut report) {
            say(&self.narrator, &message);
        }
        if report
            .ranks
            .iter()
            .any(|rank| rank.cause == Some(Cause::NoProgram))
            && let Some(hint) = &self.command_hint
        {
            say(&self.narrator, hint);
        }
        let mut exit_code = report.exit_code;
        if let Some(file) = self.report_file
            && let Err(error) = file.write(&report)
        {
            say(&self.narrator, &error.to_string());
            if exit_code == 0 {
                exit_code = NOT_THE_JOBS;
            }
        }
        self.launcher.flush().await;

        if exit_code == Signal::INT.exit_code() {
            self.launcher.pass_on_interrupt();
        }
        match exit_code {
            0 => Ok(()),
            code => Err(Failure::Told(code)),
        }
    }

    /// Why the job did not start, or did not start again. An attempt has told of its own end.
    fn last_message(&self, report: &mut Report) -> Option<String> {
        let failure = report
            .unplaced
            .take()
            .map(|error| self.narrator.refuse(error));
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

fn say(narrator: &Narrator, line: &str) {
    narrator.tell(&[format!("rollcall: {line}")]);
}
