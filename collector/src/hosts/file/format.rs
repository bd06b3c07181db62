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
    /// Ansible's INI inventory, with its groups.
    Ansible,
    /// GNU parallel's sshloginfile.
    Parallel,
    /// The nodes of a slurm.conf. Features become labels, and partitions groups.
    Slurm,
    /// Open MPI's rankfile.
    Rankfile,
    /// The JSON, XML or CSV that `rollcall status` or `rollcall map` has written.
    Report,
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
        ("ansible", Self::Ansible),
        ("parallel", Self::Parallel),
        ("slurm", Self::Slurm),
        ("rankfile", Self::Rankfile),
        ("report", Self::Report),
    ];

    /// Whether such a file defines groups, so that a node set can select from its hosts.
    #[doc(hidden)]
    pub fn has_groups(self) -> bool {
        matches!(
            self,
            Self::Groups | Self::Ansible | Self::Parallel | Self::Slurm
        )
    }
}
