//! The cores, the memory and the directory that a run may use.

use std::path::PathBuf;

use rollcall_schemas::text::Bytes;

use super::cpu;
use super::error::BenchError;
use super::scope::Scope;
use super::vector::InstructionSet;

/// What benchmarks may use of this machine.
#[derive(Debug, Clone)]
pub struct Resources {
    /// One logical CPU of each physical core, fastest first.
    cpus: Vec<usize>,
    /// How many of those CPUs a quota lets run at once.
    max_threads: usize,
    offered_cores: Option<usize>,
    max_memory_bytes: usize,
    pub(super) scratch: PathBuf,
}

impl Resources {
    /// The cores that this process may run on, any amount of memory, and the temporary directory.
    pub fn of_this_process() -> Result<Self, BenchError> {
        let cpus = cpu::one_per_allowed_core()?;
        let quota = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        Ok(Self {
            max_threads: quota.min(cpus.len()),
            cpus,
            offered_cores: None,
            max_memory_bytes: usize::MAX,
            scratch: std::env::temp_dir(),
        })
    }

    /// Sets the cores that the node offers to jobs. A run that cannot use as many gives no `.node`
    /// figure.
    pub fn offered_cores(mut self, cores: u32) -> Self {
        self.offered_cores = Some(cores as usize);
        self
    }

    /// Sets the memory that is free. A run takes at most half of it.
    pub fn free_memory(mut self, memory: Bytes) -> Self {
        self.max_memory_bytes = (memory.0 / 2).try_into().unwrap_or(usize::MAX);
        self
    }

    /// Sets the directory that the suite `disk` writes in.
    pub fn scratch(mut self, directory: PathBuf) -> Self {
        self.scratch = directory;
        self
    }

    /// Whether the run can use fewer cores than the node offers.
    pub fn is_confined(&self) -> bool {
        self.offered_cores
            .is_some_and(|offered| self.max_threads < offered)
    }

    /// The widest vector instructions that this processor has, such as `avx2`.
    pub fn instruction_set(&self) -> &'static str {
        InstructionSet::widest().name()
    }

    /// The fastest core, and then the whole node unless the run is confined.
    pub(super) fn scopes(&self) -> Vec<Scope<'_>> {
        let mut scopes = vec![Scope {
            name: "core",
            cpus: &self.cpus[..1],
        }];
        if !self.is_confined() {
            let offered = self.offered_cores.unwrap_or(usize::MAX);
            let threads = self.max_threads.min(offered).max(1);
            scopes.push(Scope {
                name: "node",
                cpus: &self.cpus[..threads],
            });
        }
        scopes
    }

    /// The memory for each thread of `scope`: `wanted_bytes` as far as there is room, and never
    /// less than `needed_bytes`.
    pub(super) fn bytes_per_thread(
        &self,
        scope: Scope<'_>,
        needed_bytes: usize,
        wanted_bytes: usize,
    ) -> Result<usize, BenchError> {
        let room_bytes = self.max_memory_bytes / scope.threads();
        if room_bytes < needed_bytes {
            let total = Bytes((needed_bytes * scope.threads()) as u64);
            return Err(BenchError::TooLittleMemory(total));
        }
        Ok(wanted_bytes.clamp(needed_bytes, room_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name and the number of threads of each scope, on a machine with four cores.
    fn scopes(max_threads: usize, offered_cores: u32) -> Vec<(&'static str, usize)> {
        let resources = Resources {
            cpus: vec![3, 2, 1, 0],
            max_threads,
            ..Resources::of_this_process().unwrap()
        };
        resources
            .offered_cores(offered_cores)
            .scopes()
            .iter()
            .map(|scope| (scope.name, scope.threads()))
            .collect()
    }

    #[test]
    fn a_confined_run_has_no_node_scope() {
        assert_eq!(scopes(4, 4), [("core", 1), ("node", 4)]);
        assert_eq!(scopes(4, 2), [("core", 1), ("node", 2)]);
        assert_eq!(scopes(3, 4), [("core", 1)]);
    }
}
