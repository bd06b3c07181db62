//! What the user is told while a sweep runs: its troubles, and a progress bar on a terminal.

use std::io;
use std::time::{Duration, Instant};

use rollcall_client::each::{Progress, SetAside, SweepEvent, TaskAttempt};
use rollcall_client::run::Outcome;
use rollcall_support::text::excerpt;

use crate::hints::quoted;
use crate::terminal::{clip, rounded};

/// So many failures are told as they happen. The summary and the logs have the rest.
const TOLD_FAILURES: u64 = 20;
/// So many nodes that are set aside are told one by one.
const TOLD_PLACES: u64 = 20;
const BAR_WIDTH: u64 = 20;
const MAX_VALUES_CHARS: usize = 60;

type Printer = Box<dyn Fn(&str) + Send>;

pub(super) struct News {
    print_line: Printer,
    show_status: Printer,
    failure_count: u64,
    set_aside_count: u64,
    /// The summed time of the attempts that have ended, and their number.
    work_done: Duration,
    attempts_done: u64,
    /// When an attempt last ended.
    last_end_at: Instant,
}

impl News {
    pub(super) fn new(
        print_line: impl Fn(&str) + Send + 'static,
        show_status: impl Fn(&str) + Send + 'static,
    ) -> Self {
        Self {
            print_line: Box::new(print_line),
            show_status: Box::new(show_status),
            failure_count: 0,
            set_aside_count: 0,
            work_done: Duration::ZERO,
            attempts_done: 0,
            last_end_at: Instant::now(),
        }
    }

    pub(super) fn on_event(&mut self, event: &SweepEvent<'_>) {
        match event {
            SweepEvent::Progress(progress) => {
                if let Some((width, _height)) = terminal_size::terminal_size_of(io::stderr()) {
                    let line = progress_line(progress, self.time_left(progress));
                    // A line that fills the terminal would wrap, and could not be erased.
                    (self.show_status)(&clip(&line, usize::from(width.0).saturating_sub(1)));
                }
            }
            SweepEvent::Ended {
                attempt, again_in, ..
            } => self.on_end(attempt, *again_in),
            SweepEvent::Suspected(place) => self.say(&format!(
                "tasks fail at once on {place}; it gets only a few until the cause is clear"
            )),
            SweepEvent::SetAside(place) => {
                self.set_aside_count += 1;
                if self.set_aside_count <= TOLD_PLACES {
                    self.say(&format!(
                        "{} is set aside: {}",
                        name_of(place),
                        place.reason
                    ));
                }
            }
            SweepEvent::Abandoned(cause) => self.say(&format!("no more tasks start: {cause}")),
            _ => {}
        }
    }

    fn say(&self, line: &str) {
        (self.print_line)(&format!("rollcall: {line}"));
    }

    fn on_end(&mut self, attempt: &TaskAttempt, again_in: Option<Duration>) {
        self.work_done += attempt.duration;
        self.attempts_done += 1;
        self.last_end_at = Instant::now();
        // Whoever has pressed Ctrl-C knows why the tasks have ended.
        if attempt.has_succeeded() || attempt.outcome == Outcome::Cancelled {
            return;
        }
        self.failure_count += 1;
        if self.failure_count > TOLD_FAILURES {
            return;
        }
        let sequel = match again_in {
            None => String::new(),
            Some(pause) if attempt.outcome == Outcome::NodeLost && !pause.is_zero() => {
                format!(
                    "; it runs again in {}, when it must be gone there",
                    rounded(pause)
                )
            }
            Some(_) => "; it runs again".into(),
        };
        self.say(&format!("{}{sequel}", describe(attempt)));
        if self.failure_count == TOLD_FAILURES {
            self.say("further failures are only counted");
        }
    }

    /// The tasks that are left, at the mean time of those so far and as many at once as run now.
    fn time_left(&self, progress: &Progress) -> Option<Duration> {
        if self.attempts_done == 0 || progress.running == 0 {
            return None;
        }
        let mean_s = self.work_done.as_secs_f64() / self.attempts_done as f64;
        let rounds = progress.left()?.div_ceil(progress.running);
        let into_round_s = self.last_end_at.elapsed().as_secs_f64().min(mean_s);
        Duration::try_from_secs_f64(mean_s * rounds as f64 - into_round_s).ok()
    }
}

/// An attempt in one line, with its values.
pub(super) fn describe(attempt: &TaskAttempt) -> String {
    let values = attempt
        .values
        .iter()
        .map(|value| quoted(&value.to_string_lossy()));
    let values = excerpt(&values.collect::<Vec<_>>().join(" "), MAX_VALUES_CHARS);
    format!(
        "task {} ({values}) on {}: {}",
        attempt.task, attempt.node, attempt.reason
    )
}

pub(super) fn name_of(place: &SetAside) -> String {
    match &place.gpus[..] {
        [] => place.node.clone(),
        gpus => format!("{} ({})", place.node, gpus.join(",")),
    }
}

fn progress_line(progress: &Progress, time_left: Option<Duration>) -> String {
    let done = progress.skipped + progress.succeeded;
    let counts = format!(
        "{} running, {done} done, {} failed",
        progress.running, progress.failed
    );
    let Some(total) = progress.total else {
        return counts;
    };
    let filled = (done + progress.failed).saturating_mul(BAR_WIDTH) / total.max(1);
    let bar = "#".repeat(filled.min(BAR_WIDTH) as usize);
    let time_left = time_left.map(|time| format!("; {} left", rounded(time)));
    let width = BAR_WIDTH as usize;
    format!(
        "[{bar:-<width$}] {counts} of {total}{}",
        time_left.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_shows_what_is_known() {
        let mut progress = Progress::default();
        progress.running = 4;
        progress.succeeded = 40;
        progress.skipped = 8;
        progress.failed = 2;
        assert_eq!(
            progress_line(&progress, None),
            "4 running, 48 done, 2 failed"
        );
        progress.total = Some(200);
        assert_eq!(
            progress_line(&progress, Some(Duration::from_secs(90))),
            "[#####---------------] 4 running, 48 done, 2 failed of 200; 1m 30s left"
        );
    }
}
