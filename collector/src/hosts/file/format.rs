//! The kinds of host file.

/// The kinds of host file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostFormat {
    /// Node sets, with the options of Open MPI, MPICH or PVM.
    Plain,
    /// A line for each slot, as in `PBS_NODEFILE`.
    Pbs,
    /// Torque's `nodes` file. Properties become labels.
    Torque,
    /// The genders format. Attributes become labels.
    Genders,
    /// ClusterShell's `name: nodeset`.
    Groups,
    /// wulfstat's XML.
    Wulfhosts,
}

impl HostFormat {
    /// Every format, with its name.
    pub const ALL: &[(&str, Self)] = &[
        ("plain", Self::Plain),
        ("pbs", Self::Pbs),
        ("torque", Self::Torque),
        ("genders", Self::Genders),
        ("groups", Self::Groups),
        ("wulfhosts", Self::Wulfhosts),
    ];
}
