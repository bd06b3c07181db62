//! `rollcall bench`.

mod here;
mod remote;

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rollcall_client::model::Benchmark;
use rollcall_schemas::Layout;
use serde_json::json;

use self::here::{News, Order};
pub use self::remote::serve;
use crate::bench_plugin::Suites;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::{self, tell};

/// Measure this machine or the nodes of -w now, and store the results there for the mapper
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
    #[command(
        flatten,
        next_help_heading = "Which nodes, through ssh (default: this machine)"
    )]
    nodes: NodeArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn row(result: &Benchmark) -> String {
    let spread = result
        .spread
        .map(|spread| format!("spread {:.1}%", spread * 100.0))
        .unwrap_or_default();
    let [name, unit] = [&result.name, &result.unit].map(|text| text.as_deref().unwrap_or_default());
    format!(
        "{name:20} {:>9} {unit:8} {spread}\n",
        result.value.unwrap_or_default()
    )
}

/// On a terminal a bar, which goes when it is dropped; elsewhere a line.
fn progress(step: String, done: usize, all: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg:20} {bar:20} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(all as u64)
        .with_style(style)
        .with_position(done as u64);
    if bar.is_hidden() {
        tell(&[format!("[{}/{all}] {step}", done + 1)]);
    }
    bar.enable_steady_tick(Duration::from_millis(250));
    bar.with_message(step)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

async fn measure_here(order: &Order, format: Format) -> Result<u8, Failure> {
    let (mut all, mut bar) = (Vec::new(), None::<ProgressBar>);
    let report = |news| {
        bar.take().iter().for_each(ProgressBar::finish_and_clear);
        match news {
            News::Step(suite, done, steps) => {
                bar = Some(progress(format!("measuring {suite}"), done, steps))
            }
            News::Line(line) => tell(&[line]),
            News::Results(results) if format == Format::Json => all.extend(results),
            News::Results(results) => {
                terminal::print(&results.iter().map(row).collect::<String>())?
            }
        }
        Ok(())
    };
    let code = here::measure(order, report).await?;
    if format == Format::Json {
        super::print_json(&json!({"benchmarks": all}), Layout::Indented)?;
    }
    Ok(code)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    if args.nodes.from.flag().is_some() {
        return Err(Failure::Usage(
            "a service starts no benchmark; name the nodes with -w".into(),
        ));
    }
    let is_all = args.suites.suites.is_empty() && args.plugin.is_empty();
    let suites = args
        .suites
        .chosen()
        .into_iter()
        .filter(|_| is_all || !args.suites.suites.is_empty());
    let order = Order {
        suites: suites.map(|suite| suite.name().into()).collect(),
        plugins: Some(args.plugin).filter(|_| !is_all),
        runs: args.runs,
        if_idle: args.if_idle,
        force: args.force,
        scratch: args.suites.scratch,
        state_dir: args.state_dir,
        config: args.config,
    };
    let code = match args.nodes.named()? {
        Some(hosts) => remote::measure(&hosts, &args.nodes.ssh(), &order, args.format).await?,
        None => measure_here(&order, args.format).await?,
    };
    if code == 0 {
        Ok(())
    } else {
        Err(Failure::Told(code))
    }
}
