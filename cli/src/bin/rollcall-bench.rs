//! The benchmarks, as the daemon runs them.

#[path = "../bench_plugin.rs"]
mod bench_plugin;
#[path = "../usage.rs"]
mod usage;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ExitCode::from(u8::from(
        !bench_plugin::run(usage::parse::<bench_plugin::Program>(|_| 2).suites).await,
    ))
}
