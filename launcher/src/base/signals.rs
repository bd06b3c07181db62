//! Signals, and where a launcher gets them from.

use std::str::FromStr;
use std::task::{Context, Poll};
use std::{fmt, io};

use nix::libc;
use nix::sys::signal::{Signal as Known, kill, killpg};
use nix::unistd::Pid;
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
    /// The exit code that a shell gives for a program that this signal has ended.
    pub fn exit_code(self) -> u8 {
        (self.0 as u8).wrapping_add(128)
    }

    pub(crate) fn asks_to_end(self) -> bool {
        [Self::HUP, Self::INT, Self::QUIT, Self::TERM].contains(&self)
    }

    /// Sends the signal to a process. It is no failure if that has ended.
    pub(crate) fn send_to_process(self, id: i32) {
        // To `kill`, the ids below 2 stand for init, for a group, or for every process.
        if id > 1
            && let Ok(signal) = Known::try_from(self.0)
        {
            let _ = kill(Pid::from_raw(id), signal);
        }
    }

    /// Sends the signal to a process group. It is no failure if that has ended.
    pub(crate) fn send_to_group(self, id: i32) {
        if id > 1
            && let Ok(signal) = Known::try_from(self.0)
        {
            let _ = killpg(Pid::from_raw(id), signal);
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
        let known = match name.parse::<i32>() {
            Ok(number) => Known::try_from(number),
            Err(_) if name.starts_with("SIG") => name.parse(),
            Err(_) => format!("SIG{name}").parse(),
        };
        match known {
            Ok(Known::SIGKILL | Known::SIGSTOP) | Err(_) => Err(SignalError),
            Ok(known) => Ok(Self(known as i32)),
        }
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

/// The signals that reach a job. TSTP comes before CONT, so that the job runs if both are pending.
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
    /// The signals that this process gets. It installs handlers that last as long as the process
    /// does. A signal that the process ignores, as under nohup, stays ignored. It needs a tokio
    /// runtime.
    pub fn of_process() -> io::Result<Self> {
        let status = Process::myself().and_then(|process| process.status());
        let ignored_mask = status.map_or(0, |status| status.sigign);
        let is_heeded = |signal: &Signal| ignored_mask & (1 << (signal.0 - 1)) == 0;
        Self::catching(PASSED_ON.into_iter().filter(is_heeded))
    }

    pub(crate) fn catching(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let mut streams = Vec::new();
        for signal in signals {
            streams.push((signal, unix::signal(SignalKind::from_raw(signal.0))?));
        }
        Ok(Self(Source::Process(streams)))
    }

    /// The signals that the caller sends through the returned function, from any thread.
    pub fn by_hand() -> (Self, impl Fn(Signal) + Send + Sync + Clone + 'static) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let send = move |signal| {
            let _ = sender.send(signal);
        };
        (Self(Source::Caller(receiver)), send)
    }

    /// The next signal. It is safe to cancel this and call it again.
    pub(crate) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Signal> {
        match &mut self.0 {
            Source::Process(streams) => {
                for (signal, stream) in streams {
                    if stream.poll_recv(context).is_ready() {
                        return Poll::Ready(*signal);
                    }
                }
                Poll::Pending
            }
            Source::Caller(receiver) => match receiver.poll_recv(context) {
                Poll::Ready(Some(signal)) => Poll::Ready(signal),
                Poll::Ready(None) | Poll::Pending => Poll::Pending,
            },
        }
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
