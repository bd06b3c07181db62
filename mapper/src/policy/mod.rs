//! The ways to share ranks among the nodes that have room.
//!
//! A new policy is a file with a function `place`, and a line in the list below.

mod candidate;
mod fastest;
pub(crate) mod fastest_gpus;
mod gpu_job;
pub(crate) mod oversubscribe;
mod pack;
pub(crate) mod ranked;
mod spread;

pub(crate) use candidate::Candidate;
pub(crate) use gpu_job::GpuJob;

/// Defines [`Policy`] from a list of variants. Each names its module, which is also its name.
macro_rules! policies {
    ($( $(#[$doc:meta])+ $variant:ident = $module:ident, )+) => {
        /// A way to choose among the nodes that fit.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Policy {
            $( $(#[$doc])+ $variant, )+
        }

        impl Policy {
            /// Every policy.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The policy's name, as `--policy` takes it.
            pub fn name(self) -> &'static str {
                match self {
                    $( Self::$variant => stringify!($module), )+
                }
            }

            /// Shares `ranks` among the candidates, which have room for all of them. The candidates
            /// come in random order, so a stable sort breaks ties at random.
            pub(crate) fn place(
                self,
                candidates: &mut [Candidate],
                ranks: u32,
                rng: &mut fastrand::Rng,
            ) {
                match self {
                    $( Self::$variant => $module::place(candidates, ranks, rng), )+
                }
            }
        }
    };
}

policies! {
    /// Makes the slowest rank as fast as it can be, and then uses the fewest nodes. With GPUs, a
    /// rank is as fast as its card.
    Fastest = fastest,
    /// Uses the fewest nodes, and of those the fullest, so that empty nodes stay whole.
    Pack = pack,
    /// Uses as many nodes as it can, evenly.
    Spread = spread,
}
