//! Which directory is the store, and what it means if that directory does not exist.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rollcall_support::os::{path_variable, state_home};
use rollcall_support::slow_file::{USUAL_TIMEOUT, access_within};
use rustix::fs::{Access, access};

use crate::claims::StoreError;
use crate::config_file::Config;

const CLAIMS_VARIABLE: &str = "ROLLCALL_CLAIMS_DIR";
const STATE_VARIABLE: &str = "ROLLCALL_STATE_DIR";
const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall-claims";

#[derive(Debug)]
pub(super) enum Location {
    /// A directory that must exist. If it were made anew while its file system is not mounted, all
    /// claims and drains would be lost from sight.
    Required {
        path: PathBuf,
        named_by: &'static str,
    },
    /// A directory that is created when it is first written to.
    OnDemand(PathBuf),
    /// The user's own directory, which is created when it is first written to.
    Personal(PathBuf),
    /// The user has no home, and so has claimed nothing.
    NoHome,
    /// The config may name a directory, but cannot be read for this reason.
    Unknown(String),
}

impl Location {
    /// The location that the environment and the config give. This blocks while it reads them.
    pub(super) fn usual() -> Self {
        if let Some(path) = path_variable(CLAIMS_VARIABLE) {
            let named_by = CLAIMS_VARIABLE;
            return Self::Required { path, named_by };
        }
        match Config::claims_dir() {
            Ok(Some(path)) => {
                let named_by = "claims_dir in the config";
                return Self::Required { path, named_by };
            }
            Ok(None) => {}
            Err(error) => return Self::Unknown(error.to_string()),
        }
        if let Some(path) = path_variable(STATE_VARIABLE) {
            return Self::OnDemand(path);
        }
        if access(SYSTEM_DIRECTORY, Access::WRITE_OK).is_ok() {
            return Self::OnDemand(SYSTEM_DIRECTORY.into());
        }
        match state_home() {
            Some(base) => Self::Personal(base.join("rollcall/claims")),
            None => Self::NoHome,
        }
    }

    pub(super) fn path(&self) -> Result<&Path, StoreError> {
        match self {
            Self::Required { path, .. } | Self::OnDemand(path) | Self::Personal(path) => Ok(path),
            Self::NoHome => Err(StoreError::NoDirectory),
            Self::Unknown(cause) => Err(StoreError::Config(cause.clone())),
        }
    }

    pub(super) fn is_personal(&self) -> bool {
        matches!(self, Self::Personal(_) | Self::NoHome)
    }

    /// Whether the directory exists. It is an error if it must and does not. This blocks.
    pub(super) fn exists(&self) -> Result<bool, StoreError> {
        let path = self.path()?;
        let metadata = match self {
            // A home that hangs must not hold up the commands that only look at the claims.
            Self::Personal(_) => access_within(path, USUAL_TIMEOUT, Path::metadata),
            _ => path.metadata(),
        };
        let exists = match metadata {
            Ok(metadata) => metadata.is_dir(),
            Err(cause) => match cause.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => false,
                ErrorKind::TimedOut => return Err(StoreError::Hung(path.into())),
                // Under sudo or in a container, HOME often names the home of someone else.
                ErrorKind::PermissionDenied if self.is_personal() => false,
                _ => return Err(StoreError::Io(path.into(), cause)),
            },
        };
        match self {
            Self::Required { named_by, .. } if !exists => Err(StoreError::Missing {
                path: path.into(),
                named_by,
            }),
            _ => Ok(exists),
        }
    }

    /// Makes sure that the directory exists, and says whether it had to be created. This blocks.
    pub(super) fn create_if_missing(&self) -> Result<bool, StoreError> {
        if self.exists()? {
            return Ok(false);
        }
        let path = self.path()?;
        match std::fs::create_dir_all(path) {
            Ok(()) => Ok(true),
            Err(cause) => Err(StoreError::Io(path.into(), cause)),
        }
    }
}
