//! The processes that a task has started, each in a group of its own, and all that those start.

use std::io;
use std::process::{Child, Command};

use nix::sys::signal::killpg;
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use procfs::process::Stat;

use super::interface::Surroundings;
use crate::base::outcome::Refusal;
use crate::base::signals::Signal;
use crate::os::guard::Guard;
use crate::os::marked;
use crate::os::processes::{self, Exit};
use crate::wire::task::Setting;

/// The variable that holds a task's mark, by which its processes are known wherever they go.
const MARK_VARIABLE: &str = "ROLLCALL_GUARD";

pub(super) struct Family {
    pub(super) surroundings: Surroundings,
    mark: String,
    guard: Option<Guard>,
    /// The processes that were started, and have not ended.
    running: Vec<i32>,
    /// Their process groups that may still have a process.
    groups: Vec<i32>,
    /// The groups that the guard knows. It finds the others by the mark.
    guarded_groups: Vec<i32>,
}

impl Family {
    pub(super) fn new(surroundings: Surroundings) -> Result<Self, Refusal> {
        // What a process leaves behind becomes our child, even in a session of its own.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mark = marked::new_mark();
        let has_groups = true;
        Ok(Self {
            guard: Some(surroundings.start_guard(&mark, has_groups)?),
            surroundings,
            mark,
            running: Vec::new(),
            groups: Vec::new(),
            guarded_groups: Vec::new(),
        })
    }

    /// Starts `command` in the directory of `setting`, with its umask and with the claim.
    pub(super) fn spawn(&mut self, command: &mut Command, setting: &Setting) -> io::Result<Child> {
        // The child inherits both. To set them in the child would rule out `posix_spawn`.
        std::env::set_current_dir(&setting.directory)?;
        if let Some(mask) = setting.umask {
            umask(Mode::from_bits_truncate(mask));
        }
        command.env(MARK_VARIABLE, &self.mark);
        let child = self.surroundings.claim.spawn(command)?;

        let id = child.id() as i32;
        self.surroundings.children.add_leader(id);
        self.running.push(id);
        self.groups.push(id);
        Ok(child)
    }

    /// Returns whether the child that has ended is one that [`Family::spawn`] has started.
    pub(super) fn on_exit(&mut self, exit: Exit) -> bool {
        if let Some(guard) = &mut self.guard {
            guard.on_exit(exit);
        }
        let position = self.running.iter().position(|id| *id == exit.id);
        position
            .map(|index| self.running.swap_remove(index))
            .is_some()
    }

    /// Tells the guard the groups, in case a process overwrites its mark.
    pub(super) fn update_guard(&mut self) {
        let Some(guard) = &mut self.guard else { return };
        match self.groups.strip_prefix(&self.guarded_groups[..]) {
            Some([]) => return,
            Some([new_group]) => guard.add(*new_group),
            _ => guard.keep_only(&self.groups),
        }
        self.guarded_groups.clone_from(&self.groups);
    }

    /// Forgets the groups that have ended, since their ids may be given to others.
    pub(super) fn forget_ended_groups(&mut self) {
        let exists = |group: i32| killpg(Pid::from_raw(group), None).is_ok();
        self.groups
            .retain(|group| self.running.contains(group) || exists(*group));
        self.update_guard();
    }

    /// Forgets all groups, once no process is left.
    pub(super) fn forget_groups(&mut self) {
        self.groups.clear();
        self.update_guard();
    }

    pub(super) fn signal_groups(&self, signal: Signal) {
        for group in &self.groups {
            signal.send_to_group(*group);
        }
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        // The strays are found first, since what a rank starts in answer to the signal is not meant.
        for process in self.processes() {
            if !self.groups.contains(&process.pgrp) {
                signal.send_to_process(process.pid);
            }
        }
        self.signal_groups(signal);
    }

    pub(super) fn has_processes(&self) -> bool {
        if !self.running.is_empty() {
            return true;
        }
        let children = &self.surroundings.children;
        processes::may_have_other_child(|id| children.knows(id)) && !self.processes().is_empty()
    }

    /// Dismisses the guard and lets go of the claim, once no process is left.
    pub(super) fn finish(&mut self) {
        self.groups.clear();
        self.surroundings.finish(self.guard.take());
    }

    fn processes(&self) -> Vec<Stat> {
        processes::descendants(|child| self.owns(child))
    }

    /// Whether a child of the agent belongs to this family.
    fn owns(&self, child: &Stat) -> bool {
        if self.groups.contains(&child.pgrp) || self.running.contains(&child.pid) {
            return true;
        }
        let children = &self.surroundings.children;
        if children.knows(child.pid) {
            return false;
        }
        match processes::variable(child.pid, MARK_VARIABLE) {
            Some(mark) => mark == *self.mark,
            // An orphan that has left its group and dropped its mark could be of any task that
            // runs, and that one may still need it. So it is left to the last.
            None => !children.has_leader_beside(&self.groups),
        }
    }
}
