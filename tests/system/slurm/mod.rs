//! Rollcall on a site with a real Slurm: inside its jobs, and in its admin's hands.

mod allocation;
mod health;
mod mpirun;
mod views;

use rollcall_testbed::SlurmSite;

use crate::common::start_cluster_daemons_with;

/// Starts a daemon on each node, which tells the head of its processes.
pub fn start_daemons(site: &SlurmSite) {
    start_daemons_with(site, "");
}

/// As [`start_daemons`], with more lines for the daemons' config.
pub fn start_daemons_with(site: &SlurmSite, config: &str) {
    let network = &site.lab.network;
    let config = format!("open = ['pids']\nstate_dir = '/run/state'\n{config}");
    network.write("rollcalld.toml", config);
    start_cluster_daemons_with(network, "--config rollcalld.toml");
}
