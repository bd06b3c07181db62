//! The terminal while `top` has it. It is given back on every way out, a panic included.

use std::io::{self, Stdout};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{
    self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use rustix::process::{Signal, getpid, kill_process};

use crate::terminal::{hold_messages, release_messages};

/// The terminal in raw mode and on its alternate screen, until this is dropped.
pub struct Screen(Terminal<CrosstermBackend<Stdout>>);

impl Screen {
    pub fn take() -> io::Result<Self> {
        let screen = Self(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        // A panic's message would vanish with the alternate screen, so that is left first.
        let usual_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave_full_screen();
            usual_hook(panic);
        }));
        hold_messages();
        enter_full_screen()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.draw(draw)?;
        Ok(())
    }

    /// Clears the screen, so that the next drawing writes all of it.
    pub fn repaint(&mut self) -> io::Result<()> {
        // ratatui's own `clear` asks the terminal for its cursor, and the thread that reads keys
        // would take the answer.
        self.0 = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        enter_full_screen()
    }

    /// Gives the terminal back and stops the process, as Ctrl-Z does. It returns after `fg`.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave_full_screen();
        kill_process(getpid(), Signal::STOP)?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave_full_screen();
        release_messages();
    }
}

fn enter_full_screen() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))
}

/// Errors are ignored, since the terminal may have gone.
fn leave_full_screen() {
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}
