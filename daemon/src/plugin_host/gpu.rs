//! Finds the GPU vendors' tools, and runs them for the probes of `rollcall_plugins::gpu`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_plugins::Exit;
use rollcall_plugins::gpu::Vendor;
use rollcall_schemas::model::Unavailable;
use rollcall_schemas::{Section, Sections};

use super::child::{ChildLimits, Runner, let_run};
use super::error::PluginError;
use super::values::Values;
use crate::config::plugin::{Kind, Plugin};
use crate::read::files::{Files, ReadError};
use crate::read::source::{Needs, ReadRequest, Source};

/// The sections that have GPUs.
pub(crate) const SECTIONS: Sections = Sections::of(&[Section::Capability, Section::Availability]);
/// nvidia-smi prints up to 100 KiB for each card.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How soon a tool that is installed or removed is noticed.
const SEARCH_EVERY: Duration = Duration::from_secs(60);

/// Asks a vendor's tool for its cards. If that takes several children, they share one deadline.
pub(super) fn probe(
    vendor: Vendor,
    tool: &Plugin,
    runner: &mut Runner,
) -> Result<Values, PluginError> {
    let started = Instant::now();
    let run_tool = |arguments: &[&str]| -> Result<Exit, PluginError> {
        let mut command = tool.command.clone();
        command.extend(arguments.iter().map(|&argument| argument.to_owned()));

        // Whole seconds keep the message of a timeout short.
        let elapsed = Duration::from_secs(started.elapsed().as_secs());
        let limits = ChildLimits {
            timeout: tool.timeout.saturating_sub(elapsed),
            output_bytes: MAX_OUTPUT_BYTES,
        };
        Ok(runner.run(&command, limits, &mut let_run)?.exit)
    };

    let inventory = vendor.probe(run_tool)?;
    Ok(Values {
        gpus: inventory.gpus,
        complaint: inventory.incomplete.map(PluginError::Gpu),
        ..Values::default()
    })
}

/// The vendors' tools that this machine has, each as a plug-in.
pub(crate) fn find_tools() -> Vec<Arc<Plugin>> {
    let mut tools = Vec::new();
    for vendor in Vendor::ALL {
        if let Some(path) = vendor.find_tool()
            && let Some(program) = path.to_str()
        {
            let tool = Plugin::new(vendor.tool(), Kind::Gpu(vendor), vec![program.into()]);
            tools.push(Arc::new(tool));
        }
    }
    tools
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
