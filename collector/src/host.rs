//! One entry of a host list.

use std::net::Ipv6Addr;
use std::str::FromStr;

use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::nodeset::{NodesetError, is_host_name};
use rollcall_ssh::Target;
use rollcall_support::text::excerpt;

/// In a bare `n1:N`, an N below this is a slot limit, as in MPI's files.
const FIRST_PORT: u32 = 1024;
const SSH_PORT: u16 = 22;

/// How a node is asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Scheme {
    Tcp,
    Tls,
    Ssh { user: Option<Box<str>> },
}

/// A node to ask: `n1`, `n1:7887`, `[::1]:7887`, `tcp://n1:7887`, `tls://n1`, `ssh://ana@n1`, or `n1:4` for at most four ranks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    name: String,
    pub(crate) scheme: Scheme,
    pub(crate) port: Option<u16>,
    pub(crate) slot_limit: Option<u32>,
    /// Those that a host file gives it.
    pub(crate) labels: Vec<(String, String)>,
}

/// Why a host list was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// A range is wrong, or the list is too long.
    #[error(transparent)]
    Nodeset(#[from] NodesetError),
    /// An entry is wrong.
    #[error("'{entry}': {cause}")]
    Entry {
        /// The entry, as it was written.
        entry: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A line of a host file is wrong.
    #[error("line {line}: {cause}")]
    Line {
        /// Its number, from 1.
        line: usize,
        /// What is wrong with it.
        cause: Box<HostError>,
    },
}

impl HostError {
    pub(crate) fn entry(entry: &str, cause: impl Into<String>) -> Self {
        Self::Entry {
            entry: excerpt(entry, 60),
            cause: cause.into(),
        }
    }
}

impl Host {
    /// The host as it was written, without scheme, user or port.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The daemon's port, or sshd's.
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.is_ssh() {
            SSH_PORT
        } else {
            DEFAULT_PORT
        })
    }

    /// Whether it is asked through ssh.
    pub fn is_ssh(&self) -> bool {
        matches!(self.scheme, Scheme::Ssh { .. })
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.scheme == Scheme::Tls
    }

    /// The user that the entry names.
    pub fn user(&self) -> Option<&str> {
        match &self.scheme {
            Scheme::Ssh { user } => user.as_deref(),
            Scheme::Tcp | Scheme::Tls => None,
        }
    }

    /// How to log in to it, however it is asked.
    pub fn target(&self) -> Target {
        Target::new(&self.name, self.user(), self.port.filter(|_| self.is_ssh()))
    }

    /// The entry, if it is asked through ssh.
    pub(crate) fn ssh_entry(&self) -> Option<String> {
        self.is_ssh().then(|| {
            let user = self
                .user()
                .map(|user| format!("{user}@"))
                .unwrap_or_default();
            match self.port {
                Some(port) if self.name.contains(':') => {
                    format!("ssh://{user}[{}]:{port}", self.name)
                }
                Some(port) => format!("ssh://{user}{}:{port}", self.name),
                None => format!("ssh://{user}{}", self.name),
            }
        })
    }

    /// Whether the entry names a port.
    pub fn has_port(&self) -> bool {
        self.port.is_some()
    }

    /// The most ranks that the entry allows there.
    pub fn slot_limit(&self) -> Option<u32> {
        self.slot_limit
    }

    /// The same for two entries that lead to one daemon.
    pub(crate) fn key(&self) -> (String, u16) {
        (self.name.to_ascii_lowercase(), self.port())
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(entry: &str) -> Result<Self, HostError> {
        let wrong = |cause: &str| HostError::entry(entry, cause);
        let (written, rest) = entry
            .split_once("://")
            .map_or((None, entry), |(scheme, rest)| {
                (
                    Some(scheme.to_ascii_lowercase()),
                    rest.trim_end_matches('/'),
                )
            });
        let (user, rest) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(user, rest)| (Some(user), rest));
        // ssh hands it to the shell of a `ProxyCommand`.
        let is_user = |user: &str| {
            (1..=255).contains(&user.len())
                && !user.starts_with('-')
                && user
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-@+".contains(&byte))
        };
        let scheme = match (written.as_deref(), user) {
            (None | Some("tcp"), None) => Scheme::Tcp,
            (Some("tls"), None) => Scheme::Tls,
            (None | Some("tcp" | "tls"), Some(_)) => {
                return Err(wrong("a user goes only with ssh, as in ssh://ana@n1"));
            }
            (Some("ssh"), _) if user.is_none_or(is_user) => Scheme::Ssh {
                user: user.map(Into::into),
            },
            (Some("ssh"), _) => {
                return Err(wrong("a user's name has only letters, digits and ._-@+"));
            }
            _ => return Err(wrong("the schemes are tcp://, tls:// and ssh://")),
        };
        let is_ipv6 = |text: &str| {
            text.split('%')
                .next()
                .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
        };
        let (name, number) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, "")) if is_ipv6(address) => (address, None),
            Some((address, after)) if is_ipv6(address) && after.starts_with(':') => {
                (address, Some(&after[1..]))
            }
            Some(_) => return Err(wrong("an IPv6 entry is written as [::1] or [::1]:7887")),
            None if is_ipv6(rest) => (rest, None),
            None => rest
                .split_once(':')
                .map_or((rest, None), |(name, number)| (name, Some(number))),
        };
        if !is_host_name(name) {
            return Err(wrong(
                "a host name has up to 253 letters, digits, '.', '-' and '_', and does not start with '-'",
            ));
        }
        // The resolver would take it for an address.
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(wrong("a number is no host"));
        }
        let mut host = Self {
            name: name.into(),
            scheme,
            port: None,
            slot_limit: None,
            labels: Vec::new(),
        };
        match number.map(str::parse::<u16>) {
            None => {}
            Some(Ok(port @ 1..)) if written.is_some() || u32::from(port) >= FIRST_PORT => {
                host.port = Some(port)
            }
            Some(Ok(slots @ 1..)) => host.slot_limit = Some(slots.into()),
            Some(_) => {
                return Err(wrong(
                    "after ':' comes a slot limit (1 to 1023) or a port (1024 to 65535)",
                ));
            }
        }
        Ok(host)
    }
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
            assert_eq!(
                (host.name(), host.ssh_entry().as_deref()),
                (name, Some(entry))
            );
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
            assert_eq!(
                (host.name(), host.port(), host.slot_limit),
                (name, port, slot_limit)
            );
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
