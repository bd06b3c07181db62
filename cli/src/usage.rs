//! Reads the command line of any of the programs.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command};

/// As clap's `parse`, but the message for an unknown flag or command also lists the valid ones.
///
/// On bad usage the process exits with the code that `on_bad_usage` gives.
pub fn parse<T: clap::Parser>(on_bad_usage: impl Fn(&clap::Error) -> u8) -> T {
    let mut error = match T::try_parse() {
        Ok(parsed) => return parsed,
        Err(error) => error,
    };
    if let Some(tip) = valid_choices(T::command(), error.kind()) {
        let tips = ContextValue::StyledStrs(vec![tip.into()]);
        error.insert(ContextKind::Suggested, tips);
    }
    let _ = error.print();

    // To clap, `--help` and `--version` are errors too, which go to standard output.
    if !error.use_stderr() {
        std::process::exit(0);
    }
    std::process::exit(on_bad_usage(&error).into())
}

/// The tip that lists the flags or the commands, if the error is about an unknown one.
fn valid_choices(mut program: Command, error: ErrorKind) -> Option<String> {
    // Building adds `--help` and the like.
    program.build();
    let first_word = std::env::args_os().nth(1);
    let subcommand = first_word.and_then(|word| program.find_subcommand(word));
    let command = subcommand.unwrap_or(&program);

    match error {
        ErrorKind::UnknownArgument => {
            let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
            let names: Vec<_> = shown.filter_map(flag_name).collect();
            Some(format!("the flags are: {}", names.join(" ")))
        }
        ErrorKind::InvalidSubcommand => {
            let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
            let names: Vec<_> = shown.map(Command::get_name).collect();
            Some(format!("the commands are: {}", names.join(" ")))
        }
        _ => None,
    }
}

/// How a flag is typed. A positional argument has no such name.
fn flag_name(flag: &Arg) -> Option<String> {
    match flag.get_long() {
        Some(long) => Some(format!("--{long}")),
        None => flag.get_short().map(|short| format!("-{short}")),
    }
}
