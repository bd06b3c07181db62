//! The command.

mod commands;
mod failure;
mod nodes;
mod table;
mod terminal;
mod usage;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{map, show, status};
use crate::failure::Failure;

/// Tells which machines of a cluster are up, what they can do and what is free, and places jobs on them.
#[derive(Parser)]
#[command(name = "rollcall", version)]
enum Command {
    Status(status::Args),
    Show(show::Args),
    Map(map::Args),
}

fn run(command: Command) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Show(args) => show::run(args).await,
            Command::Map(args) => map::run(args).await,
        }
    })
}

fn main() -> ExitCode {
    run(usage::parse()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
