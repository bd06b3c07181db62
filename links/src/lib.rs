//! Measures TCP between two nodes, and finds the bad links of a cluster in few rounds.
//!
//! - [`probe`] has the two ends of one test, which run on the nodes.
//! - [`Tournament`] says which nodes to test in each round, and what the results show. It does no
//!   I/O.
//!
//! The crate is a part of the programs, and no library for others.
#![doc(hidden)]

pub mod probe;
mod tournament;
mod transfer;

pub use self::tournament::{
    Bottleneck, Conclusion, Fault, Pair, Port, Purpose, Round, Test, Tournament, Unattributed,
};
pub use self::transfer::{Figures, LOSSY_FROM, SLOW_UNDER, Transfer, bit_rate};
