//! Signals, and where a launcher gets them from.

use std::str::FromStr;
use std::task::Poll;
use std::{fmt, io};

use nix::libc;
use nix::sys::signal::Signal as Known;
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;

/// A Unix signal. It is read from `USR1`, `sigusr1` or `10`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub(crate) i32);

/// The text names no signal that a program can catch.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected a signal that a program can catch, such as USR1 or TERM")]
#[non_exhaustive]
pub struct SignalError;

#[allow(missing_docs)]
impl Signal {
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    pub const QUIT: Self = Self(libc::SIGQUIT);
    pub const USR1: Self = Self(libc::SIGUSR1);
    pub const USR2: Self = Self(libc::SIGUSR2);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const TSTP: Self = Self(libc::SIGTSTP);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub(crate) const KILL: Self = Self(libc::SIGKILL);
    pub(crate) const STOP: Self = Self(libc::SIGSTOP);
}

impl Signal {
    /// What a shell gives for a program that this has ended.
    pub fn exit_code(self) -> u8 {
        (self.0 as u8).wrapping_add(128)
    }

    pub(crate) fn asks_to_end(self) -> bool {
        [Self::HUP, Self::INT, Self::QUIT, Self::TERM].contains(&self)
    }

    /// To a process, or with a negative `id` to a group. One that has ended is no failure.
    pub(crate) fn send(self, id: i32) {
        if let (Ok(signal), ..-1 | 2..) = (Known::try_from(self.0), id) {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), signal);
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Known::try_from(self.0) {
            Ok(known) => f.write_str(known.as_str()),
            Err(_) => write!(f, "signal {}", self.0),
        }
    }
}

impl FromStr for Signal {
    type Err = SignalError;

    fn from_str(text: &str) -> Result<Self, SignalError> {
        let name = text.trim().to_ascii_uppercase();
        let by_name =
            |_| format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse::<Known>();
        let signal = name
            .parse::<i32>()
            .map_or_else(by_name, Known::try_from)
            .ok()
            .map(|known| Self(known as i32));
        signal
            .filter(|signal| ![Self::KILL, Self::STOP].contains(signal))
            .ok_or(SignalError)
    }
}

/// Whether the keys of a terminal signal this process.
pub(crate) fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp()))
}

/// Where the signals for a job come from.
#[derive(Debug)]
pub struct Signals(Source);

#[derive(Debug)]
enum Source {
    Process(Vec<(Signal, unix::Signal)>),
    Caller(mpsc::UnboundedReceiver<Signal>),
}

/// A stop comes before a continue, so that if both are pending the job runs.
pub(crate) const PASSED_ON: [Signal; 8] = [
    Signal::TSTP,
    Signal::CONT,
    Signal::USR1,
    Signal::USR2,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::HUP,
];

impl Signals {
    /// Those that this process gets, for which it installs handlers that last as long as it does. What it ignores,
    /// as under nohup, stays ignored. It needs a tokio runtime.
    pub fn of_process() -> io::Result<Self> {
        let status = Process::myself().and_then(|process| process.status());
        let ignored_mask = status.map_or(0, |status| status.sigign);
        Self::catching(
            PASSED_ON
                .into_iter()
                .filter(|signal| ignored_mask >> (signal.0 - 1) & 1 == 0),
        )
    }

    pub(crate) fn catching(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.0))?));
        signals
            .into_iter()
            .map(listen)
            .collect::<io::Result<_>>()
            .map(|streams| Self(Source::Process(streams)))
    }

    /// Those that the caller sends through the function, from any thread.
    pub fn by_hand() -> (Self, impl Fn(Signal) + Send + Sync + Clone + 'static) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(Source::Caller(receiver)), move |signal| {
            _ = sender.send(signal)
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let next = match &mut self.0 {
                Source::Process(streams) => streams.iter_mut().find_map(|(signal, stream)| {
                    stream.poll_recv(context).is_ready().then_some(*signal)
                }),
                Source::Caller(receiver) => match receiver.poll_recv(context) {
                    Poll::Ready(signal) => signal,
                    Poll::Pending => None,
                },
            };
            next.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Does what Ctrl-Z would have done without our handler.
    pub(crate) fn suspend_process(&self) {
        if matches!(self.0, Source::Process(_)) {
            let _ = nix::sys::signal::raise(Known::SIGSTOP);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_by_name_or_number_unless_it_cannot_be_caught() {
        for text in ["USR1", "sigusr1", " SIGUSR1 ", &libc::SIGUSR1.to_string()] {
            assert_eq!(text.parse(), Ok(Signal::USR1));
        }
        for text in ["KILL", "9", "stop", "0", "", "USR3", "-1"] {
            assert_eq!(text.parse::<Signal>(), Err(SignalError), "{text}");
        }
    }
}
