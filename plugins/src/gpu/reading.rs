//! What a driver says of its cards. Each reader fills in what it can, and judges nothing.

use rollcall_schemas::model::ComputeMode;
use rollcall_support::text::excerpt;
use serde::{Deserialize, Serialize};

use super::pci::PciAddress;
use crate::exit::ExitError;

const MAX_NAME_CHARS: usize = 64;
const MAX_MODEL_CHARS: usize = 100;

/// The cards of one vendor.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// The cards that answered, in the driver's order.
    pub cards: Vec<CardReading>,
    /// Why other cards may be missing.
    pub incomplete: Option<GpuError>,
}

/// One card. Whatever could not be read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardReading {
    /// The id by which the vendor's runtime selects the card.
    pub uuid: String,
    pub index: Option<u32>,
    pub model: Option<String>,
    pub pci_address: Option<PciAddress>,
    pub is_split: bool,
    pub has_unified_memory: bool,
    /// Whether a desktop may run on the card.
    pub drives_display: bool,
    pub total_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// The memory in use, without what the driver sets aside for itself, if it tells that apart.
    pub used_bytes: Option<u64>,
    /// From 0 to 1.
    pub busy: Option<f64>,
    pub processes: Option<Vec<Process>>,
    pub celsius: Option<f64>,
    pub throttled: Option<bool>,
    pub errors: Option<u64>,
    pub compute_mode: Option<ComputeMode>,
    pub needs_reset: bool,
}

/// A process that the driver lists for a card.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// The driver's id for it. In a container, that is the host's.
    pub pid: Option<u32>,
    /// As [`program_name`] gives it.
    pub name: Option<String>,
    pub kind: ProcessKind,
    pub memory_bytes: Option<u64>,
}

/// What a process has opened a card for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessKind {
    #[default]
    Computes,
    Draws,
    DrawsAndComputes,
}

/// The name of a command line's program, without its directory. The arguments are left out, since
/// they may hold secrets.
pub fn program_name(command_line: &str) -> Option<String> {
    let program = command_line.trim_start().split([' ', '\0']).next()?;
    let name = program.rsplit('/').next()?.trim();
    (!name.is_empty()).then(|| excerpt(name, MAX_NAME_CHARS))
}

/// A card's model as a reply gives it.
pub(super) fn model_name(text: &str) -> String {
    excerpt(text, MAX_MODEL_CHARS)
}

/// Why a driver told of no cards, or not of all.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum GpuError {
    /// The tool failed.
    #[error(transparent)]
    Exited(#[from] ExitError),
    /// NVML refused to start. This holds its words.
    #[error("{0}")]
    Nvml(String),
    /// NVML cannot be loaded, or is too old. This holds the loader's words.
    #[error("{0}")]
    NoNvml(String),
    /// The driver cannot reach a card. This holds its words.
    #[error("a card is lost: {0}")]
    CardLost(String),
    /// The tool counts cards that it does not describe.
    #[error("{silent} of {expected} cards did not answer")]
    SilentCards {
        /// The cards that it does not describe.
        silent: usize,
        /// All cards that it counts.
        expected: usize,
    },
    /// The output of `nvidia-smi` breaks off, or is not its XML.
    #[error("its output is not a whole document of nvidia-smi's")]
    BadNvidiaXml,
    /// The output is not the JSON of the tool with this name.
    #[error("its output is not {tool}'s JSON: '{first_line}'")]
    BadJson {
        tool: &'static str,
        first_line: String,
    },
}

impl GpuError {
    /// Whether NVIDIA's kernel module and its library are of different versions. NVML says so in
    /// the same words to all its callers.
    pub fn is_driver_mismatch(&self) -> bool {
        self.to_string().contains("version mismatch")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_has_neither_directory_nor_arguments() {
        for (command_line, name) in [
            ("/usr/bin/python3\0train.py\0--key=/a/b", Some("python3")),
            ("/opt/chrome --type=gpu --token=a/b", Some("chrome")),
            ("VLLM::EngineCore", Some("VLLM::EngineCore")),
            ("", None),
        ] {
            assert_eq!(program_name(command_line).as_deref(), name);
        }
    }
}
