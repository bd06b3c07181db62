//! The ways to ask for cards, and where they are found.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::reading::{GpuError, Inventory};
use super::{amd_smi, nvidia, nvidia_smi, rocm_smi};
use crate::exit::Exit;

/// ROCm installs its tools here, and leaves PATH alone.
const ROCM_DIRECTORY: &str = "/opt/rocm/bin";

/// A maker of GPUs whose cards can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    /// Every vendor.
    pub const ALL: [Self; 2] = [Self::Nvidia, Self::Amd];

    /// The name that replies give.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }

    /// The vendor's id on the PCI bus, as /sys spells it.
    pub fn pci_id(self) -> &'static str {
        match self {
            Self::Nvidia => "0x10de",
            Self::Amd => "0x1002",
        }
    }
}

/// A vendor's program that tells of its cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    NvidiaSmi,
    AmdSmi,
    RocmSmi,
}

impl Tool {
    /// The program's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::NvidiaSmi => "nvidia-smi",
            Self::AmdSmi => "amd-smi",
            Self::RocmSmi => "rocm-smi",
        }
    }

    pub fn vendor(self) -> Vendor {
        match self {
            Self::NvidiaSmi => Vendor::Nvidia,
            Self::AmdSmi | Self::RocmSmi => Vendor::Amd,
        }
    }

    /// Looks for the program on PATH and in its vendor's directories. It blocks if one of those
    /// lies on a mount that hangs.
    pub fn find(self) -> Option<PathBuf> {
        let search_path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
        let vendors_directories: &[&str] = match self.vendor() {
            Vendor::Nvidia => &nvidia::TOOL_DIRECTORIES,
            Vendor::Amd => &[ROCM_DIRECTORY],
        };
        std::env::split_paths(&search_path)
            .chain(vendors_directories.iter().map(PathBuf::from))
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(self.name()))
            .find(|path| is_program(path))
    }

    /// Asks the tool for its cards. `run_tool` runs the tool with the arguments given, and may be
    /// called several times.
    pub fn probe<E: From<GpuError>>(
        self,
        run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
    ) -> Result<Inventory, E> {
        match self {
            Self::NvidiaSmi => nvidia_smi::probe(run_tool),
            Self::AmdSmi => amd_smi::probe(run_tool),
            Self::RocmSmi => rocm_smi::probe(run_tool),
        }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
