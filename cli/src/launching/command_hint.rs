//! Says what to type, for a command that was written as if a shell would read it.

use std::ffi::OsString;

use crate::hints::quoted;

use super::news::JobKind;

/// What only a shell understands.
const SHELL_MARKS: [char; 13] = [
    '|', '&', ';', '<', '>', '$', '`', '(', '*', '?', '~', '\n', '#',
];
/// Commands that are no programs, and are of use only to a shell that goes on.
const SHELL_COMMANDS: [&str; 6] = ["cd", "export", "source", ".", "module", "ulimit"];

/// The hint for a `command` whose program was not found, if the way it was written explains that.
pub(super) fn for_missing_program(command: &[OsString], kind: JobKind) -> Option<String> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let mut words: Vec<&str> = words.iter().map(|word| &**word).collect();
    let first = *words.first()?;

    let is_one_text =
        words.len() == 1 || (first.contains(char::is_whitespace) && !is_assignment(first));
    let own_words = shlex::split(first).unwrap_or_default();
    let program = own_words.first().map_or(first, String::as_str);
    if (is_one_text && first.contains(SHELL_MARKS)) || SHELL_COMMANDS.contains(&program) {
        let script = quoted(&words.join(" "));
        return Some(format!(
            "no shell reads the command; write: -- sh -c {script}"
        ));
    }
    if is_one_text && own_words.len() > 1 {
        words.splice(..1, own_words.iter().map(String::as_str));
    } else if !is_assignment(first) {
        return None;
    }

    let assignment_count = words.iter().take_while(|word| is_assignment(word)).count();
    let (assignments, program_and_arguments) = words.split_at(assignment_count);
    let mut rewritten = Vec::new();
    if kind == JobKind::Ranks {
        for assignment in assignments {
            rewritten.push(format!("-e {}", quoted_assignment(assignment)));
        }
    }
    rewritten.push("--".into());
    if kind == JobKind::Command && !assignments.is_empty() {
        rewritten.push("env".into());
        rewritten.extend(assignments.iter().map(|word| quoted_assignment(word)));
    }
    rewritten.extend(program_and_arguments.iter().map(|word| quoted(word)));
    Some(format!(
        "no shell reads the command; write: {}",
        rewritten.join(" ")
    ))
}

/// Whether `word` is like `NAME=value`.
fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name && !name.is_empty()
    })
}

fn quoted_assignment(word: &str) -> String {
    let (name, value) = word.split_once('=').unwrap_or_default();
    format!("{name}={}", quoted(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_write(command: &[&str], kind: JobKind) -> Option<String> {
        let command: Vec<OsString> = command.iter().map(Into::into).collect();
        let hint = for_missing_program(&command, kind)?;
        Some(hint.split_once("write: ").unwrap().1.to_owned())
    }

    #[test]
    fn each_habit_of_the_shell_gets_a_command_that_works() {
        for (command, expected) in [
            (&["python3 train.py"][..], "-- python3 train.py"),
            (&["python3 train.py", "a b"], "-- python3 train.py 'a b'"),
            (
                &["FOO=1", "B=x y", "prog", "C=2"],
                "-e FOO=1 -e B='x y' -- prog 'C=2'",
            ),
            (&["FOO=1 prog -v"], "-e FOO=1 -- prog -v"),
            (
                &["make && ./a.out > log"],
                "-- sh -c 'make && ./a.out > log'",
            ),
            (&["cd", "src"], "-- sh -c 'cd src'"),
        ] {
            assert_eq!(to_write(command, JobKind::Ranks).unwrap(), expected);
        }
        let for_alloc = to_write(&["FOO=1", "mpirun"], JobKind::Command);
        assert_eq!(for_alloc.unwrap(), "-- env FOO=1 mpirun");
    }

    #[test]
    fn a_program_that_is_merely_missing_gets_no_hint() {
        assert_eq!(to_write(&["./solve"], JobKind::Ranks), None);
        assert_eq!(to_write(&["./solve", "a b", "X=1"], JobKind::Ranks), None);
    }
}
