//! This machine as a node, read in this process.

use std::path::Path;

use rollcall_collector::{Host, Options, node_from_reply};
use rollcall_daemon::{ConfigError, Sampler, Settings};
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
        Self { sampler: Sampler::new(settings), bad_config }
    }

    pub(crate) async fn sample(&self, options: &Options) -> Option<Node> {
        let (with_gpus, patience) = options.waiting();
        let reply = self.sampler.sample_in_full(options.sections(), with_gpus, patience).await;
        let hostname = reply.system.as_ref().and_then(|system| system.identity.as_ref()?.hostname.as_deref());
        // The kernel takes any bytes for a host name, and a launcher does not.
        let host: Host =
            [hostname.unwrap_or_default(), "localhost"].into_iter().find_map(|name| name.parse().ok())?;
        let mut node = node_from_reply(&host, reply);
        if let Some(error) = &self.bad_config {
            (node.state, node.reason) = (NodeState::Unknown, Some(error.to_string()));
        }
        Some(node)
    }
}
