//! Keeps clients from filling the log.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

/// How many different complaints are logged in one period.
const MAX_COMPLAINTS: usize = 100;
const PERIOD: Duration = Duration::from_secs(3600);

/// Logs each of a server's complaints about its clients once an hour.
#[derive(Default)]
pub struct ComplaintLog(Mutex<Option<Period>>);

struct Period {
    start: Instant,
    logged: HashSet<String>,
}

impl ComplaintLog {
    /// Logs `complaint`, unless it was logged this hour or the hour's limit is reached.
    pub fn warn(&self, complaint: String) {
        let mut current = lock(&self.0);
        current.take_if(|period| period.start.elapsed() > PERIOD);
        let period = current.get_or_insert_with(|| Period {
            start: Instant::now(),
            logged: HashSet::new(),
        });
        if period.logged.len() >= MAX_COMPLAINTS || period.logged.contains(&complaint) {
            return;
        }

        if period.logged.len() + 1 == MAX_COMPLAINTS {
            tracing::warn!("{complaint}; no more are logged this hour");
        } else {
            tracing::warn!("{complaint}");
        }
        period.logged.insert(complaint);
    }

    /// Forgets what was logged, so that an admin sees what a new config still refuses.
    pub fn reset(&self) {
        *lock(&self.0) = None;
    }
}
