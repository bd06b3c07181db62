//! The built-in benchmarks as a plug-in. This is the program `rollcall-bench`, which `rollcall`
//! can also act as.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::TypedValueParser;
use rollcall_daemon::{Sampler, Settings};
use rollcall_plugins::benchmark::{BenchError, Resources, Suite};
use rollcall_schemas::Sections;
use rollcall_schemas::text::Bytes;

use crate::choices::one_of;

/// Measures this machine and prints NAME=VALUE UNIT lines. To store them too, use `rollcall bench`.
#[derive(clap::Parser)]
#[command(name = "rollcall-bench", version)]
pub struct Program {
    #[command(flatten)]
    pub suites: Suites,
}

#[derive(clap::Args)]
pub struct Suites {
    /// What to measure [default: all but disk]
    #[arg(value_name = "SUITE", value_parser = suite_parser())]
    suites: Vec<&'static Suite>,
    /// Where the suite disk writes its 256 MiB [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

fn suite_parser() -> impl TypedValueParser<Value = &'static Suite> {
    let choices = Suite::ALL.iter().map(|suite| (suite.name(), suite));
    one_of(choices.collect())
}

impl Suites {
    /// The suites that were named, each once and in the usual order.
    pub fn named(&self) -> Vec<&'static Suite> {
        let names: Vec<_> = self.suites.iter().map(|suite| suite.name()).collect();
        Suite::ALL
            .iter()
            .filter(|suite| names.contains(&suite.name()))
            .collect()
    }
}

/// Returns whether every suite gave its figures. A suite that fails does not stop the others.
pub async fn run(suites: Suites) -> bool {
    let resources = match resources(&suites).await {
        Ok(resources) => resources,
        Err(error) => {
            print_remark(&error.to_string());
            return false;
        }
    };

    let mut chosen = suites.named();
    if chosen.is_empty() {
        chosen = Suite::defaults().collect();
    }

    let mut is_complete = true;
    for suite in chosen {
        match suite.run(&resources) {
            Ok(figures) => {
                for figure in figures {
                    if writeln!(io::stdout(), "{figure}").is_err() {
                        return false;
                    }
                }
            }
            Err(error) => {
                print_remark(&format!("{}: {error}", suite.name()));
                is_complete = false;
            }
        }
    }

    let mut remark = format!("measured with {} kernels", resources.instruction_set());
    if resources.is_confined() {
        remark += "; confined to fewer cores than the node offers, so no .node values";
    }
    print_remark(&remark);
    is_complete
}

/// Limits the run to what the node offers and has free.
async fn resources(suites: &Suites) -> Result<Resources, BenchError> {
    let mut settings = Settings::default();
    settings.gpus = false;
    let node = Sampler::new(settings).sample(Sections::ANSWERS).await;

    // A daemon tells its plug-ins how many cores the node offers, because its config may set that.
    let offered_cores = std::env::var("ROLLCALL_USABLE_CORES")
        .ok()
        .and_then(|cores| cores.parse().ok())
        .or_else(|| node.capability?.usable_cores());
    let free_bytes = node.availability.and_then(|free| free.available_bytes());

    let mut resources = Resources::of_this_process()?;
    if let Some(cores) = offered_cores {
        resources = resources.offered_cores(cores);
    }
    if let Some(bytes) = free_bytes {
        resources = resources.free_memory(Bytes(bytes));
    }
    if let Some(directory) = &suites.scratch {
        resources = resources.scratch(directory.clone());
    }
    Ok(resources)
}

/// Unlike `eprintln!`, this does not panic if standard error is closed.
fn print_remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
