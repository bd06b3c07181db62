//! Carries out a user's plan on this machine.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollcall_schemas::model::{Benchmark, Unavailable};

use super::executor::{
    Executor, MeasureError, Measurement, NotMeasured, built_in_plugin, configured_plugins,
};
use super::plan::{Plan, PlanError};
use crate::answer::Sampler;
use crate::config::Settings;
use crate::config::plugin::Plugin;
use crate::plugin_host::store::HistoryError;

/// Runs the benchmarks of a [`Plan`] on this machine, and stores their results.
pub struct Benchmarker {
    plan: Plan,
    executor: Executor,
    /// The program that runs a built-in suite, without the suite's name.
    suite_runner: Plugin,
    /// The benchmarks of the config that the plan asks for.
    plugins: Vec<Arc<Plugin>>,
}

/// One run of one benchmark, from [`Benchmarker::steps`].
#[derive(Debug, Clone)]
pub struct Step {
    plugin: Arc<Plugin>,
    is_built_in: bool,
}

impl Step {
    /// The name of the suite, or of the config's benchmark.
    pub fn name(&self) -> &str {
        &self.plugin.name
    }
}

/// What came of a [`Step`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The figures that were measured, whether or not they were stored.
    pub results: Vec<Benchmark>,
    /// The file in which they were stored.
    pub stored_in: Option<PathBuf>,
    /// What went wrong.
    pub problems: Vec<Problem>,
    /// Whether a built-in suite gave no figure for the whole node, because this process may use
    /// fewer cores than the node offers.
    pub was_confined: bool,
}

/// Something that went wrong in a [`Step`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The benchmark gave no figures. A wrong result shows in [`Unavailable::fault`].
    #[error("{0}")]
    Failed(Unavailable),
    /// The benchmark gave figures, but not all. A wrong result shows in [`Unavailable::fault`].
    #[error("{}", .0.reason.as_deref().unwrap_or_default())]
    Incomplete(Unavailable),
    /// Under [`Plan::if_idle`], the benchmark did not start or was stopped, since the node has
    /// other work. Further steps are likely to end the same way.
    #[error("the node is not idle: {}", other_work(*other_cpus, *is_claimed))]
    #[non_exhaustive]
    Busy {
        /// The CPUs' worth of that work. It is 0 if the work showed only by its claim.
        other_cpus: f64,
        /// Whether the work showed by a job's claim on the node.
        is_claimed: bool,
    },
    /// Other work spoilt the figures, so they were not stored. [`Plan::force`] stores them.
    #[error(
        "{benchmark} is not stored, since other work used {other_cpus:.1} CPUs beside it; \
         --force stores it"
    )]
    #[non_exhaustive]
    Disturbed {
        /// The benchmark's name.
        benchmark: String,
        /// The CPUs' worth of that work.
        other_cpus: f64,
    },
    /// The figures could not be stored.
    #[error("{benchmark} is not stored: {cause}")]
    #[non_exhaustive]
    NotStored {
        /// The benchmark's name.
        benchmark: String,
        /// What kept them from being stored.
        cause: HistoryError,
    },
}

fn other_work(other_cpus: f64, is_claimed: bool) -> String {
    if is_claimed {
        "a job holds a claim on it".into()
    } else {
        format!("other work used {other_cpus:.1} CPUs")
    }
}

impl Benchmarker {
    /// Reads the daemon's config, and finds out which hardware the results will belong to.
    ///
    /// The built-in suites are run by the program `rollcall-bench`, which must lie beside this
    /// program or on PATH, unless [`Benchmarker::suite_command`] names another.
    pub async fn new(plan: Plan) -> Result<Self, PlanError> {
        let mut settings = Settings::load(plan.config.as_deref(), Path::new("/"))?;
        if plan.state_dir.is_some() {
            settings.state_dir.clone_from(&plan.state_dir);
        }
        let plugins = chosen_plugins(&plan, &settings)?;
        let suite_runner = built_in_plugin(&settings);

        let sampler = Sampler::new(settings);
        let executor = Executor {
            capability: sampler.own_capability().await,
            settings: sampler.settings(),
            activity: Arc::default(),
            yields: plan.if_idle,
        };
        Ok(Self {
            plan,
            executor,
            suite_runner,
            plugins,
        })
    }

    /// Has the built-in suites run by another program that behaves as `rollcall-bench` does. The
    /// suite's name follows `arguments`.
    pub fn suite_command(mut self, program: &Path, arguments: &[&str]) -> Self {
        let mut command = vec![program.to_string_lossy().into_owned()];
        command.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self.suite_runner.command = command;
        self.suite_runner.is_ours = false;
        self
    }

    /// The steps of the plan, in order. Each benchmark runs once before any runs again.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step> + use<> {
        let mut round = Vec::new();
        for suite in &self.plan.suites {
            round.push(Step {
                plugin: Arc::new(self.suite_plugin(suite)),
                is_built_in: true,
            });
        }
        for plugin in &self.plugins {
            round.push(Step {
                plugin: Arc::clone(plugin),
                is_built_in: false,
            });
        }
        let total = round.len() * self.plan.runs as usize;
        (0..total).map(move |index| round[index % round.len()].clone())
    }

    fn suite_plugin(&self, suite: &str) -> Plugin {
        let mut plugin = self.suite_runner.clone();
        plugin.name = suite.to_owned();
        plugin.command.push(suite.to_owned());
        if let Some(directory) = &self.plan.scratch {
            let flag = format!("--scratch={}", directory.display());
            plugin.command.push(flag);
        }
        plugin
    }

    /// Runs one step, and stores its results.
    pub async fn run(&self, step: &Step) -> Outcome {
        let mut started = self.executor.start(Arc::clone(&step.plugin));
        let problem = match started.outcome().await {
            Ok(measurement) => return self.keep(step, measurement).await,
            Err(NotMeasured::Busy { other_cpus }) => Problem::Busy {
                other_cpus,
                is_claimed: false,
            },
            Err(NotMeasured::Claimed) => Problem::Busy {
                other_cpus: 0.0,
                is_claimed: true,
            },
            Err(NotMeasured::Failed(error)) => {
                self.store_if_wrong_result(step, &error).await;
                Problem::Failed(error.to_gap(step.name()))
            }
        };
        Outcome {
            problems: vec![problem],
            ..Outcome::default()
        }
    }

    async fn keep(&self, step: &Step, measurement: Measurement) -> Outcome {
        let Measurement {
            results,
            complaint,
            disturbing_cpus,
        } = measurement;
        let benchmark = step.name().to_owned();
        let mut outcome = Outcome::default();

        if let Some(other_cpus) = disturbing_cpus
            && !self.plan.force
        {
            outcome.problems.push(Problem::Disturbed {
                benchmark,
                other_cpus,
            });
        } else {
            let executor = &self.executor;
            let entry = executor.entry(&step.plugin, &results, complaint.as_ref());
            match executor.store(entry).await {
                Ok(path) => outcome.stored_in = Some(path),
                Err(cause) => {
                    let problem = Problem::NotStored { benchmark, cause };
                    outcome.problems.push(problem);
                }
            }
        }

        if let Some(complaint) = complaint {
            let gap = complaint.to_gap(step.name());
            outcome.problems.push(Problem::Incomplete(gap));
        }
        outcome.was_confined = step.is_built_in && !results.iter().any(is_of_whole_node);
        outcome.results = results;
        outcome
    }

    /// The doctor must learn of a wrong result even if nobody reads the outcome, as in a batch
    /// system's health check.
    async fn store_if_wrong_result(&self, step: &Step, error: &MeasureError) {
        if let MeasureError::Plugin(error) = error
            && error.is_wrong_result()
        {
            let entry = self.executor.entry(&step.plugin, &[], Some(error));
            let _ = self.executor.store(entry).await;
        }
    }
}

impl fmt::Debug for Benchmarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Benchmarker")
            .field("plan", &self.plan)
            .finish_non_exhaustive()
    }
}

fn chosen_plugins(plan: &Plan, settings: &Settings) -> Result<Vec<Arc<Plugin>>, PlanError> {
    let configured = configured_plugins(settings);
    let Some(names) = &plan.plugins else {
        return Ok(configured);
    };

    let mut chosen = Vec::new();
    for name in names {
        let Some(plugin) = configured.iter().find(|plugin| plugin.name == *name) else {
            let known = configured.iter().map(|plugin| plugin.name.clone());
            return Err(PlanError::UnknownPlugin {
                name: name.clone(),
                known: known.collect(),
            });
        };
        chosen.push(Arc::clone(plugin));
    }
    Ok(chosen)
}

fn is_of_whole_node(result: &Benchmark) -> bool {
    let name = result.name.as_deref().unwrap_or_default();
    name.ends_with(".node")
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Fault;

    use super::*;
    use crate::fixture::Tree;

    /// A plan for the suites `a` and `b`, with an empty config and a state directory in `tree`.
    fn plan(tree: &Tree) -> Plan {
        tree.write("config", "");
        Plan {
            suites: vec!["a".into(), "b".into()],
            force: true,
            config: Some(tree.root().join("config")),
            state_dir: Some(tree.root().join("state")),
            ..Plan::default()
        }
    }

    /// Runs the plan's first step, with a shell script in the place of `rollcall-bench`.
    async fn run_first_step(plan: &Plan, script: &str) -> Outcome {
        let benchmarker = Benchmarker::new(plan.clone()).await.unwrap();
        let benchmarker = benchmarker.suite_command("sh".as_ref(), &["-c", script]);
        let step = benchmarker.steps().next().unwrap();
        benchmarker.run(&step).await
    }

    /// The faults that a daemon with the plan's state directory reports.
    async fn reported_faults(plan: &Plan) -> Vec<Fault> {
        let settings = Settings {
            state_dir: plan.state_dir.clone(),
            ..Settings::default()
        };
        let sampler = Sampler::new(settings);
        let capability = sampler.own_capability().await;
        let gaps = capability.unavailable.iter();
        gaps.filter_map(|gap| gap.fault).collect()
    }

    #[tokio::test]
    async fn each_benchmark_runs_once_before_any_runs_again() {
        let tree = Tree::new(&[]);
        let mut plan = plan(&tree);
        plan.runs = 2;
        let steps = Benchmarker::new(plan).await.unwrap().steps();
        let names: Vec<_> = steps.map(|step| step.name().to_owned()).collect();
        assert_eq!(names, ["a", "b", "a", "b"]);
    }

    #[tokio::test]
    async fn a_wrong_result_reaches_the_caller_and_the_daemon_as_a_fault_until_a_sound_run() {
        let tree = Tree::new(&[]);
        let plan = plan(&tree);

        let outcome = run_first_step(&plan, "echo wrong result >&2; exit 1").await;
        let [Problem::Failed(gap)] = &outcome.problems[..] else {
            panic!("{outcome:?}");
        };
        assert_eq!(gap.fault, Some(Fault::WrongResult));
        assert_eq!(reported_faults(&plan).await, [Fault::WrongResult]);

        let outcome = run_first_step(&plan, "echo a.core=1").await;
        assert!(outcome.problems.is_empty(), "{outcome:?}");
        assert!(outcome.stored_in.is_some());
        assert!(outcome.was_confined);
        assert_eq!(reported_faults(&plan).await, []);
    }
}
