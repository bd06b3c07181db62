//! How good each free GPU is, and which of a node's GPUs a job should get.
//!
//! | File | Job |
//! |---|---|
//! | `choice` | Picks the cards on one node |
//! | `rating` | Gives each free card its grade, also if it has not been measured |
//! | `card` | A free card, and how many ranks some cards can serve |
//! | `grade` | The order of cards, and which of them count as equal |

mod card;
pub(crate) mod choice;
mod grade;
mod rating;

pub(crate) use card::{Card, CardLimit, ModelId, ranks_in_slots, ranks_on};
pub(crate) use grade::Grade;
pub(crate) use rating::{FreeGpu, FreeGpus};
