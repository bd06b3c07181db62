//! GPUs, through their vendors' tools. A tool can hang in the driver, so it always runs as a child.

mod amd;
mod nvidia;
mod tool;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::{Section, Sections};

use super::child::{Failure, Runner};
use super::values::Values;
use crate::config::plugin::{Kind, Plugin, Vendor};
use crate::read::files::{Files, ReadError};
use crate::read::source::{Needs, ReadRequest, Source};

/// The name in `<unavailable source="...">`.
pub(crate) const SOURCE: &str = rollcall_schemas::model::Unavailable::GPUS;
/// The sections that have GPUs.
pub(crate) const SECTIONS: Sections = Sections::of(&[Section::Capability, Section::Availability]);
/// nvidia-smi prints up to 100 KiB a card.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub(super) fn probe(
    vendor: Vendor,
    plugin: &Plugin,
    runner: &mut Runner,
) -> Result<Values, Failure> {
    let started = Instant::now();
    let tool = &mut |arguments: &str| {
        let command: Vec<_> = plugin
            .command
            .iter()
            .cloned()
            .chain(arguments.split(' ').map(str::to_owned))
            .collect();
        let left = plugin
            .timeout
            .saturating_sub(Duration::from_secs(started.elapsed().as_secs()));
        runner.run(&command, left, MAX_OUTPUT_BYTES, &mut |_| Ok(()))
    };
    match vendor {
        Vendor::Nvidia => nvidia::probe(tool),
        Vendor::Amd => amd::probe(tool),
    }
}

/// Finds the tools. It is a source, since PATH may lead onto a mount that hangs.
#[derive(Default)]
pub(crate) struct Tools;

impl Tools {
    pub(crate) fn on_path() -> Vec<Arc<Plugin>> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
        let is_program = |path: &Path| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let tool = |(name, vendor): (&str, Vendor)| {
            let directories = std::env::split_paths(&path)
                .chain(["/opt/rocm/bin".into()])
                .filter(|directory| directory.is_absolute());
            let program = directories
                .map(|directory| directory.join(name))
                .find(|program| is_program(program))?;
            Some(Arc::new(Plugin::new(
                name,
                Kind::Gpu(vendor),
                vec![program.to_str()?.into()],
            )))
        };
        [("nvidia-smi", Vendor::Nvidia), ("rocm-smi", Vendor::Amd)]
            .into_iter()
            .filter_map(tool)
            .collect()
    }
}

impl Source for Tools {
    type Value = Vec<Arc<Plugin>>;
    const NAME: &'static str = SOURCE;
    const NEEDED_BY: Needs = &[];

    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        (request.settings.gpus && request.sections.intersects(SECTIONS))
            .then_some(Duration::from_secs(60))
    }

    fn read(
        &mut self,
        _: &mut Files,
        _: &ReadRequest,
        tools: &mut Self::Value,
    ) -> Result<(), ReadError> {
        *tools = Self::on_path();
        Ok(())
    }
}
