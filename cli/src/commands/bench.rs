//! `rollcall bench`. Each suite runs in a child, which is this program again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rollcall_client::model::Benchmark;
use rollcall_daemon::{BenchmarkError, Benchmarker, Measurement, Settings};
use rollcall_schemas::Layout;
use serde_json::json;

use crate::bench_plugin::Suites;
use crate::failure::Failure;
use crate::terminal;

/// Measure this machine now, and store the results for its daemon and the mapper
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 stored, 1 failed, 2 bad usage, 3 the node was not idle.")]
pub struct Args {
    #[command(flatten)]
    suites: Suites,
    /// Run this benchmark of the config; with no suite and none of these, all are run
    #[arg(long, value_name = "NAME")]
    plugin: Vec<String>,
    /// How often to run them; doctor judges a node by three runs
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Start only on an idle node, at the lowest priority, and stop when work arrives
    #[arg(long)]
    if_idle: bool,
    /// Store the results even if other work ran beside them
    #[arg(long, conflicts_with = "if_idle")]
    force: bool,
    /// Where to store them [default: as the daemon does]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's config [default: /etc/rollcall/rollcalld.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the results
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn row(result: &Benchmark) -> String {
    let spread = result.spread.map(|spread| format!("spread {:.1}%", spread * 100.0)).unwrap_or_default();
    let [name, unit] = [&result.name, &result.unit].map(|text| text.as_deref().unwrap_or_default());
    format!("{name:20} {:>9} {unit:8} {spread}\n", result.value.unwrap_or_default())
}

/// On a terminal a bar; elsewhere a line for each step.
async fn with_progress<T>(step: &str, (done, all): (usize, usize), work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg:20} {bar:20} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(all as u64)
        .with_style(style)
        .with_position(done as u64)
        .with_message(step.to_owned());
    if bar.is_hidden() {
        tell(&format!("[{}/{all}] {step}", done + 1));
    }
    bar.enable_steady_tick(Duration::from_millis(250));
    let outcome = work.await;
    bar.finish_and_clear();
    outcome
}

fn tell(message: &str) {
    terminal::tell(&[message.into()]);
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut settings = Settings::load(args.config.as_deref(), Path::new("/"))
        .map_err(|error| Failure::Usage(error.to_string()))?;
    settings.state_dir = args.state_dir.or(settings.state_dir);
    let benchmarker = Benchmarker::new(settings).await.polite(args.if_idle);
    let (program, configured) =
        (std::env::current_exe()?.to_string_lossy().into_owned(), benchmarker.configured());
    if let Some(name) = args.plugin.iter().find(|name| !configured.contains(name)) {
        return Err(Failure::Usage(format!(
            "the config has no benchmark '{name}'; it has: {}",
            configured.join(" ")
        )));
    }
    let is_all = args.suites.suites.is_empty() && args.plugin.is_empty();
    let suites = args
        .suites
        .chosen()
        .into_iter()
        .filter(|_| is_all || !args.suites.suites.is_empty())
        .map(|suite| (suite.name(), true));
    let suites: Vec<_> = suites
        .chain(if is_all { &configured } else { &args.plugin }.iter().map(|name| (&**name, false)))
        .collect();
    let scratch = args.suites.scratch.as_ref().map(|path| format!("--scratch={}", path.display()));
    let (mut all, mut stored_in, mut codes, mut is_confined) = (Vec::new(), None, Vec::new(), false);
    let steps = suites.len() * args.runs as usize;
    for (done, &(suite, is_built_in)) in suites.iter().cycle().take(steps).enumerate() {
        let arguments: Vec<_> = ["bench-plugin", suite].into_iter().chain(scratch.as_deref()).collect();
        let run = async {
            if is_built_in {
                benchmarker.run(&program, &arguments).await
            } else {
                benchmarker.run_configured(suite).await
            }
        };
        let outcome = with_progress(&format!("measuring {suite}"), (done, steps), run).await;
        let Measurement { results, complaint, disturbance, .. } = match outcome {
            Ok(measurement) => measurement,
            Err(BenchmarkError::Failed(reason)) => {
                tell(&format!("rollcall: {suite}: {reason}"));
                codes.push(1);
                // Doctor must hear of it, even if this runs in a hook that nobody reads.
                if reason.contains("wrong result") {
                    let _ = benchmarker.store(suite, &[], Some(&reason));
                }
                continue;
            }
            Err(busy) => {
                tell(&format!("rollcall: {busy}"));
                codes.push(3);
                break;
            }
        };
        is_confined |= is_built_in
            && !results.iter().any(|result| result.name.as_ref().is_some_and(|name| name.ends_with(".node")));
        match disturbance.filter(|_| !args.force) {
            Some(cpus) => {
                tell(&format!(
                    "rollcall: {suite} is not stored, since other work used {cpus:.1} CPUs beside it; --force stores it"
                ));
                codes.push(3);
            }
            None => match benchmarker.store(suite, &results, complaint.as_deref()) {
                Ok(path) => stored_in = Some(path),
                Err(error) => {
                    tell(&format!("rollcall: {suite} is not stored: {error}"));
                    codes.push(1);
                }
            },
        }
        if let Some(complaint) = complaint {
            tell(&format!("rollcall: {complaint}"));
            codes.push(1);
        }
        if args.format == Format::Table {
            terminal::print(&results.iter().map(row).collect::<String>())?;
        }
        all.extend(results);
    }
    if is_confined {
        tell("this process may use fewer cores than the node offers, so there are no .node values");
    }
    stored_in.iter().for_each(|path| tell(&format!("stored in {}", path.display())));
    if args.format == Format::Json {
        super::print_json(&json!({"benchmarks": all}), Layout::Indented)?;
    }
    codes.into_iter().min().map_or(Ok(()), |code| Err(Failure::Told(code)))
}
