//! Carries out a user's plan on this machine.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rollcall_plugins::benchmark::gpu;
use rollcall_schemas::model::{Benchmark, Unavailable, UnavailableCode};

use super::cards::{CardList, CardTaken, CardWatch};
use super::executor::{Executor, MeasureError, Measurement, NotMeasured};
use super::outcome::{Outcome, Problem};
use super::plan::{Plan, PlanError};
use super::workload::{Workload, built_in_plugin, configured_plugins};
use crate::answer::Sampler;
use crate::config::Settings;
use crate::config::plugin::Plugin;

/// Runs the benchmarks of a [`Plan`] on this machine, and stores their results.
pub struct Benchmarker {
    plan: Plan,
    executor: Executor,
    /// The program that runs a built-in suite, without the suite's name.
    suite_runner: Plugin,
    /// The benchmarks of the config that the plan asks for.
    plugins: Vec<Arc<Plugin>>,
    /// The machine's GPUs, if the plan asks for them.
    gpus: CardList,
}

/// One run of one benchmark, from [`Benchmarker::steps`].
#[derive(Debug, Clone)]
pub struct Step(Task);

#[derive(Debug, Clone)]
enum Task {
    /// A built-in suite that measures the processors, the memory or a disk.
    Suite(Workload),
    /// A benchmark of the config, or that of one GPU.
    Other(Workload),
    /// Says why there are no GPUs to measure, or not all.
    TellOfMissingGpus(String),
}

impl Step {
    /// The name of the suite, of the config's benchmark, or of a GPU's benchmark, such as `gpu0`.
    pub fn name(&self) -> &str {
        match &self.0 {
            Task::Suite(workload) | Task::Other(workload) => workload.name(),
            Task::TellOfMissingGpus(_) => gpu::SUITE,
        }
    }
}

impl Benchmarker {
    /// Reads the daemon's config, and finds out which hardware the results will belong to. That
    /// includes the GPUs, whose driver may take seconds to answer.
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

        let cards = Arc::new(CardWatch::new(&settings));
        let gpus = if settings.gpus && plan.has_gpus() {
            cards.list().await
        } else {
            CardList::default()
        };

        let sampler = Sampler::new(settings);
        let executor = Executor {
            capability: sampler.own_capability().await,
            settings: sampler.settings(),
            activity: Arc::default(),
            cards,
            yields: plan.if_idle,
        };
        Ok(Self {
            plan,
            executor,
            suite_runner,
            plugins,
            gpus,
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
            if suite == gpu::SUITE {
                round.extend(self.gpu_steps());
            } else {
                let plugin = Arc::new(self.suite_plugin(suite));
                round.push(Step(Task::Suite(Workload::on_machine(plugin))));
            }
        }
        for plugin in &self.plugins {
            round.push(Step(Task::Other(Workload::on_machine(Arc::clone(plugin)))));
        }
        let total = round.len() * self.plan.runs as usize;
        (0..total).map(move |index| round[index % round.len()].clone())
    }

    fn gpu_steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        if let Some(trouble) = &self.gpus.trouble {
            steps.push(Step(Task::TellOfMissingGpus(trouble.clone())));
        } else if self.gpus.cards.is_empty() && self.plan.insists_on_gpus() {
            let reason = "no GPU is found that a job could get";
            steps.push(Step(Task::TellOfMissingGpus(reason.into())));
        }
        for card in &self.gpus.cards {
            steps.push(Step(Task::Other(Workload::on_card(
                card,
                &self.suite_runner,
            ))));
        }
        steps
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
        let result = match &step.0 {
            Task::Suite(workload) | Task::Other(workload) => self.measure(workload).await,
            Task::TellOfMissingGpus(reason) => Err(self.unmeasurable(step.name(), reason.clone())),
        };
        match result {
            Ok(mut outcome) => {
                let is_suite = matches!(step.0, Task::Suite(_));
                outcome.was_confined = is_suite && !outcome.results.iter().any(is_of_whole_node);
                outcome
            }
            Err(problem) => Outcome {
                problems: vec![problem],
                ..Outcome::default()
            },
        }
    }

    async fn measure(&self, workload: &Workload) -> Result<Outcome, Problem> {
        if let Some(card) = &workload.card
            && self.plan.claimed_gpus.iter().any(|id| id == card.uuid())
        {
            return Err(Problem::GpuBusy {
                benchmark: workload.name().into(),
                reason: CardTaken::Claimed.to_string(),
            });
        }
        let mut started = self.executor.start(workload.clone());
        Err(match started.outcome().await {
            Ok(measurement) => return Ok(self.keep(workload, measurement).await),
            Err(NotMeasured::Busy { other_cpus }) => Problem::Busy {
                other_cpus,
                is_claimed: false,
            },
            Err(NotMeasured::Claimed) => Problem::Busy {
                other_cpus: 0.0,
                is_claimed: true,
            },
            Err(NotMeasured::CardTaken(reason)) => Problem::GpuBusy {
                benchmark: workload.name().into(),
                reason: reason.to_string(),
            },
            Err(NotMeasured::Unreachable(reason)) => self.unmeasurable(workload.name(), reason),
            Err(NotMeasured::Failed(error)) => {
                self.store_if_wrong_result(workload, &error).await;
                Problem::Failed(error.to_gap(workload.name()))
            }
        })
    }

    fn unmeasurable(&self, benchmark: &str, reason: String) -> Problem {
        if self.plan.insists_on_gpus() {
            return Problem::Failed(Unavailable::new(benchmark, UnavailableCode::Failed, reason));
        }
        Problem::GpuSkipped {
            benchmark: benchmark.into(),
            reason,
        }
    }

    async fn keep(&self, workload: &Workload, measurement: Measurement) -> Outcome {
        let Measurement {
            results,
            complaint,
            disturbing_cpus,
        } = measurement;
        let benchmark = workload.name().to_owned();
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
            let entry = executor.entry(workload, &results, complaint.as_ref());
            match executor.store(entry).await {
                Ok(path) => outcome.stored_in = Some(path),
                Err(cause) => {
                    let problem = Problem::NotStored { benchmark, cause };
                    outcome.problems.push(problem);
                }
            }
        }

        if let Some(complaint) = complaint {
            let gap = complaint.to_gap(workload.name());
            outcome.problems.push(Problem::Incomplete(gap));
        }
        outcome.results = results;
        // Each card has figures of the same names, which must be told apart in one list.
        if let Some(card) = &workload.card {
            for result in &mut outcome.results {
                result.name = result
                    .name
                    .take()
                    .map(|name| format!("{}.{name}", card.name));
            }
        }
        outcome
    }

    /// The doctor must learn of a wrong result even if nobody reads the outcome, as in a batch
    /// system's health check.
    async fn store_if_wrong_result(&self, workload: &Workload, error: &MeasureError) {
        if let MeasureError::Plugin(error) = error
            && error.is_wrong_result()
        {
            let entry = self.executor.entry(workload, &[], Some(error));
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
