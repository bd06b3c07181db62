//! When a daemon runs its benchmarks: at first start, after the hardware has changed, and on a long interval.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::Section;
use rollcall_support::text::printable;
use tokio::time::Instant;

use super::benchmarker::{BenchmarkError, Benchmarker, Measurement, built_in};
use crate::answer::Sampler;
use crate::config::Settings;
use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};
use crate::plugin_host::child::Failure;
use crate::plugin_host::history::{Hardware, Runs, unix_s};
use crate::plugin_host::store::Store;
use crate::plugin_host::task::retry_delay;
use rollcall_support::lock;

/// A node is judged by three runs, so the first three follow each other sooner.
const FIRST_RUNS: (u32, Duration) = (3, Duration::from_secs(600));
/// The longest pause between looks at a busy node.
const BUSY_RETRY: Duration = Duration::from_secs(600);
/// A job of these would start on a node that they take for idle, and they have a hook for such things.
const BATCH_DAEMONS: [&str; 2] = ["slurmd", "pbs_mom"];

fn plugins(settings: &Settings) -> Vec<Arc<Plugin>> {
    let configured = settings
        .plugins
        .iter()
        .filter(|plugin| plugin.kind == Kind::Benchmark)
        .cloned();
    let is_replaced = settings
        .plugins
        .iter()
        .any(|plugin| plugin.name == BUILT_IN_BENCHMARK);
    // Under another root it would measure the wrong machine.
    let built_in =
        (settings.root == Path::new("/") && !is_replaced).then(|| Arc::new(built_in(settings)));
    configured
        .chain(built_in)
        .filter(|_| settings.benchmarks != Some(false))
        .collect()
}

/// The time until a plug-in is due. `jitter`, from 0 to 1, keeps a cluster from measuring in step.
fn wait(plugin: &Plugin, runs: Option<Runs>, now_s: f64, jitter: f64) -> Duration {
    let Some(runs) = runs else {
        return Duration::ZERO;
    };
    let every = if runs.count < FIRST_RUNS.0 {
        plugin.every.min(FIRST_RUNS.1)
    } else {
        plugin.every
    };
    // A run that lies in the future was dated by a wrong clock.
    let since =
        Duration::try_from_secs_f64((now_s - runs.last_unix_s).abs()).unwrap_or(Duration::MAX);
    every.mul_f64(0.9 + jitter / 5.0).saturating_sub(since)
}

async fn has_batch_daemon(sampler: &Sampler) -> bool {
    let pids = sampler
        .own_sample(Section::Pids.into())
        .await
        .proc
        .and_then(|proc| proc.pids)
        .unwrap_or_default();
    let is_running = pids.processes.iter().any(|process| {
        process
            .name
            .as_deref()
            .is_some_and(|name| BATCH_DAEMONS.contains(&name))
    });
    // Where their processes cannot be seen, having the program counts.
    let is_blind = pids.restricted == Some(true) || pids.processes.is_empty();
    is_running
        || is_blind
            && [
                "usr/sbin/slurmd",
                "opt/pbs/sbin/pbs_mom",
                "usr/sbin/pbs_mom",
            ]
            .iter()
            .any(|path| sampler.settings().root.join(path).exists())
}

/// Runs each benchmark when it is due, one at a time.
pub(crate) async fn keep(sampler: &Sampler) -> Infallible {
    let (activity, jitter) = (sampler.benchmarks(), fastrand::f64());
    // For each plug-in that gave nothing: how often in a row, and when to try again.
    let mut setbacks = HashMap::<String, (u32, Instant)>::new();
    let mut has_yielded = false;
    loop {
        let settings = sampler.settings();
        let plugins = plugins(&settings);
        lock(&activity.state)
            .troubles
            .retain(|name, _| plugins.iter().any(|plugin| plugin.name == *name));
        if plugins.is_empty() {
            activity.replan.notified().await;
            continue;
        }
        let capability = sampler.own_capability().await;
        let (hardware, mut histories) = (Hardware::of(&capability), sampler.histories());
        histories.push(lock(&activity.state).unsaved.clone());
        let due = |plugin: Arc<Plugin>| {
            let runs = histories
                .iter()
                .filter_map(|history| history.runs(&hardware, &plugin.name))
                .max_by(|a, b| a.last_unix_s.total_cmp(&b.last_unix_s));
            let retry = setbacks
                .get(&plugin.name)
                .map_or(Duration::ZERO, |(_, at)| *at - Instant::now());
            (wait(&plugin, runs, unix_s(), jitter).max(retry), plugin)
        };
        let Some((pause, plugin)) = plugins.into_iter().map(due).min_by_key(|(pause, _)| *pause)
        else {
            continue;
        };
        if !pause.is_zero() {
            if tokio::time::timeout(pause, activity.replan.notified())
                .await
                .is_ok()
            {
                setbacks.clear();
            }
            continue;
        }
        if settings.benchmarks.is_none() && has_batch_daemon(sampler).await {
            if !std::mem::replace(&mut has_yielded, true) {
                tracing::info!(
                    "a batch system runs here, so benchmarks are off; `rollcall bench` in its health check takes their place"
                );
            }
            let _ =
                tokio::time::timeout(settings.benchmark_every, activity.replan.notified()).await;
            continue;
        }
        let benchmarker = Benchmarker {
            settings,
            capability,
            activity: Arc::clone(&activity),
            is_polite: true,
        };
        let longest = benchmarker.attempt(&plugin).await;
        sampler.reread_histories();
        let count = setbacks
            .remove(&plugin.name)
            .map_or(1, |(count, _)| count + 1);
        let (count, pause) = match longest {
            Some(longest) => (count, retry_delay(plugin.every, count).min(longest)),
            // Even if what was stored cannot be read back.
            None => (0, plugin.every.min(FIRST_RUNS.1) / 2),
        };
        setbacks.insert(plugin.name.clone(), (count, Instant::now() + pause));
    }
}

impl Benchmarker {
    /// Runs and stores. If that is to be tried again, gives the longest pause.
    async fn attempt(&self, plugin: &Arc<Plugin>) -> Option<Duration> {
        let leash = Arc::clone(&lock(&self.activity.state).leash);
        let (outcome, gone) = self.run_plugin(Arc::clone(plugin)).await;
        let retry = match outcome {
            _ if leash.is_cut() => Some(Duration::ZERO),
            Ok(Measurement {
                disturbance: Some(_),
                ..
            })
            | Err(BenchmarkError::Busy(_)) => {
                tracing::debug!("the benchmark {} waits for an idle node", plugin.name);
                Some(BUSY_RETRY)
            }
            Ok(Measurement {
                results, complaint, ..
            }) => {
                let (this, plugin) = (self.clone(), Arc::clone(plugin));
                let store = move || {
                    let refusal = Store::of(&this.settings)
                        .update(|history| {
                            this.add(history, &plugin, &results, complaint.as_deref())
                        })
                        .err();
                    refusal.iter().for_each(|_| {
                        this.add(
                            &mut lock(&this.activity.state).unsaved,
                            &plugin,
                            &results,
                            None,
                        )
                    });
                    tracing::info!("the benchmark {} has run", plugin.name);
                    this.note(
                        &plugin,
                        refusal
                            .map(|error| format!("its results are not stored: {error}"))
                            .or(complaint),
                    );
                };
                let _ = tokio::task::spawn_blocking(store).await;
                None
            }
            Err(BenchmarkError::Failed(reason)) => {
                self.note(plugin, Some(reason));
                Some(Duration::MAX)
            }
        };
        let _ = gone.await;
        retry
    }

    fn note(&self, plugin: &Plugin, trouble: Option<String>) {
        let mut state = lock(&self.activity.state);
        state.changes += 1;
        let had_none = state.troubles.remove(&plugin.name).is_none();
        trouble.iter().filter(|_| had_none).for_each(|reason| {
            tracing::warn!("the benchmark {}: {}", plugin.name, printable(reason))
        });
        state
            .troubles
            .extend(trouble.map(|reason| (plugin.name.clone(), Failure::new(reason))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_runs_come_soon_and_later_ones_daily_with_jitter() {
        let plugin = Plugin::new("x", Kind::Benchmark, Vec::new());
        let minutes = |count, jitter| {
            (wait(
                &plugin,
                Some(Runs {
                    count,
                    last_unix_s: 0.0,
                }),
                0.0,
                jitter,
            )
            .as_secs_f64()
                / 60.0)
                .round()
        };
        assert_eq!(
            [minutes(2, 0.5), minutes(3, 0.0), minutes(3, 1.0)],
            [10.0, 1296.0, 1584.0]
        );
        assert!(
            wait(&plugin, None, 0.0, 0.5).is_zero()
                && wait(
                    &plugin,
                    Some(Runs {
                        count: 9,
                        last_unix_s: 1e9
                    }),
                    0.0,
                    0.5
                )
                .is_zero()
        );
    }
}
