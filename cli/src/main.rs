//! The command.

mod bench_plugin;
mod commands;
mod failure;
mod nodes;
mod table;
mod terminal;
mod usage;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{bench, doctor, map, show, status};
use crate::failure::Failure;

/// Tells which machines of a cluster are up, what they can do and what is free, and places jobs on them.
#[derive(Parser)]
#[command(name = "rollcall", version)]
enum Command {
    Status(status::Args),
    Show(show::Args),
    Map(map::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    #[command(hide = true)]
    BenchPlugin(bench_plugin::Suites),
}

fn run(command: Command) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Show(args) => show::run(args).await,
            Command::Map(args) => map::run(args).await,
            Command::Doctor(args) => doctor::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::BenchPlugin(suites) => {
                bench_plugin::run(suites).await.then_some(()).ok_or(Failure::Told(1))
            }
        }
    })
}

fn main() -> ExitCode {
    run(usage::parse()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
