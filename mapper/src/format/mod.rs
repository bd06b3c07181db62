//! The forms in which other tools take a placement.
//!
//! A new format is a file with a function `write`, and a line in the list below.

mod beomap;
mod hosts;
mod json;
mod list;
mod mpich;
mod nodeset;
mod openmpi;
mod parallel;
mod pvm;
mod rankfile;
mod xml;

use std::io::{self, Write};

use crate::placement::{NoFit, Placement};

/// Defines [`Format`] from a list of variants. Each names its module, which is also its name.
macro_rules! formats {
    ($( $(#[$doc:meta])+ $variant:ident = $module:ident, )+) => {
        /// A way to write a placement.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Format {
            $( $(#[$doc])+ $variant, )+
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The format's name, as `--format` takes it.
            pub fn name(self) -> &'static str {
                match self { $( Self::$variant => stringify!($module), )+ }
            }
        }

        impl Placement {
            /// Writes the placement, with a line feed at its end.
            pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
                match format { $( Format::$variant => $module::write(self, out), )+ }
            }
        }
    };
}

formats! {
    /// Open MPI's hostfile: `n1 slots=4`.
    OpenMpi = openmpi,
    /// MPICH's host file: `n1:4`.
    Mpich = mpich,
    /// A host name a line, once for each rank.
    List = list,
    /// The nodes alone: `n[1-4]`.
    Nodeset = nodeset,
    /// Open MPI's rankfile: `rank 0=n1 slot=2-3`.
    Rankfile = rankfile,
    /// GNU parallel's sshloginfile: `4/n1`.
    Parallel = parallel,
    /// PVM's hostfile: `n1 sp=1000`.
    Pvm = pvm,
    /// beomap's line: `0:0:1`.
    Beomap = beomap,
    /// The whole placement, with the reasons, in JSON.
    Json = json,
    /// The whole placement, with the reasons, in XML.
    Xml = xml,
}

impl Format {
    /// Whether the format says why the other nodes get no rank.
    #[doc(hidden)]
    pub fn has_reasons(self) -> bool {
        matches!(self, Self::Json | Self::Xml)
    }
}

/// The text names no [`Format`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("format: expected one of {}", format_names())]
#[non_exhaustive]
pub struct FormatError;

impl std::str::FromStr for Format {
    type Err = FormatError;

    fn from_str(name: &str) -> Result<Self, FormatError> {
        Self::ALL
            .iter()
            .find(|format| format.name() == name)
            .copied()
            .ok_or(FormatError)
    }
}

fn format_names() -> String {
    let names: Vec<&str> = Format::ALL.iter().map(|format| format.name()).collect();
    names.join(", ")
}

impl NoFit {
    /// Writes the reasons, in the formats that can hold them. The other formats write nothing, so
    /// that no launcher takes a refusal for a placement.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => json::write_refusal(self, out),
            Format::Xml => xml::write_refusal(self, out),
            _ => Ok(()),
        }
    }
}
