//! A sweep's arguments as Python gives them, and its report as Python reads it.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use rollcall_client::Error;
use rollcall_client::each::{Sweep, SweepReport, Values};
use rollcall_client::run::Job;
use rollcall_support::text::duration_from_seconds;
use serde_json::{Value, json};

/// The fields of `SweepPlan` in `_sweep.py`.
#[derive(FromPyObject)]
pub(crate) struct SweepPlan {
    command: Vec<OsString>,
    lists: Vec<Vec<OsString>>,
    jobs: Option<u32>,
    logs: Option<PathBuf>,
    resume: bool,
    time_limit: Option<f64>,
    retries: u32,
    retry_on: Vec<u8>,
    env: Vec<(OsString, OsString)>,
    chdir: Option<PathBuf>,
}

impl SweepPlan {
    pub(crate) fn job(&self) -> Result<Job, Error> {
        let mut job = Job::new(&self.command);
        for (name, value) in &self.env {
            job = job.env(name, value);
        }
        if let Some(directory) = &self.chdir {
            job = job.directory(directory);
        }
        if let Some(seconds) = self.time_limit {
            let limit = duration_from_seconds(seconds);
            job = job
                .time_limit(limit.map_err(|error| Error::Usage(format!("time_limit: {error}")))?);
        }
        Ok(job)
    }

    pub(crate) fn into_sweep(self) -> Sweep {
        let mut sweep = Sweep::new(Values::combinations(self.lists))
            .resume(self.resume)
            .retries(self.retries)
            .retry_on(self.retry_on);
        if let Some(jobs) = self.jobs {
            sweep = sweep.jobs(jobs);
        }
        if let Some(folder) = self.logs {
            sweep = sweep.logs(folder);
        }
        sweep
    }
}

/// The report as `parse_report` in `_sweep.py` reads it.
pub(crate) fn report_json(report: &SweepReport) -> String {
    let mut failures = Vec::new();
    for attempt in &report.failures {
        let values: Vec<_> = attempt
            .values
            .iter()
            .map(|value| value.to_string_lossy())
            .collect();
        failures.push(json!({
            "task": attempt.task,
            "values": values,
            "node": attempt.node,
            "outcome": attempt.outcome,
            "code": attempt.code,
            "reason": attempt.reason,
            "seconds": attempt.duration.as_secs_f64(),
        }));
    }
    let set_aside = report.set_aside.iter();
    let set_aside = set_aside
        .map(|place| json!({"node": place.node, "gpus": place.gpus, "reason": place.reason}));
    let whole = json!({
        "exit_code": report.exit_code,
        "succeeded": report.progress.succeeded,
        "failed": report.progress.failed,
        "skipped": report.progress.skipped,
        "failures": failures,
        "set_aside": set_aside.collect::<Value>(),
    });
    whole.to_string()
}
