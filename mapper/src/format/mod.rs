//! The forms in which other tools take a placement. One file a format.

mod beomap;
mod json;
mod list;
mod mpich;
mod nodeset;
mod openmpi;
mod parallel;
mod pvm;
mod rankfile;
mod xml;

use std::collections::HashMap;
use std::io::{self, Write};

use crate::placement::{Assignment, NoFit, Placement};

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

            /// Its name, as `--format` takes it.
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
    /// The whole placement, with the reasons.
    Json = json,
    /// The same, in XML.
    Xml = xml,
}

/// The text names no [`Format`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("format: expected one of {}", Format::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", "))]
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

/// Each name once, with its slots. Daemons on two ports of one host share a name, and launchers want one line a host.
fn hosts(placement: &Placement) -> Vec<(&Assignment, u32)> {
    let mut slots: HashMap<&str, u32> = HashMap::new();
    placement
        .nodes
        .iter()
        .for_each(|node| *slots.entry(&node.name).or_default() += node.slots);
    placement
        .nodes
        .iter()
        .filter_map(|node| Some((node, slots.remove(&*node.name)?)))
        .collect()
}

impl NoFit {
    /// Writes the reasons, in the formats that can hold them. The others get nothing, so that no launcher
    /// takes a refusal for a placement.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => json::write_refusal(self, out),
            Format::Xml => xml::write_refusal(self, out),
            _ => Ok(()),
        }
    }
}
