//! What `status`, `top` and the service's page say of a view, worked out in one place so that they
//! agree.

mod card_state;
mod naming;
mod processes;
mod room;
mod search;

pub use self::card_state::{CardState, why_cards_are_unlisted};
pub use self::naming::{next_step_for, node_set, quoted};
pub use self::processes::is_at_work;
pub use self::room::{Amount, Room, Totals};
pub use self::search::{Search, Word};
