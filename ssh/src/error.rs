//! Why an agent did not start, told from what ssh says.

use std::fmt::Display;
use std::io;
use std::time::Duration;

/// What ssh exits with for a failure of its own.
const SSH_FAILED: i32 = 255;

/// Why an agent did not start. The messages name no host, so that nodes that failed alike fold into one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SshError {
    /// There is no connection to sshd.
    #[error("unreachable by ssh: {0}")]
    Unreachable(String),
    /// The login neither worked nor failed.
    #[error("silent: no login by ssh within {:.0} s", .0.as_secs_f64().ceil())]
    Silent(Duration),
    /// sshd dropped the connection before the login, as it does past its `MaxStartups`.
    #[error("sshd keeps dropping the connection before the login; it may be overloaded")]
    Dropped,
    /// The node does not let this user in, or runs no command for them.
    #[error("login refused: {0}")]
    Refused(String),
    /// Its host key is not known, or has changed.
    #[error("login refused by our ssh: {0}")]
    HostKey(&'static str),
    /// ssh does not know the name.
    #[error("the name does not resolve")]
    Lookup,
    /// The node has no Rollcall, and cannot get ours.
    #[error("{0}")]
    Software(String),
    /// Something is wrong on this machine.
    #[error("{0}")]
    Local(String),
}

/// A node's words, short and safe to print.
pub(crate) fn quote(text: &str) -> String {
    text.trim()
        .chars()
        .take(200)
        .map(|c| if c.is_control() { '\u{fffd}' } else { c })
        .collect()
}

pub(crate) fn last_line(text: &str) -> Option<String> {
    text.lines()
        .rfind(|line| !line.trim().is_empty())
        .map(quote)
}

impl SshError {
    pub(crate) fn local(what: impl Display, cause: &io::Error) -> Self {
        let cause = cause.to_string();
        Self::Local(format!(
            "{what}: {}",
            cause
                .split(" (os error")
                .next()
                .unwrap_or_default()
                .to_lowercase()
        ))
    }

    pub(crate) fn of_ending(code: Option<i32>, stderr: &str, chatter: &str) -> Self {
        let words = last_line(stderr).or_else(|| last_line(chatter));
        if code != Some(SSH_FAILED) {
            return Self::Refused(
                words.unwrap_or_else(|| "the login ended without running a command".into()),
            );
        }
        let line = |part: &str| stderr.lines().rfind(|line| line.contains(part));
        let has = |parts: &[&str]| parts.iter().any(|part| stderr.contains(part));
        if has(&["HOST IDENTIFICATION HAS CHANGED", "REVOKED HOST KEY"]) {
            Self::HostKey("its host key has changed or is revoked; run ssh by hand to see more")
        } else if has(&["Host key verification failed"]) {
            Self::HostKey("its host key is not known; log in once by hand to check and accept it")
        } else if has(&["Could not resolve hostname"]) {
            Self::Lookup
        } else if has(&["Permission denied (", "Too many authentication failures"]) {
            Self::Refused(
                "no key was accepted, and Rollcall asks for no password; try ssh-copy-id or ssh-add".into(),
            )
        } else if let Some(line) =
            line("connect to host").or_else(|| line("open failed: connect failed"))
        {
            Self::Unreachable(quote(line.rsplit(": ").next().unwrap_or_default()).to_lowercase())
        } else if has(&["_exchange_identification", "during banner exchange"]) {
            Self::Dropped
        } else if has(&[
            "Bad configuration",
            "bad configuration",
            "Bad owner",
            "Can't open user config",
            "usage: ssh",
        ]) {
            Self::Local(format!(
                "ssh: {}",
                quote(stderr.lines().next().unwrap_or_default())
            ))
        } else if line("Connection closed by").is_some() {
            // What PAM has said comes before.
            let said = stderr
                .lines()
                .rfind(|line| !line.starts_with("Connection closed") && !line.trim().is_empty());
            Self::Refused(said.map_or("sshd closed the connection".into(), quote))
        } else {
            Self::Unreachable(words.unwrap_or_else(|| "the connection was lost".into()))
        }
    }

    /// Whether this says nothing of the node's health.
    pub fn is_on_our_side(&self) -> bool {
        matches!(
            self,
            Self::HostKey(_) | Self::Lookup | Self::Software(_) | Self::Local(_)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ending_gets_its_cause_and_names_no_host() {
        let cases = [
            (
                255,
                "ssh: connect to host n7 port 22: No route to host\r\n",
                "unreachable by ssh: no route to host",
            ),
            (
                255,
                "ana@n7: Permission denied (publickey).\r\n",
                "login refused: no key was accepted",
            ),
            (
                255,
                "kex_exchange_identification: read: Connection reset by peer\n",
                "sshd keeps dropping",
            ),
            (
                255,
                "You have no jobs here\nConnection closed by n7 port 22\n",
                "login refused: You have no jobs here",
            ),
            (
                255,
                "ssh: Could not resolve hostname n7: Name or service not known\n",
                "the name does not resolve",
            ),
            (1, "", "login refused: This account is \u{fffd}closed"),
        ];
        for (code, stderr, start) in cases {
            let message =
                SshError::of_ending(Some(code), stderr, "This account is \x1bclosed\n").to_string();
            assert!(
                message.starts_with(start) && !message.contains("n7"),
                "{message}"
            );
        }
    }
}
