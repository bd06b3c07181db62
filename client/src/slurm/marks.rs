//! What Slurm's word on a node means for that node's state, and for a map outside any job.

use std::sync::Arc;

use rollcall_schemas::model::{Node, NodeState, SlurmNode};

use super::drains::Drainer;

/// How the reason starts of a node that only Slurm keeps from being up.
const REASON_START: &str = "Slurm has it ";

/// Gives `node` Slurm's `facts`, and drains it if Slurm starts no job there.
pub(super) fn put_beside(node: &mut Node, facts: Arc<SlurmNode>) {
    // A node that a person has taken out may be off for its repair, and is then no finding.
    let is_taken_out = facts.is("drain") && Drainer::of(&facts).is_none();
    let is_drained = match node.state {
        NodeState::Up => facts.is_closed(),
        NodeState::Down | NodeState::Late | NodeState::Unknown => {
            facts.is_switched_off() || is_taken_out
        }
        _ => false,
    };
    if is_drained {
        node.state = NodeState::Drained;
        node.reason = Some(reason(&facts));
    }
    node.slurm = Some(facts);
}

/// Whether the node is drained only because of what Slurm says.
pub(crate) fn is_drained_by_slurm(node: &Node) -> bool {
    let Some(facts) = node.slurm.as_deref() else {
        return false;
    };
    node.state == NodeState::Drained && node.reason == Some(reason(facts))
}

/// Such as `Slurm has it draining (root: bad fan)`.
fn reason(facts: &SlurmNode) -> String {
    let state = if facts.is("powered_down") || facts.is("powering_down") {
        "powered down"
    } else if facts.is("powering_up") {
        "powering up"
    } else {
        facts.state.as_deref().unwrap_or("closed")
    };
    match (&facts.reason_user, &facts.reason) {
        (Some(user), Some(reason)) => format!("{REASON_START}{state} ({user}: {reason})"),
        (None, Some(reason)) => format!("{REASON_START}{state} ({reason})"),
        (_, None) => format!("{REASON_START}{state}"),
    }
}

/// What Slurm's jobs leave of a node, whether or not they use what they hold.
#[derive(Clone, Copy)]
pub(crate) struct Unallocated {
    pub(crate) cores: f64,
    pub(crate) bytes: u64,
}

impl Unallocated {
    pub(crate) const ALL: Self = Self {
        cores: f64::INFINITY,
        bytes: u64::MAX,
    };

    /// `None` if Slurm's jobs hold nothing of `node`.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let facts = node.slurm.as_deref()?;
        let capability = node.capability.as_deref()?;
        // A suspended job holds memory and cards, and no CPUs.
        let held = facts.allocated_cpus.unwrap_or(0);
        let holds_anything = held > 0 || !facts.jobs.is_empty() || facts.allocated_gpus > Some(0);
        let cpus = facts.cpus.filter(|cpus| holds_anything && *cpus > 0)?;

        let share_left = f64::from(cpus.saturating_sub(held)) / f64::from(cpus);
        let usable_bytes = capability.usable_bytes().unwrap_or(u64::MAX);
        Some(Self {
            cores: f64::from(capability.usable_cores().unwrap_or(0)) * share_left,
            bytes: usable_bytes.saturating_sub(facts.allocated_bytes.unwrap_or(0)),
        })
    }
}

/// Takes from what is free on `node` all that Slurm's jobs hold, whether or not they use it.
pub(crate) fn withhold_allocated(node: &mut Node) {
    let (Some(left), Some(facts), Some(availability)) =
        (Unallocated::of(node), &node.slurm, &mut node.availability)
    else {
        return;
    };
    let limit_cores = |free: &mut Option<f64>| *free = free.map(|free| free.min(left.cores));
    let limit_bytes = |free: &mut Option<u64>| *free = free.map(|free| free.min(left.bytes));

    let availability = Arc::make_mut(availability);
    if let Some(cpu) = &mut availability.cpu {
        limit_cores(&mut cpu.free_cores);
    }
    if let Some(memory) = &mut availability.memory {
        limit_bytes(&mut memory.available_bytes);
    }
    if let Some(claimed) = node.claimed.as_mut().map(Arc::make_mut) {
        limit_cores(&mut claimed.free_cores);
        limit_bytes(&mut claimed.free_bytes);
    }
    // Slurm does not tell which cards its jobs hold, so any may be one of them.
    if facts.allocated_gpus > Some(0) {
        for gpu in &mut availability.gpus {
            gpu.processes = gpu.processes.map(|count| count.max(1));
            gpu.free_bytes = Some(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_beside(state: NodeState, flags: &str, reason: Option<&str>) -> NodeState {
        let mut node = Node::with(|node| node.state = state);
        let facts = SlurmNode::with(|facts| {
            facts.flags = Some(flags.into());
            facts.reason = reason.map(str::to_owned);
        });
        put_beside(&mut node, Arc::new(facts));
        node.state
    }

    #[test]
    fn a_silent_node_is_down_unless_someone_wants_it_off() {
        use NodeState::{Down, Drained, Up};

        assert_eq!(state_beside(Down, "idle powered_down", None), Drained);
        assert_eq!(state_beside(Down, "idle drain", Some("new DIMM")), Drained);
        assert_eq!(state_beside(Down, "down", Some("Not responding")), Down);
        let ours = Some("rollcall: doctor: down");
        assert_eq!(state_beside(Down, "idle drain", ours), Down);
        assert_eq!(state_beside(Up, "idle drain", ours), Drained);
        assert_eq!(state_beside(Up, "idle not_responding", None), Up);
    }
}
