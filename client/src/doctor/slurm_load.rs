//! Finds where a node's load and Slurm's jobs on it do not agree.
//!
//! One reading can mislead, as when a job starts between Slurm's answer and the node's. So a
//! [`FindingLog`](super::FindingLog) holds these findings back until a later answer bears them out.

use std::fmt;
use std::time::Duration;

use rollcall_schemas::model::{
    Availability, GpuAvailability, Node, NodeState, Process, SlurmJob, SlurmNode,
};
use rollcall_support::text::{counted, excerpt};

use super::finding::{Finding, Kind};

const STRAY_LOAD: Kind = Kind::advisory(
    "stray_load",
    "find the process with `rollcall status --view jobs -w NODE`",
);
const IDLE_ALLOCATION: Kind = Kind::advisory(
    "idle_allocation",
    "ask the job's user whether it is still needed; `scontrol show job` tells more",
);

/// The kinds of finding that one reading does not establish.
pub(super) const KINDS: [&str; 2] = [STRAY_LOAD.name, IDLE_ALLOCATION.name];

/// A node's own services stay under this many busy cores.
const STRAY_FROM_CORES: f64 = 0.75;
/// A job is idle if it uses less than this share of its cores.
const IDLE_UNDER_SHARE: f64 = 0.1;
/// A card is at work from this share of its time.
const GPU_AT_WORK_FROM: f64 = 0.05;
const SPAN_OF_LOAD15: Duration = Duration::from_secs(900);

/// How the load is judged.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    /// How long a job must have run before it can count as idle.
    pub(super) idle_after: Duration,
    pub(super) names_people: bool,
}

/// A node of which both reports are fresh.
#[derive(Clone, Copy)]
struct Subject<'a> {
    node: &'a Node,
    slurm: &'a SlurmNode,
    availability: &'a Availability,
    cores: f64,
    busy_cores: f64,
    rules: Rules,
}

pub(super) fn findings(node: &Node, rules: Rules) -> Vec<Finding> {
    let Some(subject) = Subject::of(node, rules) else {
        return Vec::new();
    };
    if subject.slurm.jobs.is_empty() {
        return Vec::from_iter(subject.stray_load());
    }
    let mut findings: Vec<_> = subject
        .old_jobs()
        .filter_map(|job| subject.idle_job(job))
        .collect();
    if findings.is_empty() {
        findings.extend(subject.idle_gpus_of_several_jobs());
    }
    findings
}

/// Whether the node's processes would name a stray one, or tell which of several jobs is idle.
pub(super) fn needs_processes(node: &Node, rules: Rules) -> bool {
    let is_shared = Subject::of(node, rules)
        .is_some_and(|subject| subject.slurm.jobs.len() > 1 && subject.old_jobs().next().is_some());
    is_shared || !findings(node, rules).is_empty()
}

impl<'a> Subject<'a> {
    fn of(node: &'a Node, rules: Rules) -> Option<Self> {
        let slurm = node
            .slurm
            .as_deref()
            .filter(|slurm| slurm.error.is_none())?;
        let availability = node.availability.as_deref()?;
        let cores = f64::from(node.capability.as_ref()?.usable_cores()?);
        if node.state == NodeState::Late {
            return None;
        }
        Some(Self {
            node,
            slurm,
            availability,
            cores,
            busy_cores: (cores - availability.free_cores()?).max(0.0),
            rules,
        })
    }

    fn stray_load(self) -> Option<Finding> {
        // A node that is taken out may be under test, and one that completes runs an epilog.
        if !self.slurm.is("idle") || self.slurm.is("completing") || self.slurm.is_closed() {
            return None;
        }
        let mut busy = Vec::new();
        if self.busy_cores >= STRAY_FROM_CORES {
            busy.push(format!("{:.1} busy cores", self.busy_cores));
        }
        let taken_gpus = self
            .availability
            .gpus
            .iter()
            .filter(|gpu| has_work(gpu) == Some(true));
        if let count @ 1.. = taken_gpus.count() {
            busy.push(counted(count as u64, "busy GPU"));
        }
        if busy.is_empty() {
            return None;
        }

        let mut message = format!("Slurm has it idle, but it has {}", busy.join(" and "));
        if let Some(culprit) = self.culprit() {
            // A health check may be measuring the node.
            if culprit.name.starts_with("rollcall") {
                return None;
            }
            if self.rules.names_people {
                message += &format!(": {culprit}");
            }
        }
        Some(STRAY_LOAD.on(self.node, message))
    }

    /// The busiest process, or else the first on a card.
    fn culprit(self) -> Option<Culprit<'a>> {
        let cpu = |process: &Process| process.cpu.unwrap_or(0.0);
        let busiest = self
            .processes()
            .iter()
            .max_by(|a, b| cpu(a).total_cmp(&cpu(b)));
        if let Some(process) = busiest.filter(|process| cpu(process) >= IDLE_UNDER_SHARE) {
            return Some(Culprit {
                name: process.name.as_deref()?,
                pid: process.pid?,
                user: process.user.as_deref(),
            });
        }
        let holder = self
            .availability
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.holders)
            .next()?;
        Some(Culprit {
            name: holder.name.as_deref()?,
            pid: holder.pid?,
            user: holder.user.as_deref(),
        })
    }

    fn old_jobs(self) -> impl Iterator<Item = &'a SlurmJob> {
        let least_s = self.rules.idle_after.as_secs();
        let jobs = self.slurm.jobs.iter();
        let running = jobs.filter(|job| job.suspended != Some(true));
        running.filter(move |job| job.run_s.is_some_and(|run_s| run_s >= least_s))
    }

    fn idle_job(self, job: &SlurmJob) -> Option<Finding> {
        let mut unused = Vec::new();
        // A job whose cards are at work needs few of the cores that come with them.
        let is_at_work_on_gpus = job.has_gpus != Some(false) && self.gpus_of(job).any(is_at_work);
        let used_cores = self.most_cores_used_by(job);
        if let Some(cores) = self.cores_held_by(job)
            && used_cores < cores * IDLE_UNDER_SHARE
            && !is_at_work_on_gpus
        {
            let cores = counted(cores.ceil() as u64, "core");
            unused.push(format!("uses {used_cores:.1} of its {cores}"));
        }
        if let Some(gpus) = self.gpus_held_by(job) {
            let taken = self.gpus_of(job).filter(|gpu| has_work(gpu) != Some(false));
            if let idle @ 1.. = gpus.saturating_sub(taken.count()) {
                let gpus = counted(gpus as u64, "GPU");
                unused.push(format!("has no process on {idle} of its {gpus}"));
            }
        }
        if unused.is_empty() {
            return None;
        }
        let message = format!(
            "job {} has run for {}, and {}",
            self.label(job),
            in_words(job.run_s?),
            unused.join(" and ")
        );
        Some(IDLE_ALLOCATION.on(self.node, message))
    }

    /// Names the jobs together, where it cannot be told which of them leaves its cards idle.
    fn idle_gpus_of_several_jobs(self) -> Option<Finding> {
        let has_gpus = |job: &&SlurmJob| job.has_gpus == Some(true);
        let labels: Vec<_> = self
            .old_jobs()
            .filter(has_gpus)
            .map(|job| self.label(job))
            .collect();
        let are_all_old = labels.len() == self.slurm.jobs.iter().filter(has_gpus).count();
        if labels.len() < 2 || !are_all_old {
            return None;
        }
        let held = self.allocated_gpus()?;
        let taken = self
            .availability
            .gpus
            .iter()
            .filter(|gpu| has_work(gpu) != Some(false));
        let idle = held.checked_sub(taken.count()).filter(|idle| *idle > 0)?;
        let message = format!(
            "the jobs {} have no process on {idle} of their {held} GPUs",
            labels.join(", ")
        );
        Some(IDLE_ALLOCATION.on(self.node, message))
    }

    /// Slurm tells how many CPUs a job has on each of several nodes only in a call for that job.
    fn cores_held_by(self, job: &SlurmJob) -> Option<f64> {
        let held_cpus = if self.slurm.jobs.len() == 1 && !self.slurm.has_unlisted_jobs() {
            self.slurm.allocated_cpus?
        } else if job.nodes == Some(1) {
            job.cpus?
        } else {
            1
        };
        let cpus = self.slurm.cpus.filter(|cpus| *cpus > 0)?;
        Some(self.cores * f64::from(held_cpus) / f64::from(cpus))
    }

    /// This is known only of the one job on the node that has asked for GPUs.
    fn gpus_held_by(self, job: &SlurmJob) -> Option<usize> {
        let mut with_gpus = self
            .slurm
            .jobs
            .iter()
            .filter(|job| job.has_gpus == Some(true));
        let is_only_one = with_gpus.next()?.id == job.id && with_gpus.next().is_none();
        self.allocated_gpus().filter(|_| is_only_one)
    }

    /// The cards that the listed jobs hold, if the node reports on all that Slurm counts.
    fn allocated_gpus(self) -> Option<usize> {
        if self.slurm.has_unlisted_jobs() {
            return None;
        }
        let are_all_reported = self.slurm.gpus? as usize <= self.availability.gpus.len();
        are_all_reported.then_some(self.slurm.allocated_gpus? as usize)
    }

    /// The cards that may have a process of `job`.
    fn gpus_of(self, job: &'a SlurmJob) -> impl Iterator<Item = &'a GpuAvailability> {
        self.availability.gpus.iter().filter(|gpu| {
            let mut users = gpu.holders.iter().map(|holder| holder.user.as_ref());
            let is_anothers = |user: Option<&String>| {
                // An id stands in for a name that is not known yet.
                let name = user.filter(|user| user.parse::<u32>().is_err());
                name.is_some() && job.user.is_some() && name != job.user.as_ref()
            };
            gpu.holders.is_empty() || !users.all(is_anothers)
        })
    }

    /// A job uses no more than its node does, and no more than its user does there.
    fn most_cores_used_by(self, job: &SlurmJob) -> f64 {
        let cpu = self.availability.cpu.as_ref();
        let load1 = cpu.and_then(|cpu| cpu.load1);
        let load15 = cpu.and_then(|cpu| cpu.load15);
        // The kernel's averages keep a pause between two phases from counting.
        let mut of_node = self.busy_cores.max(load1.unwrap_or(0.0));
        if self.rules.idle_after >= SPAN_OF_LOAD15 {
            of_node = of_node.max(load15.unwrap_or(0.0));
        }
        match self.cores_used_by_user_of(job) {
            Some(of_user) if self.slurm.jobs.len() > 1 => of_node.min(of_user),
            _ => of_node,
        }
    }

    fn cores_used_by_user_of(self, job: &SlurmJob) -> Option<f64> {
        let user = job.user.as_ref()?;
        let processes = self.processes().iter();
        let own = processes.filter(|process| process.user.as_ref() == Some(user));
        let uses = own.map(|process| match process.state.as_deref() {
            // A process that waits for a disk is at work too.
            Some("D") => 1.0,
            _ => process.cpu.unwrap_or(1.0),
        });
        uses.reduce(|sum, cpus| sum + cpus)
    }

    fn processes(self) -> &'a [Process] {
        match self.node.pids.as_deref() {
            Some(pids) if pids.restricted != Some(true) => &pids.processes,
            _ => &[],
        }
    }

    /// Such as `4711 (ana)`.
    fn label(self, job: &SlurmJob) -> String {
        match &job.user {
            Some(user) if self.rules.names_people => format!("{} ({user})", job.id),
            _ => job.id.clone(),
        }
    }
}

/// A process that is to blame.
struct Culprit<'a> {
    name: &'a str,
    pid: u32,
    user: Option<&'a str>,
}

impl fmt::Display for Culprit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, process {}", excerpt(self.name, 60), self.pid)?;
        match self.user {
            Some(user) => write!(f, " of {}", excerpt(user, 60)),
            None => Ok(()),
        }
    }
}

/// Whether a process is on the card, if that is known.
fn has_work(gpu: &GpuAvailability) -> Option<bool> {
    match gpu.processes {
        Some(count) => Some(count > 0),
        None => (gpu.busy >= Some(GPU_AT_WORK_FROM)).then_some(true),
    }
}

/// A card whose load is unknown is taken to be at work, unless it has no process.
fn is_at_work(gpu: &GpuAvailability) -> bool {
    has_work(gpu) != Some(false) && gpu.busy.is_none_or(|busy| busy >= GPU_AT_WORK_FROM)
}

fn in_words(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}
