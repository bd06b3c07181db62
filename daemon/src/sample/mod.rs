//! Brings the sources that a request needs up to date, within a deadline, and keeps their values.

mod node_state;
mod read_batch;
mod readings;
mod refresher;
mod slot;
mod window;

pub(crate) use node_state::NodeState;
pub(crate) use readings::Readings;
pub(crate) use refresher::{Demand, Refresher};
pub(crate) use slot::{AnySlot, HUNG_AFTER};
pub(crate) use window::Window;
