//! This process's terminal, while a rank on a node has the use of it.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::console::Console;
use crate::os::guard::SHELL;
use crate::wire::task::{Output, WindowSize};

/// The size of a rank's terminal if this process has none.
const USUAL_SIZE: WindowSize = WindowSize {
    rows: 24,
    columns: 80,
};

/// Undoes what a full-screen program may have left on: the other screen, a hidden cursor, colours,
/// reports of the mouse and of pastes, and the modes of the arrow keys and the keypad.
const RESET_SCREEN: &str = "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\r\n";

/// Restores the terminal on its standard error, if its input ends because we have been killed.
const GUARD_SCRIPT: &str = r#"trap '' HUP INT TERM TTOU
saved=$(stty -g <&2) || exit
exec >&-
read -r _ || { stty "$saved" <&2; printf %s "$1" >&2; }"#;

/// The terminal on standard input, which passes on every key until this is dropped.
pub(super) struct RawTerminal {
    saved: Termios,
    console: Console,
    guard: Option<Child>,
}

impl RawTerminal {
    /// It is `None` if standard input is no terminal.
    pub(super) fn enter(console: &Console) -> Option<Self> {
        let terminal = Self {
            saved: tcgetattr(io::stdin()).ok()?,
            console: console.clone(),
            guard: start_guard().ok(),
        };
        terminal.make_raw();
        Some(terminal)
    }

    pub(super) fn make_raw(&self) {
        let mut raw = self.saved.clone();
        raw.make_raw();
        self.console.set_raw(true);
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
    }

    pub(super) fn restore(&self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.saved);
        self.console.set_raw(false);
    }

    /// Is called if the rank had no chance to tidy the screen up.
    pub(super) fn reset_screen(&self) {
        if io::stdout().is_terminal() {
            self.console.write(Output::Out, RESET_SCREEN.into(), None);
        }
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.restore();
        if let Some(mut guard) = self.guard.take() {
            if let Some(input) = &mut guard.stdin {
                let _ = input.write_all(b"restored\n");
            }
            let _ = guard.wait();
        }
    }
}

/// Returns once the guard has noted the terminal's settings.
fn start_guard() -> io::Result<Child> {
    let mut guard = Command::new(SHELL)
        .args(["-c", GUARD_SCRIPT, "terminal-guard", RESET_SCREEN])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(io::stdin().as_fd().try_clone_to_owned()?)
        .process_group(0)
        .spawn()?;
    if let Some(mut output) = guard.stdout.take() {
        io::copy(&mut output, &mut io::sink())?;
    }
    Ok(guard)
}

/// The size of this process's terminal.
pub(super) fn window_size() -> WindowSize {
    match tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout())) {
        Ok(size) if size.ws_row > 0 && size.ws_col > 0 => WindowSize {
            rows: size.ws_row,
            columns: size.ws_col,
        },
        _ => USUAL_SIZE,
    }
}
