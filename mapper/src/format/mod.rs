//! The forms in which other tools take a placement. One file a format.

mod json;
mod list;
mod openmpi;

use std::io::{self, Write};

use crate::placement::{NoFit, Placement};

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
    /// A host name a line, once for each rank.
    List = list,
    /// The whole placement, with the reasons.
    Json = json,
}

impl NoFit {
    /// Writes the reasons, in the formats that can hold them. The others get nothing, so that no launcher
    /// takes a refusal for a placement.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => json::write_refusal(self, out),
            _ => Ok(()),
        }
    }
}
