//! What a caller does over the pool of connections.

mod command_tree;
mod console;
mod escort;
mod handover;
mod input;
mod job;
mod launch;
mod launcher;
mod mpi_hub;
mod part;
mod record;
mod reservation;
mod slots;
mod task_group;
mod terminal;

pub use self::handover::Handover;
pub use self::job::Job;
pub use self::launcher::Launcher;
pub use self::part::Part;
pub use self::reservation::{Contest, LostBid, NodeBid, Reservation};
pub use self::slots::{CommandOutput, SlotDirectory, SlotEvent, SlotId, SlotPlan, Slots};
