//! Puts together what several machines know of each job. It does no I/O.
//!
//! Machines that share a home all list the same things, and only a job's keeper knows its state.

use std::collections::BTreeMap;

use rollcall_spool::{Inventory, JobState, ListedJob, ListedSnapshot};
use rollcall_support::text::excerpt;

/// A job that has a record, or a snapshot, or both. A machine is named by its index.
#[derive(Debug, Clone, Default)]
pub struct KnownJob {
    pub id: String,
    pub name: Option<String>,
    pub created_ms: u64,
    /// The record of a detached job, and the machine that has told of it.
    pub(super) kept: Option<(usize, ListedJob)>,
    pub(super) snapshots: Vec<(usize, ListedSnapshot)>,
}

/// Why a word does not name one job.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("no job of yours has the name or id '{}' on these nodes", excerpt(.0, 64))]
    Unknown(String),
    #[error("several jobs that are not over have this name; give one of the ids {}", .0.join(", "))]
    Ambiguous(Vec<String>),
}

impl KnownJob {
    /// The job's record and state, if it is detached.
    pub fn detached(&self) -> Option<&ListedJob> {
        self.kept.as_ref().map(|(_, job)| job)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &ListedSnapshot> {
        self.snapshots.iter().map(|(_, snapshot)| snapshot)
    }

    /// Whether the job is known to wait or to run.
    pub fn is_live(&self) -> bool {
        self.detached().is_some_and(|job| job.state.is_live())
    }
}

/// The jobs of all machines, from the oldest to the newest.
pub(super) fn merge(inventories: Vec<Inventory>) -> Vec<KnownJob> {
    let mut jobs = BTreeMap::<String, KnownJob>::new();
    for (machine, inventory) in inventories.into_iter().enumerate() {
        for listed in inventory.jobs {
            let job = jobs.entry(listed.record.id.clone()).or_default();
            if job
                .detached()
                .is_none_or(|other| weight(&listed) > weight(other))
            {
                job.name.clone_from(&listed.record.name);
                job.created_ms = listed.record.created_ms;
                job.kept = Some((machine, listed));
            }
        }
        for snapshot in inventory.snapshots {
            let job = jobs.entry(snapshot.about.job_id.clone()).or_default();
            if job.kept.is_none() {
                job.name.clone_from(&snapshot.about.job_name);
                job.created_ms = snapshot.created_ms;
            }
            if !job.snapshots().any(|other| other.name == snapshot.name) {
                job.snapshots.push((machine, snapshot));
            }
        }
    }
    let mut jobs: Vec<_> = jobs
        .into_iter()
        .map(|(id, job)| KnownJob { id, ..job })
        .collect();
    jobs.sort_by_key(|job| job.created_ms);
    jobs
}

/// Of two records of one job, the one with the greater weight holds. While a job is handed over,
/// both its caller and its node have one.
fn weight(job: &ListedJob) -> (bool, bool) {
    let has_started = !job.record.nodes.is_empty();
    (has_started, job.state != JobState::KeptElsewhere)
}

/// The job with this id. Otherwise it is the one with this name that is not over, or the newest.
pub(super) fn find<'a>(jobs: &'a [KnownJob], word: &str) -> Result<&'a KnownJob, NameError> {
    if let Some(job) = jobs.iter().find(|job| job.id == word) {
        return Ok(job);
    }
    let named = jobs.iter().filter(|job| job.name.as_deref() == Some(word));
    let live: Vec<_> = named.clone().filter(|job| job.is_live()).collect();
    match live[..] {
        [] => named
            .max_by_key(|job| job.created_ms)
            .ok_or_else(|| NameError::Unknown(word.into())),
        [only] => Ok(only),
        _ => Err(NameError::Ambiguous(
            live.iter().map(|job| job.id.clone()).collect(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use rollcall_spool::Record;

    use super::*;

    fn listed(id: &str, created_ms: u64, state: JobState) -> ListedJob {
        let mut record = Record::new(id, Some("train"), "ana".into(), Vec::new());
        record.created_ms = created_ms;
        if state != JobState::Waiting {
            record.nodes = vec!["n1".into()];
        }
        let key = id.into();
        ListedJob { key, record, state }
    }

    fn on_machines(jobs: impl IntoIterator<Item = ListedJob>) -> Vec<KnownJob> {
        let inventory = |job| Inventory {
            jobs: vec![job],
            ..Inventory::default()
        };
        merge(jobs.into_iter().map(inventory).collect())
    }

    #[test]
    fn the_keepers_word_holds_over_those_of_its_caller_and_of_machines_that_share_its_home() {
        use JobState::{KeptElsewhere, Running, Waiting};

        let states = [Waiting, KeptElsewhere, Running, KeptElsewhere];
        let jobs = on_machines(states.map(|state| listed("a", 1, state)));
        assert_eq!(jobs.len(), 1);
        assert_eq!(jobs[0].kept, Some((2, jobs[0].detached().unwrap().clone())));
        assert_eq!(jobs[0].detached().unwrap().state, Running);
    }

    #[test]
    fn a_name_means_the_job_that_runs_or_else_the_newest_and_never_one_of_two_that_run() {
        use JobState::{Lost, Running};

        let found = |states: [JobState; 2]| {
            let jobs = on_machines([listed("b", 1, states[0]), listed("a", 2, states[1])]);
            find(&jobs, "train").map(|job| job.id.clone())
        };
        assert_eq!(found([Running, Lost]), Ok("b".into()));
        assert_eq!(found([Lost, Lost]), Ok("a".into()));
        let both = vec!["b".into(), "a".into()];
        assert_eq!(found([Running, Running]), Err(NameError::Ambiguous(both)));
    }
}
