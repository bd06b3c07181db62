//! The `rollcall` command. It parses flags and prints results, and leaves the work to the library.
//!
//! - `commands/` has a file or a folder for each command.
//! - `nodes`, `request`, `placing`, `launching` and `doctor_args` hold the flags that several commands share.
//! - `views/` turns nodes into tables and text.
//! - `terminal`, `hints` and `failure`, at the bottom, print and give exit codes.

mod allocator;
mod bench_plugin;
mod choices;
mod commands;
mod doctor_args;
mod durations;
mod explanation;
mod failure;
mod hints;
mod launching;
mod nodes;
mod placing;
mod report_file;
mod request;
mod results;
mod static_libc;
mod systemd;
mod terminal;
mod usage;
mod views;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::{
    agent, alloc, bench, claims, describe, doctor, drain, each, gpu_exec, health, jobs, links, map,
    run, serve, shell, show, status, top,
};
use crate::failure::{BAD_USAGE, Failure, NOT_THE_JOBS};

/// The commands that exit with a job's exit code.
const JOB_COMMANDS: [&str; 5] = ["run", "shell", "each", "alloc", "gpu-exec"];

/// Tells which machines of a cluster are up, what they can do and what is free, and places jobs on
/// them.
#[derive(Parser)]
#[command(name = "rollcall", version)]
enum Command {
    Status(status::Args),
    Show(show::Args),
    Top(top::Args),
    Map(map::Args),
    Run(run::Args),
    Shell(shell::Args),
    Each(each::Args),
    Jobs(jobs::ListArgs),
    Logs(jobs::LogsArgs),
    Stop(jobs::StopArgs),
    Fetch(jobs::FetchArgs),
    Forget(jobs::ForgetArgs),
    Alloc(alloc::Args),
    GpuExec(gpu_exec::Args),
    Doctor(doctor::Args),
    Health(health::Args),
    Bench(bench::Args),
    Links(links::Args),
    #[command(about = "Keep jobs off some nodes until they are resumed")]
    Drain(drain::Args),
    Resume(drain::Named),
    Claims(claims::Args),
    Serve(serve::Args),
    Completions(describe::Completions),
    #[command(hide = true)]
    Manual(describe::Manual),
    #[command(hide = true)]
    BenchPlugin(bench_plugin::Program),
    #[command(hide = true)]
    Agent(AgentArgs),
}

/// The command line of an agent. One starts on each node for each job, and parses it with this, so
/// as not to build the flags of all other commands.
#[derive(Parser)]
#[command(name = "rollcall")]
enum AgentCommand {
    Agent(AgentArgs),
}

#[derive(clap::Args)]
struct AgentArgs {
    #[command(subcommand)]
    role: agent::Role,
    /// First tell the caller that this program runs, or else fail if it speaks another version
    #[arg(long, global = true, value_name = "PROTOCOL")]
    greet: Option<u32>,
}

fn main() -> ExitCode {
    static_libc::prepare();
    // A node with only ssh has this one file, which must do the work of `rollcall-bench` too.
    rollcall_daemon::use_this_program_as_bench("bench-plugin");

    // Bad usage has another exit code under a job's command, so this must be known before parsing.
    let first_word = std::env::args_os().nth(1).unwrap_or_default();
    let runs_a_job = JOB_COMMANDS.iter().any(|name| first_word == *name);
    let on_bad_usage = |error: &clap::Error| {
        if runs_a_job {
            report_file::report_bad_usage(error);
            NOT_THE_JOBS
        } else {
            BAD_USAGE
        }
    };
    let command = if first_word == "agent" {
        let AgentCommand::Agent(args) = usage::parse(on_bad_usage);
        Command::Agent(args)
    } else {
        usage::parse(on_bad_usage)
    };

    match run_to_the_end(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(runs_a_job),
    }
}

fn run_to_the_end(command: Command) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(dispatch(command));
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command) -> Result<(), Failure> {
    match command {
        Command::Status(args) => status::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Top(args) => top::run(args).await,
        Command::Map(args) => map::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::Each(args) => each::run(args).await,
        Command::Shell(args) => shell::run(args).await,
        Command::Jobs(args) => jobs::list(args).await,
        Command::Logs(args) => jobs::logs(args).await,
        Command::Stop(args) => jobs::stop(args).await,
        Command::Fetch(args) => jobs::fetch(args).await,
        Command::Forget(args) => jobs::forget(args).await,
        Command::Alloc(args) => alloc::run(args).await,
        Command::GpuExec(args) => gpu_exec::run(args),
        Command::Doctor(args) => doctor::run(args).await,
        Command::Health(args) => health::run(args).await,
        Command::Bench(args) => bench::run(args).await,
        Command::Links(args) => links::run(args).await,
        Command::Drain(args) => drain::drain(args).await,
        Command::Resume(named) => drain::resume(named).await,
        Command::Claims(args) => claims::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Completions(args) => describe::completions(args, Command::command()),
        Command::Manual(args) => describe::manual(args, Command::command()),
        Command::BenchPlugin(program) => match bench_plugin::run(program).await {
            0 => Ok(()),
            code => Err(Failure::Told(code)),
        },
        Command::Agent(args) => run_agent(args).await,
    }
}

async fn run_agent(args: AgentArgs) -> Result<(), Failure> {
    match args.greet {
        Some(rollcall_ssh::PROTOCOL) => terminal::print_plain(rollcall_ssh::GREETING.as_bytes())?,
        Some(_) => return Err(Failure::Told(1)),
        None => {}
    }
    agent::run(args.role).await
}
