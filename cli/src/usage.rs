//! Reads the command line of any of the programs.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// As clap's `parse`, but the message for an unknown flag or command also lists the valid ones. Bad usage exits
/// with the code that `refuse` gives.
pub fn parse<T: clap::Parser>(refuse: impl Fn(&clap::Error) -> u8) -> T {
    let exit = |error: clap::Error| -> ! {
        let _ = error.print();
        std::process::exit(if error.use_stderr() {
            refuse(&error).into()
        } else {
            0
        })
    };
    T::try_parse().unwrap_or_else(|mut error| {
        let mut program = T::command();
        program.build();
        let named = std::env::args_os()
            .nth(1)
            .and_then(|word| program.find_subcommand(word));
        let command = named.unwrap_or(&program);
        let flags = command
            .get_arguments()
            .filter(|flag| !flag.is_hide_set())
            .filter_map(|flag| {
                flag.get_long()
                    .map(|long| format!("--{long}"))
                    .or_else(|| flag.get_short().map(|short| format!("-{short}")))
            });
        let (kind, valid): (_, Vec<String>) = match error.kind() {
            ErrorKind::UnknownArgument => ("flags", flags.collect()),
            ErrorKind::InvalidSubcommand => (
                "commands",
                command
                    .get_subcommands()
                    .filter(|c| !c.is_hide_set())
                    .map(|c| c.get_name().into())
                    .collect(),
            ),
            _ => exit(error),
        };
        let tip = format!("the {kind} are: {}", valid.join(" "));
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
        exit(error)
    })
}
