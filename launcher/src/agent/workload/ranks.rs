//! The ranks that the agent starts, each in a process group of its own.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::killpg;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, Pid, access};
use procfs::process::Stat;
use rollcall_support::text::excerpt;

use super::interface::{LastOutput, Surroundings, Workload};
use super::lines::Lines;
use super::pipes::Pipes;
use crate::base::outcome::{Cause, Ending, Refusal};
use crate::base::signals::Signal;
use crate::os::guard::{Guard, SHELL};
use crate::os::marked;
use crate::os::processes::{self, Exit};
use crate::os::program::{Program, Search};
use crate::wire::task::{Output, RankEnd, RanksPlan, TaskNotice, TaskOrder};

/// The variable that holds a task's mark, by which its processes are known wherever they go.
const MARK_VARIABLE: &str = "ROLLCALL_GUARD";
/// The descriptors that the agent needs beside two for each rank.
const SPARE_DESCRIPTORS: u64 = 128;

pub(super) struct Ranks {
    plan: RanksPlan,
    program: Program,
    surroundings: Surroundings,
    pipes: Pipes,
    mark: String,
    guard: Option<Guard>,
    /// The agent's descendants from before this task, such as what a login script has left running.
    strangers: HashSet<i32>,
    /// It comes with the order to go.
    master_port: Option<u16>,
    /// The indices in the plan of the ranks that have yet to start.
    unstarted: Range<usize>,
    /// The number of each rank that runs, by its process id.
    running: HashMap<i32, u32>,
    /// The ranks' process groups that may still have a process.
    groups: Vec<i32>,
}

/// The plan's program, or why its ranks would not start.
pub(super) fn find_program(plan: &RanksPlan) -> Result<Program, Refusal> {
    let directory = Path::new(&plan.directory);
    check_directory(directory)?;
    let own_path = std::env::var_os("PATH");
    let jobs_path = plan.environment.iter().rfind(|(name, _)| name == "PATH");
    let search = Search {
        directory,
        path: jobs_path.map(|(_, path)| &**path).or(own_path.as_deref()),
    };
    search.find(plan.command.first().map_or("".as_ref(), |name| name))
}

fn check_directory(directory: &Path) -> Result<(), Refusal> {
    let name = excerpt(&directory.to_string_lossy(), 200);
    // Only a directory that may be entered has a `.` in it.
    match access(&directory.join("."), AccessFlags::F_OK) {
        Ok(()) => Ok(()),
        Err(Errno::EACCES) => {
            let reason = format!("the directory {name}: permission denied");
            Err(Refusal::new(Cause::NoPermission, reason))
        }
        Err(_) => {
            let reason = format!("no such directory: {name}; --chdir names another");
            Err(Refusal::new(Cause::NoDirectory, reason))
        }
    }
}

/// Raises the limit no further than needed, since ranks inherit it and `select` breaks past 1024.
fn allow_descriptors_for(ranks: usize) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let needed = 2 * ranks as u64 + SPARE_DESCRIPTORS;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed).min(hard), hard);
    }
}

impl Ranks {
    pub(super) fn prepare(
        plan: RanksPlan,
        program: Program,
        surroundings: Surroundings,
    ) -> Result<Self, Refusal> {
        allow_descriptors_for(plan.ranks.len());
        // What a rank leaves behind becomes our child, even in a session of its own.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let strangers = processes::descendants(|_| true);
        let mark = marked::new_mark();
        let has_groups = true;
        Ok(Self {
            unstarted: 0..plan.ranks.len(),
            plan,
            program,
            pipes: Pipes::new(surroundings.replies.clone()),
            guard: Some(surroundings.start_guard(&mark, has_groups)?),
            surroundings,
            mark,
            strangers: strangers.iter().map(|process| process.pid).collect(),
            master_port: None,
            running: HashMap::new(),
            groups: Vec::new(),
        })
    }

    fn rank_at(&self, index: usize) -> u32 {
        self.plan.first_rank + index as u32
    }

    fn command(&self, index: usize, master_port: u16) -> Command {
        let plan = &self.plan;
        let mut command;
        if self.program.needs_shell {
            command = Command::new(SHELL);
            command.arg(&self.program.file);
        } else {
            command = Command::new(&self.program.file);
            command.arg0(&plan.command[0]);
        }
        let stdin = match self.rank_at(index) {
            0 => Stdio::piped(),
            _ => Stdio::null(),
        };
        command
            .args(&plan.command[1..])
            .env("PWD", &plan.directory)
            .env("MASTER_PORT", master_port.to_string())
            .envs(plan.environment.iter().cloned())
            .envs(plan.ranks[index].iter().cloned())
            .env(MARK_VARIABLE, &self.mark)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        command
    }

    fn start(&mut self, index: usize, master_port: u16) -> io::Result<()> {
        // The child inherits both. To set them in the child would rule out `posix_spawn`.
        std::env::set_current_dir(&self.plan.directory)?;
        if let Some(mask) = self.plan.umask {
            umask(Mode::from_bits_truncate(mask));
        }
        let mut command = self.command(index, master_port);
        let child = self.surroundings.claim.spawn(&mut command)?;

        let id = child.id() as i32;
        self.surroundings.children.add(id);
        self.groups.push(id);
        if let Some(guard) = &mut self.guard {
            guard.add(id);
        }
        let rank = self.rank_at(index);
        self.connect_pipes(child, rank)?;
        self.running.insert(id, rank);
        Ok(())
    }

    fn connect_pipes(&mut self, child: Child, rank: u32) -> io::Result<()> {
        let tag = self.plan.tags_output.then(|| format!("[{rank}] "));
        let lines = |output: Output| Lines::new(self.plan.breaks[output as usize], tag.clone());
        if let Some(pipe) = child.stdout {
            self.pipes
                .forward(pipe.into(), Output::Out, lines(Output::Out))?;
        }
        if let Some(pipe) = child.stderr {
            self.pipes
                .forward(pipe.into(), Output::Err, lines(Output::Err))?;
        }
        if let Some(pipe) = child.stdin {
            self.pipes.feed(pipe.into())?;
        }
        Ok(())
    }

    /// The ranks that run, and all that they have started.
    fn processes(&self) -> Vec<Stat> {
        processes::descendants(|child| self.owns(child))
    }

    /// Whether a child of the agent belongs to this task. An orphan that has left its group and
    /// dropped its mark could be of any task that runs, and so counts for each.
    fn owns(&self, child: &Stat) -> bool {
        if self.groups.contains(&child.pgrp) || self.running.contains_key(&child.pid) {
            return true;
        }
        if self.strangers.contains(&child.pid) || self.surroundings.children.contains(child.pid) {
            return false;
        }
        processes::variable(child.pid, MARK_VARIABLE).is_none_or(|mark| mark == *self.mark)
    }

    fn report_end(&self, rank: u32, ending: Ending, was_stopped: bool) {
        let end = RankEnd {
            rank,
            ending,
            was_stopped,
        };
        self.surroundings.replies.of_task(TaskNotice::Ended(end));
    }
}

impl Workload for Ranks {
    fn on_order(&mut self, order: TaskOrder) {
        match order {
            TaskOrder::Go { port } => self.master_port = Some(port),
            other => self.pipes.on_order(other),
        }
    }

    fn start_next_rank(&mut self) -> bool {
        let Some(master_port) = self.master_port else {
            return false;
        };
        let Some(index) = self.unstarted.next() else {
            return false;
        };
        if let Err(error) = self.start(index, master_port) {
            let refusal = Refusal::of_exec(&self.plan.command[0], &error);
            self.report_end(self.rank_at(index), Ending::NotLaunched(refusal), false);
        }
        true
    }

    fn on_exit(&mut self, exit: Exit, is_stopping: bool) {
        self.strangers.remove(&exit.id);
        if let Some(guard) = &mut self.guard {
            guard.on_exit(exit);
        }
        if let Some(rank) = self.running.remove(&exit.id) {
            self.report_end(rank, exit.status.into(), is_stopping);
        }
    }

    fn have_ranks_ended(&self) -> bool {
        self.running.is_empty() && self.unstarted.is_empty()
    }

    /// Forgets the groups that have ended, since their ids may be given to others.
    fn tend(&mut self) {
        let count_before = self.groups.len();
        let exists = |group: i32| killpg(Pid::from_raw(group), None).is_ok();
        self.groups
            .retain(|group| self.running.contains_key(group) || exists(*group));
        if self.groups.len() < count_before
            && let Some(guard) = &mut self.guard
        {
            guard.keep_only(&self.groups);
        }
    }

    fn orphan(&mut self) {
        self.pipes.orphan();
    }

    fn signal_ranks(&mut self, signal: Signal) {
        for group in &self.groups {
            signal.send_to_group(*group);
        }
    }

    fn signal_all(&mut self, signal: Signal) {
        // The strays are found first, since what a rank starts in answer to the signal is not meant.
        for process in self.processes() {
            if !self.groups.contains(&process.pgrp) {
                signal.send_to_process(process.pid);
            }
        }
        self.signal_ranks(signal);
    }

    fn has_processes(&mut self) -> bool {
        !self.running.is_empty() || !self.processes().is_empty()
    }

    fn had_ranks(&self) -> bool {
        true
    }

    fn finish(&mut self) -> LastOutput {
        self.groups.clear();
        self.surroundings.finish(self.guard.take());
        self.pipes.finish()
    }
}
