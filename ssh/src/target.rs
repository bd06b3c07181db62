//! The destination of a login.

/// Where ssh logs in, and as whom. What is left open is up to the user's ssh config.
// Rollcall's processes find each other's connections by a hash of the `Debug` form, so a renamed
// field would keep two versions from sharing them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) host: String,
    pub(crate) user: Option<String>,
    pub(crate) port: Option<u16>,
}

/// No host has this name.
const THIS_MACHINE: &str = ":";

impl Target {
    /// The target for which an agent is started as a child, without ssh.
    #[doc(hidden)]
    pub fn this_machine() -> Self {
        Self::new(THIS_MACHINE, None, None)
    }

    pub(crate) fn is_this_machine(&self) -> bool {
        self.host == THIS_MACHINE
    }

    /// The target `user@host:port`. `host` may be an alias in the user's ssh config.
    pub fn new(host: &str, user: Option<&str>, port: Option<u16>) -> Self {
        Self {
            host: host.into(),
            user: user.map(str::to_owned),
            port,
        }
    }
}
