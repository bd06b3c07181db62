//! What can be measured: a plug-in on the whole machine, or the built-in benchmark on one GPU.

use std::sync::Arc;

use rollcall_plugins::benchmark::gpu;
use rollcall_schemas::model::Capability;

use super::cards::Card;
use crate::config::Settings;
use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};
use crate::plugin_host::bench_program;
use crate::plugin_host::history::{Hardware, Subject};

/// One benchmark, and what it runs on.
#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub(super) plugin: Arc<Plugin>,
    pub(super) card: Option<Card>,
}

impl Workload {
    pub(super) fn on_machine(plugin: Arc<Plugin>) -> Self {
        Self { plugin, card: None }
    }

    /// `program` is `rollcall-bench`, without arguments.
    pub(super) fn on_card(card: &Card, program: &Plugin) -> Self {
        Self {
            plugin: Arc::new(card.plugin(program)),
            card: Some(card.clone()),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.plugin.name
    }

    /// The name under which the history counts the runs. A card's own name may change with its
    /// index, and so is not used.
    pub(super) fn stored_name(&self) -> &str {
        match self.card {
            Some(_) => gpu::SUITE,
            None => self.name(),
        }
    }

    /// What the results belong to, on a machine with this capability.
    pub(super) fn subject(&self, capability: &Capability) -> Subject {
        match &self.card {
            Some(card) => card.subject(),
            None => Subject::Machine(Hardware::of(capability)),
        }
    }
}

/// The program `rollcall-bench` as a plug-in.
pub(super) fn built_in_plugin(settings: &Settings) -> Plugin {
    let mut plugin = bench_program::plugin(BUILT_IN_BENCHMARK, Kind::Benchmark);
    plugin.every = settings.benchmark_every;
    plugin
}

/// The benchmarks that the config defines.
pub(super) fn configured_plugins(settings: &Settings) -> Vec<Arc<Plugin>> {
    let mut plugins = settings.plugins.clone();
    plugins.retain(|plugin| plugin.kind == Kind::Benchmark);
    plugins
}
