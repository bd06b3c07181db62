//! Reads GPUs through their vendors' tools.
//!
//! A tool can hang in the driver, so it always runs as a child. The caller starts that child and
//! sets its deadline. This module knows the command lines, and reads the output.

mod amd;
mod inventory;
mod number;
mod nvidia;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use self::inventory::{Gpu, GpuError, Inventory};
use crate::exit::Exit;

/// ROCm installs its tools here, and leaves PATH alone.
const ROCM_DIRECTORY: &str = "/opt/rocm/bin";

/// A maker of GPUs whose tool can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA, through `nvidia-smi`.
    Nvidia,
    /// AMD, through `rocm-smi`.
    Amd,
}

impl Vendor {
    /// Every vendor.
    pub const ALL: [Self; 2] = [Self::Nvidia, Self::Amd];

    /// The name of the vendor's tool.
    pub fn tool(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi",
            Self::Amd => "rocm-smi",
        }
    }

    /// Looks for the tool on PATH and in ROCm's directory. It blocks if one of those lies on a
    /// mount that hangs.
    pub fn find_tool(self) -> Option<PathBuf> {
        let search_path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
        std::env::split_paths(&search_path)
            .chain([ROCM_DIRECTORY.into()])
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(self.tool()))
            .find(|path| is_program(path))
    }

    /// Asks the tool for its cards. `run_tool` runs the tool with the arguments given, and may be
    /// called several times.
    pub fn probe<E: From<GpuError>>(
        self,
        run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
    ) -> Result<Inventory, E> {
        match self {
            Self::Nvidia => nvidia::probe(run_tool),
            Self::Amd => amd::probe(run_tool),
        }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
