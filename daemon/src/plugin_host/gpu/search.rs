//! Finds the ways in which this machine's GPU drivers can be asked.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_plugins::gpu::{Tool, nvml};
use rollcall_schemas::model::Unavailable;
use rollcall_schemas::{Section, Sections};

use crate::config::plugin::{GpuReader, Kind, Plugin};
use crate::plugin_host::bench_program;
use crate::read::files::{Files, ReadError};
use crate::read::source::{Needs, ReadRequest, Source};

/// The sections that have GPUs.
pub(crate) const SECTIONS: Sections = Sections::of(&[Section::Capability, Section::Availability]);
/// How soon a tool that is installed or removed is noticed.
const SEARCH_EVERY: Duration = Duration::from_secs(60);

/// A plug-in for each vendor whose driver may be here. It is the best way to ask that driver, and
/// has the next best as its fallback.
pub(crate) fn find_tools() -> Vec<Arc<Plugin>> {
    let nvidia_smi = tool(Tool::NvidiaSmi);
    let nvml = (nvidia_smi.is_some() || has_other_sign_of_nvml()).then(nvml_plugin);
    let nvidia = with_fallback(nvml, nvidia_smi);
    let amd = with_fallback(tool(Tool::AmdSmi), tool(Tool::RocmSmi));
    [nvidia, amd].into_iter().flatten().collect()
}

fn tool(tool: Tool) -> Option<Plugin> {
    let command = vec![tool.find()?.to_str()?.into()];
    let kind = Kind::Gpu(GpuReader::Tool(tool));
    Some(Plugin::new(tool.name(), kind, command))
}

fn nvml_plugin() -> Plugin {
    let mut plugin = bench_program::plugin("nvml", Kind::Gpu(GpuReader::Nvml));
    plugin.command.push(nvml::FLAG.into());
    plugin
}

/// Only a child can find out whether the library loads. A machine without any sign of it is spared
/// that child.
fn has_other_sign_of_nvml() -> bool {
    let library_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut directories = std::env::split_paths(&library_path);
    Path::new("/dev/nvidiactl").exists()
        || directories.any(|directory| directory.join(nvml::LIBRARY).exists())
}

fn with_fallback(best: Option<Plugin>, fallback: Option<Plugin>) -> Option<Arc<Plugin>> {
    let fallback = fallback.map(Arc::new);
    match best {
        Some(best) => Some(Arc::new(Plugin { fallback, ..best })),
        None => fallback,
    }
}

/// The search for the tools. It is a source, because PATH may lead onto a mount that hangs.
#[derive(Default)]
pub(crate) struct Tools;

impl Source for Tools {
    type Value = Vec<Arc<Plugin>>;
    const NAME: &'static str = Unavailable::GPUS;
    const NEEDED_BY: Needs = &[];

    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        let is_needed = request.settings.gpus && request.sections.intersects(SECTIONS);
        is_needed.then_some(SEARCH_EVERY)
    }

    fn read(
        &mut self,
        _: &mut Files,
        _: &ReadRequest,
        tools: &mut Self::Value,
    ) -> Result<(), ReadError> {
        *tools = find_tools();
        Ok(())
    }
}
