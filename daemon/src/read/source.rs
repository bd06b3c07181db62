//! What every source implements, and what it is told about the request that it reads for.

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::{Section, Sections};

use super::files::{Files, ReadError};
use super::max_age;
use super::recorder::Recorder;
use crate::config::Settings;

/// The shortest time between two readings of a counter from which a rate is taken.
pub(crate) const SHORTEST_WINDOW: Duration = Duration::from_millis(200);

/// The three answers. `status` needs all that `capability` does, for the sake of `revision`.
pub(crate) const ANSWERS: &[Section] =
    &[Section::Status, Section::Capability, Section::Availability];

/// Sections, and how old a value may be when one of them is asked for.
pub(crate) type Needs = &'static [(&'static [Section], Duration)];

/// The request that a read is for.
#[derive(Clone)]
pub(crate) struct ReadRequest {
    pub(crate) sections: Sections,
    pub(crate) settings: Arc<Settings>,
    /// Receives a copy of all that is read, during a capture.
    pub(crate) recorder: Option<Arc<Recorder>>,
    /// False once the node is known to have no swap.
    pub(crate) may_swap: bool,
}

/// Something that is read from the node, and fails alone.
pub(crate) trait Source: Default + Send + 'static {
    type Value: Default + Clone + Send + Sync;

    /// The name in `<unavailable source="...">`.
    const NAME: &'static str;
    /// The sections that need this source.
    const NEEDED_BY: Needs;
    /// How long a value is kept in any case, so that clients who ask together share a read.
    const MIN_AGE: Duration = max_age::SAMPLE;
    /// Whether earlier values are kept, to take rates from.
    const HAS_RATES: bool = false;
    /// How long a read is waited for. With a window after it, a reply still leaves within a second.
    const PATIENCE: Duration = Duration::from_millis(700);
    /// Whether a usual request for nodes needs this source. If so, a late read is reported as
    /// `pending`, so that a survey asks again.
    const DECIDES_PLACEMENT: bool = true;
    /// Up to what age the last value stands in for a read that is overdue. A source that sets this
    /// must state the value's age in its section.
    const STALE_LIMIT: Duration = Duration::ZERO;

    /// A need that depends on the settings: how old the value may be, if it is needed.
    fn also_needed(_request: &ReadRequest) -> Option<Duration> {
        None
    }

    /// Overwrites all of `value`, which holds an earlier value or the default.
    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        value: &mut Self::Value,
    ) -> Result<(), ReadError>;

    /// Drops what the source has found out about where to read, since the machine or the settings
    /// have changed.
    fn forget(&mut self) {}

    /// Whether the next read does nothing but [`Files::reread`] what the last one did. Only such a
    /// read may skip the helper thread.
    fn only_rereads(&self, _request: &ReadRequest) -> bool {
        false
    }
}
