//! Finds a task's program, and makes the command that starts it.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, access};
use rollcall_support::text::excerpt;

use crate::base::outcome::{Cause, Refusal};
use crate::os::guard::SHELL;
use crate::os::program::{Program, Search};
use crate::wire::task::Setting;

/// The descriptors that the agent needs beside those of its tasks.
const SPARE_DESCRIPTORS: u64 = 128;

/// The program of this name, or why it would not start.
pub(super) fn find_program(name: &OsStr, setting: &Setting) -> Result<Program, Refusal> {
    check_directory(setting)?;
    let own_path = std::env::var_os("PATH");
    let jobs_path = setting.environment.iter().rfind(|(name, _)| name == "PATH");
    let search = Search {
        directory: Path::new(&setting.directory),
        path: jobs_path.map(|(_, path)| &**path).or(own_path.as_deref()),
    };
    search.find(name)
}

pub(super) fn check_directory(setting: &Setting) -> Result<(), Refusal> {
    let directory = Path::new(&setting.directory);
    let name = excerpt(&directory.to_string_lossy(), 200);
    // Only a directory that may be entered has a `.` in it.
    match access(&directory.join("."), AccessFlags::F_OK) {
        Ok(()) => Ok(()),
        Err(Errno::EACCES) => {
            let reason = format!("the directory {name}: permission denied");
            Err(Refusal::new(Cause::NoPermission, reason))
        }
        Err(_) => {
            let reason = format!(
                "no such directory: {name}; --sync copies yours, and --chdir names another"
            );
            Err(Refusal::new(Cause::NoDirectory, reason))
        }
    }
}

/// A command for `program`, which the user has called `name`. It has no variables yet, and its
/// standard streams are not set.
pub(super) fn command_for(program: &Program, name: &OsStr, setting: &Setting) -> Command {
    let mut command;
    if program.needs_shell {
        command = Command::new(SHELL);
        command.arg(&program.file);
    } else {
        command = Command::new(&program.file);
        command.arg0(name);
    }
    command.env("PWD", &setting.directory);
    command
}

/// Lets `command` write to pipes, and lead a process group.
pub(super) fn attach_pipes(command: &mut Command, stdin: Stdio) {
    command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
}

/// Raises the limit no further than needed, since ranks inherit it and `select` breaks past 1024.
pub(in crate::agent) fn allow_descriptors(count: usize) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let needed = count as u64 + SPARE_DESCRIPTORS;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed).min(hard), hard);
    }
}
