//! What a probe finds.

use rollcall_schemas::model::{GpuAvailability, GpuCapability};

use crate::exit::ExitError;

/// One card.
#[derive(Debug, Clone, PartialEq)]
pub struct Gpu {
    /// What the card is.
    pub capability: GpuCapability,
    /// How much of the card is free.
    pub availability: GpuAvailability,
}

/// The cards of one vendor.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// The cards that answered, in the tool's order.
    pub gpus: Vec<Gpu>,
    /// Why other cards may be missing from `gpus`.
    pub incomplete: Option<GpuError>,
}

/// Why a tool told of no cards, or not of all.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum GpuError {
    /// The tool failed.
    #[error(transparent)]
    Exited(#[from] ExitError),
    /// The driver cannot reach a card. This holds the tool's line that says so.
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
    /// The output of `rocm-smi` is not its JSON. This holds the first line.
    #[error("its output is not rocm-smi's JSON: '{0}'")]
    BadRocmJson(String),
}
