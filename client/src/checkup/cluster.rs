//! Examines a client's nodes, with a second look at what one reading cannot establish.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rollcall_schemas::model::{Cluster, Node};

use super::log_file::LogFile;
use crate::client::Client;
use crate::doctor::{Doctor, Finding, FindingLog};
use crate::error::Error;
use crate::os::clock::unix_s;

/// Longer than the time for which a daemon reuses a sample, and than most passing loads.
const PAUSE: Duration = Duration::from_secs(2);

/// The nodes as they were last seen, and what is wrong with them.
pub struct Examination {
    pub cluster: Cluster,
    pub findings: Vec<Finding>,
    /// The names of the nodes that were suspects in one of two readings only.
    pub unsteady: HashSet<String>,
}

impl Client {
    /// Surveys and examines the nodes. Each finding says since when this user's doctor, or the
    /// service, has seen it. This may block for a moment, on a file in the user's home.
    ///
    /// With `confirms_suspects`, each node that would be drained or resumed in Slurm is read twice.
    #[doc(hidden)]
    pub async fn examine(
        &self,
        doctor: &Doctor,
        confirms_suspects: bool,
    ) -> Result<Examination, Error> {
        let file = LogFile::open();
        let mut log = file.log();
        let mut cluster = self.survey().await?;

        let mut doubtful = HashSet::new();
        if self.engine.inventory.slurm.is_some() {
            doubtful = names_of(&cluster, |node| doctor.needs_processes(node));
            self.look_again(&mut cluster, &doubtful).await?;
        }
        let mut findings = observe(&mut log, doctor, &cluster);

        let first_suspects = suspects(&findings);
        if confirms_suspects {
            doubtful.extend(names_of(&cluster, |node| {
                let is_drained = node.slurm.as_ref().is_some_and(|slurm| slurm.is("drain"));
                is_drained != first_suspects.contains(&node.name)
            }));
        }
        if !doubtful.is_empty() {
            tokio::time::sleep(PAUSE).await;
            if let Some(slurm) = &self.engine.inventory.slurm {
                slurm.ask().await;
            }
            self.look_again(&mut cluster, &doubtful).await?;
            findings = observe(&mut log, doctor, &cluster);
        }
        file.save(log);

        let unsteady = &first_suspects ^ &suspects(&findings);
        Ok(Examination {
            cluster,
            findings,
            unsteady,
        })
    }

    /// Replaces the nodes with these names by new reports, which have their processes.
    async fn look_again(
        &self,
        cluster: &mut Cluster,
        names: &HashSet<String>,
    ) -> Result<(), Error> {
        if names.is_empty() {
            return Ok(());
        }
        let others = cluster
            .nodes
            .iter()
            .filter(|node| !names.contains(&node.name));
        let others = others.filter_map(|node| node.name.parse().ok()).collect();
        let client = self.clone().exclude(others);
        let fresh = client
            .adjust(|options| options.processes(true))
            .survey()
            .await?;

        let fresh = fresh.nodes.into_iter();
        let mut fresh: HashMap<_, _> = fresh
            .map(|node| ((node.name.clone(), node.port), node))
            .collect();
        for node in &mut cluster.nodes {
            if let Some(fresh) = fresh.remove(&(node.name.clone(), node.port)) {
                *node = fresh;
            }
        }
        Ok(())
    }
}

fn observe(log: &mut FindingLog, doctor: &Doctor, cluster: &Cluster) -> Vec<Finding> {
    log.observe(cluster, doctor.examine(cluster), unix_s() as u64)
}

fn names_of(cluster: &Cluster, is_wanted: impl Fn(&Node) -> bool) -> HashSet<String> {
    let wanted = cluster.nodes.iter().filter(|node| is_wanted(node));
    wanted.map(|node| node.name.clone()).collect()
}

fn suspects(findings: &[Finding]) -> HashSet<String> {
    let grave = findings.iter().filter(|finding| finding.suspect);
    grave.map(|finding| finding.node.clone()).collect()
}
