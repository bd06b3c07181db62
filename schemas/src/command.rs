//! The commands that a client sends, one a line.

use std::ops::RangeInclusive;
use std::str::SplitWhitespace;
use std::time::Duration;

use rollcall_support::text::excerpt;

use crate::model::{ErrorReply, Help, HelpCommand, HelpSection};
use crate::section::Sections;

/// The one name that `on` and `off` take beside those of sections. It switches indentation.
const WHITESPACE: &str = "whitespace";
const WATCH_SECONDS: RangeInclusive<f64> = 0.1..=86_400.0;

/// What `help` says of a command.
struct Usage {
    name: &'static str,
    arguments: &'static str,
    effect: &'static str,
}

const COMMANDS: [Usage; 10] = [
    Usage {
        name: "init",
        arguments: "",
        effect: "go back to the defaults: all on but pids and users, no filter, no watch",
    },
    Usage {
        name: "on",
        arguments: "NAME...",
        effect: "switch sections, or whitespace, on",
    },
    Usage {
        name: "off",
        arguments: "NAME...",
        effect: "switch sections, or whitespace, off",
    },
    Usage {
        name: "send",
        arguments: "[NAME...]",
        effect: "send the sections that are on, or just these",
    },
    Usage {
        name: "sendall",
        arguments: "",
        effect: "send every section",
    },
    Usage {
        name: "watch",
        arguments: "SECONDS|off",
        effect: "send now and at each interval, or stop",
    },
    Usage {
        name: "user",
        arguments: "[NAME...]",
        effect: "keep only these users in pids; no name clears the filter",
    },
    Usage {
        name: "task",
        arguments: "[NAME...]",
        effect: "keep only these process names in pids; no name clears the filter",
    },
    Usage {
        name: "help",
        arguments: "",
        effect: "list the commands and sections",
    },
    Usage {
        name: "quit",
        arguments: "",
        effect: "close the connection",
    },
];

/// One line from a client.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// `init` restores the defaults.
    Init,
    /// `on NAME...` switches sections on.
    On(Switches),
    /// `off NAME...` switches sections off.
    Off(Switches),
    /// `send` asks for the sections that are on. `send NAME...` and `sendall` name their own.
    Send(Option<Sections>),
    /// `watch SECONDS` asks for a reply at each interval. `watch off` has no interval.
    Watch(Option<Duration>),
    /// `user NAME...` keeps only these users' processes in `pids`.
    User(Vec<String>),
    /// `task NAME...` keeps only the processes with these names in `pids`.
    Task(Vec<String>),
    /// `help` lists the commands and sections.
    Help,
    /// `quit` closes the connection.
    Quit,
}

/// What `on` and `off` name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switches {
    /// The sections, with groups expanded.
    pub sections: Sections,
    /// Whether `whitespace`, which stands for indentation, is named too.
    pub whitespace: bool,
}

/// Why a line is not a command. The message says what is valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The first word is not a command.
    #[error("unknown command '{0}'; the commands are: {names}", names = command_names())]
    UnknownCommand(String),
    /// An argument is not a section.
    #[error(
        "unknown section '{0}'; the sections are: {all}; the groups are: system proc all",
        all = Sections::ALL
    )]
    UnknownSection(String),
    /// The arguments do not suit the command.
    #[error("{0}")]
    BadArgument(String),
}

fn command_names() -> String {
    COMMANDS.map(|usage| usage.name).join(" ")
}

impl CommandError {
    /// The reply to `line`, which caused this error.
    pub fn reply(&self, line: &str) -> ErrorReply {
        let code = match self {
            Self::UnknownCommand(_) => "unknown_command",
            Self::UnknownSection(_) => "unknown_section",
            Self::BadArgument(_) => "bad_argument",
        };
        ErrorReply {
            command: Some(excerpt(line.trim(), 200)),
            ..ErrorReply::new(code, self.to_string())
        }
    }
}

impl Command {
    /// Reads one line. A blank line is neither a command nor an error.
    pub fn parse(line: &str) -> Result<Option<Self>, CommandError> {
        // A script saved by a Windows editor starts with a byte order mark.
        let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
        let Some(word) = words.next() else {
            return Ok(None);
        };
        let usage = COMMANDS
            .iter()
            .find(|usage| usage.name.eq_ignore_ascii_case(word));
        let Some(&Usage { name, .. }) = usage else {
            return Err(CommandError::UnknownCommand(excerpt(word, 40)));
        };
        let has_arguments = words.clone().next().is_some();
        let command = match (name, has_arguments) {
            ("init", false) => Self::Init,
            ("sendall", false) => Self::Send(Some(Sections::ALL)),
            ("help", _) => Self::Help,
            ("quit", false) => Self::Quit,
            ("on", true) => Self::On(switches(words)?),
            ("off", true) => Self::Off(switches(words)?),
            ("send", false) => Self::Send(None),
            ("send", true) => Self::Send(Some(sections(words)?)),
            ("watch", _) => Self::Watch(interval(words)?),
            ("user", _) => Self::User(words.map(str::to_owned).collect()),
            ("task", _) => Self::Task(words.map(str::to_owned).collect()),
            (_, true) => return Err(bad_argument(format!("'{name}' takes no arguments"))),
            (_, false) => {
                let all = Sections::ALL;
                let message = format!("'{name}' needs some of: {all} system proc all {WHITESPACE}");
                return Err(bad_argument(message));
            }
        };
        Ok(Some(command))
    }

    /// The reply to `help`.
    pub fn help() -> Help {
        let mut help = Help::default();
        for usage in &COMMANDS {
            help.commands.push(HelpCommand {
                name: Some(usage.name.into()),
                arguments: (!usage.arguments.is_empty()).then(|| usage.arguments.into()),
                effect: Some(usage.effect.into()),
            });
        }
        for (name, members) in Sections::names() {
            let is_group = members.iter().count() > 1;
            help.sections.push(HelpSection {
                name: Some(name.into()),
                members: is_group.then(|| members.to_string()),
            });
        }
        help
    }
}

fn bad_argument(message: impl Into<String>) -> CommandError {
    CommandError::BadArgument(message.into())
}

/// Reads the arguments of `on` or `off`.
fn switches(names: SplitWhitespace<'_>) -> Result<Switches, CommandError> {
    let mut switches = Switches {
        sections: Sections::NONE,
        whitespace: false,
    };
    for name in names {
        match Sections::named(name) {
            Some(sections) => switches.sections = switches.sections.with(sections),
            None if name.eq_ignore_ascii_case(WHITESPACE) => switches.whitespace = true,
            None => return Err(CommandError::UnknownSection(excerpt(name, 40))),
        }
    }
    Ok(switches)
}

/// Reads the arguments of `send`.
fn sections(names: SplitWhitespace<'_>) -> Result<Sections, CommandError> {
    let switches = switches(names)?;
    if switches.whitespace {
        return Err(bad_argument(
            "whitespace is not a section; use 'on whitespace' or 'off whitespace'",
        ));
    }
    Ok(switches.sections)
}

/// Reads the argument of `watch`, which is `None` for `off`.
fn interval(mut words: SplitWhitespace<'_>) -> Result<Option<Duration>, CommandError> {
    if let Some(word) = words.next()
        && words.next().is_none()
    {
        if word.eq_ignore_ascii_case("off") {
            return Ok(None);
        }
        if let Ok(seconds) = word.parse()
            && WATCH_SECONDS.contains(&seconds)
        {
            return Ok(Some(Duration::from_secs_f64(seconds)));
        }
    }
    let (least, most) = WATCH_SECONDS.into_inner();
    Err(bad_argument(format!(
        "'watch' takes a number of seconds from {least} to {most}, or 'off'"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Section;

    fn parse(line: &str) -> Command {
        Command::parse(line).unwrap().unwrap()
    }

    fn sent(line: &str) -> String {
        let Command::Send(Some(sections)) = parse(line) else {
            panic!("{line}")
        };
        sections.to_string()
    }

    #[test]
    fn commands_and_sections_are_read_in_any_case_but_filters_keep_theirs() {
        assert_eq!(
            parse(" SEND\tStat \r"),
            Command::Send(Some(Section::Stat.into()))
        );
        assert_eq!(
            parse("Task Xorg a.out"),
            Command::Task(vec!["Xorg".into(), "a.out".into()])
        );
        assert_eq!(parse("WATCH OFF"), Command::Watch(None));
        assert_eq!(parse("\u{feff}init"), Command::Init);
        assert_eq!(Command::parse(" \r"), Ok(None));
    }

    #[test]
    fn groups_expand_and_proc_leaves_out_pids() {
        assert_eq!(sent("send system"), "identity time users");
        assert_eq!(
            sent("send proc"),
            "cpuinfo loadavg meminfo net stat uptime version diskstats pressure mounts vmstat"
        );
        assert_eq!(sent("send all"), sent("sendall"));
        assert_eq!(
            parse("off all"),
            Command::Off(Switches {
                sections: Sections::ALL,
                whitespace: false
            })
        );
    }

    #[test]
    fn watch_takes_a_tenth_of_a_second_to_a_day() {
        assert_eq!(
            parse("watch 0.1"),
            Command::Watch(Some(Duration::from_millis(100)))
        );
        for line in [
            "watch",
            "watch 0.09",
            "watch -1",
            "watch nan",
            "watch inf",
            "watch 1e30",
            "watch 1 2",
        ] {
            let message = Command::parse(line).unwrap_err().to_string();
            assert!(message.contains("from 0.1 to 86400"), "{line}");
        }
    }

    #[test]
    fn an_error_says_what_is_valid() {
        let message = |line| Command::parse(line).unwrap_err().to_string();
        assert!(message("snd").contains("'snd'; the commands are: init on off send sendall watch"));
        assert!(message("on stat memory").contains("'memory'; the sections are: identity time"));
        assert!(message("off").contains("needs some of: identity"));
        assert_eq!(message("quit now"), "'quit' takes no arguments");
        assert!(message("send whitespace").contains("'on whitespace'"));
    }
}
