//! Keeps clients from filling the log.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::lock;

/// How many different ones are logged.
const MAX_COMPLAINTS: usize = 100;

/// What a server has said about its clients.
#[derive(Default)]
pub struct Complaints(Mutex<HashSet<String>>);

impl Complaints {
    /// Logs a complaint the first time that it comes.
    pub fn make(&self, complaint: String) {
        let mut made = lock(&self.0);
        if made.len() < MAX_COMPLAINTS && !made.contains(&complaint) {
            tracing::warn!("{complaint}");
            made.insert(complaint);
        }
    }

    pub(crate) fn forget(&self) {
        lock(&self.0).clear();
    }
}
