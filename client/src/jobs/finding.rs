//! Asks this machine and each node what is in the user's spool there.

use std::sync::Arc;
use std::time::Duration;

use rollcall_launcher::{Pool, Route};
use rollcall_schemas::model::Node;
use rollcall_spool::{Inventory, JobState};
use rollcall_support::text::excerpt;
use serde::Serialize;
use tokio::task::JoinSet;

use super::known::{self, KnownJob, NameError};
use crate::client::Client;
use crate::error::Error;
use crate::extras::{LinkError, SpoolLink};
use crate::run::parts;
use crate::run::samples::logins_through;

const THIS_MACHINE: &str = "this machine";

/// What the machines have told, and the links to them.
pub struct Jobs {
    /// From the oldest to the newest.
    pub all: Vec<KnownJob>,
    pub unasked: Vec<Unasked>,
    pub(super) machines: Vec<Machine>,
    pub(super) answer_time: Duration,
}

pub(super) struct Machine {
    pub(super) name: String,
    pub(super) link: SpoolLink,
}

/// A machine whose jobs are unknown, in part or in whole.
#[derive(Debug, Serialize)]
pub struct Unasked {
    pub name: String,
    pub reason: String,
}

impl Client {
    /// The user's jobs on the client's nodes and on this machine. To count the results that are
    /// left takes a look at each of their files.
    pub async fn jobs(&self, counts_leftovers: bool) -> Result<Jobs, Error> {
        let pool = Pool::without_job(self.current_options().get_ssh().clone());
        let logins = Arc::new(logins_through(&pool));
        let client = self.clone().adjust(|options| options.logins(logins));
        let mut cluster = client.survey().await?;
        // A step on a node must ask for the batch job's GPUs there.
        self.engine.confine(&mut cluster, false).await;

        let mut jobs = Jobs {
            all: Vec::new(),
            unasked: Vec::new(),
            machines: Vec::new(),
            answer_time: pool.answer_time(),
        };
        let mut routes = vec![(THIS_MACHINE.to_owned(), Route::Here)];
        for node in &cluster.nodes {
            match (parts::route(node, self.allocation()), failed_login(node)) {
                (Route::Here, _) => {}
                (_, Some(reason)) => jobs.note_unasked(&node.name, reason),
                (route, None) => routes.push((node.name.clone(), route)),
            }
        }

        let mut asking = JoinSet::new();
        for (index, (name, route)) in routes.into_iter().enumerate() {
            let pool = pool.clone();
            asking.spawn(async move { (index, name, ask(&pool, &route, counts_leftovers).await) });
        }
        let mut answers = asking.join_all().await;
        answers.sort_by_key(|(index, ..)| *index);

        let mut inventories = Vec::new();
        for (_, name, answer) in answers {
            match answer {
                Ok((link, inventory)) => {
                    for reason in &inventory.unreadable {
                        jobs.note_unasked(&name, reason);
                    }
                    jobs.machines.push(Machine { name, link });
                    inventories.push(inventory);
                }
                Err(error) => jobs.note_unasked(&name, &error.reason),
            }
        }
        jobs.all = known::merge(inventories);
        jobs.note_unasked_keepers();
        Ok(jobs)
    }
}

/// Why the survey could not log in to a node, so that it need not be tried again.
fn failed_login(node: &Node) -> Option<&str> {
    let has_failed = node.ssh.is_some() && node.status.is_none();
    node.reason.as_deref().filter(|_| has_failed)
}

async fn ask(
    pool: &Pool,
    route: &Route,
    counts_leftovers: bool,
) -> Result<(SpoolLink, Inventory), LinkError> {
    let mut link = SpoolLink::to_spool(pool, route).await?;
    let list = link.call(pool.answer_time(), move |spool| {
        spool.list(counts_leftovers)
    });
    let inventory = list.await?;
    Ok((link, inventory))
}

impl Jobs {
    pub fn find(&self, name_or_id: &str) -> Result<KnownJob, NameError> {
        known::find(&self.all, name_or_id).cloned()
    }

    /// Whether `name_or_id` may mean a newer job than `found`, on a machine that has not answered.
    pub fn is_in_doubt(&self, name_or_id: &str, found: &KnownJob) -> bool {
        let state = found.detached().map(|job| job.state);
        let may_go_on = found.is_live() || state == Some(JobState::KeptElsewhere);
        found.id != name_or_id && !may_go_on && !self.unasked.is_empty()
    }

    fn note_unasked(&mut self, name: &str, reason: &str) {
        self.unasked.push(Unasked {
            name: excerpt(name, 255),
            reason: excerpt(reason, 300),
        });
    }

    fn note_unasked_keepers(&mut self) {
        let detached = self.all.iter().filter_map(KnownJob::detached);
        let elsewhere = detached.filter(|job| job.state == JobState::KeptElsewhere);
        for record in elsewhere.map(|job| job.record.clone()).collect::<Vec<_>>() {
            let reason = format!(
                "it keeps job {}, and was not asked or does not answer",
                record.id
            );
            self.note_unasked(record.keeper_hostname(), &reason);
        }
    }
}
