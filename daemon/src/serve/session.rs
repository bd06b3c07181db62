//! One client's state in the text protocol, and what each of its lines asks for.
//!
//! A session does no I/O and reads no clock: it takes a line or a tick, and returns an action.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Command, Layout, Sections};

use crate::answer::{ProcessFilter, Query};

/// What the connection must do next.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Nothing,
    /// Sample the node, and send the document.
    Sample(Query),
    /// Send this document, which needs no sample.
    Reply(Box<Document>),
    Close,
}

/// How a reply is to be written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct ReplyStyle {
    /// Whether it is the first since the client connected or sent `init`.
    pub(super) is_first: bool,
    pub(super) layout: Layout,
}

#[derive(Debug, PartialEq)]
struct Watch {
    interval: Duration,
    /// When the next document is due.
    due: Instant,
}

#[derive(Debug, PartialEq)]
pub(super) struct Session {
    /// The sections that are switched on.
    sections: Sections,
    filter: Arc<ProcessFilter>,
    layout: Layout,
    has_replied: bool,
    watch: Option<Watch>,
}

impl Session {
    pub(super) fn new() -> Self {
        Self {
            sections: Sections::DEFAULT,
            filter: Arc::default(),
            layout: Layout::Indented,
            has_replied: false,
            watch: None,
        }
    }

    pub(super) fn on_line(&mut self, line: &str, now: Instant) -> Action {
        match Command::parse(line) {
            Ok(Some(command)) => self.on_command(command, now),
            Ok(None) => Action::Nothing,
            Err(error) => Action::Reply(Box::new(error.reply(line).into())),
        }
    }

    fn on_command(&mut self, command: Command, now: Instant) -> Action {
        match command {
            Command::Init => *self = Self::new(),
            Command::On(named) => {
                self.sections = self.sections.with(named.sections);
                if named.whitespace {
                    self.layout = Layout::Indented;
                }
            }
            Command::Off(named) => {
                self.sections = self.sections.without(named.sections);
                if named.whitespace {
                    self.layout = Layout::Compact;
                }
            }
            Command::User(names) => Arc::make_mut(&mut self.filter).users = names,
            Command::Task(names) => Arc::make_mut(&mut self.filter).tasks = names,
            Command::Watch(None) => self.watch = None,
            Command::Watch(Some(interval)) => {
                let due = now + interval;
                self.watch = Some(Watch { interval, due });
                return Action::Sample(self.query(self.sections));
            }
            Command::Send(named) => {
                return Action::Sample(self.query(named.unwrap_or(self.sections)));
            }
            Command::Help => {
                let help = Document::with(|document| document.help = Some(Command::help()));
                return Action::Reply(Box::new(help));
            }
            Command::Quit => return Action::Close,
            _ => {}
        }
        Action::Nothing
    }

    /// When a watching client is due its next document.
    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.watch.as_ref().map(|watch| watch.due)
    }

    /// Moves the next tick to the nearest whole multiple of the interval on the wall clock, which
    /// shows `since_epoch` at `now`. So a clock that is set moves a tick by half an interval at most.
    pub(super) fn align(&mut self, now: Instant, since_epoch: Duration) {
        let Some(watch) = &mut self.watch else {
            return;
        };
        let due_since_epoch = since_epoch + watch.due.saturating_duration_since(now);
        let past_multiple = due_since_epoch.as_nanos() % watch.interval.as_nanos();
        let past_multiple = Duration::from_nanos(past_multiple as u64);
        if past_multiple <= watch.interval / 2 {
            watch.due -= past_multiple;
        } else {
            watch.due += watch.interval - past_multiple;
        }
    }

    /// Ticks that were missed are dropped: a slow reader gets fewer documents, not a backlog.
    pub(super) fn on_tick(&mut self, now: Instant) -> Action {
        let Some(watch) = &mut self.watch else {
            return Action::Nothing;
        };
        if now < watch.due {
            return Action::Nothing;
        }
        let missed_ticks = (now - watch.due).div_duration_f64(watch.interval).floor();
        watch.due += watch.interval.mul_f64(missed_ticks + 1.0);

        let mut query = self.query(self.sections);
        query.is_periodic = true;
        Action::Sample(query)
    }

    /// Notes that a reply is being sent, and returns how to write it.
    pub(super) fn start_reply(&mut self) -> ReplyStyle {
        let is_first = !self.has_replied;
        self.has_replied = true;
        ReplyStyle {
            is_first,
            layout: self.layout,
        }
    }

    /// Every field is named here, since `Query::default` would allocate a filter at each sample.
    fn query(&self, sections: Sections) -> Query {
        Query {
            sections,
            withheld: Sections::NONE,
            filter: Arc::clone(&self.filter),
            is_periodic: false,
            is_own: false,
            reached_at: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the session each of `lines`, and returns the action for the last.
    fn run(session: &mut Session, lines: &str) -> Action {
        let mut action = Action::Nothing;
        for line in lines.lines() {
            action = session.on_line(line, Instant::now());
        }
        action
    }

    /// The sections that a new session sends for the last of `lines`.
    fn sent(lines: &str) -> String {
        match run(&mut Session::new(), lines) {
            Action::Sample(query) => query.sections.to_string(),
            other => panic!("{lines:?} gave {other:?}"),
        }
    }

    fn style(is_first: bool, layout: Layout) -> ReplyStyle {
        ReplyStyle { is_first, layout }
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
        let action = run(&mut session, "off stat whitespace nonsense");
        assert!(matches!(action, Action::Reply(_)));
        assert_eq!(session, Session::new());
    }

    #[test]
    fn only_the_first_reply_after_connecting_or_init_is_marked() {
        let mut session = Session::new();
        run(&mut session, "off all");
        assert_eq!(session.start_reply(), style(true, Layout::Indented));
        run(&mut session, "off whitespace\non all");
        assert_eq!(session.start_reply(), style(false, Layout::Compact));
        run(&mut session, "init");
        assert_eq!(session.start_reply(), style(true, Layout::Indented));
    }

    #[test]
    fn a_watch_keeps_its_pace_and_drops_missed_ticks() {
        let start = Instant::now();
        let at_ms = |ms| start + Duration::from_millis(ms);
        let mut session = Session::new();
        let action = session.on_line("watch 1", start);
        assert!(matches!(action, Action::Sample(_)));

        assert_eq!(session.on_tick(at_ms(999)), Action::Nothing);
        assert!(matches!(session.on_tick(at_ms(1030)), Action::Sample(_)));
        assert_eq!(session.next_tick(), Some(at_ms(2000)));
        assert!(matches!(session.on_tick(at_ms(7500)), Action::Sample(_)));
        assert_eq!(session.next_tick(), Some(at_ms(8000)));

        session.on_line("watch off", start);
        assert_eq!(session.next_tick(), None);
    }

    #[test]
    fn an_aligned_tick_falls_on_the_nearest_multiple_of_the_interval() {
        let start = Instant::now();
        let first_tick_ms = |clock_ms| {
            let mut session = Session::new();
            session.on_line("watch 2", start);
            session.align(start, Duration::from_millis(clock_ms));
            // To align it again changes nothing.
            session.align(start, Duration::from_millis(clock_ms));
            (session.next_tick().unwrap() - start).as_millis()
        };
        assert_eq!(first_tick_ms(60_000), 2000);
        assert_eq!(first_tick_ms(60_300), 1700);
        assert_eq!(first_tick_ms(61_700), 2300);
    }
}
