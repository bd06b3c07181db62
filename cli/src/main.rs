//! The command.

mod bench_plugin;
mod choices;
mod commands;
mod config;
mod failure;
mod nodes;
mod placing;
mod request;
mod table;
mod terminal;
mod usage;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{alloc, bench, claims, doctor, drain, gpu_exec, map, show, status};
use crate::failure::{Failure, NOT_THE_JOBS};

/// Tells which machines of a cluster are up, what they can do and what is free, and places jobs on them.
#[derive(Parser)]
#[command(name = "rollcall", version)]
enum Command {
    Status(status::Args),
    Show(show::Args),
    Map(map::Args),
    Alloc(alloc::Args),
    GpuExec(gpu_exec::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    #[command(about = "Keep jobs off some nodes until they are resumed")]
    Drain(drain::Args),
    Resume(drain::Named),
    Claims(claims::Args),
    #[command(hide = true)]
    BenchPlugin(bench_plugin::Suites),
}

fn run(command: Command) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Show(args) => show::run(args).await,
            Command::Map(args) => map::run(args).await,
            Command::Alloc(args) => alloc::run(args).await,
            Command::GpuExec(args) => gpu_exec::run(args),
            Command::Drain(args) => drain::drain(args).await,
            Command::Resume(named) => drain::resume(named).await,
            Command::Claims(args) => claims::run(args).await,
            Command::Doctor(args) => doctor::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::BenchPlugin(suites) => {
                bench_plugin::run(suites).await.then_some(()).ok_or(Failure::Told(1))
            }
        }
    })
}

fn main() -> ExitCode {
    let runs_a_job = std::env::args_os().nth(1).is_some_and(|word| word == "alloc" || word == "gpu-exec");
    let command = usage::parse(if runs_a_job { NOT_THE_JOBS } else { 2 });
    run(command).map_or_else(|failure| failure.report(runs_a_job), |()| ExitCode::SUCCESS)
}
