//! Whether the node is ready.

use rollcall_schemas::model::Status;

use crate::sources::Readings;

pub(crate) fn status(readings: &Readings, revision: u64) -> Status {
    Status::with(|status| {
        status.schema = Some(Status::SCHEMA);
        status.ready = Some(true);
        status.boot_id = readings.boot_id.or_note(&mut status.unavailable).cloned();
        status.revision = Some(revision);
    })
}
