//! The command.

mod bench_plugin;
mod choices;
mod commands;
mod details;
mod failure;
mod launching;
mod nodes;
mod placing;
mod report_file;
mod request;
mod static_libc;
mod systemd;
mod table;
mod terminal;
mod top;
mod usage;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{
    agent, alloc, bench, claims, describe, doctor, drain, gpu_exec, map, run, serve, show, status,
};
use crate::failure::{Failure, NOT_THE_JOBS};

/// Tells which machines of a cluster are up, what they can do and what is free, and places jobs on them.
#[derive(Parser)]
#[command(name = "rollcall", version)]
enum Command {
    Status(status::Args),
    Show(show::Args),
    Top(top::Args),
    Map(map::Args),
    Run(run::Args),
    Alloc(alloc::Args),
    GpuExec(gpu_exec::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    #[command(about = "Keep jobs off some nodes until they are resumed")]
    Drain(drain::Args),
    Resume(drain::Named),
    Claims(claims::Args),
    Serve(serve::Args),
    Completions(describe::Completions),
    #[command(hide = true)]
    Manual(describe::Manual),
    #[command(hide = true)]
    BenchPlugin(bench_plugin::Suites),
    #[command(hide = true, subcommand)]
    Agent(agent::Role),
}

fn dispatch(command: Command) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Show(args) => show::run(args).await,
            Command::Top(args) => top::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Map(args) => map::run(args).await,
            Command::Run(args) => run::run(args).await,
            Command::Agent(role) => agent::run(role).await,
            Command::Alloc(args) => alloc::run(args).await,
            Command::GpuExec(args) => gpu_exec::run(args),
            Command::Drain(args) => drain::drain(args).await,
            Command::Resume(named) => drain::resume(named).await,
            Command::Claims(args) => claims::run(args).await,
            Command::Completions(args) => describe::completions(args),
            Command::Manual(args) => describe::manual(args),
            Command::Doctor(args) => doctor::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::BenchPlugin(suites) => bench_plugin::run(suites)
                .await
                .then_some(())
                .ok_or(Failure::Told(1)),
        }
    });
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    static_libc::prepare();
    let word = std::env::args_os().nth(1).unwrap_or_default();
    let runs_a_job = ["run", "alloc", "gpu-exec"]
        .iter()
        .any(|name| word == *name);
    let refuse = |error: &clap::Error| {
        if runs_a_job {
            report_file::of_bad_usage(error);
        }
        if runs_a_job { NOT_THE_JOBS } else { 2 }
    };
    dispatch(usage::parse(refuse))
        .map_or_else(|failure| failure.report(runs_a_job), |()| ExitCode::SUCCESS)
}
