//! The plug-in host: checks, probes and benchmarks, each a child process that no request waits for.

pub(crate) mod activity;
pub(crate) mod child;
pub(crate) mod family;
pub(crate) mod gpu;
pub(crate) mod history;
pub(crate) mod run;
pub(crate) mod store;
pub(crate) mod task;
pub(crate) mod values;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use self::activity::Activity;
pub(crate) use self::task::Report;
use self::task::Task;
use crate::config::Settings;
use crate::config::plugin::{Kind, Plugin};

/// Dropping it kills its children.
#[derive(Default)]
pub(crate) struct Host {
    /// The checks and probes.
    tasks: Vec<Task>,
    gpus: Vec<Task>,
    pub(crate) benchmarks: Arc<Activity>,
    /// Told when a run ends, or the settings change.
    pub(crate) changed: Arc<Notify>,
}

/// A task that keeps its name lives on, so that its plug-in never runs twice at once.
fn reconcile<'a>(tasks: &mut Vec<Task>, plugins: impl Iterator<Item = &'a Arc<Plugin>>) {
    let mut old = std::mem::take(tasks);
    for plugin in plugins {
        let place = old
            .iter()
            .position(|task| task.plugin().name == plugin.name);
        let task = place.map_or_else(
            || Task::new(Arc::clone(plugin)),
            |place| old.swap_remove(place),
        );
        task.redefine(plugin);
        tasks.push(task);
    }
}

impl Host {
    pub(crate) fn configure(&mut self, settings: &Settings) {
        reconcile(
            &mut self.tasks,
            settings
                .plugins
                .iter()
                .filter(|plugin| plugin.kind != Kind::Benchmark),
        );
        self.gpus.retain(|_| settings.gpus);
        self.benchmarks.restart();
        self.changed.notify_waiters();
    }

    /// Starts the checks and probes that are due, and says when the next will be.
    pub(crate) fn start_due(&self, now: Instant) -> Option<Instant> {
        self.tasks
            .iter()
            .filter_map(|task| task.start_if_due(now, &self.changed))
            .min()
    }

    /// Asking keeps an idle card awake, so this is done only for a request.
    pub(crate) fn refresh_gpus(&mut self, tools: &[Arc<Plugin>], now: Instant) {
        reconcile(&mut self.gpus, tools.iter());
        self.gpus
            .iter()
            .for_each(|task| _ = task.start_if_due(now, &self.changed));
    }

    pub(crate) fn reports(&self, now: Instant, is_periodic: bool) -> Vec<Report> {
        self.tasks
            .iter()
            .chain(&self.gpus)
            .map(|task| task.report(now, is_periodic))
            .collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.benchmarks.restart();
    }
}
