//! One run of a plug-in, and how its exit and its output are read.

use std::sync::Arc;

use rollcall_plugins::{Exit, ExitError};
use rollcall_schemas::model::CheckState;

use super::child::{ChildLimits, OnTick, Runner};
use super::error::{OutputError, PluginError};
use super::values::{Values, Verdict};
use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};
use crate::config::trust;

const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The words by which a plug-in says that its check of its own result failed.
const WRONG_RESULT: &str = "wrong result";

/// Runs a check, a probe or a benchmark to its end, and reads what it said. This blocks.
pub(crate) fn run(
    plugin: &Plugin,
    runner: &mut Runner,
    on_tick: OnTick<'_>,
) -> Result<Values, PluginError> {
    check_trust(plugin)?;
    let limits = ChildLimits {
        timeout: plugin.timeout,
        output_bytes: MAX_OUTPUT_BYTES,
    };
    let finished = runner.run(&plugin.command, limits, on_tick)?;
    let mut values = read_exit(plugin, &finished.exit).map_err(recognise_wrong_result)?;
    values.complaint = values.complaint.map(recognise_wrong_result);
    if finished.left_a_process {
        values.complain(PluginError::LeftProcess);
    }
    Ok(values)
}

/// Checks the plug-in's program before a run, since it may have been replaced after the last.
pub(super) fn check_trust(plugin: &Plugin) -> Result<(), PluginError> {
    if plugin.is_ours {
        return Ok(());
    }
    trust::check_program(&plugin.command[0])
        .map_err(|error| PluginError::Untrusted(Arc::new(error)))
}

fn read_exit(plugin: &Plugin, exit: &Exit) -> Result<Values, PluginError> {
    if plugin.kind == Kind::Check {
        return Ok(Values {
            verdict: Some(verdict(plugin, exit)),
            ..Values::default()
        });
    }
    if let Some(label) = &plugin.label {
        return Ok(Values::label_if(exit.code == 0, label));
    }
    if exit.code == 0 {
        return Values::parse(&exit.stdout, plugin.kind);
    }

    let error = PluginError::Exited(exit_error(exit));
    // Each built-in suite checks itself, so one that fails does not spoil the others' figures.
    if plugin.kind == Kind::Benchmark
        && plugin.name == BUILT_IN_BENCHMARK
        && let Ok(mut values) = Values::parse(&exit.stdout, plugin.kind)
    {
        values.complaint = Some(error);
        return Ok(values);
    }
    Err(error)
}

/// A failure is explained by the first line of standard error, unless a later line tells of a wrong
/// result. A suite that lacks memory must not hide the next suite's wrong sum.
fn exit_error(exit: &Exit) -> ExitError {
    match exit.stderr.lines().find(|line| line.contains(WRONG_RESULT)) {
        Some(line) => ExitError::new(exit.code, line.trim()),
        None => exit.to_error(),
    }
}

/// Reads a check's exit code as Nagios does.
fn verdict(plugin: &Plugin, exit: &Exit) -> Verdict {
    let state = match exit.code {
        0 => CheckState::Ok,
        1 if plugin.warning_fails => CheckState::Failed,
        1 => CheckState::Warning,
        2 => CheckState::Failed,
        _ => CheckState::Unknown,
    };

    // After a bar, a Nagios plug-in prints figures for graphs.
    let first_line = exit.first_line();
    let message = first_line.split('|').next().unwrap_or_default().trim();
    let reason = if !message.is_empty() {
        Some(message.to_owned())
    } else if state != CheckState::Ok {
        Some(exit.to_error().to_string())
    } else {
        None
    };
    Verdict { state, reason }
}

/// This is where the words of a wrong result become a type. The message keeps the words, because
/// the first release's doctor knows a wrong result only by them.
fn recognise_wrong_result(error: PluginError) -> PluginError {
    let quoted = match &error {
        PluginError::Exited(exit) => &exit.message,
        PluginError::BadOutput(OutputError::BadLine { excerpt, .. }) => excerpt,
        _ => return error,
    };
    if quoted.contains(WRONG_RESULT) {
        PluginError::WrongResult(Box::new(error))
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use rollcall_plugins::benchmark::BenchError;
    use rollcall_schemas::model::{Fault, UnavailableCode};

    use super::*;
    use crate::plugin_host::child::let_run;

    fn run_benchmark(name: &str, script: &str) -> Result<Values, PluginError> {
        let command = ["sh", "-c", script].map(String::from).into();
        let mut plugin = Plugin::new(name, Kind::Benchmark, command);
        plugin.is_ours = true;
        run(&plugin, &mut Runner::default(), &mut let_run)
    }

    #[test]
    fn a_wrong_result_is_a_fault_and_keeps_the_code_and_the_words_that_older_programs_go_by() {
        let error = run_benchmark("b", "echo wrong result: 3 >&2; exit 1").unwrap_err();
        let gap = error.to_gap("b");
        assert_eq!(gap.fault, Some(Fault::WrongResult));
        assert_eq!(gap.code, Some(UnavailableCode::Failed));
        assert_eq!(
            gap.reason.unwrap(),
            "it exited with code 1: wrong result: 3"
        );
    }

    #[test]
    fn a_wrong_result_counts_even_if_the_exit_code_is_0() {
        let values = run_benchmark("b", "echo x=1; echo wrong result").unwrap();
        assert!(values.complaint.unwrap().is_wrong_result());
    }

    #[test]
    fn an_earlier_message_does_not_hide_a_wrong_result() {
        let script = "echo triad: no memory >&2; echo solve: wrong result >&2; exit 1";
        let error = run_benchmark(BUILT_IN_BENCHMARK, script).unwrap_err();
        assert!(error.is_wrong_result());
        assert_eq!(
            error.to_string(),
            "it exited with code 1: solve: wrong result"
        );
    }

    #[test]
    fn any_other_failure_is_no_fault() {
        let error = run_benchmark("b", "echo no licence >&2; exit 1").unwrap_err();
        assert_eq!(error.to_gap("b").fault, None);
    }

    #[test]
    fn a_built_in_suites_wrong_result_is_recognised_and_spares_the_other_figures() {
        let message = BenchError::WrongResult("a sum is off");
        let script = format!("echo triad.core=9 GB/s; echo 'flops: {message}' >&2; exit 1");
        let values = run_benchmark(BUILT_IN_BENCHMARK, &script).unwrap();
        assert_eq!(values.benchmarks.len(), 1);
        assert!(values.complaint.unwrap().is_wrong_result());
    }
}
