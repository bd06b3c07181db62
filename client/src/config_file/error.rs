//! Why the config or the hosts could not be read.

use std::io;
use std::path::PathBuf;

use rollcall_collector::HostError;
use rollcall_schemas::nodeset::MAX_NAMES;

/// The version of the config's format that this program reads.
pub(super) const VERSION: u32 = 1;

/// A config, a host file or a node set is wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A config or a host file could not be read.
    #[error("{}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A config is not valid TOML, or has an unknown key or a value of the wrong type.
    #[error("{}: line {line}: {message}", path.display())]
    Syntax {
        /// The config.
        path: PathBuf,
        /// The number of the line, from 1.
        line: usize,
        /// What the TOML parser said, shortened and safe to print.
        message: String,
    },
    /// A config is written for another version of the format.
    #[error(
        "{}: this rollcall reads version {VERSION} of the format, not {version}",
        path.display()
    )]
    Version {
        /// The config.
        path: PathBuf,
        /// The version that the config states.
        version: u32,
    },
    /// A config has one of its own keys below `[groups]`, where it would define a group.
    #[error("{}: the key '{key}' belongs above [groups]", path.display())]
    MisplacedKey {
        /// The config.
        path: PathBuf,
        /// The key.
        key: String,
    },
    /// The node set that a config gives as `hosts` is wrong.
    #[error("{}: line {line}: {cause}", path.display())]
    ConfiguredHosts {
        /// The config.
        path: PathBuf,
        /// The number of the line, from 1.
        line: usize,
        /// What is wrong with the node set.
        cause: HostError,
    },
    /// A host file is wrong.
    #[error("{}: {cause}", path.display())]
    HostFile {
        /// The host file.
        path: PathBuf,
        /// What is wrong with it.
        cause: HostError,
    },
    /// The host file at this path names no host.
    #[error("{}: it names no host", .0.display())]
    EmptyHostFile(PathBuf),
    /// The node set in `ROLLCALL_HOSTS` is wrong.
    #[error("ROLLCALL_HOSTS: {0}")]
    HostsVariable(HostError),
    /// A node set that the caller has named is wrong.
    #[error(transparent)]
    Hosts(HostError),
    /// A node set that the caller has excluded is wrong.
    #[error(transparent)]
    Excluded(HostError),
    /// The hosts were to be Slurm's, which has not answered for this reason.
    #[error("no host is named, and Slurm's cannot be had: {0}")]
    Slurm(String),
    /// The node sets come to no host at all.
    #[error("the host list is empty")]
    NoHosts,
    /// The node sets and files together name too many hosts.
    #[error("the host list is longer than the limit of {MAX_NAMES} names")]
    TooManyHosts,
}
