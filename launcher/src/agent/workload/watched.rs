//! The ranks that another launcher, such as mpirun, starts on this node.

use super::interface::{LastOutput, Surroundings, Workload};
use crate::base::outcome::Refusal;
use crate::base::signals::Signal;
use crate::os::guard::Guard;
use crate::os::marked::{self, MarkedProcess};
use crate::os::processes::Exit;
use crate::wire::task::TaskOrder;

pub(super) struct Watched {
    mark: String,
    surroundings: Surroundings,
    guard: Option<Guard>,
    /// The process of the other launcher, while that runs on this node.
    command_id: Option<i32>,
    had_ranks: bool,
    /// Until the caller is gone, the other launcher's own processes are left to that launcher.
    is_orphaned: bool,
}

impl Watched {
    pub(super) fn prepare(mark: String, surroundings: Surroundings) -> Result<Self, Refusal> {
        let has_groups = false;
        Ok(Self {
            guard: Some(surroundings.start_guard(&mark, has_groups)?),
            mark,
            surroundings,
            command_id: None,
            had_ranks: false,
            is_orphaned: false,
        })
    }

    fn processes(&mut self) -> Vec<MarkedProcess> {
        let mut found = marked::find(&self.mark);
        if let Some(id) = self.command_id
            && found.iter().all(|process| process.id != id)
        {
            // A command that sets its title has overwritten its mark.
            match marked::unmarked_process(id) {
                Some(command) => found.push(command),
                None => self.command_id = None,
            }
        }
        found.retain(|process| process.is_rank || self.is_orphaned);
        self.had_ranks |= found.iter().any(|process| process.is_rank);
        found
    }
}

impl Workload for Watched {
    fn on_order(&mut self, order: TaskOrder) {
        if let TaskOrder::Command(command_id) = order {
            self.command_id = command_id;
            if let Some(guard) = &mut self.guard {
                guard.keep_only(command_id.as_slice());
            }
        }
    }

    fn on_exit(&mut self, exit: Exit, _is_stopping: bool) {
        if let Some(guard) = &mut self.guard {
            guard.on_exit(exit);
        }
    }

    fn orphan(&mut self) {
        self.is_orphaned = true;
    }

    fn signal_ranks(&mut self, signal: Signal) {
        for process in self.processes() {
            if process.is_rank {
                signal.send_to_process(process.id);
            }
        }
    }

    /// While there are ranks, their launcher is spared, since it would kill them without any grace.
    fn signal_all(&mut self, signal: Signal) {
        let processes = self.processes();
        let has_ranks = processes.iter().any(|process| process.is_rank);
        for process in processes {
            if process.is_rank || !has_ranks || signal == Signal::KILL {
                signal.send_to_process(process.id);
            }
        }
    }

    fn has_processes(&mut self) -> bool {
        !self.processes().is_empty()
    }

    fn had_ranks(&self) -> bool {
        self.had_ranks
    }

    fn finish(&mut self) -> LastOutput {
        self.surroundings.finish(self.guard.take());
        LastOutput::default()
    }
}
