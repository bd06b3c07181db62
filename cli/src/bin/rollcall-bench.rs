//! The built-in benchmarks, as the plug-in that the daemon runs.

#[path = "../bench_plugin.rs"]
mod bench_plugin;
#[path = "../choices.rs"]
mod choices;
#[path = "../usage.rs"]
mod usage;

use std::process::ExitCode;

const EXIT_BAD_USAGE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let program: bench_plugin::Program = usage::parse(|_| EXIT_BAD_USAGE);
    if bench_plugin::run(program.suites).await {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
