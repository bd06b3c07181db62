//! Measures this machine. Each suite runs in a child, which is this program again.

use std::path::{Path, PathBuf};

use rollcall_client::model::Benchmark;
use rollcall_daemon::{BenchmarkError, Benchmarker, Measurement, Settings};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// What is to be measured. It travels to a node as JSON.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub suites: Vec<String>,
    /// `None` is all of the config's.
    pub plugins: Option<Vec<String>>,
    pub runs: u32,
    pub if_idle: bool,
    pub force: bool,
    pub scratch: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub config: Option<PathBuf>,
}

pub enum News {
    /// This suite starts, after so many steps of so many.
    Step(String, usize, usize),
    Results(Vec<Benchmark>),
    Line(String),
}

/// Gives the exit code.
pub async fn measure(
    args: &Order,
    mut report: impl FnMut(News) -> std::io::Result<()>,
) -> Result<u8, Failure> {
    let mut settings = Settings::load(args.config.as_deref(), Path::new("/"))
        .map_err(|error| Failure::Usage(error.to_string()))?;
    settings.state_dir = args.state_dir.clone().or(settings.state_dir);
    let benchmarker = Benchmarker::new(settings).await.polite(args.if_idle);
    let (program, configured) = (
        std::env::current_exe()?.to_string_lossy().into_owned(),
        benchmarker.configured(),
    );
    if let Some(name) = args
        .plugins
        .iter()
        .flatten()
        .find(|name| !configured.contains(name))
    {
        return Err(Failure::Usage(format!(
            "the config has no benchmark '{name}'; it has: {}",
            configured.join(" ")
        )));
    }
    let plugins = args
        .plugins
        .as_ref()
        .unwrap_or(&configured)
        .iter()
        .map(|name| (&**name, false));
    let suites: Vec<_> = args
        .suites
        .iter()
        .map(|name| (&**name, true))
        .chain(plugins)
        .collect();
    let scratch = args
        .scratch
        .as_ref()
        .map(|path| format!("--scratch={}", path.display()));
    let (mut stored_in, mut codes, mut is_confined) = (None, Vec::new(), false);
    let steps = suites.len() * args.runs as usize;
    for (done, &(suite, is_built_in)) in suites.iter().cycle().take(steps).enumerate() {
        let arguments: Vec<_> = ["bench-plugin", suite]
            .into_iter()
            .chain(scratch.as_deref())
            .collect();
        report(News::Step(suite.into(), done, steps))?;
        let outcome = if is_built_in {
            benchmarker.run(&program, &arguments).await
        } else {
            benchmarker.run_configured(suite).await
        };
        let Measurement {
            results,
            complaint,
            disturbance,
            ..
        } = match outcome {
            Ok(measurement) => measurement,
            Err(BenchmarkError::Failed(reason)) => {
                report(News::Line(format!("rollcall: {suite}: {reason}")))?;
                codes.push(1);
                // Doctor must hear of it, even if this runs in a hook that nobody reads.
                if reason.contains("wrong result") {
                    let _ = benchmarker.store(suite, &[], Some(&reason));
                }
                continue;
            }
            Err(busy) => {
                report(News::Line(format!("rollcall: {busy}")))?;
                codes.push(3);
                break;
            }
        };
        is_confined |= is_built_in
            && !results.iter().any(|result| {
                result
                    .name
                    .as_ref()
                    .is_some_and(|name| name.ends_with(".node"))
            });
        match disturbance.filter(|_| !args.force) {
            Some(cpus) => {
                report(News::Line(format!(
                    "rollcall: {suite} is not stored, since other work used {cpus:.1} CPUs beside it; --force stores it"
                )))?;
                codes.push(3);
            }
            None => match benchmarker.store(suite, &results, complaint.as_deref()) {
                Ok(path) => stored_in = Some(path),
                Err(error) => {
                    report(News::Line(format!(
                        "rollcall: {suite} is not stored: {error}"
                    )))?;
                    codes.push(1);
                }
            },
        }
        if let Some(complaint) = complaint {
            report(News::Line(format!("rollcall: {complaint}")))?;
            codes.push(1);
        }
        report(News::Results(results))?;
    }
    if is_confined {
        report(News::Line(
            "this process may use fewer cores than the node offers, so there are no .node values"
                .into(),
        ))?;
    }
    if let Some(path) = stored_in {
        report(News::Line(format!("stored in {}", path.display())))?;
    }
    Ok(codes.into_iter().min().unwrap_or(0))
}
