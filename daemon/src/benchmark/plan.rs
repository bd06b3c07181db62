//! What a user asks to have measured.

use std::path::PathBuf;

use rollcall_plugins::benchmark::{Suite, gpu};
use serde::{Deserialize, Serialize};

use crate::config::ConfigError;

/// Which benchmarks to run, and how. The default is what `rollcall bench` does without flags.
// A plan travels to other nodes as JSON, so its fields' names are a part of the agent's protocol.
// A field that an older caller does not send takes its default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Plan {
    /// The built-in suites to run, such as `flops`. The suite `gpu` measures each card that is free.
    pub suites: Vec<String>,
    /// The benchmarks of the daemon's config to run after those. `None` stands for all of them.
    pub plugins: Option<Vec<String>>,
    /// How often to run each. The doctor judges a node by three runs.
    pub runs: u32,
    /// Whether to start only on an idle node, run at the lowest priority, and stop when work
    /// arrives, as the daemon does.
    pub if_idle: bool,
    /// Whether to store results even if other work ran beside them.
    pub force: bool,
    /// The directory that the suite `disk` writes in, if not the temporary one.
    pub scratch: Option<PathBuf>,
    /// Where to store the results, if not where the daemon does.
    pub state_dir: Option<PathBuf>,
    /// The daemon's config file, if not the usual one.
    pub config: Option<PathBuf>,
    /// The UUIDs of cards to leave alone, since a store holds a claim on them. The claims of running
    /// jobs need not be listed, since each node knows its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claimed_gpus: Vec<String>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            suites: default_suites(),
            plugins: None,
            runs: 1,
            if_idle: false,
            force: false,
            scratch: None,
            state_dir: None,
            config: None,
            claimed_gpus: Vec::new(),
        }
    }
}

impl Plan {
    /// Whether the GPUs must be measured. Among the default suites, they are measured if they can be.
    pub(super) fn insists_on_gpus(&self) -> bool {
        self.has_gpus() && self.suites != default_suites()
    }

    /// Whether the suites include `gpu`.
    pub fn has_gpus(&self) -> bool {
        self.suites.iter().any(|suite| suite == gpu::SUITE)
    }
}

fn default_suites() -> Vec<String> {
    let names = Suite::defaults().map(Suite::name).chain([gpu::SUITE]);
    names.map(str::to_owned).collect()
}

/// Why a [`Plan`] cannot be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The daemon's config is refused.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The plan names a benchmark that the config does not have.
    #[error("the config has no benchmark '{name}'; it has: {}", known.join(" "))]
    #[non_exhaustive]
    UnknownPlugin {
        /// The name in the plan.
        name: String,
        /// The benchmarks that the config has.
        known: Vec<String>,
    },
}
