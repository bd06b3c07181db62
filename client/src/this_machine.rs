//! This machine as a node, read in this process.

use std::path::Path;

use rollcall_collector::{Host, Options, node_from_reply};
use rollcall_daemon::{ConfigError, Sampler, Settings};
use rollcall_schemas::IdSet;
use rollcall_schemas::model::{Node, NodeState};

pub(crate) struct ThisMachine {
    sampler: Sampler,
    /// The node's config may hold what closes it, so without that it cannot be called ready.
    bad_config: Option<ConfigError>,
}

impl ThisMachine {
    pub(crate) fn new() -> Self {
        let (settings, bad_config) = match Settings::load(None, Path::new("/")) {
            Ok(settings) => (settings, None),
            Err(error) => (Settings::default(), Some(error)),
        };
        Self {
            sampler: Sampler::new(settings),
            bad_config,
        }
    }

    pub(crate) async fn sample(&self, options: &Options) -> Option<Node> {
        let (with_gpus, patience) = options.waiting();
        let reply = self
            .sampler
            .sample_in_full(options.sections(), with_gpus, patience)
            .await;
        let hostname = reply
            .system
            .as_ref()
            .and_then(|system| system.identity.as_ref()?.hostname.as_deref());
        // The kernel takes any bytes for a host name, and a launcher does not.
        let host: Host = [hostname.unwrap_or_default(), "localhost"]
            .into_iter()
            .find_map(|name| name.parse().ok())?;
        let mut node = node_from_reply(&host, reply);
        node.local = Some(true);
        if let Some(error) = &self.bad_config {
            (node.state, node.reason) = (NodeState::Unknown, Some(error.to_string()));
        }
        Some(node)
    }
}

fn fact(path: &str) -> String {
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .trim()
        .into()
}

/// This machine's boot id and host name.
pub(crate) fn identity() -> (String, String) {
    (
        fact("/proc/sys/kernel/random/boot_id"),
        fact("/proc/sys/kernel/hostname"),
    )
}

pub(crate) fn threads_per_core() -> u32 {
    IdSet::parse(&fact(
        "/sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
    ))
    .map_or(1, |threads| threads.len().max(1) as u32)
}
