//! The benchmarks, as the daemon runs them.

#[path = "../bench_plugin.rs"]
mod bench_plugin;
#[path = "../usage.rs"]
mod usage;

use std::process::ExitCode;

/// Measures this machine and prints NAME=VALUE UNIT lines. To store them too, use `rollcall bench`.
#[derive(clap::Parser)]
#[command(name = "rollcall-bench", version)]
struct Args {
    #[command(flatten)]
    suites: bench_plugin::Suites,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ExitCode::from(u8::from(!bench_plugin::run(usage::parse::<Args>(|_| 2).suites).await))
}
