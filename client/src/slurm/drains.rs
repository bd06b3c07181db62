//! The rules by which Rollcall drains a node in Slurm, and resumes it.
//!
//! A drain belongs to whoever its reason names, and only they change or lift it. The doctor and the
//! health check see different faults, so they do not lift each other's either.

use rollcall_schemas::model::SlurmNode;
use rollcall_support::text::{excerpt, printable};

const HEALTH_PREFIX: &str = "rollcall: ";
const DOCTOR_PREFIX: &str = "rollcall: doctor: ";
/// The doctor of the first release wrote this.
const OLD_DOCTOR_PREFIX: &str = "rollcall doctor: ";
const MAX_MESSAGE_CHARS: usize = 150;

/// Which part of Rollcall drains a node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Drainer {
    Health,
    Doctor,
}

/// A change to a node's state in Slurm.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    /// This holds the reason.
    Drain(String),
    Resume,
}

impl Drainer {
    /// Whose drain the node has, if it has one of Rollcall's.
    pub(crate) fn of(node: &SlurmNode) -> Option<Self> {
        let reason = node.reason.as_deref().filter(|_| node.is("drain"))?;
        if reason.starts_with(DOCTOR_PREFIX) || reason.starts_with(OLD_DOCTOR_PREFIX) {
            Some(Self::Doctor)
        } else if reason.starts_with(HEALTH_PREFIX) {
            Some(Self::Health)
        } else {
            None
        }
    }

    /// The reason for faults of these kinds, with the `message` of the first.
    pub(crate) fn reason(self, kinds: &[&str], message: Option<&str>) -> String {
        let prefix = match self {
            Self::Health => HEALTH_PREFIX,
            Self::Doctor => DOCTOR_PREFIX,
        };
        let mut reason = format!("{prefix}{}", kinds.join(", "));
        if let Some(message) = message {
            // scontrol would drop a double quote at the end.
            let message = excerpt(message, MAX_MESSAGE_CHARS).replace('"', "'");
            reason += &format!(": {}", printable(&message));
        }
        reason
    }

    /// The change for a node that should be drained for `reason`.
    pub(crate) fn drain(self, node: &SlurmNode, reason: String) -> Option<Change> {
        // A new reason would make Slurm forget since when the node is drained.
        let told_kinds = node.reason.as_deref().map(kinds_in);
        let is_told = node.is("drain") && told_kinds == Some(kinds_in(&reason));
        (self.may_change(node) && !is_told).then_some(Change::Drain(reason))
    }

    /// The change for a node that is sound.
    pub(crate) fn resume(self, node: &SlurmNode) -> Option<Change> {
        (Self::of(node) == Some(self) && self.may_change(node)).then_some(Change::Resume)
    }

    /// Whether nobody else has taken the node out, or is about to.
    pub(crate) fn may_change(self, node: &SlurmNode) -> bool {
        let is_in_other_hands = node.is_switched_off()
            || ["down", "fail", "invalid_reg", "reboot_requested"]
                .iter()
                .any(|flag| node.is(flag));
        !is_in_other_hands && (!node.is("drain") || Self::of(node) == Some(self))
    }
}

/// The kinds of fault that one of Rollcall's reasons names.
pub(crate) fn kinds_in(reason: &str) -> Vec<&str> {
    let prefixes = [DOCTOR_PREFIX, OLD_DOCTOR_PREFIX, HEALTH_PREFIX];
    let rest = prefixes
        .iter()
        .find_map(|prefix| reason.strip_prefix(prefix));
    let kinds = rest.unwrap_or(reason).split(": ").next();
    kinds.unwrap_or_default().split(", ").collect()
}

impl Change {
    /// The arguments of `scontrol` that make this change to a node set, each value as `quote` has it.
    pub(crate) fn arguments(&self, nodes: &str, quote: impl Fn(&str) -> String) -> Vec<String> {
        let mut arguments = vec!["update".into(), format!("NodeName={}", quote(nodes))];
        match self {
            Self::Drain(reason) => {
                arguments.push("State=DRAIN".into());
                arguments.push(format!("Reason={}", quote(reason)));
            }
            // RESUME would also bring back a node that someone has set down meanwhile.
            Self::Resume => arguments.push("State=UNDRAIN".into()),
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::Drainer::{Doctor, Health};
    use super::*;

    fn node(flags: &str, reason: &str) -> SlurmNode {
        SlurmNode::with(|node| {
            node.flags = Some(flags.into());
            node.reason = (!reason.is_empty()).then(|| reason.into());
        })
    }

    #[test]
    fn a_drain_is_changed_and_lifted_only_by_whoever_made_it() {
        for (flags, reason, owner) in [
            ("idle drain", "rollcall: failed_check: full", Some(Health)),
            ("mixed drain", "rollcall: doctor: slow", Some(Doctor)),
            ("idle drain", "rollcall doctor: slow", Some(Doctor)),
            ("idle drain", "fan; see rollcall: doctor", None),
            ("idle drain", "", None),
            ("down", "Not responding", None),
            ("down drain", "rollcall: failed_check: full", None),
            ("idle drain reboot_requested", "rollcall: gpu_fault", None),
            ("idle powered_down", "", None),
        ] {
            for drainer in [Health, Doctor] {
                let node = node(flags, reason);
                let is_owner = owner == Some(drainer);
                let change = drainer.drain(&node, drainer.reason(&["hung_mount"], None));
                assert_eq!(change.is_some(), is_owner, "{reason}");
                assert_eq!(drainer.resume(&node).is_some(), is_owner, "{reason}");
            }
        }
    }

    #[test]
    fn a_node_is_drained_once_for_one_kind_of_fault() {
        let reason = Health.reason(&["failed_check"], Some("98% full"));
        let drain = Some(Change::Drain("rollcall: failed_check: 98% full".into()));
        assert_eq!(Health.drain(&node("idle", ""), reason.clone()), drain);
        let drained = node("idle drain", "rollcall: failed_check: 97% full");
        assert_eq!(Health.drain(&drained, reason.clone()), None);
        // A drain that is lifted may leave its reason behind.
        for left_over in ["rollcall: failed_check", "new fan"] {
            assert_eq!(
                Health.drain(&node("idle", left_over), reason.clone()),
                drain
            );
        }
        assert_eq!(Health.resume(&node("idle", "")), None);
    }
}
