//! A cache of users' names.
//!
//! A directory service such as LDAP may take for ever, so names are looked up on another thread,
//! and only one such thread runs at a time.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use nix::unistd::User;
use rollcall_support::helper_threads;

use crate::read::files::Files;
use crate::read::parse::{id, lines, text};

/// How long new names are waited for. Those that come later are in the next sample.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(100);
const REFRESH_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct UserNames {
    by_uid: HashMap<u32, CachedName>,
    /// The answers of the lookup that is running, if one is.
    lookup: Option<Receiver<Account>>,
}

struct CachedName {
    name: Option<String>,
    looked_up_at: Instant,
}

impl CachedName {
    fn is_stale(&self) -> bool {
        self.looked_up_at.elapsed() > REFRESH_AFTER
    }
}

/// A user id, and its name if it has one.
struct Account {
    uid: u32,
    name: Option<String>,
}

impl UserNames {
    /// Looks up those of `uids` that are new or stale, and forgets the stale names of other
    /// users.
    pub(crate) fn update(&mut self, root: &Path, uids: BTreeSet<u32>) {
        self.receive_answers(Duration::ZERO);
        let was_looking_up = self.is_looking_up();
        self.update_without_waiting(root, uids);
        // A lookup that was too slow for one sample must not hold up each that follows.
        if !was_looking_up {
            self.receive_answers(LOOKUP_PATIENCE);
        }
    }

    /// As [`UserNames::update`], but new names are there only after a later call.
    pub(crate) fn update_without_waiting(&mut self, root: &Path, mut uids: BTreeSet<u32>) {
        self.receive_answers(Duration::ZERO);
        self.by_uid
            .retain(|uid, cached| uids.contains(uid) || !cached.is_stale());

        uids.retain(|uid| self.by_uid.get(uid).is_none_or(CachedName::is_stale));
        if self.lookup.is_none() && !uids.is_empty() {
            self.start_lookup(root, uids);
        }
    }

    pub(crate) fn name_of(&self, uid: u32) -> Option<String> {
        self.by_uid.get(&uid)?.name.clone()
    }

    /// Whether `uid` has been looked up, whether or not it has a name.
    pub(crate) fn has_answer_for(&self, uid: u32) -> bool {
        self.by_uid.contains_key(&uid)
    }

    pub(crate) fn name_or_number(&self, uid: u32) -> String {
        self.name_of(uid).unwrap_or_else(|| uid.to_string())
    }

    /// Whether a lookup is still running, so that some names may be missing.
    pub(crate) fn is_looking_up(&self) -> bool {
        self.lookup.is_some()
    }

    /// If no thread can be had, the next update tries again.
    fn start_lookup(&mut self, root: &Path, uids: BTreeSet<u32>) {
        let (sender, answers) = mpsc::channel();
        let root = root.to_owned();
        let work = Box::new(move || look_up(&root, uids, &sender));
        if helper_threads::run("names", work).is_ok() {
            self.lookup = Some(answers);
        }
    }

    /// Takes in answers until the lookup has ended, or `patience` has passed.
    fn receive_answers(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while let Some(answers) = &self.lookup {
            match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(account) => self.remember(account),
                Err(RecvTimeoutError::Disconnected) => self.lookup = None,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
    }

    fn remember(&mut self, account: Account) {
        let cached = CachedName {
            // A directory service that fails for a moment does not take a name away.
            name: account.name.or_else(|| self.name_of(account.uid)),
            looked_up_at: Instant::now(),
        };
        self.by_uid.insert(account.uid, cached);
    }
}

/// Sends an account for each of `uids`. Local users come first, so that a stalled directory service
/// does not hold them back.
fn look_up(root: &Path, mut uids: BTreeSet<u32>, answers: &Sender<Account>) {
    let mut files = Files::new(root);
    let is_live = files.is_live();
    let passwd = files.read("etc/passwd");
    // A root with users of its own is another machine, whose users this machine does not know.
    let may_ask_system = is_live || passwd.is_err();

    for account in lines(passwd.unwrap_or_default()).filter_map(parse_passwd_line) {
        if uids.remove(&account.uid) {
            let _ = answers.send(account);
        }
    }
    for uid in uids {
        let name = if may_ask_system {
            ask_system(uid)
        } else {
            None
        };
        let _ = answers.send(Account { uid, name });
    }
}

/// Parses a line such as `ana:x:1000:1000::/home/ana:/bin/sh`.
fn parse_passwd_line(line: &[u8]) -> Option<Account> {
    let mut fields = line.split(|byte| *byte == b':');
    let name = fields.next()?;
    let _password = fields.next()?;
    Some(Account {
        uid: id(fields.next()?)?,
        name: Some(text(name)),
    })
}

/// Asks the C library for a name, which may ask a directory service.
fn ask_system(uid: u32) -> Option<String> {
    let user = User::from_uid(uid.into()).ok()??;
    Some(user.name)
}
