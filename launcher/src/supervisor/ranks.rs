//! The ranks that a supervisor starts, each in a process group of its own.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use rollcall_support::text::excerpt;

use super::charge::Charge;
use super::guard::Guard;
use super::lines::Lines;
use super::link::Notices;
use super::pipes::Pipes;
use super::processes;
use super::program::{self, Program};
use crate::ladder::StopPlan;
use crate::outcome::{Cause, Ending, Refusal};
use crate::signals::Signal;
use crate::wire::{Notice, Order, RanksPlan, Stream};

pub(super) struct Ranks {
    plan: RanksPlan,
    program: Program,
    notices: Notices,
    pipes: Pipes,
    guard: Option<Guard>,
    /// Children that are not the job's: the guard, and what a login script has left running.
    strangers: Vec<i32>,
    /// Set by the order to start.
    port: Option<u16>,
    unstarted: std::ops::Range<usize>,
    /// By process id.
    running: HashMap<i32, u32>,
    /// The groups that may have a process.
    groups: Vec<i32>,
}

/// A child that has ended. nix's `waitpid` loses one that a real-time signal has killed.
#[allow(unsafe_code)]
fn next_ended() -> Option<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a local that outlives the call.
    let id = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    (id > 0).then(|| (id, ExitStatus::from_raw(status)))
}

fn enter(directory: &OsStr) -> Result<(), Refusal> {
    nix::unistd::chdir(directory).map_err(|errno| {
        let name = excerpt(&directory.to_string_lossy(), 200);
        match errno {
            Errno::EACCES => Refusal::new(
                Cause::NoPermission,
                format!("the directory {name}: permission denied"),
            ),
            _ => Refusal::new(
                Cause::NoDirectory,
                format!("no such directory: {name}; --chdir names another"),
            ),
        }
    })
}

impl Ranks {
    pub(super) fn prepare(
        plan: RanksPlan,
        stop: StopPlan,
        notices: Notices,
    ) -> Result<Self, Refusal> {
        enter(&plan.directory)?;
        let path = plan
            .environment
            .iter()
            .rfind(|(name, _)| name == "PATH")
            .map(|(_, path)| path.clone());
        let name = plan.command.first().cloned().unwrap_or_default();
        let program = program::find(&name, path.or_else(|| std::env::var_os("PATH")).as_deref())?;
        plan.umask
            .into_iter()
            .for_each(|mask| _ = umask(Mode::from_bits_truncate(mask)));
        // No further than needed, since the ranks inherit it, and `select` breaks past 1024.
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(
                Resource::RLIMIT_NOFILE,
                soft.max(2 * plan.ranks.len() as u64 + 32).min(hard),
                hard,
            );
        }
        // What a rank leaves behind becomes our child, even in a session of its own.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut strangers: Vec<_> = processes::descendants(&[])
            .iter()
            .map(|process| process.pid)
            .collect();
        let guard =
            Guard::start(stop).map_err(|error| Refusal::of_exec("/bin/sh".as_ref(), &error))?;
        strangers.push(guard.id());
        Ok(Self {
            unstarted: 0..plan.ranks.len(),
            plan,
            program,
            pipes: Pipes::new(notices.clone()),
            notices,
            guard: Some(guard),
            strangers,
            port: None,
            running: HashMap::new(),
            groups: Vec::new(),
        })
    }

    fn start(&mut self, place: usize, port: u16) -> io::Result<()> {
        let (plan, rank) = (&self.plan, self.plan.first_rank + place as u32);
        let mut command = Command::new(if self.program.needs_shell {
            "/bin/sh".as_ref()
        } else {
            &*self.program.file
        });
        if self.program.needs_shell {
            command.arg(&self.program.file)
        } else {
            command.arg0(&plan.command[0])
        };
        command
            .args(&plan.command[1..])
            .env("PWD", &plan.directory)
            .env("MASTER_PORT", port.to_string());
        command
            .envs(plan.environment.iter().cloned())
            .envs(plan.ranks[place].iter().cloned());
        command.envs(self.guard.iter().map(Guard::mark));
        command.stdin(if rank == 0 {
            Stdio::piped()
        } else {
            Stdio::null()
        });
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let id = child.id() as i32;
        self.guard.iter_mut().for_each(|guard| guard.add(id));
        self.groups.push(id);
        let outputs = [
            (Stream::Out, child.stdout.take().map(Into::into)),
            (Stream::Err, child.stderr.take().map(Into::into)),
        ];
        for (stream, pipe) in outputs {
            let lines = Lines::new(
                plan.breaks[stream as usize],
                plan.tags_output.then(|| format!("[{rank}] ")),
            );
            pipe.map_or(Ok(()), |pipe| self.pipes.forward(pipe, stream, lines))?;
        }
        child
            .stdin
            .take()
            .map_or(Ok(()), |pipe| self.pipes.feed(pipe.into()))?;
        self.running.insert(id, rank);
        Ok(())
    }
}

impl Charge for Ranks {
    fn on_order(&mut self, order: Order) {
        match order {
            Order::Go { port } => self.port = Some(port),
            other => self.pipes.on_order(other),
        }
    }

    fn start_next(&mut self) -> bool {
        let Some((port, place)) = self
            .port
            .and_then(|port| Some((port, self.unstarted.next()?)))
        else {
            return false;
        };
        if let Err(error) = self.start(place, port) {
            let ending = Ending::NotLaunched(Refusal::of_exec(&self.plan.command[0], &error));
            self.notices.send(Notice::Ended {
                rank: self.plan.first_rank + place as u32,
                ending,
                was_stopped: false,
            });
        }
        true
    }

    fn reap(&mut self, is_stopping: bool) -> bool {
        while let Some((id, status)) = next_ended() {
            self.strangers.retain(|stranger| *stranger != id);
            if let Some(rank) = self.running.remove(&id) {
                self.notices.send(Notice::Ended {
                    rank,
                    ending: status.into(),
                    was_stopped: is_stopping,
                });
            }
        }
        self.running.is_empty() && self.unstarted.is_empty()
    }

    fn on_beat(&mut self) {
        let before = self.groups.len();
        let is_there = |group: &i32| nix::sys::signal::killpg(Pid::from_raw(*group), None).is_ok();
        self.groups
            .retain(|group| self.running.contains_key(group) || is_there(group));
        self.guard
            .iter_mut()
            .filter(|_| self.groups.len() < before)
            .for_each(|guard| guard.keep_only(&self.groups));
    }

    fn orphan(&mut self) {
        self.pipes.orphan();
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.groups.iter().for_each(|group| signal.send(-group));
    }

    fn signal_all(&mut self, signal: Signal) {
        // Found first: what a rank starts in answer to the signal is not meant.
        let strays = processes::descendants(&self.strangers)
            .into_iter()
            .filter(|it| !self.groups.contains(&it.pgrp));
        strays.for_each(|process| signal.send(process.pid));
        self.signal_ranks(signal);
    }

    fn finish_if_gone(&mut self) -> bool {
        let is_gone = self.running.is_empty() && processes::descendants(&self.strangers).is_empty();
        if is_gone {
            self.groups.clear();
            self.guard.take().into_iter().for_each(Guard::dismiss);
            self.notices.send(Notice::Gone { had_ranks: true });
            self.pipes.finish();
        }
        is_gone
    }
}
