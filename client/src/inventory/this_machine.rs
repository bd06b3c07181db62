//! This machine as a node, read in this process.

use std::path::Path;

use rollcall_collector::{Host, Options, node_from_reply};
use rollcall_daemon::{BaselineError, ConfigError, Sampler, Settings};
use rollcall_schemas::model::{Capability, Node, NodeState};

/// Samples this machine as its daemon would, under the daemon's config.
pub(crate) struct ThisMachine {
    sampler: Sampler,
    /// The config may hold a rule that closes the node. If it cannot be read, the node's state is
    /// therefore unknown.
    config_error: Option<ConfigError>,
}

impl ThisMachine {
    pub(crate) fn new() -> Self {
        match Settings::load(None, Path::new("/")) {
            Ok(settings) => Self {
                sampler: Sampler::new(settings),
                config_error: None,
            },
            Err(error) => Self {
                sampler: Sampler::new(Settings::default()),
                config_error: Some(error),
            },
        }
    }

    /// This blocks.
    pub(crate) fn record_hardware(&self, capability: &Capability) -> Result<(), BaselineError> {
        self.sampler.record_hardware(capability)
    }

    /// This blocks.
    pub(crate) fn accept_hardware(&self, capability: &Capability) -> Result<(), BaselineError> {
        self.sampler.accept_hardware(capability)
    }

    pub(crate) async fn sample(&self, options: &Options) -> Option<Node> {
        let sections = options.sections();
        let reply = self
            .sampler
            .sample_in_full(sections, options.get_gpus(), options.get_patience())
            .await;

        let hostname = reply
            .system
            .as_ref()
            .and_then(|system| system.identity.as_ref()?.hostname.as_deref());
        // The kernel takes any bytes for a host name, and a launcher does not.
        let host: Host = match hostname.unwrap_or_default().parse() {
            Ok(host) => host,
            Err(_) => "localhost".parse().ok()?,
        };

        let mut node = node_from_reply(&host, reply);
        node.local = Some(true);
        if let Some(error) = &self.config_error {
            node.state = NodeState::Unknown;
            node.reason = Some(error.to_string());
        }
        Some(node)
    }
}
