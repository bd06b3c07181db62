//! Finds the processes that another launcher, such as mpirun, has started for a job. They are known
//! by a *mark*: a random word in their variables or arguments.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use procfs::process::Process;

use super::processes;

/// One of these tells a rank from its launcher's own processes.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MarkedProcess {
    pub(crate) id: i32,
    pub(crate) parent_id: i32,
    pub(crate) is_rank: bool,
    pub(crate) is_srun: bool,
}

/// A mark that no process has yet.
pub(crate) fn new_mark() -> String {
    format!("rollcall-{:032x}", fastrand::u128(..))
}

/// This user's processes that have `mark`. No ssh is among them that may carry the sessions of
/// other jobs.
pub(crate) fn find(mark: &str) -> Vec<MarkedProcess> {
    let own_uid = nix::unistd::geteuid().as_raw();
    let mut found = Vec::new();
    for (process, stat) in processes::all() {
        if process.uid().ok() != Some(own_uid) || (stat.comm == "ssh" && may_be_shared(&process)) {
            continue;
        }
        let variables = process.environ().unwrap_or_default();
        let mut values = variables.values();
        let has_variable = values.any(|value| has_mark(value.as_bytes(), mark));
        if !has_variable && !has_mark(&command_line(&process), mark) {
            continue;
        }
        let is_set = |name: &&str| variables.contains_key(OsStr::new(name));
        found.push(MarkedProcess {
            id: stat.pid,
            parent_id: stat.ppid,
            is_rank: has_variable && RANK_VARIABLES.iter().any(is_set),
            is_srun: stat.comm == "srun",
        });
    }
    found
}

/// Whether an ssh may be the master of a shared connection. Of several values, its first holds.
fn may_be_shared(ssh: &Process) -> bool {
    let words = ssh.cmdline().unwrap_or_default();
    let setting = words.iter().find(|word| word.contains("ControlMaster"));
    setting.is_none_or(|word| word != "ControlMaster=no")
}

/// A process that belongs to a job without having its mark, if it is still alive.
pub(crate) fn unmarked_process(id: i32) -> Option<MarkedProcess> {
    let stat = processes::if_alive(id)?;
    Some(MarkedProcess {
        id,
        parent_id: stat.ppid,
        is_rank: false,
        is_srun: false,
    })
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

    #[test]
    fn ranks_are_found_by_their_variables_and_helpers_by_arguments_in_any_encoding() {
        let mark = new_mark();
        let mut rank = start_shell(b"rank", &[("JOB", &mark), ("PMI_RANK", "0")]);
        let mut helper = start_shell(&[b"caf\xe9 ", mark.as_bytes()].concat(), &[]);

        let found = find(&mark);
        let is_rank = |child: &Child| {
            let mut processes = found.iter();
            let process = processes.find(|process| process.id == child.id() as i32);
            process.map(|process| process.is_rank)
        };
        assert_eq!(found.len(), 2);
        assert_eq!(is_rank(&rank), Some(true));
        assert_eq!(is_rank(&helper), Some(false));

        rank.wait().unwrap();
        helper.wait().unwrap();
    }
}
