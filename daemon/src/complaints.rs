//! Keeps clients from filling the log.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

/// How many different ones are logged in a period.
const MAX_COMPLAINTS: usize = 100;
const PERIOD: Duration = Duration::from_secs(3600);

/// What a server has said about its clients, and since when.
#[derive(Default)]
pub struct Complaints(Mutex<Option<(HashSet<String>, Instant)>>);

impl Complaints {
    /// Logs a complaint the first time that it comes in an hour.
    pub fn make(&self, complaint: String) {
        let mut period = lock(&self.0);
        period.take_if(|(_, start)| start.elapsed() > PERIOD);
        let (made, _) = period.get_or_insert_with(|| (HashSet::new(), Instant::now()));
        if made.len() < MAX_COMPLAINTS && !made.contains(&complaint) {
            let more = if made.len() + 1 == MAX_COMPLAINTS {
                "; no more are logged this hour"
            } else {
                ""
            };
            tracing::warn!("{complaint}{more}");
            made.insert(complaint);
        }
    }

    pub(crate) fn forget(&self) {
        lock(&self.0).take();
    }
}
