//! The slots of a sweep. A *slot* is a claim on one node, under which the agent runs the commands
//! that it is given, one after another.
//!
//! This driver opens and closes slots, and reports what becomes of their commands. Where slots are
//! opened, and which command goes to which, is left to its caller.

mod events;
mod group;
mod slot;

pub use self::events::{CommandOutput, SlotEvent, SlotId};
pub use self::group::{SlotPlan, Slots};
pub use self::slot::SlotDirectory;
