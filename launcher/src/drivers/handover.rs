//! A job of one node, as its caller hands it to a process on that node.
//!
//! That process becomes the job's caller. It bids for the same room, in place of the first caller's
//! claim, which stands until the ranks have started. So the room is never free in between.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use rollcall_claims::on_node::Bid;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::launcher::Launcher;
use super::part::Part;
use super::reservation::{Contest, NodeBid, Reservation};
use crate::base::outcome::{Attempt, Cause};
use crate::base::stop::StopPlan;
use crate::pool::Route;

/// All that a node needs to run a job by itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    command: Vec<OsString>,
    directory: OsString,
    environment: Vec<(OsString, OsString)>,
    fallbacks: Vec<(OsString, OsString)>,
    umask: Option<u32>,
    joins_mpi: bool,
    tags_output: bool,
    keeps_going: bool,
    stop: StopPlan,
    link_grace: Duration,
    time_limit: Option<Duration>,
    node: String,
    variables: Vec<(String, String)>,
    ranks: Vec<Vec<(String, String)>>,
    cores: Vec<Vec<u32>>,
    bid: Bid,
}

impl Handover {
    /// The handover of `job`, whose only node is that of `part` and of `reservation`. The new claim
    /// gets `claim_id`. It fails if the working directory is gone.
    pub fn new(
        job: &Job,
        part: &Part,
        reservation: &Reservation,
        claim_id: &str,
    ) -> io::Result<Self> {
        let setting = part.setting(&job.setting()?);
        let mut bid = reservation.nodes[0].bid.clone();
        bid.replaces = Some(std::mem::replace(&mut bid.terms.id, claim_id.into()));
        // The room is the job's already. A later job may have been placed by a fresher view, and so
        // have gone beyond the ceilings of this one's.
        bid.ceiling = Default::default();
        Ok(Self {
            command: job.command.clone(),
            directory: setting.directory,
            environment: job.environment.clone(),
            fallbacks: setting.fallbacks,
            umask: setting.umask,
            joins_mpi: job.joins_mpi,
            tags_output: job.tags_output,
            keeps_going: job.keeps_going,
            stop: job.stop,
            link_grace: job.heartbeat.link_grace,
            time_limit: job.time_limit,
            node: part.name.clone(),
            variables: part.variables.clone(),
            ranks: part.ranks.clone(),
            cores: part.cores.clone(),
            bid,
        })
    }

    /// The node's name in the caller's list.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The job, for the launcher of the process that takes it over.
    pub fn job(&self) -> Job {
        let mut job = Job::new(&self.command).directory(&self.directory);
        job.environment.clone_from(&self.environment);
        job.fallbacks.clone_from(&self.fallbacks);
        job.umask = self.umask;
        job.joins_mpi = self.joins_mpi;
        job.tags_output = self.tags_output;
        job.keeps_going = self.keeps_going;
        job.stop = self.stop;
        job.heartbeat.link_grace = self.link_grace;
        job.time_limit = self.time_limit;
        job
    }

    /// Takes the claim over, and runs the job on this machine to its end.
    pub async fn run(self, launcher: &mut Launcher) -> Attempt {
        let mut part = Part::new(&self.node, Route::Here, self.variables);
        part.ranks = self.ranks;
        part.cores = self.cores;
        let bid = NodeBid {
            name: self.node,
            route: Route::Here,
            bid: self.bid,
        };
        match Reservation::take(&launcher.new_pool(), &[bid]).await {
            Contest::Won(reservation) => launcher.launch_reserved(&[part], &reservation).await,
            Contest::Lost(_) => {
                part.refuse(Cause::NoClaim, "another job has taken its room".into());
                launcher.launch(&[part]).await
            }
        }
    }
}
