//! The ranks that the agent starts.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::process::{Child, Command, Stdio};

use rollcall_schemas::IdSet;
use tokio::net::unix::pipe;

use super::command::{allow_descriptors, attach_pipes, command_for, find_program};
use super::family::Family;
use super::interface::{LastOutput, Surroundings, Workload};
use super::lines::Lines;
use super::open_mpi;
use super::pipes::Pipes;
use super::pmi::PmiServer;
use super::pty::Pty;
use crate::base::outcome::{Cause, Ending, Refusal};
use crate::base::signals::Signal;
use crate::os::affinity::Affinity;
use crate::os::processes::Exit;
use crate::os::program::Program;
use crate::wire::task::{Output, RankEnd, RanksPlan, TaskNotice, TaskOrder};

/// A rank takes two pipes and its socket for PMI.
const DESCRIPTORS_PER_RANK: usize = 3;

/// Ranks that could start.
pub(in crate::agent) struct CheckedRanks {
    plan: RanksPlan,
    program: Program,
    /// One for each rank, or none if they are not bound.
    affinities: Vec<Affinity>,
}

pub(super) struct Ranks {
    plan: RanksPlan,
    program: Program,
    affinities: Vec<Affinity>,
    family: Family,
    pipes: Pipes,
    /// Rank 0's terminal, if it has one and has started.
    pty: Option<Pty>,
    pmi: Option<PmiServer>,
    /// It comes with the order to go.
    master_port: Option<u16>,
    /// The indices in the plan of the ranks that have yet to start.
    unstarted: Range<usize>,
    /// The index of each rank that runs, by its process id.
    running: HashMap<i32, usize>,
}

impl CheckedRanks {
    /// This blocks for as long as a file system does.
    pub(super) fn check(plan: RanksPlan) -> Result<Self, Refusal> {
        let name = plan.command.first().cloned().unwrap_or_default();
        let program = find_program(&name, &plan.setting)?;
        // One node speaks for all, which spares the others the search.
        if plan.mpi.is_some() && plan.first_rank == 0 {
            open_mpi::check(&plan.command, &plan.setting)?;
        }
        let affinity_of = |cores: &Vec<u32>| {
            Affinity::of_cores(cores).ok_or_else(|| {
                let cpus: IdSet = cores.iter().copied().collect();
                let reason =
                    format!("it cannot be bound to CPU {cpus}; does a cpuset forbid that?");
                Refusal::new(Cause::NoResources, reason)
            })
        };
        Ok(Self {
            affinities: plan
                .cores
                .iter()
                .map(affinity_of)
                .collect::<Result<_, _>>()?,
            plan,
            program,
        })
    }
}

impl Ranks {
    pub(super) fn prepare(
        checked: CheckedRanks,
        surroundings: Surroundings,
    ) -> Result<Self, Refusal> {
        let CheckedRanks {
            mut plan,
            program,
            affinities,
        } = checked;
        let count = plan.ranks.len();
        allow_descriptors(DESCRIPTORS_PER_RANK * count);
        let replies = &surroundings.replies;
        let serve = |mpi| PmiServer::new(mpi, plan.first_rank, count, replies.clone());
        Ok(Self {
            pmi: plan.mpi.take().map(serve),
            plan,
            program,
            affinities,
            pipes: Pipes::new(replies.clone()),
            family: Family::new(surroundings)?,
            pty: None,
            master_port: None,
            unstarted: 0..count,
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
            .envs(plan.setting.variables())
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
        if self.pmi.is_some() {
            command.envs(open_mpi::AGAINST_SEPARATE_JOBS);
        }
        let pmi_socket = self.pmi.as_mut().map(|pmi| pmi.attach(&mut command, index));
        let pmi_socket = pmi_socket.transpose()?;
        let mut spawn = || self.family.spawn(&mut command, &self.plan.setting);
        let child = match self.affinities.get(index) {
            Some(affinity) => affinity.during(spawn)?,
            None => spawn()?,
        };
        drop(pmi_socket);
        self.family.update_guard();

        let id = child.id() as i32;
        self.connect_pipes(child, rank)?;
        self.running.insert(id, index);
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

    fn report_end(&self, index: usize, ending: Ending, was_stopped: bool) {
        let end = RankEnd {
            rank: self.rank_at(index),
            ending,
            was_stopped,
            finalized: self.pmi.as_ref().map_or(0, |pmi| pmi.finalized(index)),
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
            TaskOrder::Mpi(order) => {
                if let Some(pmi) = &self.pmi {
                    pmi.on_order(order);
                }
            }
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
            self.report_end(index, Ending::NotLaunched(refusal), false);
        }
        true
    }

    fn on_exit(&mut self, exit: Exit, is_stopping: bool) {
        self.family.on_exit(exit);
        if let Some(index) = self.running.remove(&exit.id) {
            self.report_end(index, exit.status.into(), is_stopping);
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
