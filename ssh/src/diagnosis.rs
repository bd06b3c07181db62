//! Tells why a login failed from what ssh has printed, since its exit code is always the same.

use crate::error::{ConnectionError, HostKeyError, LocalError, LoginError, SshError};

/// ssh exits with this for a failure of its own. Any other code is that of the remote command.
pub(crate) const SSH_FAILED: i32 = 255;
const QUOTED_CHARS: usize = 200;

// What OpenSSH prints for each kind of failure.
const CHANGED_HOST_KEY: &[&str] = &["HOST IDENTIFICATION HAS CHANGED", "REVOKED HOST KEY"];
const UNKNOWN_HOST_KEY: &[&str] = &["Host key verification failed"];
const UNKNOWN_NAME: &[&str] = &["Could not resolve hostname"];
const NO_KEY_ACCEPTED: &[&str] = &["Permission denied (", "Too many authentication failures"];
const DROPPED: &[&str] = &["_exchange_identification", "during banner exchange"];
const CLOSED: &[&str] = &["Connection closed by"];
const BAD_CONFIG: &[&str] = &[
    "Bad configuration",
    "bad configuration",
    "Bad owner",
    "Can't open user config",
    "usage: ssh",
];

/// Why a login ended before the agent ran. `last_output` is the last line that the node's login
/// scripts printed on standard output.
pub(crate) fn diagnose(exit_code: Option<i32>, stderr: &str, last_output: &str) -> SshError {
    let last_words = last_line(stderr).or_else(|| last_line(last_output));
    if exit_code != Some(SSH_FAILED) {
        let cause = last_words.map_or(LoginError::NoCommandRun, LoginError::Reported);
        return SshError::Refused(cause);
    }

    let says = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
    if says(CHANGED_HOST_KEY) {
        SshError::HostKey(HostKeyError::Changed)
    } else if says(UNKNOWN_HOST_KEY) {
        SshError::HostKey(HostKeyError::Unknown)
    } else if says(UNKNOWN_NAME) {
        SshError::Lookup
    } else if says(NO_KEY_ACCEPTED) {
        SshError::Refused(LoginError::NoKeyAccepted)
    } else if let Some(line) = failed_connect(stderr) {
        SshError::Unreachable(ConnectionError::Reported(cause_in(line)))
    } else if says(DROPPED) {
        SshError::Dropped
    } else if says(BAD_CONFIG) {
        let first_line = stderr.lines().next().unwrap_or_default();
        LocalError::SshConfig(quote(first_line)).into()
    } else if says(CLOSED) {
        SshError::Refused(reason_for_closing(stderr))
    } else {
        SshError::Unreachable(last_words.map_or(ConnectionError::Lost, ConnectionError::Reported))
    }
}

/// The line that tells of a failed connection, from here or from a jump host.
fn failed_connect(stderr: &str) -> Option<&str> {
    ["connect to host", "open failed: connect failed"]
        .into_iter()
        .find_map(|phrase| stderr.lines().rfind(|line| line.contains(phrase)))
}

/// If PAM has refused the user, its reason stands before ssh's own "Connection closed".
fn reason_for_closing(stderr: &str) -> LoginError {
    let reason = stderr
        .lines()
        .rfind(|line| !line.starts_with("Connection closed") && !line.trim().is_empty());
    match reason {
        Some(line) => LoginError::Reported(quote(line)),
        None => LoginError::Closed,
    }
}

/// The cause in a message of the form `program: what: Cause`, in lower case.
pub(crate) fn cause_in(message: &str) -> String {
    quote(message.rsplit(": ").next().unwrap_or_default()).to_lowercase()
}

/// The last line of `text` that is not blank, short and safe to print.
pub(crate) fn last_line(text: &str) -> Option<String> {
    let line = text.lines().rfind(|line| !line.trim().is_empty())?;
    Some(quote(line))
}

/// A node's words, short and safe to print.
pub(crate) fn quote(text: &str) -> String {
    text.trim()
        .chars()
        .take(QUOTED_CHARS)
        .map(|c| if c.is_control() { '\u{fffd}' } else { c })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_diagnosis(exit_code: i32, stderr: &str, expected_start: &str) {
        let last_output = "This account is \x1bclosed\n";
        let message = diagnose(Some(exit_code), stderr, last_output).to_string();
        assert!(message.starts_with(expected_start), "{message}");
        assert!(!message.contains("n7"), "{message}");
    }

    #[test]
    fn each_ending_gets_its_cause_and_names_no_host() {
        assert_diagnosis(
            255,
            "ssh: connect to host n7 port 22: No route to host\r\n",
            "unreachable by ssh: no route to host",
        );
        assert_diagnosis(
            255,
            "ana@n7: Permission denied (publickey).\r\n",
            "login refused: no key was accepted",
        );
        assert_diagnosis(
            255,
            "kex_exchange_identification: read: Connection reset by peer\n",
            "sshd keeps dropping",
        );
        assert_diagnosis(
            255,
            "You have no jobs here\nConnection closed by n7 port 22\n",
            "login refused: You have no jobs here",
        );
        assert_diagnosis(
            255,
            "ssh: Could not resolve hostname n7: Name or service not known\n",
            "the name does not resolve",
        );
        assert_diagnosis(1, "", "login refused: This account is \u{fffd}closed");
    }
}
