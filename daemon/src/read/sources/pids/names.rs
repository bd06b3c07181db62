//! Users' names. A directory service may take for ever, so they are looked up by one thread on the side.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::read::files::Files;
use crate::read::parse::{lines, number, text};

/// How long new names are waited for. Those that come later are in the next sample.
const PATIENCE: Duration = Duration::from_millis(100);
const REFRESH_AFTER: Duration = Duration::from_secs(600);

type Answer = (u32, Option<String>);

#[derive(Default)]
pub(super) struct Names {
    known: HashMap<u32, (Option<String>, Instant)>,
    lookup: Option<Receiver<Answer>>,
}

impl Names {
    /// Looks up those of `uids` that are new or stale, and forgets all others.
    pub(super) fn update(&mut self, root: &Path, uids: BTreeSet<u32>) {
        self.collect(Duration::ZERO);
        self.known.retain(|uid, _| uids.contains(uid));
        let is_due = |uid: &u32| {
            self.known
                .get(uid)
                .is_none_or(|(_, at)| at.elapsed() > REFRESH_AFTER)
        };
        let due: BTreeSet<u32> = uids.into_iter().filter(is_due).collect();
        if self.lookup.is_none() && !due.is_empty() {
            let ((send, answers), root) = (mpsc::channel(), root.to_owned());
            self.lookup =
                crate::helper_threads::run("names", Box::new(move || look_up(root, due, send)))
                    .ok()
                    .map(|_| answers);
            self.collect(PATIENCE);
        }
    }

    pub(super) fn of(&self, uid: u32) -> Option<String> {
        self.known.get(&uid)?.0.clone()
    }

    pub(super) fn is_looking(&self) -> bool {
        self.lookup.is_some()
    }

    fn collect(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while let Some(answers) = &self.lookup {
            match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                // A directory that fails for a moment does not take a name away.
                Ok((uid, name)) => {
                    _ = self
                        .known
                        .insert(uid, (name.or_else(|| self.of(uid)), Instant::now()))
                }
                Err(RecvTimeoutError::Disconnected) => self.lookup = None,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
    }
}

/// The ids and names in the text of /etc/passwd.
fn accounts(passwd: &[u8]) -> impl Iterator<Item = (u32, String)> {
    lines(passwd).filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b':');
        let name = text(fields.next()?);
        Some((number(fields.nth(1)?)?.try_into().ok()?, name))
    })
}

/// Local users come first, so that a stalled directory service does not hide them.
fn look_up(root: PathBuf, mut uids: BTreeSet<u32>, send: Sender<Answer>) {
    let mut files = Files::new(&root);
    let (is_live, passwd) = (files.is_live(), files.read("etc/passwd"));
    // A root with users of its own is another machine, which this one's directory does not know.
    let asks_system = is_live || passwd.is_err();
    for (uid, name) in accounts(passwd.unwrap_or_default()).filter(|(uid, _)| uids.remove(uid)) {
        let _ = send.send((uid, Some(name)));
    }
    for uid in uids {
        let user = asks_system
            .then(|| nix::unistd::User::from_uid(uid.into()).ok().flatten())
            .flatten();
        let _ = send.send((uid, user.map(|user| user.name)));
    }
}
