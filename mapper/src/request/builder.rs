//! The fields of a request, and the methods that set them.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::time::Instant;

use rollcall_schemas::text::Bytes;

use super::shape::Shape;
use crate::expression::Expression;
use crate::network::Network;
use crate::policy::Policy;
use crate::speed::Bound;

/// What a job needs.
///
/// The methods that build a request cannot fail. They take a count of 0 as 1, and of two calls
/// that set the same thing, the later one holds. [`Request::check`] finds what can still be wrong,
/// and [`map`](crate::map) refuses a request that fails it.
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
    /// In lower case.
    pub(crate) gpu_models: Vec<String>,
    pub(crate) same_gpu_model: bool,
    pub(crate) ranks_per_gpu: Option<u32>,
    pub(crate) gpu_indices: bool,
    pub(crate) per_node: Option<u32>,
    pub(crate) oversubscribes: bool,
    pub(crate) cpu_flags: Vec<String>,
    pub(crate) labels: Vec<WantedLabel>,
    pub(crate) mounts: Vec<String>,
    pub(crate) network: Option<Network>,
    pub(crate) conditions: Vec<Expression>,
    pub(crate) avoids_local: bool,
    pub(crate) within: Option<String>,
    pub(crate) choice: Choice,
    pub(crate) bound: Option<Bound>,
    pub(crate) seed: u64,
    pub(crate) user: Option<User>,
}

/// A label that a node must have.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WantedLabel {
    pub(crate) name: String,
    /// `None` if any value will do.
    pub(crate) value: Option<String>,
}

/// How to choose among the nodes that fit.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Choice {
    Policy(Policy),
    /// Fills the nodes in the order of this expression's value, from the highest.
    Rank(Expression),
}

/// The user who will run the job.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
}

impl Request {
    /// The most ranks that a request can ask for. A range is filled no further.
    pub const MAX_RANKS: u32 = 10_000_000;

    /// Asks for exactly this many ranks, of one core each. The seed that breaks ties is drawn here.
    pub fn new(ranks: u32) -> Self {
        Self::range(ranks..=ranks)
    }

    /// Asks for as many ranks as fit, within `ranks`.
    pub fn range(ranks: RangeInclusive<u32>) -> Self {
        let one_rank = Self {
            min_ranks: 1,
            max_ranks: 1,
            shape: Shape::Multiple(1),
            cores: 1,
            memory: None,
            gpus: 0,
            gpu_memory: None,
            shares_gpus: false,
            gpu_models: Vec::new(),
            same_gpu_model: false,
            ranks_per_gpu: None,
            gpu_indices: false,
            per_node: None,
            oversubscribes: false,
            cpu_flags: Vec::new(),
            labels: Vec::new(),
            mounts: Vec::new(),
            network: None,
            conditions: Vec::new(),
            avoids_local: false,
            within: None,
            choice: Choice::Policy(Policy::Fastest),
            bound: None,
            seed: random_seed(),
            user: None,
        };
        one_rank.ranks(ranks)
    }

    /// Changes the count of ranks. A range that ends below its start asks for exactly its start.
    pub fn ranks(mut self, ranks: RangeInclusive<u32>) -> Self {
        let (start, end) = ranks.into_inner();
        self.min_ranks = start.max(1);
        self.max_ranks = end.min(Self::MAX_RANKS).max(self.min_ranks);
        self
    }

    /// Allows only counts of ranks that have this shape.
    pub fn shape(mut self, shape: Shape) -> Self {
        self.shape = shape;
        self
    }

    /// Sets the physical cores for each rank.
    pub fn cores(mut self, cores: u32) -> Self {
        self.cores = cores.max(1);
        self
    }

    /// Sets the memory for each rank. A size of 0 asks for none.
    pub fn memory(mut self, memory: Bytes) -> Self {
        self.memory = (memory.0 > 0).then_some(memory);
        self
    }

    /// Sets the GPUs for each rank. No other rank gets them, unless [`Request::per_gpu`] says so. A
    /// count of 0 asks for none, unless something else in the request implies one.
    pub fn gpus(mut self, gpus: u32) -> Self {
        let implies_one = self.gpu_memory.is_some()
            || !self.gpu_models.is_empty()
            || self.same_gpu_model
            || self.gpu_indices;
        self.gpus = gpus.max(implies_one.into());
        self
    }

    /// Sets the memory that must be free on each GPU. This implies at least one GPU.
    pub fn gpu_memory(mut self, memory: Bytes) -> Self {
        self.gpu_memory = Some(memory);
        self.gpus = self.gpus.max(1);
        self
    }

    /// Sets whether a GPU that has compute processes may be taken. A claimed GPU never is.
    pub fn share_gpus(mut self, shares_gpus: bool) -> Self {
        self.shares_gpus = shares_gpus;
        self
    }

    /// Allows only GPUs whose model holds this text, in any letter case. After several calls, any of
    /// the texts will do. This implies at least one GPU.
    pub fn gpu_model(mut self, text: &str) -> Self {
        self.gpu_models.push(text.to_lowercase());
        self.gpus = self.gpus.max(1);
        self
    }

    /// Sets whether all of the job's GPUs must be of one model. That implies at least one GPU.
    pub fn same_gpu_model(mut self, is_same: bool) -> Self {
        self.same_gpu_model = is_same;
        self.gpus = self.gpus.max(is_same.into());
        self
    }

    /// Lets up to this many ranks run on a GPU, those of other jobs that ask so included. Each holds
    /// [`Request::gpu_memory`] of the card, which must be set too.
    pub fn per_gpu(mut self, ranks: u32) -> Self {
        self.ranks_per_gpu = Some(ranks.max(1));
        self
    }

    /// Sets whether ranks are told their GPUs by index, for programs that take no UUID. That implies
    /// at least one GPU, and rules out the nodes on which an index might mean another card.
    pub fn gpu_indices(mut self, by_index: bool) -> Self {
        self.gpu_indices = by_index;
        self.gpus = self.gpus.max(by_index.into());
        self
    }

    /// Places at most this many ranks on a node.
    pub fn per_node(mut self, ranks: u32) -> Self {
        self.per_node = Some(ranks.clamp(1, Self::MAX_RANKS));
        self
    }

    /// Sets whether ranks may share cores if too few are free. Memory, GPUs and limits on slots
    /// still hold.
    pub fn oversubscribe(mut self, oversubscribes: bool) -> Self {
        self.oversubscribes = oversubscribes;
        self
    }

    /// Allows only nodes whose CPUs have this flag, in any letter case.
    pub fn cpu_flag(mut self, flag: &str) -> Self {
        self.cpu_flags.push(flag.into());
        self
    }

    /// Allows only nodes that have this label. If `value` is `None`, any value will do.
    pub fn label(mut self, name: &str, value: Option<&str>) -> Self {
        self.labels.push(WantedLabel {
            name: name.into(),
            value: value.map(str::to_owned),
        });
        self
    }

    /// Allows only nodes on which this absolute path lies on a mount, other than `/`, that
    /// responds.
    pub fn mount(mut self, path: &str) -> Self {
        self.mounts.push(path.into());
        self
    }

    /// Allows only nodes on this network, and gives the ranks their addresses on it.
    pub fn network(mut self, network: Network) -> Self {
        self.network = Some(network);
        self
    }

    /// Allows only nodes for which this expression is true.
    pub fn condition(mut self, condition: Expression) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Sets whether to leave out this machine.
    pub fn no_local(mut self, avoids_local: bool) -> Self {
        self.avoids_local = avoids_local;
        self
    }

    /// Keeps the job to nodes that have one value of this label, such as one rack.
    pub fn within(mut self, label: &str) -> Self {
        self.within = Some(label.into());
        self
    }

    /// Chooses among the nodes that fit by this policy. It replaces an earlier [`Request::rank`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.choice = Choice::Policy(policy);
        self
    }

    /// Says what limits the job's speed. Without this, a node goes by its arithmetic, and a GPU by
    /// the geometric mean of its arithmetic and its memory's bandwidth.
    pub fn bound(mut self, bound: Bound) -> Self {
        self.bound = Some(bound);
        self
    }

    /// Fills the nodes in the order of this number, from the highest. It replaces the policy.
    pub fn rank(mut self, rank: Expression) -> Self {
        self.choice = Choice::Rank(rank);
        self
    }

    /// Says whose job it is. Without a user, a node that admits only some users is not chosen,
    /// and only the limits count that a node sets on all its users alike.
    pub fn user(mut self, name: &str, groups: &[String]) -> Self {
        self.user = Some(User {
            name: name.into(),
            groups: groups.into(),
        });
        self
    }

    /// Breaks ties the same way each time.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Bounds the time for the expressions that the request has so far. After `deadline` they do
    /// not run, and reject each node that is left. Use this for requests that strangers send.
    pub fn evaluate_until(mut self, deadline: Instant) -> Self {
        for condition in &mut self.conditions {
            condition.set_deadline(deadline);
        }
        if let Choice::Rank(rank) = &mut self.choice {
            rank.set_deadline(deadline);
        }
        self
    }

    /// Whether the request says whose job it is.
    pub fn has_user(&self) -> bool {
        self.user.is_some()
    }

    /// Whether ranks may share cores.
    #[doc(hidden)]
    pub fn oversubscribes(&self) -> bool {
        self.oversubscribes
    }

    /// Whether each rank gets a GPU.
    #[doc(hidden)]
    pub fn takes_gpus(&self) -> bool {
        self.gpus > 0
    }

    /// Whether the answer can depend on the nodes' GPUs. If not, a survey can leave them out.
    pub fn needs_gpus(&self) -> bool {
        self.gpus > 0 || self.expressions().any(Expression::may_read_gpus)
    }

    /// Whether a rank is as fast as its GPUs. One that is bound by the network goes by its link.
    pub(crate) fn goes_by_gpu_speed(&self) -> bool {
        self.gpus > 0 && self.bound != Some(Bound::Network)
    }

    /// Whether the answer can depend on the nodes' mounts. If not, a survey can leave them out.
    pub fn needs_mounts(&self) -> bool {
        !self.mounts.is_empty() || self.expressions().any(Expression::reads_mounts)
    }

    /// An estimate of the steps that the request's expressions take for each node, or 0 if it has
    /// none. A thousand steps take well under a millisecond.
    pub fn expression_steps(&self) -> u64 {
        self.expressions().map(Expression::steps).sum()
    }

    /// The fewest ranks that would do, or `None` if no count in the range has the shape.
    pub fn fewest_ranks(&self) -> Option<u32> {
        let fewest = u32::try_from(self.shape.round_up(self.min_ranks)).ok()?;
        (fewest <= self.max_ranks).then_some(fewest)
    }

    /// The most ranks that the request can use of `room`, or `None` if that is too few.
    #[doc(hidden)]
    pub fn most_ranks_in(&self, room: u64) -> Option<u32> {
        let usable_room = room.min(self.max_ranks.into()) as u32;
        let most = self.shape.round_down(usable_room);
        (most >= self.min_ranks).then_some(most)
    }

    pub(crate) fn allows_gpu_model(&self, model: Option<&str>) -> bool {
        if self.gpu_models.is_empty() {
            return true;
        }
        let model = model.unwrap_or_default().to_lowercase();
        self.gpu_models.iter().any(|text| model.contains(text))
    }

    pub(crate) fn rank_expression(&self) -> Option<&Expression> {
        match &self.choice {
            Choice::Rank(rank) => Some(rank),
            Choice::Policy(_) => None,
        }
    }

    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.conditions.iter().chain(self.rank_expression())
    }
}

/// Draws a seed without fastrand's global generator, which would give forked children the same
/// seeds, and would leave memory behind in a C program's thread.
fn random_seed() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
