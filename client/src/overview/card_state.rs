//! Whether a job can have a GPU, in one word.

use rollcall_schemas::model::{ComputeMode, Fault, GpuClaim, GpuUse, Node, NodeState, Unavailable};

/// The mapper rounds this much up to a core.
const LEAST_FREE_CORES: f64 = 0.5;

/// Whether a job can have a GPU. The states are ordered from the most to the least useful.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CardState {
    Free,
    /// Parts of the card's memory are claimed.
    Shared,
    Busy,
    Claimed,
    /// The card is idle, but a job of Slurm's may hold it.
    Slurm,
    /// The card is idle, but its node takes no job.
    Closed,
    /// MIG has split the card.
    Split,
    /// The driver lets no job run on the card.
    Blocked,
    /// The card has not been read, or its node does not report.
    Unknown,
}

impl CardState {
    pub const ALL: [Self; 9] = [
        Self::Free,
        Self::Shared,
        Self::Busy,
        Self::Claimed,
        Self::Slurm,
        Self::Closed,
        Self::Split,
        Self::Blocked,
        Self::Unknown,
    ];

    /// The state of one of the GPUs of `node`.
    pub fn of(node: &Node, gpu: GpuUse<'_>) -> Self {
        match gpu.claim {
            GpuClaim::Whole => return Self::Claimed,
            GpuClaim::Shared(_) => return Self::Shared,
            GpuClaim::Unclaimed if gpu.card.mig == Some(true) => return Self::Split,
            GpuClaim::Unclaimed => {}
        }
        let is_current = !matches!(node.state, NodeState::Late | NodeState::Unknown);
        let Some(reading) = gpu.state.filter(|_| is_current) else {
            return Self::Unknown;
        };
        if !reading.takes_jobs() {
            Self::Blocked
        } else if !reading.is_idle() {
            Self::Busy
        } else if node.state != NodeState::Up {
            Self::Closed
        } else if gpus_held_by_slurm(node) > 0 {
            Self::Slurm
        } else {
            Self::Free
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Shared => "shared",
            Self::Busy => "busy",
            Self::Claimed => "claimed",
            Self::Slurm => "slurm",
            Self::Closed => "closed",
            Self::Split => "split",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }

    /// Why a card of `node` is in this state, where the state and the card's holders do not tell.
    pub fn reason(self, node: &Node) -> Option<String> {
        if node.state != NodeState::Up {
            let reason = node.reason.as_deref().unwrap_or("no reason is known");
            return Some(format!("its node is {}: {reason}", node.state));
        }
        match self {
            Self::Unknown => {
                let mut gaps = node.availability.iter().flat_map(|all| &all.unavailable);
                let gap = gaps.find(|gap| gap.is_of_gpus());
                let reason = gap.and_then(|gap| gap.reason.clone());
                Some(reason.unwrap_or_else(|| "its node has not read it".into()))
            }
            Self::Slurm => Some(format!(
                "Slurm's jobs hold {} of this node's cards, and Slurm does not say which",
                gpus_held_by_slurm(node)
            )),
            Self::Free
                if node
                    .free_cores()
                    .is_some_and(|cores| cores < LEAST_FREE_CORES) =>
            {
                Some("but its node has no free core".into())
            }
            Self::Split => Some("MIG has split it".into()),
            _ => None,
        }
    }

    /// What is wrong with a card, by its own reading.
    pub fn troubles(gpu: GpuUse<'_>) -> Vec<String> {
        let mut troubles = Vec::new();
        let Some(reading) = gpu.state else {
            return troubles;
        };
        if reading.needs_reset == Some(true) {
            troubles.push("its driver asks for a reset".into());
        }
        if reading.compute_mode == Some(ComputeMode::Prohibited) {
            troubles.push("its compute mode is Prohibited".into());
        }
        if reading.takes_jobs() && reading.processes.is_none() {
            troubles.push("it may have work that its driver does not list".into());
        }
        if reading.throttled == Some(true) {
            troubles.push("throttled".into());
        }
        if let Some(count @ 1..) = reading.errors {
            troubles.push(format!("uncorrected memory errors: {count}"));
        }
        troubles
    }
}

/// Why a node may have more cards than it lists. A card that is listed and has not been read tells
/// that itself.
pub fn why_cards_are_unlisted(node: &Node) -> Option<&Unavailable> {
    let mut gaps = node.capability.as_ref()?.unavailable.iter();
    let gap = gaps.find(|gap| gap.is_of_gpus() && gap.fault != Some(Fault::NoGpu))?;
    node.gpu_uses()
        .all(|gpu| gpu.state.is_some())
        .then_some(gap)
}

fn gpus_held_by_slurm(node: &Node) -> u32 {
    let held = node.slurm.as_ref().and_then(|slurm| slurm.allocated_gpus);
    held.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Cluster;

    use super::*;

    const IDLE: &str = "<availability><gpu uuid='a' processes='0'/></availability>";

    /// The state and the reason of the one card of a node.
    fn judge(node_state: &str, sections: &str) -> (&'static str, String) {
        let xml = format!(
            "<cluster><node name='n' state='{node_state}' reason='why'>
               <capability><gpu uuid='a'/></capability>{sections}
             </node></cluster>"
        );
        let node = &Cluster::from_xml(xml.as_bytes()).unwrap().nodes[0];
        let state = CardState::of(node, node.gpu_uses().next().unwrap());
        (state.as_str(), state.reason(node).unwrap_or_default())
    }

    #[test]
    fn an_idle_card_is_free_only_if_a_job_could_have_it() {
        assert_eq!(judge("up", IDLE).0, "free");
        assert_eq!(
            judge("up", &format!("{IDLE}<claimed gpus='a'/>")).0,
            "claimed"
        );
        assert_eq!(
            judge("up", &format!("{IDLE}<slurm allocated_gpus='1'/>")).0,
            "slurm"
        );
        assert_eq!(
            judge("drained", IDLE),
            ("closed", "its node is drained: why".into())
        );
        assert_eq!(
            judge("late", IDLE),
            ("unknown", "its node is late: why".into())
        );
    }

    #[test]
    fn a_card_whose_tool_hangs_is_unknown_with_the_reason() {
        let hung = "<availability><unavailable source='gpu' reason='it hangs'/></availability>";
        assert_eq!(judge("up", hung), ("unknown", "it hangs".into()));
    }

    #[test]
    fn a_free_card_says_if_its_node_has_no_core_for_it() {
        let full = format!("{IDLE}<claimed free_cores='0'/>");
        assert_eq!(
            judge("up", &full),
            ("free", "but its node has no free core".into())
        );
    }
}
