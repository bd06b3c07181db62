//! The terminal while `top` has it. It is given back on every way out, also a panic.

use std::io::{self, Stdout};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{
    self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use rustix::process::{Signal, getpid, kill_process};

use crate::terminal::{HELD_BACK, tell};

pub struct Screen(Terminal<CrosstermBackend<Stdout>>);

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))
}

fn leave() {
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let screen = Self(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            usual(panic);
        }));
        HELD_BACK
            .lock()
            .iter_mut()
            .for_each(|held| **held = Some(Vec::new()));
        enter().map(|()| screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// ratatui's own `clear` asks the terminal for its cursor, whose answer the thread that reads keys would take.
    pub fn repaint(&mut self) -> io::Result<()> {
        self.0 = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        enter()
    }

    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        kill_process(getpid(), Signal::STOP)?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
        let held = HELD_BACK.lock().ok().and_then(|mut held| held.take());
        tell(&held.unwrap_or_default());
    }
}
