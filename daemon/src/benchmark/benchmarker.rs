//! Runs one benchmark, watches the node's other load meanwhile, and stores the results.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Benchmark, Capability};
use rollcall_support::lock;
use tokio::sync::oneshot;

use super::load::Load;
use crate::answer::Sampler;
use crate::config::Settings;
use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};
use crate::plugin_host::activity::{Activity, Running};
use crate::plugin_host::child::{Failure, Runner, TICK};
use crate::plugin_host::history::{Hardware, History, unix_s};
use crate::plugin_host::run::run;
use crate::plugin_host::store::{Store, StoreError};

/// How long a node must be idle before a benchmark starts.
const QUIET: Duration = Duration::from_secs(1);

/// `rollcall-bench` beside this program, or on PATH.
pub(super) fn built_in(settings: &Settings) -> Plugin {
    let beside = std::env::current_exe()
        .map(|own| own.with_file_name(BUILT_IN_BENCHMARK))
        .ok()
        .filter(|path| path.exists());
    let program = beside
        .as_deref()
        .and_then(Path::to_str)
        .unwrap_or(BUILT_IN_BENCHMARK);
    Plugin {
        every: settings.benchmark_every,
        is_ours: beside.is_some(),
        ..Plugin::new(BUILT_IN_BENCHMARK, Kind::Benchmark, vec![program.into()])
    }
}

/// Why a benchmark gave nothing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum BenchmarkError {
    /// The node had other work, of about so many CPUs.
    #[error("the node is not idle: other work used {0:.1} CPUs")]
    Busy(f64),
    /// The program did not deliver.
    #[error("{0}")]
    Failed(String),
}

/// A benchmark that has run to its end.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Measurement {
    /// What it measured.
    pub results: Vec<Benchmark>,
    /// What it could not.
    pub complaint: Option<String>,
    /// The CPUs' worth of other work beside it, if that was enough to spoil the results.
    pub disturbance: Option<f64>,
}

/// Runs benchmarks on this machine, and stores their results where its daemon finds them.
#[derive(Clone)]
pub struct Benchmarker {
    pub(super) settings: Arc<Settings>,
    pub(super) capability: Arc<Capability>,
    pub(super) activity: Arc<Activity>,
    pub(super) is_polite: bool,
}

impl Benchmarker {
    /// One that runs at once, at the caller's priority.
    pub async fn new(settings: Settings) -> Self {
        let sampler = Sampler::new(settings);
        let capability = sampler.own_capability().await;
        Self {
            settings: sampler.settings(),
            capability,
            activity: Arc::default(),
            is_polite: false,
        }
    }

    /// Makes it behave as the daemon does: start only on an idle node, run at the lowest priority, and stop when
    /// work arrives.
    pub fn polite(self, is_polite: bool) -> Self {
        Self { is_polite, ..self }
    }

    /// Runs a program that prints what a benchmark plug-in does.
    pub async fn run(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> Result<Measurement, BenchmarkError> {
        let command = [&program]
            .into_iter()
            .chain(arguments)
            .map(|word| (*word).to_owned())
            .collect();
        self.run_plugin(Arc::new(Plugin::new(program, Kind::Benchmark, command)))
            .await
            .0
    }

    /// The names of the benchmarks in the config.
    pub fn configured(&self) -> Vec<String> {
        self.settings
            .plugins
            .iter()
            .filter(|plugin| plugin.kind == Kind::Benchmark)
            .map(|plugin| plugin.name.clone())
            .collect()
    }

    fn named(&self, name: &str) -> Option<&Arc<Plugin>> {
        self.settings
            .plugins
            .iter()
            .find(|plugin| plugin.name == name && plugin.kind == Kind::Benchmark)
    }

    /// Runs one of those.
    pub async fn run_configured(&self, name: &str) -> Result<Measurement, BenchmarkError> {
        let plugin = self
            .named(name)
            .ok_or_else(|| BenchmarkError::Failed(format!("the config has no benchmark {name}")))?;
        self.run_plugin(Arc::clone(plugin)).await.0
    }

    /// Adds a run of the benchmark `name` to this host's history, and says where that lies. A complaint of a
    /// wrong result is kept until its next sound run. It blocks.
    pub fn store(
        &self,
        name: &str,
        results: &[Benchmark],
        complaint: Option<&str>,
    ) -> Result<PathBuf, StoreError> {
        let built_in = Plugin {
            name: name.into(),
            ..built_in(&self.settings)
        };
        let plugin = self.named(name).map_or(&built_in, |plugin| plugin);
        Store::of(&self.settings)
            .update(|history| self.add(history, plugin, results, complaint))
            .map(PathBuf::from)
    }

    pub(super) fn add(
        &self,
        history: &mut History,
        plugin: &Plugin,
        results: &[Benchmark],
        complaint: Option<&str>,
    ) {
        history.add(
            &Hardware::of(&self.capability),
            &plugin.name,
            plugin.lifetime(),
            results,
            unix_s(),
        );
        history.set_fault(&plugin.name, complaint);
    }

    /// Also gives what ends when the child is gone.
    pub(super) async fn run_plugin(
        &self,
        plugin: Arc<Plugin>,
    ) -> (Result<Measurement, BenchmarkError>, oneshot::Receiver<()>) {
        let ((send, outcome), (alive, gone), this) =
            (oneshot::channel(), oneshot::channel(), self.clone());
        let leash = Arc::clone(&lock(&self.activity.state).leash);
        let _ = crate::helper_threads::spawn(
            "benchmark",
            Box::new(move || {
                let mut runner = Runner::new(leash);
                let _ = send.send(this.measure(&plugin, &mut runner));
                this.activity.set_running(None);
                drop((runner, alive));
            }),
        );
        (
            outcome.await.unwrap_or_else(|_| {
                Err(BenchmarkError::Failed("no thread could be started".into()))
            }),
            gone,
        )
    }

    fn measure(&self, plugin: &Plugin, runner: &mut Runner) -> Result<Measurement, BenchmarkError> {
        let failed = |failure: Failure| BenchmarkError::Failed(failure.reason);
        let cores = self.capability.usable_cores();
        // The background noise of a node grows with its size.
        let noise = f64::from(cores.unwrap_or(1)) / 400.0;
        let (real_work, disturbing) = (0.35 + noise, 0.2 + noise);
        if self.is_polite {
            let mut load = Load::new(&self.settings.root);
            load.look(None).map_err(failed)?;
            std::thread::sleep(QUIET);
            if let others = load.look(None).map_err(failed)?
                && others > disturbing
            {
                return Err(BenchmarkError::Busy(others));
            }
        }
        runner.is_humble = self.is_polite;
        runner
            .environment
            .extend(cores.map(|cores| ("ROLLCALL_USABLE_CORES", cores.to_string())));
        let (mut load, mut arrived, mut next_look) = (
            Load::new(&self.settings.root),
            None,
            std::time::Instant::now(),
        );
        self.activity.set_running(Some(Running {
            others_cpus: 0.0,
            own_bytes: 0,
        }));
        let values = run(plugin, runner, &mut |pid| {
            if std::time::Instant::now() < next_look {
                return Ok(());
            }
            next_look =
                std::time::Instant::now() + if self.is_polite { TICK / 2 } else { TICK * 8 };
            let others_cpus = load.look(Some(pid))?;
            self.activity.set_running(Some(Running {
                others_cpus,
                own_bytes: load.own.rss_bytes,
            }));
            arrived = Some(others_cpus).filter(|cpus| self.is_polite && *cpus > real_work);
            arrived.map_or(Ok(()), |_| Err(Failure::new("work arrived")))
        });
        let values = values
            .map_err(|failure| arrived.map_or_else(|| failed(failure), BenchmarkError::Busy))?;
        let disturbance = Some(load.overall()).filter(|cpus| *cpus > disturbing);
        Ok(Measurement {
            results: values.benchmarks,
            complaint: values.complaint,
            disturbance,
        })
    }
}
