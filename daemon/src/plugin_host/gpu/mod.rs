//! Asks the GPUs' drivers, through the readers of `rollcall_plugins::gpu`. From the top down:
//!
//! | File | Job |
//! |---|---|
//! | `search` | Finds the ways in which this machine's drivers can be asked |
//! | `prober` | Asks one vendor's driver, in the first way that works |
//! | `nvml_child` | Keeps the child that has NVML loaded, for as long as it is asked |
//! | `cards` | Turns what a driver says into the elements of a reply |
//! | `holders` | Finds out whose a driver's processes are |

mod cards;
mod holders;
mod nvml_child;
mod prober;
mod search;

pub(crate) use self::prober::Prober;
pub(crate) use self::search::{SECTIONS, Tools, find_tools};
