//! One run of a plug-in, and how its exit and its output are read.

use rollcall_schemas::model::CheckState;

use super::child::{Exit, Failure, Runner, Watch};
use super::gpu;
use super::values::Values;
use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};
use crate::config::trust;

const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub(crate) fn run(
    plugin: &Plugin,
    runner: &mut Runner,
    watch: Watch<'_>,
) -> Result<Values, Failure> {
    if !plugin.is_ours {
        trust::check_program(&plugin.command[0])
            .map_err(|error| Failure::new(error.to_string()))?;
    }
    if let Kind::Gpu(vendor) = plugin.kind {
        return gpu::probe(vendor, plugin, runner);
    }
    let exit = runner.run(&plugin.command, plugin.timeout, MAX_OUTPUT_BYTES, watch)?;
    let mut values = match (plugin.kind, &plugin.label) {
        (Kind::Check, _) => verdict(plugin, &exit),
        (_, Some(label)) => Values::claim(label, exit.code == 0),
        _ if exit.code == 0 => Values::parse(&exit.stdout, plugin.kind)?,
        // Its suites check themselves, so one that fails does not spoil the others.
        (Kind::Benchmark, _) if plugin.name == BUILT_IN_BENCHMARK => Values {
            complaint: Some(exit.failure().reason),
            ..Values::parse(&exit.stdout, plugin.kind).map_err(|_| exit.failure())?
        },
        _ => return Err(exit.failure()),
    };
    if exit.left_a_process {
        values.complain("it left a process behind, which held its output open");
    }
    Ok(values)
}

fn verdict(plugin: &Plugin, exit: &Exit) -> Values {
    let state = match exit.code {
        0 => CheckState::Ok,
        1 if !plugin.warning_fails => CheckState::Warning,
        1 | 2 => CheckState::Failed,
        _ => CheckState::Unknown,
    };
    // After a bar, a Nagios plug-in has figures for graphs.
    let said = exit
        .first_line()
        .split('|')
        .next()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(str::to_owned);
    let reason = said.or_else(|| (state != CheckState::Ok).then(|| exit.failure().reason));
    Values {
        verdict: Some((state, reason)),
        ..Values::default()
    }
}
