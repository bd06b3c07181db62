//! Reads GPUs through their vendors' libraries and tools.
//!
//! A driver can hang or crash whoever calls it, so it is only ever called in a child. The caller
//! starts that child and sets its deadline. From the top down:
//!
//! | File | Job |
//! |---|---|
//! | `tool` | Finds the tools, and knows which reader goes with each |
//! | `nvml` | The child that asks NVIDIA's library |
//! | `nvidia_smi`, `amd_smi`, `rocm_smi` | The command lines of one tool, and its output |
//! | `nvidia_xml` | Mends what `nvidia-smi` prints |
//! | `amd`, `nvidia`, `number` | What the readers of one vendor, or all readers, share |
//! | `occupancy` | Decides which processes are jobs, and whether a card has hidden work |
//! | `reading`, `pci` | What a driver says of a card, in one form for all readers |

mod amd;
mod amd_smi;
mod number;
mod nvidia;
mod nvidia_smi;
mod nvidia_xml;
pub mod nvml;
mod occupancy;
mod pci;
mod reading;
mod rocm_smi;
mod tool;

pub use self::occupancy::{Occupancy, is_own_program};
pub use self::pci::PciAddress;
pub use self::reading::{CardReading, GpuError, Inventory, Process, ProcessKind, program_name};
pub use self::tool::{Tool, Vendor};
