//! One client's settings, and what each of its lines asks for. It does no I/O, and is told the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Command, Layout, Sections};

use crate::answer::{ProcessFilter, Query};

/// What the connection must do next.
#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Nothing,
    Sample(Query),
    Reply(Box<Document>),
    Close,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Session {
    sections: Sections,
    filter: Arc<ProcessFilter>,
    layout: Layout,
    has_replied: bool,
    /// The interval, and when the next document is due.
    watch: Option<(Duration, Instant)>,
}

impl Session {
    pub(crate) fn new() -> Self {
        Self {
            sections: Sections::DEFAULT,
            filter: Arc::default(),
            layout: Layout::Indented,
            has_replied: false,
            watch: None,
        }
    }

    pub(crate) fn on_line(&mut self, line: &str, now: Instant) -> Action {
        let command = match Command::parse(line) {
            Ok(Some(command)) => command,
            Ok(None) => return Action::Nothing,
            Err(error) => return Action::Reply(Box::new(error.reply(line).into())),
        };
        match command {
            Command::Init => *self = Self::new(),
            Command::On(named) => {
                self.sections = self.sections.with(named.sections);
                self.layout = if named.whitespace {
                    Layout::Indented
                } else {
                    self.layout
                };
            }
            Command::Off(named) => {
                self.sections = self.sections.without(named.sections);
                self.layout = if named.whitespace {
                    Layout::Compact
                } else {
                    self.layout
                };
            }
            Command::Send(sections) => {
                return self.sample(sections.unwrap_or(self.sections), false);
            }
            Command::Watch(None) => self.watch = None,
            Command::Watch(Some(interval)) => {
                self.watch = Some((interval, now + interval));
                return self.sample(self.sections, false);
            }
            Command::Help => {
                return Action::Reply(Box::new(Document::with(|reply| {
                    reply.help = Some(Command::help())
                })));
            }
            Command::User(names) => Arc::make_mut(&mut self.filter).users = names,
            Command::Task(names) => Arc::make_mut(&mut self.filter).tasks = names,
            Command::Quit => return Action::Close,
            _ => {}
        }
        Action::Nothing
    }

    /// When a watching client is due its next document.
    pub(crate) fn next_tick(&self) -> Option<Instant> {
        self.watch.map(|(_, due)| due)
    }

    /// Ticks that were missed are dropped: a slow reader gets fewer documents, not a backlog.
    pub(crate) fn on_tick(&mut self, now: Instant) -> Action {
        let Some((interval, due)) = self.watch.as_mut().filter(|(_, due)| *due <= now) else {
            return Action::Nothing;
        };
        *due += interval.mul_f64((now - *due).div_duration_f64(*interval).floor() + 1.0);
        self.sample(self.sections, true)
    }

    fn sample(&self, sections: Sections, is_periodic: bool) -> Action {
        let filter = Arc::clone(&self.filter);
        Action::Sample(Query {
            sections,
            filter,
            is_periodic,
            withheld: Sections::NONE,
            reached_at: None,
            is_own: false,
        })
    }

    /// The next reply's `init`, and how to lay it out.
    pub(crate) fn next_reply(&mut self) -> (u32, Layout) {
        (
            (!std::mem::replace(&mut self.has_replied, true)).into(),
            self.layout,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(session: &mut Session, lines: &str) -> Action {
        lines
            .lines()
            .map(|line| session.on_line(line, Instant::now()))
            .reduce(|_, last| last)
            .unwrap()
    }

    fn sent(lines: &str) -> String {
        let Action::Sample(Query { sections, .. }) = run(&mut Session::new(), lines) else {
            panic!("{lines}")
        };
        sections.to_string()
    }

    #[test]
    fn switches_last_and_a_named_send_does_not_change_them() {
        assert_eq!(
            sent("off all\non stat system\noff users\nsend net\nsend"),
            "identity time stat"
        );
        assert_eq!(sent("off all\nsendall"), Sections::ALL.to_string());
        assert_eq!(sent("on all\ninit\nsend"), Sections::DEFAULT.to_string());
    }

    #[test]
    fn a_bad_command_changes_nothing() {
        let mut session = Session::new();
        assert!(matches!(
            run(&mut session, "off stat whitespace nonsense"),
            Action::Reply(_)
        ));
        assert_eq!(session, Session::new());
    }

    #[test]
    fn only_the_first_reply_after_connecting_or_init_is_marked() {
        let mut session = Session::new();
        let mut stamp = |lines| {
            run(&mut session, lines);
            session.next_reply()
        };
        assert_eq!(stamp("off all"), (1, Layout::Indented));
        assert_eq!(stamp("off whitespace\non all"), (0, Layout::Compact));
        assert_eq!(stamp("init"), (1, Layout::Indented));
    }

    #[test]
    fn a_watch_keeps_its_pace_and_drops_missed_ticks() {
        let (start, mut session) = (Instant::now(), Session::new());
        let at = |ms| start + Duration::from_millis(ms);
        assert!(matches!(
            session.on_line("watch 1", start),
            Action::Sample(_)
        ));
        assert_eq!(session.on_tick(at(999)), Action::Nothing);
        assert!(matches!(session.on_tick(at(1030)), Action::Sample(_)));
        assert_eq!(session.next_tick(), Some(at(2000)));
        assert!(matches!(session.on_tick(at(7500)), Action::Sample(_)));
        assert_eq!(session.next_tick(), Some(at(8000)));
        session.on_line("watch off", start);
        assert_eq!(session.next_tick(), None);
    }
}
