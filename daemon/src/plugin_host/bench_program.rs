//! Finds `rollcall-bench`, the program that runs the built-in benchmarks and the calls into NVML.

use std::path::Path;
use std::sync::OnceLock;

use crate::config::plugin::{BUILT_IN_BENCHMARK, Kind, Plugin};

static OWN_SUBCOMMAND: OnceLock<&'static str> = OnceLock::new();

/// Says that this program does the work of `rollcall-bench` under `subcommand`, so that no other
/// file is needed.
pub fn use_this_program_as_bench(subcommand: &'static str) {
    OWN_SUBCOMMAND.get_or_init(|| subcommand);
}

/// `rollcall-bench` as a plug-in. It is this program, or lies beside it, or else is on PATH.
pub(crate) fn plugin(name: &str, kind: Kind) -> Plugin {
    let own_command = own_command();
    let is_ours = own_command.is_some();
    let command = own_command.unwrap_or_else(|| vec![BUILT_IN_BENCHMARK.into()]);
    let mut plugin = Plugin::new(name, kind, command);
    plugin.is_ours = is_ours;
    plugin
}

fn own_command() -> Option<Vec<String>> {
    let this_program = std::env::current_exe().ok()?;
    if let Some(&subcommand) = OWN_SUBCOMMAND.get() {
        return Some(vec![this_program.to_str()?.into(), subcommand.into()]);
    }
    let beside = this_program.with_file_name(BUILT_IN_BENCHMARK);
    let program = beside.to_str().filter(|path| Path::new(path).exists())?;
    Some(vec![program.into()])
}
