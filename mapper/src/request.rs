//! What a job needs.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use rollcall_schemas::text::Bytes;

use crate::expression::Expression;
use crate::policy::{Bound, Policy};
use crate::shape::Shape;

/// What a job needs. Counts of 0 are taken as 1.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub(crate) min_ranks: u32,
    pub(crate) max_ranks: u32,
    pub(crate) shape: Shape,
    pub(crate) cores: u32,
    pub(crate) memory: Option<Bytes>,
    pub(crate) gpus: u32,
    pub(crate) gpu_memory: Option<Bytes>,
    pub(crate) shares_gpus: bool,
    pub(crate) per_node: Option<u32>,
    pub(crate) oversubscribes: bool,
    pub(crate) cpu_flags: Vec<String>,
    pub(crate) labels: Vec<(String, Option<String>)>,
    pub(crate) mounts: Vec<String>,
    pub(crate) conditions: Vec<Expression>,
    pub(crate) avoids_local: bool,
    pub(crate) within: Option<String>,
    pub(crate) policy: Policy,
    pub(crate) bound: Bound,
    pub(crate) rank: Option<Expression>,
    pub(crate) seed: u64,
    /// The name and the groups.
    pub(crate) user: Option<(String, Vec<String>)>,
}

impl Request {
    /// The most ranks that a range is filled to.
    pub const MAX_RANKS: u32 = 10_000_000;

    /// Exactly this many ranks, of one core each. Ties are broken by a seed that is drawn here.
    pub fn new(ranks: u32) -> Self {
        Self::range(ranks..=ranks)
    }

    /// As many ranks as fit, within `ranks`.
    pub fn range(ranks: RangeInclusive<u32>) -> Self {
        let min_ranks = (*ranks.start()).max(1);
        Self {
            min_ranks,
            max_ranks: (*ranks.end()).min(Self::MAX_RANKS).max(min_ranks),
            shape: Shape::Multiple(1),
            cores: 1,
            memory: None,
            gpus: 0,
            gpu_memory: None,
            shares_gpus: false,
            per_node: None,
            oversubscribes: false,
            cpu_flags: Vec::new(),
            labels: Vec::new(),
            mounts: Vec::new(),
            conditions: Vec::new(),
            avoids_local: false,
            within: None,
            policy: Policy::Fastest,
            bound: Bound::Compute,
            rank: None,
            // Unlike fastrand's, this differs between forked children, and leaves no memory with a C program's thread.
            seed: RandomState::new().hash_one(std::process::id()),
            user: None,
        }
    }

    /// The same request for another count of ranks.
    pub fn ranks(self, ranks: RangeInclusive<u32>) -> Self {
        let Self {
            min_ranks,
            max_ranks,
            ..
        } = Self::range(ranks);
        Self {
            min_ranks,
            max_ranks,
            ..self
        }
    }

    /// Only counts of ranks that have this shape.
    pub fn shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    /// Physical cores for each rank.
    pub fn cores(self, cores: u32) -> Self {
        Self {
            cores: cores.max(1),
            ..self
        }
    }

    /// Memory for each rank.
    pub fn memory(self, memory: Bytes) -> Self {
        Self {
            memory: Some(memory).filter(|memory| memory.0 > 0),
            ..self
        }
    }

    /// GPUs for each rank, which no other rank gets. Here 0 is none.
    pub fn gpus(self, gpus: u32) -> Self {
        Self {
            gpus: gpus.max(self.gpu_memory.is_some().into()),
            ..self
        }
    }

    /// Free memory on each GPU. It implies one GPU.
    pub fn gpu_memory(self, memory: Bytes) -> Self {
        Self {
            gpu_memory: Some(memory),
            gpus: self.gpus.max(1),
            ..self
        }
    }

    /// Whether a GPU will do that has compute processes. One that is claimed never does.
    pub fn share_gpus(self, shares_gpus: bool) -> Self {
        Self {
            shares_gpus,
            ..self
        }
    }

    /// At most this many ranks on a node.
    pub fn per_node(self, ranks: u32) -> Self {
        Self {
            per_node: Some(ranks.max(1)),
            ..self
        }
    }

    /// Whether ranks may share cores if too few are free. Memory, GPUs and limits on slots still hold.
    pub fn oversubscribe(self, oversubscribes: bool) -> Self {
        Self {
            oversubscribes,
            ..self
        }
    }

    /// Only nodes whose CPUs have this flag, in any letter case.
    pub fn cpu_flag(mut self, flag: &str) -> Self {
        self.cpu_flags.push(flag.into());
        self
    }

    /// Only nodes that have this label: with this value, or with any.
    pub fn label(mut self, name: &str, value: Option<&str>) -> Self {
        self.labels.push((name.into(), value.map(str::to_owned)));
        self
    }

    /// Only nodes on which this path lies on a mount of its own that responds.
    pub fn mount(mut self, path: &str) -> Self {
        self.mounts.push(path.into());
        self
    }

    /// Only nodes for which this is true.
    pub fn condition(mut self, condition: Expression) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Whether to leave out this machine.
    pub fn no_local(self, avoids_local: bool) -> Self {
        Self {
            avoids_local,
            ..self
        }
    }

    /// Keeps the job to nodes that have one value of this label, such as one rack.
    pub fn within(self, label: &str) -> Self {
        Self {
            within: Some(label.into()),
            ..self
        }
    }

    /// How to choose among the nodes that fit.
    pub fn policy(self, policy: Policy) -> Self {
        Self {
            policy,
            rank: None,
            ..self
        }
    }

    /// What limits the job's speed.
    pub fn bound(self, bound: Bound) -> Self {
        Self { bound, ..self }
    }

    /// In place of a policy, fills the nodes in the order of this number, from the highest.
    pub fn rank(self, rank: Expression) -> Self {
        Self {
            rank: Some(rank),
            ..self
        }
    }

    /// Whose job it is. Without a user, a node that admits only some is not chosen.
    pub fn user(self, name: &str, groups: &[String]) -> Self {
        Self {
            user: Some((name.into(), groups.into())),
            ..self
        }
    }

    /// Breaks ties the same way each time.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// From then on, the expressions that it has so far reject each node that is left, and do not run.
    #[doc(hidden)]
    pub fn evaluate_until(mut self, deadline: std::time::Instant) -> Self {
        self.conditions
            .iter_mut()
            .chain(&mut self.rank)
            .for_each(|expression| expression.deadline = Some(deadline));
        self
    }

    /// Whether [`Request::user`] has been called.
    #[doc(hidden)]
    pub fn has_user(&self) -> bool {
        self.user.is_some()
    }

    /// Whether the answer can depend on the nodes' GPUs.
    #[doc(hidden)]
    pub fn needs_gpus(&self) -> bool {
        self.gpus > 0
            || self
                .conditions
                .iter()
                .chain(&self.rank)
                .any(|expression| expression.mentions("gpus"))
    }

    /// Whether the answer can depend on the nodes' mounts.
    #[doc(hidden)]
    pub fn needs_mounts(&self) -> bool {
        !self.mounts.is_empty()
            || self
                .conditions
                .iter()
                .chain(&self.rank)
                .any(|expression| expression.uses("mounts"))
    }

    /// About how many steps its expressions take for each node. A thousand take well under a millisecond.
    #[doc(hidden)]
    pub fn steps(&self) -> u64 {
        self.conditions
            .iter()
            .chain(&self.rank)
            .map(|expression| expression.steps)
            .sum()
    }

    /// The fewest ranks that would do; `None` if no count in the range has the shape.
    pub fn fewest_ranks(&self) -> Option<u32> {
        self.shape
            .at_least(self.min_ranks)
            .try_into()
            .ok()
            .filter(|ranks| *ranks <= self.max_ranks)
    }

    /// The ranks to place where there is `room`.
    pub(crate) fn ranks_in(&self, room: u64) -> Option<u32> {
        Some(self.shape.at_most(room.min(self.max_ranks.into()) as u32))
            .filter(|ranks| *ranks >= self.min_ranks)
    }
}
