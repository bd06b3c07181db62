//! The choice among the nodes that fit. One file a policy.

mod fastest;
pub(crate) mod oversubscribe;
mod pack;
pub(crate) mod ranked;
mod spread;

use rollcall_schemas::model::{Benchmark, Node};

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

            /// Its name, as `--policy` takes it.
            pub fn name(self) -> &'static str {
                match self { $( Self::$variant => stringify!($module), )+ }
            }

            /// Gives out `ranks`, for which the candidates have room. They come in random order.
            pub(crate) fn place(self, candidates: &mut [Candidate], ranks: u32, rng: &mut fastrand::Rng) {
                match self { $( Self::$variant => $module::place(candidates, ranks, rng), )+ }
            }
        }
    };
}

policies! {
    /// Makes the slowest rank as fast as it can be, and then uses the fewest nodes.
    Fastest = fastest,
    /// Uses the fewest nodes, and of those the fullest, so that empty nodes stay whole.
    Pack = pack,
    /// Uses as many nodes as it can, evenly.
    Spread = spread,
}

/// What limits a job's speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// Arithmetic, of which each core has its own.
    Compute,
    /// Memory bandwidth, which the ranks on a node share.
    Memory,
}

/// How fast a node runs ranks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Speed {
    /// Of a rank that is alone.
    pub(crate) alone: f64,
    /// Of all its ranks together, at most.
    pub(crate) shared: f64,
}

impl Speed {
    /// The upper bound keeps sums of speeds finite, whatever a node says.
    pub(crate) fn of(node: &Node, bound: Bound, cores: u32) -> Option<Self> {
        let mut all = node.capability.as_ref()?.benchmarks.iter();
        let value =
            |found: Option<&Benchmark>| found?.value.filter(|speed| *speed > 0.0 && *speed < 1e100);
        let named = |name| move |benchmark: &&Benchmark| benchmark.name.as_deref() == Some(name);
        let (core, shared) = match bound {
            Bound::Compute => (value(all.find(named("flops.core")))?, f64::INFINITY),
            Bound::Memory => {
                // From the end, where a daemon lists them.
                let [core, node] =
                    ["triad.core", "triad.node"].map(|name| value(all.clone().rfind(named(name))));
                (core.or(node)?, node.or(core)?)
            }
        };
        Some(Self {
            alone: (core * f64::from(cores)).min(shared),
            shared,
        })
    }

    /// Of each of so many ranks.
    pub(crate) fn with(self, ranks: u32) -> f64 {
        self.alone.min(self.shared / f64::from(ranks))
    }
}

/// A node that can take at least one rank now.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    /// Its place in the cluster.
    pub(crate) node: usize,
    pub(crate) room: u32,
    /// Its room if ranks may share cores.
    pub(crate) crowded_room: u32,
    pub(crate) speed: Option<Speed>,
    /// What `--rank` gives it.
    pub(crate) score: f64,
    /// What the policy gives it.
    pub(crate) ranks: u32,
    /// Whether the policy passed it over for that.
    pub(crate) is_too_slow: bool,
}

/// Fills the roomiest of `rooms` until one can hold the rest. `last` picks that among those that can, roomiest first.
fn fewest(
    candidates: &mut [Candidate],
    rooms: impl Fn(&Candidate) -> u32,
    ranks: u32,
    last: impl FnOnce(usize) -> usize,
) {
    let mut order: Vec<(u32, usize)> = candidates
        .iter()
        .map(rooms)
        .zip(0..)
        .filter(|(room, _)| *room > 0)
        .collect();
    order.sort_by_key(|(room, _)| std::cmp::Reverse(*room));
    let mut left = ranks;
    for (next, (room, place)) in order.iter().enumerate() {
        if *room >= left {
            let enough = order[next..].partition_point(|(room, _)| *room >= left);
            candidates[order[next + last(enough)].1].ranks = left;
            return;
        }
        candidates[*place].ranks = *room;
        left -= room;
    }
}
