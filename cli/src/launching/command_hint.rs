//! Says what to type, for a command that was written as if a shell would read it.

use std::ffi::OsString;

use crate::hints::quoted;

use super::news::JobKind;

/// What only a shell understands.
const SHELL_MARKS: [char; 13] = [
    '|', '&', ';', '<', '>', '$', '`', '(', '*', '?', '~', '\n', '#',
];
/// Commands that are no programs, and are of use only to a shell that goes on.
const SHELL_COMMANDS: [&str; 4] = ["cd", "export", ".", "ulimit"];
/// Commands that only bash has, or that its login scripts define.
const LOGIN_COMMANDS: [&str; 3] = ["source", "module", "ml"];

const CAUSE: &str = "no shell reads the command";

/// The hint for a `command` whose program was not found, if the way it was written explains that.
pub fn for_missing_program(command: &[OsString], kind: JobKind) -> Option<String> {
    let given: Vec<String> = command
        .iter()
        .map(|word| word.to_string_lossy().into())
        .collect();
    let (first, later_words) = given.split_first()?;

    // In `'A=x y' prog`, the space belongs to the value.
    let is_script = later_words.is_empty() || !is_assignment(first);
    let mut words = vec![first.clone()];
    if is_script {
        words = shlex::split(first).unwrap_or(words);
    }
    let was_split = words.len() > 1;
    words.extend_from_slice(later_words);

    let assignment_count = words.iter().take_while(|word| is_assignment(word)).count();
    let (assignments, program_and_arguments) = words.split_at(assignment_count);
    let program = program_and_arguments.first().map_or("", String::as_str);
    if (is_script && first.contains(SHELL_MARKS))
        || SHELL_COMMANDS.contains(&program)
        || LOGIN_COMMANDS.contains(&program)
    {
        let start = if is_script {
            first.clone()
        } else {
            quoted_assignment(first)
        };
        return Some(for_script(start, later_words));
    }
    if program.is_empty() && !assignments.is_empty() {
        return Some("that sets a variable, and names no program".into());
    }
    if !was_split && assignments.is_empty() {
        return None;
    }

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
    Some(format!("{CAUSE}; write: {}", rewritten.join(" ")))
}

/// The hint to give `script` to a shell, followed by words that are each to stay one word.
fn for_script(mut script: String, later_words: &[String]) -> String {
    for word in later_words {
        script.push(' ');
        if is_assignment(word) {
            script += &quoted_assignment(word);
        } else {
            script += &quoted(word);
        }
    }
    let mut words = script.split(|c: char| c.is_whitespace() || ";&|(".contains(c));
    let shell = if words.any(|word| LOGIN_COMMANDS.contains(&word)) {
        "bash -lc"
    } else {
        "sh -c"
    };
    format!("{CAUSE}; write: -- {shell} {}", quoted(&script))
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
            (&["cd", "my src"], r#"-- sh -c "cd 'my src'""#),
            (&["FOO=1 cd /tmp"], "-- sh -c 'FOO=1 cd /tmp'"),
            (
                &["module load gcc; make"],
                "-- bash -lc 'module load gcc; make'",
            ),
            (&["source", "env"], "-- bash -lc 'source env'"),
        ] {
            assert_eq!(to_write(command, JobKind::Ranks).unwrap(), expected);
        }
        let for_alloc = to_write(&["FOO=1", "mpirun"], JobKind::Command);
        assert_eq!(for_alloc.unwrap(), "-- env FOO=1 mpirun");
    }

    #[test]
    fn a_variable_alone_is_called_that() {
        let hint = for_missing_program(&["FOO=1".into()], JobKind::Ranks);
        assert_eq!(hint.unwrap(), "that sets a variable, and names no program");
    }

    #[test]
    fn a_program_that_is_merely_missing_gets_no_hint() {
        assert_eq!(to_write(&["./solve"], JobKind::Ranks), None);
        assert_eq!(to_write(&["./solve", "a b", "X=1"], JobKind::Ranks), None);
    }
}
