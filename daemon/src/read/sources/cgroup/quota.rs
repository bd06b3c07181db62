//! A cgroup's quota of CPU time, and the time that it has used.

use std::time::Duration;

use super::limit::{read_limit, read_number_limit};
use super::locate::Chain;
use crate::read::files::{Files, ReadError};
use crate::read::parse::{keyed_number, number};

/// One sample of a cgroup that has a quota.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Quota {
    /// How many CPUs the cgroup may keep busy.
    pub(crate) cpus: f64,
    /// The CPU time that the cgroup has used so far.
    pub(crate) used_us: Option<u64>,
}

impl Quota {
    /// How many CPUs' worth of time the cgroup has used since `earlier`, which was `elapsed` ago.
    pub(crate) fn used_cpus_since(&self, earlier: &Self, elapsed: Duration) -> Option<f64> {
        let used_us = self.used_us?.checked_sub(earlier.used_us?)?;
        Some(used_us as f64 / elapsed.as_micros() as f64)
    }
}

/// A quota, and where to read how much of it is used.
pub(super) struct QuotaMeter {
    pub(super) cpus: f64,
    usage_file: Option<UsageFile>,
}

/// The path of the file that counts a cgroup's CPU time.
enum UsageFile {
    /// `cpuacct.usage`, which holds nanoseconds.
    V1(String),
    /// `cpu.stat`, which has a line for microseconds.
    V2(String),
}

/// A cgroup may use `quota_us` of CPU time in each `period_us`.
struct Bandwidth {
    quota_us: u64,
    period_us: u64,
}

impl QuotaMeter {
    /// The meter for one `level` of `chain`, if that cgroup has a quota. Version 1 counts the time
    /// used in the `cpuacct` controller, whose chain is `accounting`.
    pub(super) fn find(
        files: &mut Files,
        chain: &Chain,
        level: &str,
        accounting: Option<&Chain>,
    ) -> Result<Option<Self>, ReadError> {
        let directory = format!("{}{level}", chain.mount);
        let bandwidth = if chain.is_v2 {
            read_limit(files, &format!("{directory}/cpu.max"), parse_cpu_max)?
        } else {
            read_v1_bandwidth(files, &directory)?
        };
        let Some(cpus) = bandwidth.and_then(Bandwidth::cpus) else {
            return Ok(None);
        };

        let usage_file = if chain.is_v2 {
            Some(UsageFile::V2(format!("{directory}/cpu.stat")))
        } else {
            accounting.and_then(|accounting| v1_usage_file(accounting, level))
        };
        Ok(Some(Self { cpus, usage_file }))
    }

    pub(super) fn sample(&self, files: &mut Files) -> Quota {
        Quota {
            cpus: self.cpus,
            used_us: self.used_us(files),
        }
    }

    fn used_us(&self, files: &mut Files) -> Option<u64> {
        match self.usage_file.as_ref()? {
            UsageFile::V1(path) => {
                let used_ns = number(files.reread(path).ok()?.trim_ascii())?;
                Some(used_ns / 1000)
            }
            UsageFile::V2(path) => keyed_number(files.reread(path).ok()?, "usage_usec"),
        }
    }
}

impl Bandwidth {
    fn cpus(self) -> Option<f64> {
        if self.quota_us == 0 || self.period_us == 0 {
            return None;
        }
        Some(self.quota_us as f64 / self.period_us as f64)
    }
}

/// Parses a text such as `150000 100000`.
fn parse_cpu_max(text: &str) -> Option<Bandwidth> {
    let (quota, period) = text.split_once(' ')?;
    Some(Bandwidth {
        quota_us: quota.parse().ok()?,
        period_us: period.parse().ok()?,
    })
}

fn read_v1_bandwidth(files: &mut Files, directory: &str) -> Result<Option<Bandwidth>, ReadError> {
    let quota_us = read_number_limit(files, &format!("{directory}/cpu.cfs_quota_us"))?;
    let period_us = read_number_limit(files, &format!("{directory}/cpu.cfs_period_us"))?;
    match (quota_us, period_us) {
        (Some(quota_us), Some(period_us)) => Ok(Some(Bandwidth {
            quota_us,
            period_us,
        })),
        _ => Ok(None),
    }
}

/// `cpuacct` may be a hierarchy of its own, which describes the same processes only if it has the
/// same level.
fn v1_usage_file(accounting: &Chain, level: &str) -> Option<UsageFile> {
    if !accounting.levels.iter().any(|own| own == level) {
        return None;
    }
    let path = format!("{}{level}/cpuacct.usage", accounting.mount);
    Some(UsageFile::V1(path))
}
