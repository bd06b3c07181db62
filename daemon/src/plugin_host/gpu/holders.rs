//! Finds out whose the processes are that a driver lists.

use std::path::Path;

use rollcall_plugins::gpu::{CardReading, Process, is_own_program, program_name};

use crate::config::plugin::BUILT_IN_BENCHMARK;
use crate::read::files::Files;
use crate::read::sources::{os, pids};

/// The kernel gives the host's namespace of process ids this fixed number.
const HOSTS_PID_NAMESPACE: &str = "pid:[4026531836]";

/// What this machine knows of a process that a driver lists.
pub(super) enum Identity {
    Known {
        uid: Option<u32>,
        name: Option<String>,
        age_s: Option<f64>,
    },
    /// The process has ended, or is hidden from this user.
    NotFound,
    /// The id may mean another process here than it does to the driver.
    Foreign,
}

pub(super) struct ProcessTable {
    files: Files,
    has_drivers_ids: bool,
}

impl ProcessTable {
    pub(super) fn under(root: &Path) -> Self {
        let mut files = Files::new(root);
        let has_drivers_ids = match root.join("proc/self/ns/pid").read_link() {
            Ok(namespace) => namespace == Path::new(HOSTS_PID_NAMESPACE),
            Err(_) => os::container(&mut files).is_none(),
        };
        Self {
            files,
            has_drivers_ids,
        }
    }

    /// In a container the driver lists our benchmark without a name, or not at all. The card would
    /// then look busy, and no job would come to which the benchmark could yield.
    pub(super) fn name_own_benchmark(&mut self, card: &mut CardReading) {
        if self.has_drivers_ids {
            return;
        }
        let Some(processes) = &mut card.processes else {
            return;
        };
        let is_at_work = card.busy.is_some_and(|busy| busy > 0.0);
        let name = Some(BUILT_IN_BENCHMARK.to_owned());
        match &mut processes[..] {
            [only] if only.name.is_none() && self.has_benchmark_of(&card.uuid) => only.name = name,
            [] if is_at_work && self.has_benchmark_of(&card.uuid) => processes.push(Process {
                name,
                memory_bytes: card.used_bytes,
                ..Process::default()
            }),
            _ => {}
        }
    }

    fn has_benchmark_of(&mut self, uuid: &str) -> bool {
        let flag = format!("--uuid={uuid}");
        let names = self.files.list("proc", |_| true).unwrap_or_default();
        let mut all_pids = names.iter().filter_map(|name| name.parse().ok());
        all_pids.any(|pid| {
            let command = pids::command_if_named(&mut self.files, pid, is_own_program);
            let command = command.unwrap_or_default();
            command.split([' ', '\0']).any(|word| word == flag)
        })
    }

    pub(super) fn identify(&mut self, process: &Process) -> Identity {
        if !self.has_drivers_ids {
            return Identity::Foreign;
        }
        let found = process
            .pid
            .and_then(|pid| pids::look_up(&mut self.files, pid));
        let Some(found) = found else {
            return Identity::NotFound;
        };

        // Programs such as PyTorch rename their threads, so the command line has the better name.
        let program = found.command.as_deref().and_then(program_name);
        let names = [program, program_name(&found.name)];
        let mut names = names.into_iter().flatten();
        if let Some(drivers_name) = &process.name
            && !names.clone().any(|name| are_alike(&name, drivers_name))
        {
            return Identity::Foreign;
        }
        Identity::Known {
            uid: found.uid,
            name: names.next(),
            age_s: found.age_s,
        }
    }
}

/// The kernel cuts names short, and a link such as `python` leads to `python3.12`.
fn are_alike(one: &str, other: &str) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
