//! One login, whichever record it comes from.

use rollcall_schemas::model::Session;

pub(super) struct Login {
    pub(super) session: Session,
    pub(super) location: Location,
}

/// Where a user who is logged in sits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Location {
    /// At this machine's keyboard, on a text terminal.
    TextConsole,
    /// At this machine's keyboard, in a graphical session.
    Desktop,
    /// Anywhere else, as with ssh.
    Elsewhere,
}
