//! Asks one vendor's driver for its cards, in the first way that works.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_plugins::Exit;
use rollcall_plugins::gpu::{GpuError, Inventory, Tool, Vendor};

use super::cards;
use super::nvml_child::NvmlChild;
use crate::config::plugin::{GpuReader, Plugin};
use crate::plugin_host::child::{ChildLimits, Runner, let_run};
use crate::plugin_host::error::PluginError;
use crate::plugin_host::run::check_trust;
use crate::plugin_host::values::Values;
use crate::read::files::Files;
use crate::read::user_names::UserNames;

/// nvidia-smi prints up to 100 KiB for each card.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How long a fallback is used before the better way is tried again.
const FALL_BACK_FOR: Duration = Duration::from_secs(60);

/// What lasts from one probe of a vendor's cards to the next.
pub(crate) struct Prober {
    root: PathBuf,
    nvml: NvmlChild,
    fell_back_at: Option<Instant>,
    user_names: UserNames,
}

/// The outcome of one probe.
pub(crate) struct Probe {
    /// The plug-in that gave `result`: the one that was asked for, or its fallback.
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) result: Result<Values, PluginError>,
}

impl Prober {
    /// A prober that looks processes and devices up under `root`.
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            nvml: NvmlChild::default(),
            fell_back_at: None,
            user_names: UserNames::default(),
        }
    }

    /// Asks through `plugin`, or else through its fallback. This blocks.
    pub(crate) fn probe(&mut self, plugin: &Arc<Plugin>, runner: &mut Runner) -> Probe {
        let fallback = plugin.fallback.as_ref();
        let has_fallen_back = self
            .fell_back_at
            .is_some_and(|at| at.elapsed() < FALL_BACK_FOR);
        let mut used = fallback.filter(|_| has_fallen_back).unwrap_or(plugin);

        let mut result = self.read_cards(used, runner);
        if let Some(fallback) = &used.fallback
            && result.as_ref().is_err_and(may_work_another_way)
        {
            self.fell_back_at = Some(Instant::now());
            used = fallback;
            result = self.read_cards(used, runner);
        }
        Probe {
            plugin: Arc::clone(used),
            result,
        }
    }

    fn read_cards(&mut self, plugin: &Plugin, runner: &mut Runner) -> Result<Values, PluginError> {
        let Some(reader) = plugin.kind.gpu_reader() else {
            return Ok(Values::default());
        };
        check_trust(plugin)?;
        let limits = ChildLimits {
            timeout: plugin.timeout,
            output_bytes: MAX_OUTPUT_BYTES,
        };
        let inventory = match reader {
            GpuReader::Nvml => self.nvml.ask(&plugin.command, limits, runner.canceller()),
            GpuReader::Tool(tool) => ask_tool(tool, &plugin.command, limits, runner),
        };

        let vendor = reader.vendor();
        match inventory {
            Ok(Inventory { cards, incomplete }) => Ok(Values {
                gpus: cards::describe(cards, vendor, &self.root, &mut self.user_names),
                complaint: incomplete.map(PluginError::Gpu),
                ..Values::default()
            }),
            // A tool that finds no card says so at once.
            Err(error @ PluginError::Timeout(_)) => Err(error),
            Err(error) if is_bus_without_card(&self.root, vendor) => {
                Err(PluginError::NoCardOnBus(Box::new(error)))
            }
            Err(error) => Err(error),
        }
    }
}

/// If a tool takes several children, they share one deadline.
fn ask_tool(
    tool: Tool,
    program: &[String],
    limits: ChildLimits,
    runner: &mut Runner,
) -> Result<Inventory, PluginError> {
    let started = Instant::now();
    tool.probe(|arguments: &[&str]| -> Result<Exit, PluginError> {
        let mut command = program.to_vec();
        command.extend(arguments.iter().map(|&argument| argument.to_owned()));

        // Whole seconds keep the message of a timeout short.
        let elapsed = Duration::from_secs(started.elapsed().as_secs());
        let limits = ChildLimits {
            timeout: limits.timeout.saturating_sub(elapsed),
            ..limits
        };
        Ok(runner.run(&command, limits, &mut let_run)?.exit)
    })
}

/// A driver that hangs, or that has said what is wrong, would do the same for another caller.
fn may_work_another_way(error: &PluginError) -> bool {
    match error {
        PluginError::NoCardOnBus(cause) => may_work_another_way(cause),
        PluginError::Timeout(_)
        | PluginError::Stopped
        | PluginError::Gpu(GpuError::Nvml(_) | GpuError::CardLost(_)) => false,
        _ => true,
    }
}

/// Whether the PCI bus can be listed, and has no device of `vendor` that could be a GPU.
fn is_bus_without_card(root: &Path, vendor: Vendor) -> bool {
    /// The starts of the classes of display controllers and of accelerators.
    const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

    let mut files = Files::new(root);
    let devices = files.list(cards::PCI_DEVICES, |_| true).unwrap_or_default();
    for device in &devices {
        let directory = format!("{}/{device}", cards::PCI_DEVICES);
        if files.text(&format!("{directory}/vendor")) == Some(vendor.pci_id())
            && let Some(class) = files.text(&format!("{directory}/class"))
            && GPU_CLASSES.iter().any(|start| class.starts_with(start))
        {
            return false;
        }
    }
    !devices.is_empty()
}
