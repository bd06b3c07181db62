//! Runs a program in a session and a process group of its own, under a deadline and a limit on its
//! output.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::SigSet;
use rollcall_plugins::Exit;
use rollcall_schemas::text::Bytes;
use rollcall_support::text::decode;
use rollcall_support::{Backoff, lock};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions, kill_process_group,
    test_kill_process_group, waitid, waitpgid,
};

use super::child_output::Output;
use super::error::{PluginError, SpawnError};
use super::process_session::ProcessSession;

/// The longest time between two looks at a child.
pub(crate) const TICK: Duration = Duration::from_millis(25);
/// How long the output may stay open after the child has ended.
const LINGER: Duration = Duration::from_millis(300);
/// The pauses between looks at a process group that has been killed, and is not yet gone.
const AFTER_KILL: Backoff =
    Backoff::new(Duration::from_millis(1), Duration::from_secs(10)).jitter(1.0, 1.0);

/// Is called with the child's id at least once a tick while the child runs. `Break` kills the
/// child.
pub(crate) type OnTick<'a> = &'a mut dyn FnMut(Pid) -> ControlFlow<()>;

/// The [`OnTick`] that never stops a child.
pub(crate) fn let_run(_: Pid) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

#[derive(Clone, Copy)]
pub(super) struct ChildLimits {
    pub(super) timeout: Duration,
    /// For standard output and standard error together.
    pub(super) output_bytes: usize,
}

/// A child that ended by itself.
pub(super) struct Finished {
    pub(super) exit: Exit,
    /// Whether a process that the child had started still held the output open.
    pub(super) left_a_process: bool,
}

/// Lets another thread end a run.
#[derive(Debug, Default)]
pub(crate) struct Canceller(Mutex<Cancellation>);

#[derive(Debug, Default)]
struct Cancellation {
    is_cancelled: bool,
    /// The group is known only until its leader is reaped. After that, its number could go to
    /// another process.
    process_group: Option<Pid>,
}

impl Canceller {
    /// Kills the child that is running. Any later child is stopped as soon as it starts.
    pub(super) fn cancel(&self) {
        let mut state = lock(&self.0);
        state.is_cancelled = true;
        if let Some(group) = state.process_group {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    fn aim_at(&self, process_group: Option<Pid>) {
        lock(&self.0).process_group = process_group;
    }
}

/// Runs children, one after another.
///
/// Dropping it waits until all that it started is gone. For a process that is stuck in the kernel
/// that is never, so pass a result on before dropping the runner.
#[derive(Default)]
pub(crate) struct Runner {
    canceller: Arc<Canceller>,
    /// The variables that children get, beside the daemon's own.
    pub(crate) environment: Vec<(&'static str, String)>,
    /// Whether children give way to all other work, for CPUs, disks and memory.
    pub(crate) lowest_priority: bool,
    /// The children so far. Their groups have been killed, unless one is running.
    unreaped: Vec<Child>,
}

impl Runner {
    pub(crate) fn new(canceller: Arc<Canceller>) -> Self {
        Self {
            canceller,
            environment: Vec::new(),
            lowest_priority: false,
            unreaped: Vec::new(),
        }
    }

    /// Runs `command`, a program and its arguments. However the run ends, the child's whole
    /// process group is killed.
    pub(super) fn run(
        &mut self,
        command: &[String],
        limits: ChildLimits,
        on_tick: OnTick<'_>,
    ) -> Result<Finished, PluginError> {
        let (pid, mut output) = self.start(command, Stdio::null())?;
        let status = self.supervise(pid, &mut output, limits, on_tick, |_| false);
        self.kill_group(pid);
        Ok(Finished {
            exit: exit_of(status?, &output)?,
            left_a_process: output.is_open(),
        })
    }

    /// Starts `command`, which answers each line of its input with some output.
    pub(super) fn start_conversation(
        &mut self,
        command: &[String],
    ) -> Result<Conversation<'_>, PluginError> {
        // Unlike a pipe, a socket raises no SIGPIPE in a program that links this library.
        let (input, childs_end) =
            UnixStream::pair().map_err(|cause| cannot_start(&command[0], cause))?;
        let (pid, output) = self.start(command, OwnedFd::from(childs_end).into())?;
        Ok(Conversation {
            runner: self,
            pid,
            input,
            output,
        })
    }

    pub(super) fn canceller(&self) -> &Canceller {
        &self.canceller
    }

    fn start(&mut self, command: &[String], input: Stdio) -> Result<(Pid, Output), PluginError> {
        let mut child = self
            .spawn(command, input)
            .map_err(|cause| cannot_start(&command[0], cause))?;
        let pid = Pid::from_child(&child);
        let output = Output::of(&mut child);
        self.canceller.aim_at(Some(pid));
        self.unreaped.push(child);
        Ok((pid, output))
    }

    fn kill_group(&self, leader: Pid) {
        let _ = kill_process_group(leader, Signal::KILL);
        self.canceller.aim_at(None);
    }

    /// Collects the child's output until the child ends, or has to be stopped. It returns `None` as
    /// soon as the output `is_enough`.
    fn supervise(
        &self,
        pid: Pid,
        output: &mut Output,
        limits: ChildLimits,
        on_tick: OnTick<'_>,
        mut is_enough: impl FnMut(&Output) -> bool,
    ) -> Result<Option<WaitIdStatus>, PluginError> {
        let started = Instant::now();
        let mut end: Option<End> = None;
        loop {
            // Once the output is closed, nothing wakes this thread when the child ends. Pauses in
            // proportion to the run so far keep a quick plug-in quick.
            let patience = if output.is_open() {
                TICK
            } else {
                (started.elapsed() / 16).min(TICK)
            };
            output.read(patience);
            if is_enough(output) {
                return Ok(None);
            }

            if end.is_none() {
                end = End::of(pid)?;
            }
            if self.canceller.is_cancelled() {
                return Err(PluginError::Stopped);
            }
            if output.len() > limits.output_bytes {
                let limit = Bytes(limits.output_bytes as u64);
                return Err(PluginError::TooMuchOutput(limit));
            }
            if let Some(end) = &end {
                if !output.is_open() || end.seen_at.elapsed() > LINGER {
                    return Ok(Some(end.status));
                }
            } else if started.elapsed() > limits.timeout {
                return Err(PluginError::Timeout(limits.timeout));
            }
            if on_tick(pid).is_break() {
                return Err(PluginError::Stopped);
            }
        }
    }

    #[allow(unsafe_code)]
    fn spawn(&self, words: &[String], input: Stdio) -> io::Result<Child> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .envs(self.environment.iter().cloned())
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());

        let lowest_priority = self.lowest_priority;
        let set_up = move || {
            SigSet::empty().thread_set_mask()?;
            rustix::process::setsid()?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if lowest_priority {
                lower_own_priority();
            }
            Ok(())
        };
        // SAFETY: between fork and exec, `set_up` only makes system calls. It neither allocates
        // nor locks.
        let child = unsafe { command.pre_exec(set_up) }.spawn()?;

        if lowest_priority {
            let pid = child.id();
            // The kernel shares time evenly between sessions, however nice their processes are,
            // unless the session's autogroup is nice too.
            let _ = fs::write(format!("/proc/{pid}/autogroup"), "19");
            // When memory runs out, this child is the first to be killed.
            let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
        }
        Ok(child)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        for mut child in self.unreaped.drain(..) {
            let group = Pid::from_child(&child);
            let _ = child.wait();

            let mut backoff = AFTER_KILL;
            while test_kill_process_group(group).is_ok()
                && ProcessSession::led_by(group).has_living_group()
            {
                std::thread::sleep(backoff.next_delay());
            }
            // As the first process of a container, the daemon inherits the orphans.
            while let Ok(Some(_)) = waitpgid(group, WaitOptions::NOHANG) {}
        }
    }
}

/// A child that stays, and is asked again and again. Dropping this kills its process group.
pub(super) struct Conversation<'a> {
    runner: &'a Runner,
    pid: Pid,
    input: UnixStream,
    output: Output,
}

impl Conversation<'_> {
    /// Sends an empty line, and waits for a line that `read` takes for the answer.
    pub(super) fn ask<T>(
        &mut self,
        limits: ChildLimits,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<T, PluginError> {
        self.output.stdout.bytes.clear();
        self.output.stderr.bytes.clear();
        // If the child has ended, its exit tells more about that than this write does.
        let _ = self.input.write_all(b"\n");

        let mut answer = None;
        let has_answer = |output: &Output| {
            if output.stdout.bytes.ends_with(b"\n") {
                answer = decode(&output.stdout.bytes).lines().find_map(&read);
            }
            answer.is_some()
        };
        let output = &mut self.output;
        let status = self
            .runner
            .supervise(self.pid, output, limits, &mut let_run, has_answer)?;
        match answer {
            Some(answer) => Ok(answer),
            None => Err(exit_of(status, &self.output)?.to_error().into()),
        }
    }
}

impl Drop for Conversation<'_> {
    fn drop(&mut self) {
        self.runner.kill_group(self.pid);
    }
}

/// The exit of a child that has ended with `status`. It fails for one that a signal has killed.
fn exit_of(status: Option<WaitIdStatus>, output: &Output) -> Result<Exit, PluginError> {
    let status = status.ok_or(PluginError::ExitCodeLost)?;
    let Some(code) = status.exit_status() else {
        let signal = status.terminating_signal().unwrap_or(0);
        return Err(PluginError::Crashed { signal });
    };
    Ok(Exit {
        code,
        stdout: decode(&output.stdout.bytes),
        stderr: decode(&output.stderr.bytes),
    })
}

/// Gives the calling process the idle class of the CPU and I/O schedulers, as far as it may.
#[allow(unsafe_code)]
fn lower_own_priority() {
    const IOPRIO_WHO_PROCESS: libc::c_int = 1;
    const IOPRIO_IDLE: libc::c_long = 3 << 13;

    let _ = rustix::process::setpriority_process(None, 19);
    // SAFETY: the calls change only this process, and a `sched_param` of zeroes is valid.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
        libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE);
    }
}

fn cannot_start(program: &str, error: io::Error) -> PluginError {
    let cause = if error.kind() != ErrorKind::NotFound {
        SpawnError::Other(Arc::new(error))
    } else if program.contains('/') && Path::new(program).exists() {
        SpawnError::NoInterpreter
    } else {
        SpawnError::NoProgram
    };
    PluginError::CannotStart {
        program: program.to_owned(),
        cause,
    }
}

/// The end of a child.
struct End {
    status: WaitIdStatus,
    seen_at: Instant,
}

impl End {
    /// Returns `None` while the child runs. A child that has ended is not reaped, which keeps the
    /// number of its process group from being used again.
    fn of(pid: Pid) -> Result<Option<Self>, PluginError> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match waitid(WaitId::Pid(pid), options) {
            Ok(Some(status)) => Ok(Some(Self {
                status,
                seen_at: Instant::now(),
            })),
            Err(Errno::CHILD) => Err(PluginError::ExitCodeLost),
            Ok(None) | Err(_) => Ok(None),
        }
    }
}
