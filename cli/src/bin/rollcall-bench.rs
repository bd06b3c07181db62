//! What the daemon runs as a child: the built-in benchmarks, and the calls into NVML.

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
    ExitCode::from(bench_plugin::run(program).await)
}
