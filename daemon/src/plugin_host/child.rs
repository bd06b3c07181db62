//! Runs a program in a session and process group of its own, under one deadline and one limit on output.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::SigSet;
use rollcall_schemas::model::{Unavailable, UnavailableCode};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::{decode, excerpt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process_group, test_kill_process_group,
    waitid, waitpgid,
};

use super::family::Family;
use rollcall_support::lock;

/// How often the child is looked at.
pub(crate) const TICK: Duration = Duration::from_millis(25);
/// How long the output may stay open after the child has ended.
const LINGER: Duration = Duration::from_millis(300);

/// Why a plug-in gave no answer.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Failure {
    pub(crate) code: UnavailableCode,
    pub(crate) reason: String,
}

impl Failure {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self {
            code: UnavailableCode::Failed,
            reason: reason.into(),
        }
    }

    pub(crate) fn timeout(limit: Duration) -> Self {
        Self {
            code: UnavailableCode::Timeout,
            reason: format!(
                "it did not finish within {}",
                humantime::format_duration(limit)
            ),
        }
    }

    pub(crate) fn gap(&self, source: &str) -> Unavailable {
        Unavailable::new(source, self.code, &self.reason)
    }
}

/// A child that ended by itself.
#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) left_a_process: bool,
}

fn first_line(texts: [&str; 2]) -> &str {
    texts
        .into_iter()
        .flat_map(str::lines)
        .map(str::trim)
        .find(|line| !line.is_empty())
        .unwrap_or_default()
}

impl Exit {
    pub(crate) fn first_line(&self) -> String {
        excerpt(first_line([&self.stdout, &self.stderr]), 300)
    }

    pub(crate) fn failure(&self) -> Failure {
        let said = excerpt(first_line([&self.stderr, &self.stdout]), 200);
        Failure::new(format!(
            "it exited with code {}{}{said}",
            self.code,
            if said.is_empty() { "" } else { ": " }
        ))
    }
}

/// Lets another thread end a run. The group is known only while its leader is not yet reaped, so that the
/// number cannot have gone to another process.
#[derive(Debug, Default)]
pub(crate) struct Leash(Mutex<(bool, Option<Pid>)>);

impl Leash {
    pub(crate) fn cut(&self) {
        let (is_cut, group) = &mut *lock(&self.0);
        *is_cut = true;
        group
            .iter()
            .for_each(|group| _ = kill_process_group(*group, Signal::KILL));
    }

    pub(crate) fn is_cut(&self) -> bool {
        lock(&self.0).0
    }
}

/// Called at every tick with the child's id. An error ends the run.
pub(crate) type Watch<'a> = &'a mut dyn FnMut(Pid) -> Result<(), Failure>;

/// Dropping it waits until all that it started is gone, which for a process stuck in the kernel is never. So a
/// result is passed on first.
#[derive(Default)]
pub(crate) struct Runner {
    leash: Arc<Leash>,
    pub(crate) environment: Vec<(&'static str, String)>,
    /// Whether children give way to everything else.
    pub(crate) is_humble: bool,
    killed: Vec<Child>,
}

impl Runner {
    pub(crate) fn new(leash: Arc<Leash>) -> Self {
        Self {
            leash,
            environment: Vec::new(),
            is_humble: false,
            killed: Vec::new(),
        }
    }

    pub(crate) fn run(
        &mut self,
        command: &[String],
        timeout: Duration,
        max_bytes: usize,
        watch: Watch<'_>,
    ) -> Result<Exit, Failure> {
        let started = Instant::now();
        let mut child = self
            .spawn(command)
            .map_err(|cause| cannot_start(&command[0], &cause))?;
        let pid = Pid::from_child(&child);
        lock(&self.leash.0).1 = Some(pid);
        let mut output = Output::of(&mut child);
        let mut ended = None;
        let status = loop {
            output.read(if output.is_open() {
                TICK
            } else {
                (started.elapsed() / 16).min(TICK)
            });
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let waited = waitid(WaitId::Pid(pid), options);
            let is_lost = matches!(waited, Err(Errno::CHILD));
            ended = ended.or_else(|| Some((waited.ok()??, Instant::now())));
            break match ended {
                None if is_lost => Err(Failure::new(
                    "its exit code is lost: this program reaps it, or ignores SIGCHLD",
                )),
                _ if self.leash.is_cut() => Err(Failure::new("it was stopped")),
                _ if output.bytes.iter().map(Vec::len).sum::<usize>() > max_bytes => {
                    Err(Failure::new(format!(
                        "it printed more than the limit of {}",
                        Bytes(max_bytes as u64)
                    )))
                }
                Some((status, at)) if !output.is_open() || at.elapsed() > LINGER => Ok(status),
                None if started.elapsed() > timeout => Err(Failure::timeout(timeout)),
                _ => match watch(pid) {
                    Ok(()) => continue,
                    Err(failure) => Err(failure),
                },
            };
        };
        let _ = kill_process_group(pid, Signal::KILL);
        lock(&self.leash.0).1 = None;
        self.killed.push(child);
        let status = status?;
        let code = status
            .exit_status()
            .ok_or_else(|| crashed(status.terminating_signal().unwrap_or(0)))?;
        let [stdout, stderr] = output.bytes.each_ref().map(|bytes| decode(bytes));
        Ok(Exit {
            code,
            stdout,
            stderr,
            left_a_process: output.is_open(),
        })
    }

    #[allow(unsafe_code)]
    fn spawn(&self, words: &[String]) -> io::Result<Child> {
        let (mut command, is_humble) = (Command::new(&words[0]), self.is_humble);
        command
            .args(&words[1..])
            .envs(self.environment.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let set_up = move || {
            SigSet::empty().thread_set_mask()?;
            rustix::process::setsid()?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if is_humble {
                const IDLE_IO_CLASS: libc::c_long = 3 << 13;
                let _ = rustix::process::setpriority_process(None, 19);
                // SAFETY: the calls change only this process, and a `sched_param` of zeroes is valid.
                unsafe {
                    libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
                    libc::syscall(libc::SYS_ioprio_set, 1, 0, IDLE_IO_CLASS);
                }
            }
            Ok(())
        };
        // SAFETY: between fork and exec, `set_up` makes system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(set_up) }.spawn()?;
        // The kernel shares time evenly between sessions, however nice their processes are.
        for (file, value) in [("autogroup", "19"), ("oom_score_adj", "1000")]
            .into_iter()
            .filter(|_| is_humble)
        {
            let _ = std::fs::write(format!("/proc/{}/{file}", child.id()), value);
        }
        Ok(child)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        for mut child in self.killed.drain(..) {
            let (group, _) = (Pid::from_child(&child), child.wait());
            let mut pause = Duration::from_millis(1);
            while test_kill_process_group(group).is_ok() && Family::of(group).has_living_group() {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_secs(10));
            }
            // As a container's first process, we inherit the orphans.
            while let Ok(Some(_)) = waitpgid(group, WaitOptions::NOHANG) {}
        }
    }
}

fn cannot_start(program: &str, cause: &io::Error) -> Failure {
    let cause = match cause.kind() {
        ErrorKind::NotFound if program.contains('/') && std::path::Path::new(program).exists() => {
            "its interpreter does not exist".into()
        }
        ErrorKind::NotFound => "there is no such program".into(),
        _ => cause.to_string(),
    };
    Failure::new(format!("cannot start {}: {cause}", excerpt(program, 200)))
}

fn crashed(signal: i32) -> Failure {
    let name =
        nix::sys::signal::Signal::try_from(signal).map_or("a signal", |signal| signal.as_str());
    Failure::new(format!("it crashed: killed by {name} ({signal})"))
}

/// Standard output and standard error.
struct Output {
    pipes: [Option<File>; 2],
    bytes: [Vec<u8>; 2],
}

impl Output {
    fn of(child: &mut Child) -> Self {
        let pipes = [
            child.stdout.take().map(OwnedFd::from),
            child.stderr.take().map(OwnedFd::from),
        ];
        Self {
            pipes: pipes.map(|pipe| pipe.map(File::from)),
            bytes: Default::default(),
        }
    }

    fn is_open(&self) -> bool {
        self.pipes.iter().any(Option::is_some)
    }

    /// Takes what comes first within `patience`.
    fn read(&mut self, patience: Duration) {
        let mut polled: Vec<_> = self
            .pipes
            .iter()
            .flatten()
            .map(|pipe| PollFd::new(pipe, PollFlags::IN))
            .collect();
        let _ = poll(&mut polled, Timespec::try_from(patience).ok().as_ref());
        let ready: Vec<bool> = polled
            .iter()
            .map(|pipe| !pipe.revents().is_empty())
            .collect();
        let open = self
            .pipes
            .iter_mut()
            .zip(&mut self.bytes)
            .filter(|(pipe, _)| pipe.is_some());
        for ((pipe, bytes), _) in open.zip(ready).filter(|(_, is_ready)| *is_ready) {
            let mut buffer = [0; 16 << 10];
            match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                Some(Ok(count @ 1..)) => bytes.extend_from_slice(&buffer[..count]),
                Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                _ => *pipe = None,
            }
        }
    }
}
