//! The terminal of a rank that has one.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::wire::task::WindowSize;

/// The agent's side of a pseudo-terminal.
pub(super) struct Pty {
    master: OwnedFd,
}

impl Pty {
    /// Opens a terminal, and lets `command` lead a session that has it for all three streams.
    #[allow(unsafe_code)]
    pub(super) fn attach(command: &mut Command, size: WindowSize) -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;

        // With this, the backspace key erases a whole character.
        let mut settings = tcgetattr(&terminal)?;
        settings.input_modes |= InputModes::IUTF8;
        tcsetattr(&terminal, OptionalActions::Now, &settings)?;

        command.stdin(terminal.try_clone()?);
        command.stdout(terminal.try_clone()?);
        command.stderr(terminal);
        let in_child = || {
            setsid()?;
            // SAFETY: the child's standard input is open by now, and is the terminal.
            Ok(ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?)
        };
        // SAFETY: both calls are async-signal-safe, and allocate nothing.
        unsafe { command.pre_exec(in_child) };

        let pty = Self { master };
        pty.resize(size);
        Ok(pty)
    }

    /// A descriptor that never blocks, to read what the rank prints or to type.
    pub(super) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.master.try_clone()
    }

    /// The kernel tells the program in the foreground of the change.
    pub(super) fn resize(&self, size: WindowSize) {
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let _ = tcsetwinsize(&self.master, size);
    }
}
