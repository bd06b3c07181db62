//! Stops a command that shares our process group, and all that it has started on this machine.

use std::collections::HashSet;
use std::time::Duration;

use crate::base::clock::uptime;
use crate::base::signals::Signal;
use crate::base::stop::StopSequence;
use crate::os::marked;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long processes that a kill does not end are waited for.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// The stop of a command and of the processes that have its mark.
pub(super) struct CommandTree<'a> {
    mark: &'a str,
    sequence: StopSequence,
    step: Option<Step>,
    look_at: Option<Duration>,
}

/// The latest step of the stop.
struct Step {
    signal: Signal,
    began_at: Duration,
    /// The processes that have had the signal.
    signalled: HashSet<i32>,
}

impl<'a> CommandTree<'a> {
    pub(super) fn new(mark: &'a str, sequence: StopSequence) -> Self {
        Self {
            mark,
            sequence,
            step: None,
            look_at: Some(uptime()),
        }
    }

    /// When to call [`CommandTree::look`] next. It is `None` once no process is left.
    pub(super) fn look_at(&self) -> Option<Duration> {
        self.look_at
    }

    /// Sends the signal that is due. `command` is the command's process id, while it runs.
    ///
    /// A signal goes to the topmost processes, since mpirun passes it on. When a shell around mpirun
    /// dies of it, mpirun becomes the topmost and gets it too.
    pub(super) fn look(&mut self, command: Option<i32>) {
        let now = uptime();
        if let Some(signal) = self.sequence.take_due(now) {
            self.step = Some(Step {
                signal,
                began_at: now,
                signalled: HashSet::new(),
            });
        }
        let Some(step) = &mut self.step else {
            return;
        };

        let found = marked::find(self.mark);
        let ids: HashSet<_> = found
            .iter()
            .map(|process| process.id)
            .chain(command)
            .collect();
        let is_kill = step.signal == Signal::KILL;
        let targets = found
            .iter()
            .filter(|process| is_kill || !ids.contains(&process.parent_id));
        for id in targets.map(|process| process.id).chain(command) {
            if step.signalled.insert(id) {
                step.signal.send_to_process(id);
            }
        }

        let is_hopeless = is_kill && now > step.began_at + KILL_TIMEOUT;
        self.look_at = (!ids.is_empty() && !is_hopeless).then_some(now + LOOK_EVERY);
    }
}
