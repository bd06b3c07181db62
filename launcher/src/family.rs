//! Stops a command that shares our process group, and all that it has started on this machine.

use std::collections::HashSet;
use std::time::Duration;

use crate::ladder::{Ladder, uptime};
use crate::signals::Signal;
use crate::supervisor::marked;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long processes that a kill does not end are waited for.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Family<'a> {
    mark: &'a str,
    ladder: Ladder,
    /// The last step, when it began, and who has had it.
    step: Option<(Signal, Duration, HashSet<i32>)>,
    pub(crate) look_at: Option<Duration>,
}

impl<'a> Family<'a> {
    pub(crate) fn new(mark: &'a str, ladder: Ladder) -> Self {
        Self {
            mark,
            ladder,
            step: None,
            look_at: Some(uptime()),
        }
    }

    /// A signal goes to the topmost processes, since mpirun passes it on. When a shell around that dies of it,
    /// mpirun is the topmost. `look_at` is `None` once none is left.
    pub(crate) fn look(&mut self, command: Option<i32>) {
        let now = uptime();
        self.step = self
            .ladder
            .due(now)
            .map(|signal| (signal, now, HashSet::new()))
            .or(self.step.take());
        let Some((signal, since, told)) = &mut self.step else {
            return;
        };
        let found = marked::find(self.mark, true);
        let ids: HashSet<_> = found
            .iter()
            .map(|(process, _)| process.pid)
            .chain(command)
            .collect();
        let topmost = found
            .iter()
            .filter(|(process, _)| *signal == Signal::KILL || !ids.contains(&process.ppid));
        topmost
            .map(|(process, _)| process.pid)
            .chain(command)
            .filter(|id| told.insert(*id))
            .for_each(|id| signal.send(id));
        let is_hopeless = *signal == Signal::KILL && now > *since + KILL_PATIENCE;
        self.look_at = (!ids.is_empty() && !is_hopeless).then_some(now + LOOK_EVERY);
    }
}
