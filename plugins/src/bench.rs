//! The cores, caches and memory that a run may use.

use std::collections::HashSet;
use std::path::PathBuf;

use rollcall_schemas::IdSet;
use rollcall_schemas::text::Bytes;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::harness::BenchError;
use crate::vector::Vector;

/// What is assumed of a last cache that the kernel does not describe.
const UNKNOWN_CACHE_BYTES: usize = 32 << 20;

/// Where benchmarks run.
#[derive(Debug, Clone)]
pub struct Bench {
    /// One logical CPU of each physical core, fastest first.
    cpus: Vec<usize>,
    /// How many of them a quota lets run at once.
    at_once: usize,
    offered_cores: Option<usize>,
    pub(crate) memory_bytes: usize,
    pub(crate) scratch: PathBuf,
}

/// The CPUs of one measurement, and the last part of its name.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) name: &'static str,
    pub(crate) cpus: &'a [usize],
}

pub(crate) struct Cache {
    pub(crate) level: u32,
    pub(crate) bytes: usize,
    shared_by: IdSet,
}

fn fact(cpu: usize, name: &str) -> Option<String> {
    Some(
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{name}"))
            .ok()?
            .trim()
            .to_owned(),
    )
}

impl Bench {
    /// The cores that this process may run on.
    pub fn here() -> Result<Self, BenchError> {
        let allowed =
            sched_getaffinity(None).map_err(|errno| BenchError::system("find the CPUs", errno))?;
        let mut cores = HashSet::new();
        let is_new_core = |cpu: &usize| {
            fact(*cpu, "topology/thread_siblings").is_none_or(|core| cores.insert(core))
        };
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|cpu| allowed.is_set(*cpu))
            .filter(is_new_core)
            .collect();
        // Of equals, the last: the first takes most interrupts.
        let number = |cpu, name| fact(cpu, name).and_then(|text| text.parse::<u64>().ok());
        cpus.sort_by_cached_key(|cpu| {
            std::cmp::Reverse((
                number(*cpu, "cpu_capacity"),
                number(*cpu, "cpufreq/cpuinfo_max_freq"),
                *cpu,
            ))
        });
        let at_once = std::thread::available_parallelism()
            .map_or(usize::MAX, usize::from)
            .min(cpus.len());
        Ok(Self {
            cpus,
            at_once,
            offered_cores: None,
            memory_bytes: usize::MAX,
            scratch: std::env::temp_dir(),
        })
    }

    /// The cores that the node offers to jobs. Unless the run can use as many, it gives no `.node` value.
    pub fn offered_cores(self, cores: u32) -> Self {
        Self {
            offered_cores: Some(cores as usize),
            ..self
        }
    }

    /// The memory that is free. A run takes at most half.
    pub fn free_memory(self, memory: Bytes) -> Self {
        Self {
            memory_bytes: (memory.0 / 2).try_into().unwrap_or(usize::MAX),
            ..self
        }
    }

    /// The directory that the suite `disk` writes in.
    pub fn scratch(self, scratch: PathBuf) -> Self {
        Self { scratch, ..self }
    }

    /// Whether the run can use fewer cores than the node offers.
    pub fn is_confined(&self) -> bool {
        self.offered_cores
            .is_some_and(|offered| self.at_once < offered)
    }

    /// The widest vector instructions that this processor has, such as `avx2`.
    pub fn vectors(&self) -> &'static str {
        Vector::widest().name()
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = Scope<'_>> {
        let node = Scope {
            name: "node",
            cpus: &self.cpus[..self
                .at_once
                .min(self.offered_cores.unwrap_or(usize::MAX))
                .max(1)],
        };
        [Scope {
            name: "core",
            cpus: &self.cpus[..1],
        }]
        .into_iter()
        .chain((!self.is_confined()).then_some(node))
    }
}

impl Scope<'_> {
    /// The data caches of its first CPU, innermost first.
    pub(crate) fn caches(&self) -> Vec<Cache> {
        let cache = |index| {
            let fact = |name| fact(self.cpus[0], &format!("cache/index{index}/{name}"));
            fact("type").filter(|kind| kind != "Instruction")?;
            Some(Cache {
                level: fact("level")?.parse().ok()?,
                bytes: fact("size")?
                    .parse::<Bytes>()
                    .ok()
                    .filter(|size| size.0 > 0)?
                    .0 as usize,
                shared_by: fact("shared_cpu_list")
                    .and_then(|list| IdSet::parse(&list))
                    .unwrap_or_default(),
            })
        };
        let mut caches: Vec<_> = (0..8).filter_map(cache).collect();
        caches.sort_by_key(|cache| cache.level);
        caches
    }

    /// One thread's part of a cache.
    pub(crate) fn share_of(&self, cache: &Cache) -> usize {
        cache.bytes
            / self
                .cpus
                .iter()
                .filter(|cpu| cache.shared_by.contains(**cpu as u32))
                .count()
                .max(1)
    }

    /// What one thread must pass through to be out of reach of the caches: four times its part of them.
    pub(crate) fn beyond_caches(&self) -> usize {
        let caches = self
            .caches()
            .iter()
            .map(|cache| self.share_of(cache))
            .reduce(|a, b| a + b);
        4 * caches.unwrap_or(UNKNOWN_CACHE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_run_has_no_node_scope() {
        let scopes = |at_once, offered| {
            let bench = Bench {
                cpus: vec![3, 2, 1, 0],
                at_once,
                ..Bench::here().unwrap()
            }
            .offered_cores(offered);
            bench
                .scopes()
                .map(|scope| (scope.name, scope.cpus.len()))
                .collect::<Vec<_>>()
        };
        assert_eq!(scopes(4, 4), [("core", 1), ("node", 4)]);
        assert_eq!(scopes(4, 2), [("core", 1), ("node", 2)]);
        assert_eq!(scopes(3, 4), [("core", 1)]);
    }
}
