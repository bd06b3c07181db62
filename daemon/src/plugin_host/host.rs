//! Keeps a task for each check, probe and GPU tool.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::activity::Activity;
use super::task::{Report, Task};
use crate::config::Settings;
use crate::config::plugin::{Kind, Plugin};

/// All plug-ins of one sampler. Dropping it kills the children that are running.
#[derive(Default)]
pub(crate) struct Host {
    /// The directory that holds `proc` and `sys`.
    root: PathBuf,
    checks_and_probes: Vec<Task>,
    gpu_tools: Vec<Task>,
    pub(crate) benchmarks: Arc<Activity>,
    /// Is notified when a run ends, or the settings change.
    pub(crate) changed: Arc<Notify>,
}

impl Host {
    /// A host without checks or probes.
    pub(crate) fn for_gpus(root: &Path) -> Self {
        let mut host = Self::default();
        root.clone_into(&mut host.root);
        host
    }

    /// Takes the plug-ins of new settings.
    pub(crate) fn configure(&mut self, settings: &Settings) {
        self.root.clone_from(&settings.root);
        let checks_and_probes = settings
            .plugins
            .iter()
            .filter(|plugin| plugin.kind != Kind::Benchmark);
        reconcile(&mut self.checks_and_probes, checks_and_probes, &self.root);
        if !settings.gpus {
            self.gpu_tools.clear();
        }
        self.benchmarks.restart();
        self.changed.notify_waiters();
    }

    /// Starts the checks and probes that are due, and returns when the next one will be.
    pub(crate) fn start_due(&self, now: Instant) -> Option<Instant> {
        for task in &self.checks_and_probes {
            task.start_if_due(now, &self.changed);
        }
        self.checks_and_probes
            .iter()
            .filter_map(Task::next_start)
            .min()
    }

    /// Starts the GPU tools that are due. Asking keeps an idle card awake, so this is done only
    /// for a request.
    pub(crate) fn refresh_gpus(&mut self, tools: &[Arc<Plugin>], now: Instant) {
        reconcile(&mut self.gpu_tools, tools.iter(), &self.root);
        for task in &self.gpu_tools {
            task.start_if_due(now, &self.changed);
        }
    }

    /// What each check, probe and GPU tool has to say. [`Task::report`] explains `is_periodic`.
    pub(crate) fn reports(&self, now: Instant, is_periodic: bool) -> Vec<Report> {
        self.checks_and_probes
            .iter()
            .chain(&self.gpu_tools)
            .map(|task| task.report(now, is_periodic))
            .collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Each task kills its own child, but a benchmark belongs to no task.
        self.benchmarks.restart();
    }
}

/// Makes `tasks` hold one task for each plug-in. A task whose name stays lives on, so that its
/// plug-in never runs twice at once.
fn reconcile<'a>(
    tasks: &mut Vec<Task>,
    plugins: impl Iterator<Item = &'a Arc<Plugin>>,
    root: &Path,
) {
    let mut old_tasks = std::mem::take(tasks);
    for plugin in plugins {
        match old_tasks.iter().position(|task| task.is_for(&plugin.name)) {
            Some(index) => {
                let task = old_tasks.swap_remove(index);
                task.redefine(plugin);
                tasks.push(task);
            }
            None => tasks.push(Task::new(Arc::clone(plugin), root)),
        }
    }
}
