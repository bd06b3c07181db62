//! All that the daemon knows of its node.

use std::sync::Arc;
use std::time::Instant;

use rollcall_schemas::Sections;
use rollcall_support::lock;

use super::readings::Readings;
use super::slot::AnySlot;
use crate::config::Settings;
use crate::plugin_host::activity::Running;
use crate::plugin_host::{Host, gpu};

/// The latest values of the sources and of the plug-ins, and the settings that they are read with.
pub(crate) struct NodeState {
    pub(crate) settings: Arc<Settings>,
    pub(crate) readings: Readings,
    pub(crate) plugins: Host,
    /// The benchmark that was running when the counters were last brought up to date.
    pub(crate) benchmark: Option<Running>,
    /// How many changes the benchmarks' activity had had by then.
    benchmark_changes: u64,
}

impl NodeState {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut plugins = Host::default();
        plugins.configure(&settings);
        Self {
            settings: Arc::new(settings),
            readings: Readings::default(),
            plugins,
            benchmark: None,
            benchmark_changes: 0,
        }
    }

    /// Takes new settings for the same root. Every source is read again, but counters keep their
    /// earlier values.
    pub(crate) fn reload(&mut self, settings: Settings) {
        self.plugins.configure(&settings);
        self.settings = Arc::new(settings);
        self.readings.visit_slots(&mut |slot| slot.expire());
    }

    /// Whether replies say `pending` for any read.
    pub(crate) fn has_late_read(&mut self) -> bool {
        let mut is_any_late = false;
        self.readings
            .visit_slots(&mut |slot| is_any_late |= slot.is_late());
        is_any_late
    }

    /// Starts the plug-ins that `sections` show, if they are due.
    pub(super) fn start_plugins(&mut self, sections: Sections) {
        let now = Instant::now();
        if sections.intersects(Sections::ANSWERS) {
            self.plugins.start_due(now);
        }
        if self.settings.gpus
            && sections.intersects(gpu::SECTIONS)
            && let Ok(tools) = self.readings.gpu_tools.value()
        {
            self.plugins.refresh_gpus(tools, now);
        }
    }

    /// Notes whether a benchmark is running. Once one has ended, the counters start afresh, since
    /// a window that reaches back into the benchmark would show its load.
    pub(super) fn follow_benchmark(&mut self) {
        let activity = lock(&self.plugins.benchmarks.state);
        let has_changed = self.benchmark_changes != activity.changes;
        self.benchmark_changes = activity.changes;
        self.benchmark = activity.running;

        if has_changed && self.benchmark.is_none() {
            self.readings.stat.clear();
            self.readings.cgroup.clear();
            self.readings.meminfo.expire();
        }
    }

    /// Expires the topology if the set of online CPUs has changed, and returns whether it has. The
    /// topology is too costly to read at every sample.
    pub(super) fn expire_after_hotplug(&mut self) -> bool {
        let readings = &mut self.readings;
        let Ok(online) = readings.online.value() else {
            return false;
        };
        let Ok(topology) = readings.topology.value() else {
            return false;
        };
        if online.is_empty() || **online == topology.listed_online {
            return false;
        }
        readings.topology.expire();
        readings.cpuinfo.expire();
        readings.cgroup.expire();
        true
    }
}
