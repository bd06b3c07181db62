//! Turns a command line of `run` into the one of `alloc`, for a program that needs its own mpirun.

use std::ffi::OsString;

use clap::{Args, Command};

use super::args::{ForwardArgs, LaunchingArgs};
use super::detach::DetachArgs;
use super::files::FilesArgs;
use super::setting::{SettingArgs, spelt_out};
use crate::hints::quoted;

/// What the hint needs to know beside the words.
pub(super) struct RankNeeds {
    pub(super) has_gpus: bool,
    pub(super) has_threads: bool,
    /// The entries of the config's `env`.
    pub(super) variables: Vec<String>,
}

/// The lines that say what to type. `flags` are the words between `run` and the command.
pub(super) fn lines(
    flags: &[OsString],
    command: &[OsString],
    mpirun: &str,
    needs: &RankNeeds,
) -> Vec<String> {
    let of_alloc = LaunchingArgs::augment_args(Command::new("alloc"));
    let of_run = DetachArgs::augment_args(FilesArgs::augment_args(Command::new("run")));
    let of_run = ForwardArgs::augment_args(SettingArgs::augment_args(of_run));

    let mut for_alloc = Vec::new();
    let mut for_mpirun = Vec::new();
    let mut dropped = Vec::new();
    if needs.has_threads {
        for_mpirun.extend(["-x".to_owned(), "OMP_NUM_THREADS".into()]);
    }
    let mut variables = needs.variables.clone();
    let mut words = flags.iter().map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = words.next() {
        if word == "--" {
            continue;
        }
        let (flag, attached) = split_flag(&word);
        let is_allocs = takes_value(&of_alloc, flag);
        let value = match (attached, is_allocs.or(takes_value(&of_run, flag))) {
            (None, Some(true)) => words.next(),
            (attached, _) => attached.map(Into::into),
        };
        match flag {
            _ if is_allocs.is_some() => {
                for_alloc.extend([flag.to_owned()].into_iter().chain(value))
            }
            "-e" | "--env" => variables.extend(value),
            "--chdir" => for_mpirun.extend(["--wdir".to_owned()].into_iter().chain(value)),
            "--tag-output" => for_mpirun.push(flag.into()),
            "--bind" => {
                for_alloc.extend(["--format".to_owned(), "rankfile".into()]);
                for_mpirun.extend(["--rankfile".to_owned(), "{hostfile}".into()]);
            }
            "--keep-as" => {}
            _ => dropped.push(flag.to_owned()),
        }
    }
    for variable in variables.iter().flat_map(|entry| spelt_out(entry)) {
        for_mpirun.extend(["-x".to_owned(), variable]);
    }
    if needs.has_gpus {
        for_mpirun.extend(["rollcall".to_owned(), "gpu-exec".into()]);
    }

    let mut line = vec!["rollcall".to_owned(), "alloc".into()];
    line.extend(for_alloc);
    line.extend(["--".to_owned(), mpirun.into()]);
    line.extend(for_mpirun);
    line.extend(command.iter().map(|word| word.to_string_lossy().into()));
    let line: Vec<_> = line.iter().map(|word| quoted(word)).collect();

    let mut lines = vec![format!("to start it as one job: {}", line.join(" "))];
    if !dropped.is_empty() {
        lines.push(format!(
            "that does without {}, which only `run` has",
            dropped.join(", ")
        ));
    }
    lines.push("to start separate jobs after all, give --no-mpi".into());
    lines
}

/// A flag and the value that is attached to it, as in `--mem=1G` or `-n4`.
fn split_flag(word: &str) -> (&str, Option<&str>) {
    if word.starts_with("--") {
        return match word.split_once('=') {
            Some((flag, value)) => (flag, Some(value)),
            None => (word, None),
        };
    }
    match word.split_at_checked(2) {
        Some((flag, value)) if !value.is_empty() => (flag, Some(value.trim_start_matches('='))),
        _ => (word, None),
    }
}

/// Whether this flag of `command` takes a value. It is `None` if there is no such flag.
fn takes_value(command: &Command, flag: &str) -> Option<bool> {
    let found = command.get_arguments().find(|argument| {
        let long = argument.get_long().map(|long| format!("--{long}"));
        let short = argument.get_short().map(|short| format!("-{short}"));
        [long, short].contains(&Some(flag.into()))
    });
    Some(found?.get_action().takes_values())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_goes_to_alloc_or_to_mpirun_or_is_named_as_dropped() {
        let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
        let flags = words("-n4 -e A=1 --fetch out --sync --wait=1h --oversubscribe -w n[1-2] --");
        let needs = RankNeeds {
            has_gpus: true,
            has_threads: false,
            variables: vec!["CARGO_PKG_NAM*".into(), "UNSET_".into()],
        };
        assert_eq!(
            lines(&flags, &words("./solve -n $x"), "mpirun", &needs)[..2],
            [
                "to start it as one job: rollcall alloc -n 4 --wait 1h --oversubscribe -w 'n[1-2]' -- \
                 mpirun -x CARGO_PKG_NAME -x 'A=1' rollcall gpu-exec ./solve -n '$x'",
                "that does without --fetch, --sync, which only `run` has"
            ]
        );
    }
}
