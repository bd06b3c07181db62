//! `rollcall completions` and `rollcall manual`, which come from the same definitions as the help.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::terminal::print_plain;

#[path = "../bin/rollcalld/args.rs"]
#[allow(dead_code, reason = "only its flags are needed here")]
mod daemon;

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

/// Write the man pages of all the programs
#[derive(clap::Args)]
pub struct Manual {
    directory: PathBuf,
}

/// The generator would offer the hidden commands too.
fn for_users() -> clap::Command {
    let all = crate::Command::command();
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    clap::Command::new("rollcall")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown)
}

pub fn completions(args: Completions) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut for_users(), "rollcall", &mut script);
    Ok(print_plain(&script)?)
}

pub fn manual(args: Manual) -> Result<(), Failure> {
    // In section 1, that name is the page of `rollcall bench`.
    clap_mangen::Man::new(crate::bench_plugin::Program::command())
        .section("8")
        .generate_to(&args.directory)?;
    let programs = [crate::Command::command(), daemon::Args::command()];
    Ok(programs
        .into_iter()
        .try_for_each(|program| clap_mangen::generate_to(program, &args.directory))?)
}
