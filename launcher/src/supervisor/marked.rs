//! The processes that another launcher has started for a job, known by a word in their variables or arguments.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use procfs::process::{Process, Stat};

use super::charge::Charge;
use super::link::Notices;
use super::processes;
use crate::signals::Signal;
use crate::wire::Notice;

/// One of these tells a rank from its launcher's own processes.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

pub(super) struct Marked {
    mark: String,
    notices: Notices,
    had_ranks: bool,
    /// Until then, the launcher's own processes are left to the launcher.
    is_orphaned: bool,
}

/// This user's ranks, and `with_others` their launcher's own processes; each with whether it is a rank. An ssh may carry
/// the sessions of other jobs, and ends by itself.
pub(crate) fn find(mark: &str, with_others: bool) -> Vec<(Stat, bool)> {
    let own_uid = nix::unistd::geteuid().as_raw();
    let mut found = Vec::new();
    for (process, stat) in processes::all() {
        if stat.comm == "ssh" || process.uid().ok() != Some(own_uid) {
            continue;
        }
        let variables = process.environ().unwrap_or_default();
        let is_marked = variables
            .values()
            .any(|value| has_mark(value.as_bytes(), mark));
        let is_rank = is_marked
            && RANK_VARIABLES
                .iter()
                .any(|name| variables.contains_key(OsStr::new(name)));
        if is_rank || with_others && (is_marked || has_mark(&command_line(&process), mark)) {
            found.push((stat, is_rank));
        }
    }
    found
}

fn has_mark(text: &[u8], mark: &str) -> bool {
    memchr::memmem::find(text, mark.as_bytes()).is_some()
}

/// The arguments of a process as bytes, or nothing if they cannot be read. `Process::cmdline` fails
/// if any argument is not UTF-8, which would let that process outlive its job.
fn command_line(process: &Process) -> Vec<u8> {
    let mut arguments = Vec::new();
    if let Ok(mut file) = process.open_relative("cmdline") {
        let _ = file.read_to_end(&mut arguments);
    }
    arguments
}

impl Marked {
    pub(super) fn new(mark: String, notices: Notices) -> Self {
        Self {
            mark,
            notices,
            had_ranks: false,
            is_orphaned: false,
        }
    }

    fn find(&mut self) -> Vec<(i32, bool)> {
        let found = find(&self.mark, self.is_orphaned);
        self.had_ranks |= found.iter().any(|(_, is_rank)| *is_rank);
        found
            .into_iter()
            .map(|(process, is_rank)| (process.pid, is_rank))
            .collect()
    }
}

impl Charge for Marked {
    fn orphan(&mut self) {
        self.is_orphaned = true;
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.find()
            .into_iter()
            .filter(|(_, is_rank)| *is_rank)
            .for_each(|(id, _)| signal.send(id));
    }

    /// While there are ranks, their launcher is spared, since it would kill them without any grace.
    fn signal_all(&mut self, signal: Signal) {
        let found = self.find();
        let is_for_all = signal == Signal::KILL || found.iter().all(|(_, is_rank)| !is_rank);
        found
            .into_iter()
            .filter(|(_, is_rank)| *is_rank || is_for_all)
            .for_each(|(id, _)| signal.send(id));
    }

    fn finish_if_gone(&mut self) -> bool {
        let is_gone = self.find().is_empty();
        if is_gone {
            self.notices.send(Notice::Gone {
                had_ranks: self.had_ranks,
            });
            self.notices.send(Notice::Done);
        }
        is_gone
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// Starts a shell that runs until its input is closed.
    fn start_shell(argument: &[u8], variables: &[(&str, &str)]) -> Child {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", "echo started; read line"])
            .arg(OsStr::from_bytes(argument))
            .env_clear()
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(shell.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        shell
    }

    fn roles(mark: &str, with_others: bool) -> Vec<(u32, bool)> {
        let found = find(mark, with_others).into_iter();
        found
            .map(|(stat, is_rank)| (stat.pid as u32, is_rank))
            .collect()
    }

    #[test]
    fn ranks_are_found_by_their_variables_and_helpers_by_arguments_in_any_encoding() {
        let mark = format!("mark-{:032x}", fastrand::u128(..));
        let mut rank = start_shell(b"rank", &[("JOB", &mark), ("PMI_RANK", "0")]);
        let mut helper = start_shell(&[b"caf\xe9 ", mark.as_bytes()].concat(), &[]);

        assert_eq!(roles(&mark, false), [(rank.id(), true)]);
        let all = roles(&mark, true);
        assert_eq!(all.len(), 2);
        assert!(all.contains(&(helper.id(), false)));

        rank.wait().unwrap();
        helper.wait().unwrap();
    }
}
