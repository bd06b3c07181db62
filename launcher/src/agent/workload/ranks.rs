//! The ranks that the agent starts.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::process::{Child, Command, Stdio};

use tokio::net::unix::pipe;

use super::command::{allow_descriptors, attach_pipes, command_for};
use super::family::Family;
use super::interface::{LastOutput, Surroundings, Workload};
use super::lines::Lines;
use super::pipes::Pipes;
use super::pty::Pty;
use crate::base::outcome::{Ending, Refusal};
use crate::base::signals::Signal;
use crate::os::processes::Exit;
use crate::os::program::Program;
use crate::wire::task::{Output, RankEnd, RanksPlan, TaskNotice, TaskOrder};

pub(super) struct Ranks {
    plan: RanksPlan,
    program: Program,
    family: Family,
    pipes: Pipes,
    /// Rank 0's terminal, if it has one and has started.
    pty: Option<Pty>,
    /// It comes with the order to go.
    master_port: Option<u16>,
    /// The indices in the plan of the ranks that have yet to start.
    unstarted: Range<usize>,
    /// The number of each rank that runs, by its process id.
    running: HashMap<i32, u32>,
}

impl Ranks {
    pub(super) fn prepare(
        plan: RanksPlan,
        program: Program,
        surroundings: Surroundings,
    ) -> Result<Self, Refusal> {
        allow_descriptors(2 * plan.ranks.len());
        Ok(Self {
            unstarted: 0..plan.ranks.len(),
            plan,
            program,
            pipes: Pipes::new(surroundings.replies.clone()),
            family: Family::new(surroundings)?,
            pty: None,
            master_port: None,
            running: HashMap::new(),
        })
    }

    fn rank_at(&self, index: usize) -> u32 {
        self.plan.first_rank + index as u32
    }

    fn command(&self, index: usize, master_port: u16) -> Command {
        let plan = &self.plan;
        let mut command = command_for(&self.program, &plan.command[0], &plan.setting);
        command
            .args(&plan.command[1..])
            .env("MASTER_PORT", master_port.to_string())
            .envs(plan.setting.environment.iter().cloned())
            .envs(plan.ranks[index].iter().cloned());
        command
    }

    fn start(&mut self, index: usize, master_port: u16) -> io::Result<()> {
        let mut command = self.command(index, master_port);
        let rank = self.rank_at(index);
        match (rank, self.plan.terminal) {
            (0, Some(size)) => {
                let pty = self.pty.insert(Pty::attach(&mut command, size)?);
                self.pipes.connect_terminal(pty)?;
            }
            (0, None) => attach_pipes(&mut command, Stdio::piped()),
            _ => attach_pipes(&mut command, Stdio::null()),
        }
        let child = self.family.spawn(&mut command, &self.plan.setting)?;
        self.family.update_guard();

        let id = child.id() as i32;
        self.connect_pipes(child, rank)?;
        self.running.insert(id, rank);
        Ok(())
    }

    fn connect_pipes(&mut self, mut child: Child, rank: u32) -> io::Result<()> {
        let tag = self.plan.tags_output.then(|| format!("[{rank}] "));
        let lines = |output: Output| Lines::new(self.plan.breaks[output as usize], tag.clone());
        self.pipes.forward_output(&mut child, lines)?;
        if let Some(input) = child.stdin {
            self.pipes.feed(pipe::Sender::from_owned_fd(input.into())?);
        }
        Ok(())
    }

    fn report_end(&self, rank: u32, ending: Ending, was_stopped: bool) {
        let end = RankEnd {
            rank,
            ending,
            was_stopped,
        };
        self.family
            .surroundings
            .replies
            .of_task(TaskNotice::Ended(end));
    }
}

impl Workload for Ranks {
    fn on_order(&mut self, order: TaskOrder) {
        match order {
            TaskOrder::Go { port } => self.master_port = Some(port),
            TaskOrder::Resize(size) => match &self.pty {
                Some(pty) => pty.resize(size),
                None => self.plan.terminal = self.plan.terminal.and(Some(size)),
            },
            other => self.pipes.on_order(other),
        }
    }

    fn start_next(&mut self) -> bool {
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
        self.family.on_exit(exit);
        if let Some(rank) = self.running.remove(&exit.id) {
            self.report_end(rank, exit.status.into(), is_stopping);
        }
    }

    fn have_ranks_ended(&self) -> bool {
        self.running.is_empty() && self.unstarted.is_empty()
    }

    fn tend(&mut self) {
        self.family.forget_ended_groups();
    }

    fn orphan(&mut self) {
        self.pipes.orphan();
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.family.signal_groups(signal);
    }

    fn signal_all(&mut self, signal: Signal) {
        self.family.signal_all(signal);
    }

    fn has_processes(&mut self) -> bool {
        self.family.has_processes()
    }

    fn had_ranks(&self) -> bool {
        true
    }

    fn finish(&mut self) -> LastOutput {
        self.family.finish();
        self.pipes.finish()
    }
}
