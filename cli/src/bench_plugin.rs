//! The benchmarks as a plug-in: `rollcall-bench`, which `rollcall` can also act as.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollcall_daemon::{Sampler, Settings};
use rollcall_plugins::{Bench, Suite};
use rollcall_schemas::text::Bytes;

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
    #[arg(value_name = "SUITE", value_parser = suite())]
    pub suites: Vec<&'static Suite>,
    /// Where the suite disk writes its 256 MiB [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

fn suite() -> impl TypedValueParser<Value = &'static Suite> {
    PossibleValuesParser::new(Suite::ALL.iter().map(Suite::name))
        .try_map(|name| Suite::named(&name).ok_or("no such suite"))
}

impl Suites {
    pub fn chosen(&self) -> Vec<&'static Suite> {
        let is_chosen = |suite: &&Suite| match &self.suites[..] {
            [] => suite.is_default(),
            named => named.iter().any(|other| other.name() == suite.name()),
        };
        Suite::ALL.iter().filter(is_chosen).collect()
    }
}

/// A daemon tells its plug-ins how many cores the node offers, since its config may say.
async fn bench(suites: &Suites) -> anyhow::Result<Bench> {
    let mut settings = Settings::default();
    settings.gpus = false;
    let node = Sampler::new(settings)
        .sample(rollcall_schemas::Sections::ANSWERS)
        .await;
    let told = std::env::var("ROLLCALL_USABLE_CORES")
        .ok()
        .and_then(|cores| cores.parse().ok());
    let mut bench = Bench::here()?;
    if let Some(cores) = told.or_else(|| node.capability?.usable_cores()) {
        bench = bench.offered_cores(cores);
    }
    if let Some(bytes) = node.availability.and_then(|free| free.available_bytes()) {
        bench = bench.free_memory(Bytes(bytes));
    }
    Ok(suites
        .scratch
        .clone()
        .into_iter()
        .fold(bench, Bench::scratch))
}

/// Says whether every suite gave its figures. One that fails costs only its own.
pub async fn run(suites: Suites) -> bool {
    let complain = |message: String| {
        let _ = writeln!(io::stderr(), "{message}");
        false
    };
    let bench = match bench(&suites).await {
        Ok(bench) => bench,
        Err(error) => return complain(error.to_string()),
    };
    let mut is_whole = true;
    for suite in suites.chosen() {
        match suite.run(&bench) {
            Ok(figures)
                if figures
                    .iter()
                    .all(|figure| writeln!(io::stdout(), "{figure}").is_ok()) => {}
            Ok(_) => return false,
            Err(error) => is_whole = complain(format!("{}: {error}", suite.name())),
        }
    }
    let confined = if bench.is_confined() {
        "; confined to fewer cores than the node offers, so no .node values"
    } else {
        ""
    };
    let _ = writeln!(
        io::stderr(),
        "measured with {} kernels{confined}",
        bench.vectors()
    );
    is_whole
}
