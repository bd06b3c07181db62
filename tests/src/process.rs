//! Child processes that neither hang a test nor outlive it.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, getrlimit, kill_process, setrlimit};

use crate::text::number_after;
use crate::waiting::{PATIENCE, wait_until, wait_within};

/// The signal that asks for a reload, for [`Running::signal`].
pub const SIGHUP: Signal = Signal::HUP;
/// The signal that asks a process to end, for [`Running::signal`].
pub const SIGTERM: Signal = Signal::TERM;

/// A child whose output is collected. Dropping it kills it.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

/// A child that has ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Reads a whole file without moving its offset, at which the child goes on writing.
fn content(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Running {
    /// Starts `command`, with a pipe for its standard input that stays open.
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_input(command, Stdio::piped())
    }

    /// Starts `command` with this standard input.
    pub fn start_with_input(command: &mut Command, input: impl Into<Stdio>) -> Self {
        // The output goes to files, since a full pipe would block the child.
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        let started = command
            .stdin(input)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .spawn();
        Self {
            child: started.unwrap_or_else(|error| panic!("{command:?}: {error}")),
            stdout,
            stderr,
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        content(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        content(&self.stderr)
    }

    /// The most memory that it has held, in MiB.
    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak_kib = number_after(&status, "VmHWM:").unwrap();
        peak_kib / 1024.0
    }

    /// Whether it is still running.
    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Asserts that it is still running, and shows its standard error if it is not.
    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert!(self.is_alive(), "{}", self.stderr());
    }

    /// Waits until its standard error holds `text`. It must keep running meanwhile.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        wait_until(text, || {
            self.assert_alive();
            self.stderr().contains(text)
        });
    }

    /// Waits for it to end by itself.
    pub fn finish(&mut self) -> Finished {
        self.finish_within(PATIENCE)
    }

    fn finish_within(&mut self, patience: Duration) -> Finished {
        let status = wait_within(patience, "a child to end", || {
            self.child.try_wait().unwrap()
        });
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    /// The standard output of a child that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// The standard error of a child that must have exited with `code`.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self.stderr
    }
}

/// Runs `command` to its end, with nothing on its standard input.
pub fn finish(command: &mut Command) -> Finished {
    finish_with_input(command, "")
}

/// Runs `command` to its end, with time for long computing on cores that other tests share.
pub fn finish_long_work(command: &mut Command) -> Finished {
    Running::start_with_input(command, Stdio::null()).finish_within(5 * PATIENCE)
}

/// Runs `command` to its end, with `input` on its standard input.
pub fn finish_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    Running::start_with_input(command, file).finish()
}

/// Whether the process with this id exists and is not a zombie.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Raises the soft limit on descriptors to the hard one.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
}
