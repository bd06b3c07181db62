//! One entry of a host list.

use std::net::Ipv6Addr;
use std::str::FromStr;

use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::nodeset::is_host_name;
use rollcall_ssh::Target;

use super::error::HostError;
use super::labels::Labels;

/// In a bare `n1:N`, an N below this is a slot limit, as in MPI's files.
const FIRST_PORT: u16 = 1024;
const SSH_PORT: u16 = 22;

/// How a node is asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Scheme {
    Tcp,
    Tls,
    Ssh {
        user: Option<Box<str>>,
    },
    /// It is this machine, which is read without a daemon.
    Local,
}

/// A node to ask: `n1`, `n1:7887`, `[::1]:7887`, `tcp://n1:7887`, `tls://n1`, `ssh://ana@n1`,
/// `local://n1` for this machine, or `n1:4` for at most four ranks.
#[derive(Debug, Clone, Eq)]
pub struct Host {
    name: String,
    /// Where the host is reached, if a host file says that it is not at its name.
    address: Option<Box<str>>,
    pub(super) scheme: Scheme,
    /// Whether the entry leaves open how the host is asked. It then has the default scheme.
    pub(super) is_bare: bool,
    /// The port, if the entry names one.
    pub(super) port: Option<u16>,
    pub(super) slot_limit: Option<u32>,
    /// The labels that a host file gives the host.
    pub(crate) labels: Labels,
}

impl PartialEq for Host {
    /// `n1` and `tcp://n1` are the same host.
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.address == other.address
            && self.scheme == other.scheme
            && self.port == other.port
            && self.slot_limit == other.slot_limit
            && self.labels == other.labels
    }
}

/// What is the same for two entries that lead to one daemon.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostKey {
    lowercase_name: String,
    port: u16,
}

/// What is wrong with an entry.
#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("the schemes are tcp://, tls://, ssh:// and local://")]
    UnknownScheme,
    #[error("a user goes only with ssh, as in ssh://ana@n1")]
    UserWithoutSsh,
    #[error("a user's name has only letters, digits and ._-@+")]
    BadUser,
    #[error("an IPv6 entry is written as [::1] or [::1]:7887")]
    BadBrackets,
    #[error(
        "a host name has up to 253 letters, digits, '.', '-' and '_', and does not start with '-'"
    )]
    BadName,
    #[error("a number is no host")]
    NumberAsName,
    #[error("after ':' comes a slot limit (1 to 1023) or a port (1024 to 65535)")]
    BadNumber,
}

impl Host {
    /// The host as it was written, without scheme, user or port.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The daemon's port, or sshd's.
    pub fn port(&self) -> u16 {
        match self.port {
            Some(port) => port,
            None if self.is_ssh() => SSH_PORT,
            None => DEFAULT_PORT,
        }
    }

    /// Whether the entry names a port.
    pub fn has_port(&self) -> bool {
        self.port.is_some()
    }

    /// Whether the host is asked through ssh.
    pub fn is_ssh(&self) -> bool {
        matches!(self.scheme, Scheme::Ssh { .. })
    }

    /// Whether an agent is started for the host, in place of a daemon that is asked.
    pub(crate) fn has_agent(&self) -> bool {
        matches!(self.scheme, Scheme::Ssh { .. } | Scheme::Local)
    }

    /// The name or the address to connect to.
    pub(crate) fn address(&self) -> &str {
        self.address.as_deref().unwrap_or(&self.name)
    }

    /// Whether the entry is a name alone, without a scheme or a port.
    #[doc(hidden)]
    pub fn is_bare(&self) -> bool {
        self.is_bare
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.scheme == Scheme::Tls
    }

    /// The user that the entry names.
    pub fn user(&self) -> Option<&str> {
        match &self.scheme {
            Scheme::Ssh { user } => user.as_deref(),
            Scheme::Tcp | Scheme::Tls | Scheme::Local => None,
        }
    }

    /// The most ranks that the entry allows on the host.
    pub fn slot_limit(&self) -> Option<u32> {
        self.slot_limit
    }

    /// How to log in to the host, whether or not it is asked through ssh.
    pub fn target(&self) -> Target {
        if self.scheme == Scheme::Local {
            return Target::this_machine();
        }
        let ssh_port = self.port.filter(|_| self.is_ssh());
        Target::new(self.address(), self.user(), ssh_port)
    }

    /// The same host, asked over the login of [`Host::target`].
    #[doc(hidden)]
    pub fn by_login(&self) -> Self {
        let mut host = self.clone();
        if !host.has_agent() {
            host.scheme = Scheme::Ssh { user: None };
            host.port = None;
            host.is_bare = false;
        }
        host
    }

    /// The entry in the form `ssh://USER@NAME:PORT`, if the host is asked through ssh.
    pub(crate) fn ssh_entry(&self) -> Option<String> {
        let user = match &self.scheme {
            Scheme::Ssh { user: Some(user) } => format!("{user}@"),
            Scheme::Ssh { user: None } => String::new(),
            Scheme::Tcp | Scheme::Tls | Scheme::Local => return None,
        };
        let name = self.address();
        Some(match self.port {
            Some(port) if name.contains(':') => format!("ssh://{user}[{name}]:{port}"),
            Some(port) => format!("ssh://{user}{name}:{port}"),
            None => format!("ssh://{user}{name}"),
        })
    }

    pub(crate) fn key(&self) -> HostKey {
        HostKey {
            lowercase_name: self.name.to_ascii_lowercase(),
            port: self.port(),
        }
    }

    /// A host that is asked through ssh. `user` and `port` are texts from a host file.
    pub(super) fn through_ssh(
        name: &str,
        user: Option<&str>,
        port: Option<&str>,
    ) -> Result<Self, HostError> {
        let user = user.map(|user| format!("{user}@")).unwrap_or_default();
        match port {
            Some(port) if is_ipv6(name) => format!("ssh://{user}[{name}]:{port}").parse(),
            Some(port) => format!("ssh://{user}{name}:{port}").parse(),
            None => format!("ssh://{user}{name}").parse(),
        }
    }

    /// Makes the host be reached at `address`, while it keeps its name.
    pub(super) fn set_address(&mut self, address: &str) -> Result<(), HostError> {
        if !is_host_name(address) {
            return Err(HostError::entry(address, EntryError::BadName));
        }
        self.address = (address != self.name).then(|| address.into());
        Ok(())
    }

    /// Whether the entry says more of how to reach the host than its name does.
    pub(super) fn tells_the_way(&self) -> bool {
        !self.is_bare || self.address.is_some()
    }

    /// If this entry is bare, gives it the scheme, user, port and address of `known`.
    pub(super) fn take_way_from(&mut self, known: &Self) {
        if !self.is_bare {
            return;
        }
        self.scheme = known.scheme.clone();
        self.port = known.port;
        self.is_bare = known.is_bare;
        if self.address.is_none() {
            self.address.clone_from(&known.address);
        }
    }

    /// Lowers the slot limit to `limit`, unless it is lower already.
    pub(super) fn limit_slots(&mut self, limit: u32) {
        self.slot_limit = Some(self.slot_limit.map_or(limit, |own| own.min(limit)));
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(entry: &str) -> Result<Self, HostError> {
        parse(entry).map_err(|cause| HostError::entry(entry, cause))
    }
}

/// Reads `[SCHEME://][USER@]NAME[:NUMBER]`.
fn parse(entry: &str) -> Result<Host, EntryError> {
    let (written_scheme, rest) = match entry.split_once("://") {
        Some((scheme, rest)) => (Some(scheme), rest.trim_end_matches('/')),
        None => (None, entry),
    };
    let (user, rest) = match rest.rsplit_once('@') {
        Some((user, rest)) => (Some(user), rest),
        None => (None, rest),
    };
    let scheme = parse_scheme(written_scheme.unwrap_or("tcp"), user)?;
    let (name, number) = split_name_and_number(rest)?;
    if !is_host_name(name) {
        return Err(EntryError::BadName);
    }
    // The resolver would take a number for an address.
    if name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(EntryError::NumberAsName);
    }

    let mut host = Host {
        name: name.into(),
        address: None,
        scheme,
        is_bare: written_scheme.is_none(),
        port: None,
        slot_limit: None,
        labels: Labels::default(),
    };
    if let Some(number) = number {
        let Ok(number @ 1..) = number.parse::<u16>() else {
            return Err(EntryError::BadNumber);
        };
        if written_scheme.is_some() || number >= FIRST_PORT {
            host.port = Some(number);
            host.is_bare = false;
        } else {
            host.slot_limit = Some(number.into());
        }
    }
    Ok(host)
}

fn parse_scheme(scheme: &str, user: Option<&str>) -> Result<Scheme, EntryError> {
    match (scheme.to_ascii_lowercase().as_str(), user) {
        ("tcp", None) => Ok(Scheme::Tcp),
        ("tls", None) => Ok(Scheme::Tls),
        ("local", None) => Ok(Scheme::Local),
        ("tcp" | "tls" | "local", Some(_)) => Err(EntryError::UserWithoutSsh),
        ("ssh", Some(user)) if !is_safe_user_name(user) => Err(EntryError::BadUser),
        ("ssh", user) => Ok(Scheme::Ssh {
            user: user.map(Into::into),
        }),
        _ => Err(EntryError::UnknownScheme),
    }
}

/// ssh hands the user's name to the shell of a `ProxyCommand`, so it must mean nothing there.
fn is_safe_user_name(user: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@+".contains(&byte);
    (1..=255).contains(&user.len()) && !user.starts_with('-') && user.bytes().all(is_plain)
}

/// Splits `NAME[:NUMBER]`. An IPv6 address has colons of its own, so it needs brackets if a number
/// follows.
fn split_name_and_number(text: &str) -> Result<(&str, Option<&str>), EntryError> {
    if let Some((address, after)) = text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        let number = after.strip_prefix(':');
        let has_stray_text = number.is_none() && !after.is_empty();
        if !is_ipv6(address) || has_stray_text {
            return Err(EntryError::BadBrackets);
        }
        return Ok((address, number));
    }
    match text.split_once(':') {
        Some((name, number)) if !is_ipv6(text) => Ok((name, Some(number))),
        _ => Ok((text, None)),
    }
}

/// Whether `text` is an IPv6 address, with or without a zone such as `%eth0`.
pub(super) fn is_ipv6(text: &str) -> bool {
    let address = text.split('%').next().unwrap_or_default();
    address.parse::<Ipv6Addr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ssh_entry_keeps_its_user_and_port_out_of_the_name_and_takes_no_option() {
        for (entry, name) in [
            ("ssh://n1", "n1"),
            ("ssh://a@lab@n1:22", "n1"),
            ("ssh://ana@[::1]:2222", "::1"),
        ] {
            let host: Host = entry.parse().unwrap();
            assert_eq!(host.name(), name);
            assert_eq!(host.ssh_entry().as_deref(), Some(entry));
        }
        for entry in [
            "ssh://-oProxyCommand=x",
            "ssh://-l@n1",
            "ssh://a;b@n1",
            "ssh://@n1",
            "ssh://",
            "ana@n1",
        ] {
            assert!(entry.parse::<Host>().is_err(), "{entry}");
        }
    }

    #[test]
    fn a_small_number_is_a_slot_limit_and_a_large_one_a_port() {
        let cases = [
            ("n1", "n1", 7887, None),
            ("N1.example:1023", "N1.example", 7887, Some(1023)),
            ("n1:1024", "n1", 1024, None),
            ("TCP://n1:80/", "n1", 80, None),
            ("[::1]:9000", "::1", 9000, None),
            ("[fe80::1%eth0]:4", "fe80::1%eth0", 7887, Some(4)),
            ("2001:db8::1:9000", "2001:db8::1:9000", 7887, None),
        ];
        for (entry, name, port, slot_limit) in cases {
            let host: Host = entry.parse().unwrap();
            assert_eq!(host.name(), name, "{entry}");
            assert_eq!(host.port(), port, "{entry}");
            assert_eq!(host.slot_limit(), slot_limit, "{entry}");
        }
    }

    #[test]
    fn what_could_be_an_option_or_a_path_is_no_host() {
        for entry in [
            "-oProxyCommand=x",
            "../x",
            "a b",
            "a\nb",
            "",
            "n1:",
            "n1:0",
            "n1:65536",
            "[::g]",
            "[::1]x",
            "ftp://n1",
        ] {
            assert!(entry.parse::<Host>().is_err(), "{entry}");
        }
    }
}
