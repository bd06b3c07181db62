//! GPUs, through their vendors' tools. A tool can hang in the driver, so it always runs as a child.

mod amd;
mod nvidia;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::{Section, Sections};

use super::child::{Exit, Failure, Runner};
use super::plugin::{Kind, Plugin};
use super::values::Values;
use crate::files::{Files, ReadError};
use crate::sources::{Ask, Needs, Source};

/// The name in `<unavailable source="...">`.
pub(crate) const SOURCE: &str = rollcall_schemas::model::Unavailable::GPUS;
/// The sections that have GPUs.
pub(crate) const SECTIONS: Sections = Sections::of(&[Section::Capability, Section::Availability]);
/// nvidia-smi prints up to 100 KiB a card.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

/// Runs the vendor's tool with these arguments.
type Tool<'a> = &'a mut dyn FnMut(&str) -> Result<Exit, Failure>;

impl Vendor {
    pub(super) fn probe(self, plugin: &Plugin, runner: &mut Runner) -> Result<Values, Failure> {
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
        match self {
            Self::Nvidia => nvidia::probe(tool),
            Self::Amd => amd::probe(tool),
        }
    }
}

/// Finds the tools. It is a source, since PATH may lead onto a mount that hangs.
#[derive(Default)]
pub(crate) struct Tools;

impl Tools {
    pub(super) fn on_path() -> Vec<Arc<Plugin>> {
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

    fn also_needed(ask: &Ask) -> Option<Duration> {
        (ask.settings.gpus && ask.sections.intersects(SECTIONS)).then_some(Duration::from_secs(60))
    }

    fn read(&mut self, _: &mut Files, _: &Ask, tools: &mut Self::Value) -> Result<(), ReadError> {
        *tools = Self::on_path();
        Ok(())
    }
}

/// The number that starts a text such as `45 C`. `N/A` and the like are unknown.
fn figure(text: &str) -> Option<f64> {
    crate::parse::decimal(text.split_whitespace().next()?.as_bytes())
}
