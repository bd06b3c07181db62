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

/// Prints the completions of `rollcall`, whose definition is given.
pub fn completions(args: Completions, rollcall: clap::Command) -> Result<(), Failure> {
    // The generator would offer the hidden commands too, so it gets a program without them.
    let shown = rollcall
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    let mut for_users = clap::Command::new("rollcall")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown);

    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut for_users, "rollcall", &mut script);
    Ok(print_plain(&script)?)
}

/// Writes the man pages of `rollcall`, whose definition is given, and of the other programs.
pub fn manual(args: Manual, rollcall: clap::Command) -> Result<(), Failure> {
    // The page of `rollcall-bench` goes to section 8. In section 1, that name is taken by the page
    // of `rollcall bench`.
    clap_mangen::Man::new(crate::bench_plugin::Program::command())
        .section("8")
        .generate_to(&args.directory)?;
    clap_mangen::generate_to(rollcall, &args.directory)?;
    clap_mangen::generate_to(daemon::Args::command(), &args.directory)?;
    Ok(())
}
