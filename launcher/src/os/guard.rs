//! A small shell that outlives its owner, as after `pkill -9 rollcall` or a kill for lack of memory.
//!
//! The shell only reads its input, which tells it the job's processes. If that input ends, the owner
//! has died. The shell then stops the job or waits for it, and holds its claim until it is gone.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use rollcall_claims::on_node::ClaimSockets;

use super::processes::Exit;
use crate::base::signals::Signal;
use crate::base::stop::StopPlan;

pub(crate) const SHELL: &str = "/bin/sh";
const SCRIPT: &str = include_str!("guard.sh");

/// What a guard does once its owner is gone.
#[derive(Default)]
pub(crate) struct GuardPlan<'a> {
    /// The job's processes have this word in their variables.
    pub(crate) mark: &'a str,
    /// Whether the job has process groups of its own, which can be signalled whole.
    pub(crate) has_groups: bool,
    /// How the job is stopped. Without a plan, the guard only waits for it.
    pub(crate) stop: Option<StopPlan>,
    /// The claim to hold until the job is gone.
    pub(crate) claim: ClaimSockets,
    /// Links to other nodes, whose claims last while the guard keeps these open.
    pub(crate) links: Vec<Arc<[OwnedFd]>>,
    /// A directory to remove once the job is gone.
    pub(crate) scratch: Option<&'a Path>,
}

/// A running guard. If this is dropped without [`Guard::dismiss`], the guard does its work.
#[derive(Debug)]
pub(crate) struct Guard {
    shell: Child,
    /// Whether the shell has ended and been reaped, so that its id may be another process's.
    is_reaped: bool,
}

impl Guard {
    pub(crate) fn start(plan: &GuardPlan<'_>) -> io::Result<Self> {
        let mut command = Command::new(SHELL);
        command.args(["-c", SCRIPT, "guard"]);
        match plan.stop {
            Some(stop) => {
                let first_signal = stop.checkpoint.unwrap_or(Signal::TERM);
                command.arg(first_signal.0.to_string());
                command.arg(stop.length().as_secs().to_string());
            }
            None => {
                command.args(["none", "0"]);
            }
        }
        command
            .arg(if plan.has_groups {
                "groups"
            } else {
                "processes"
            })
            .args(plan.scratch)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        if !plan.links.is_empty() {
            pass_on(plan.links.clone(), &mut command);
        }

        let mut guard = Self {
            shell: plan.claim.spawn(&mut command)?,
            is_reaped: false,
        };
        guard.tell(plan.mark);
        Ok(guard)
    }

    pub(crate) fn id(&self) -> i32 {
        self.shell.id() as i32
    }

    /// Names a process group of the job, or a process if it has no groups.
    pub(crate) fn add(&mut self, id: i32) {
        self.tell(&format!("add {id}"));
    }

    /// Replaces the ids, since one that has ended may be given to another process.
    pub(crate) fn keep_only(&mut self, ids: &[i32]) {
        let ids: Vec<_> = ids.iter().map(i32::to_string).collect();
        self.tell(&format!("only {}", ids.join(" ")));
    }

    /// An owner that reaps all its children must report each here.
    pub(crate) fn on_exit(&mut self, exit: Exit) {
        self.is_reaped |= exit.id == self.id();
    }

    /// Ends the guard without letting it act. It holds no claim once this returns.
    pub(crate) fn dismiss(mut self) {
        if !self.is_reaped {
            let _ = self.shell.kill();
            let _ = self.shell.wait();
        }
    }

    fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.shell.stdin {
            // A guard that someone has killed is no reason to end the job.
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }
}

/// Lets `command` inherit descriptors, and no child that another thread starts meanwhile.
#[allow(unsafe_code)]
fn pass_on(links: Vec<Arc<[OwnedFd]>>, command: &mut Command) {
    let in_child = move || {
        for descriptor in links.iter().flat_map(|link| link.iter()) {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        Ok(())
    };
    // SAFETY: `fcntl` is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(in_child) };
}
