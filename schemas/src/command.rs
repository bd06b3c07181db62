//! The commands that a client sends, one a line.

use std::time::Duration;

use crate::model::{ErrorReply, Help, HelpCommand, HelpSection};
use crate::section::Sections;
use rollcall_support::text::excerpt;

const WHITESPACE: &str = "whitespace";
const WATCH_SECONDS: std::ops::RangeInclusive<f64> = 0.1..=86_400.0;

/// Name, arguments and effect.
const COMMANDS: [(&str, &str, &str); 10] = [
    (
        "init",
        "",
        "go back to the defaults: all on but pids and users, no filter, no watch",
    ),
    ("on", "NAME...", "switch sections, or whitespace, on"),
    ("off", "NAME...", "switch sections, or whitespace, off"),
    (
        "send",
        "[NAME...]",
        "send the sections that are on, or just these",
    ),
    ("sendall", "", "send every section"),
    (
        "watch",
        "SECONDS|off",
        "send now and at each interval, or stop",
    ),
    (
        "user",
        "[NAME...]",
        "keep only these users in pids; no name clears the filter",
    ),
    (
        "task",
        "[NAME...]",
        "keep only these process names in pids; no name clears the filter",
    ),
    ("help", "", "list the commands and sections"),
    ("quit", "", "close the connection"),
];

/// One line from a client.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// `init`
    Init,
    /// `on NAME...`
    On(Switches),
    /// `off NAME...`
    Off(Switches),
    /// `send`; with sections, `send NAME...` or `sendall`.
    Send(Option<Sections>),
    /// `watch SECONDS`, or `watch off`.
    Watch(Option<Duration>),
    /// `user NAME...`
    User(Vec<String>),
    /// `task NAME...`
    Task(Vec<String>),
    /// `help`
    Help,
    /// `quit`
    Quit,
}

/// What `on` and `off` name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switches {
    /// The sections, with groups expanded.
    pub sections: Sections,
    /// Whether indentation is among them.
    pub whitespace: bool,
}

/// Why a line is not a command. The message says what is valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The first word is not a command.
    #[error("unknown command '{0}'; the commands are: {list}", list = COMMANDS.map(|known| known.0).join(" "))]
    UnknownCommand(String),
    /// An argument is not a section.
    #[error("unknown section '{0}'; the sections are: {all}; the groups are: system proc all", all = Sections::ALL)]
    UnknownSection(String),
    /// The arguments do not suit the command.
    #[error("{0}")]
    BadArgument(String),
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
    /// Reads one line. A blank line is no command and no error.
    pub fn parse(line: &str) -> Result<Option<Self>, CommandError> {
        // A script saved by a Windows editor starts with a byte order mark.
        let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
        let Some(word) = words.next() else {
            return Ok(None);
        };
        let Some(&(name, ..)) = COMMANDS
            .iter()
            .find(|known| known.0.eq_ignore_ascii_case(word))
        else {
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
            ("send", true) => match switches(words)? {
                Switches {
                    sections,
                    whitespace: false,
                } => Self::Send(Some(sections)),
                _ => {
                    return Err(bad(
                        "whitespace is not a section; use 'on whitespace' or 'off whitespace'",
                    ));
                }
            },
            ("watch", _) => Self::Watch(interval(words)?),
            ("user", _) => Self::User(words.map(str::to_owned).collect()),
            ("task", _) => Self::Task(words.map(str::to_owned).collect()),
            (_, true) => return Err(bad(format!("'{name}' takes no arguments"))),
            (_, false) => {
                let all = Sections::ALL;
                return Err(bad(format!(
                    "'{name}' needs some of: {all} system proc all {WHITESPACE}"
                )));
            }
        };
        Ok(Some(command))
    }

    /// The reply to `help`.
    pub fn help() -> Help {
        let command = |(name, arguments, effect): (&str, &str, &str)| HelpCommand {
            name: Some(name.into()),
            arguments: (!arguments.is_empty()).then(|| arguments.into()),
            effect: Some(effect.into()),
        };
        let section = |(name, members): (&str, Sections)| HelpSection {
            name: Some(name.into()),
            members: (members.iter().count() > 1).then(|| members.to_string()),
        };
        Help {
            commands: COMMANDS.map(command).into(),
            sections: Sections::names().map(section).collect(),
        }
    }
}

fn bad(message: impl Into<String>) -> CommandError {
    CommandError::BadArgument(message.into())
}

fn switches<'a>(names: impl Iterator<Item = &'a str>) -> Result<Switches, CommandError> {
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

fn interval<'a>(
    mut words: impl Iterator<Item = &'a str>,
) -> Result<Option<Duration>, CommandError> {
    if let (Some(word), None) = (words.next(), words.next()) {
        if word.eq_ignore_ascii_case("off") {
            return Ok(None);
        }
        if let Some(seconds) = word
            .parse()
            .ok()
            .filter(|seconds| WATCH_SECONDS.contains(seconds))
        {
            return Ok(Some(Duration::from_secs_f64(seconds)));
        }
    }
    let (least, most) = WATCH_SECONDS.into_inner();
    Err(bad(format!(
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
            assert!(
                Command::parse(line)
                    .unwrap_err()
                    .to_string()
                    .contains("from 0.1 to 86400"),
                "{line}"
            );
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
