//! The most hardware that a host has had, against which a loss shows.
//!
//! The serialised types here are version 1 of a stored format, so their fields keep their names.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Capability, HardwareLoss, UnavailableCode};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
const LINK_KINDS: [&str; 2] = ["ethernet", "infiniband"];
const WORKING_STATES: [&str; 2] = ["up", "active"];

/// The file that holds a host's baseline.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HardwareRecord {
    version: u32,
    pub(crate) baseline: Option<Baseline>,
}

impl Default for HardwareRecord {
    fn default() -> Self {
        Self {
            version: VERSION,
            baseline: None,
        }
    }
}

/// A part is absent while it is unknown.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// With another processor, the host is another machine.
    cpu_model: Option<String>,
    cores: Option<u64>,
    memory_bytes: Option<u64>,
    gpus: Option<u64>,
    /// For each kind, the speeds of the links that work, from the fastest. Names are left out, since
    /// they change with the slot and the kernel.
    links_mbit: BTreeMap<String, Vec<u64>>,
    /// When a loss was first noticed, while there is one.
    lost_unix_s: Option<u64>,
}

impl Baseline {
    /// The hardware that `capability` tells of. `reads_gpus` says whether cards are looked for.
    pub(crate) fn of(capability: &Capability, reads_gpus: bool) -> Self {
        let cpu = capability.cpu.as_ref();
        let memory = capability.memory.as_ref();
        // A tool that fails counts as having no cards, and one that has yet to answer does not.
        let are_gpus_pending = capability.unavailable.iter().any(|gap| {
            gap.code == Some(UnavailableCode::Pending)
                || gap.is_of_gpus() && gap.code != Some(UnavailableCode::Failed)
        });
        Self {
            cpu_model: cpu.and_then(|cpu| cpu.model.clone()),
            cores: cpu.and_then(|cpu| cpu.cores).map(u64::from),
            memory_bytes: memory.and_then(|memory| memory.total_bytes),
            gpus: (reads_gpus && !are_gpus_pending).then_some(capability.gpus.len() as u64),
            links_mbit: link_speeds(capability),
            lost_unix_s: None,
        }
    }

    /// Whether every part that is looked for is known.
    pub(crate) fn is_complete(&self, reads_gpus: bool) -> bool {
        self.cores.is_some() && self.memory_bytes.is_some() && self.gpus.is_some() == reads_gpus
    }

    /// This baseline, raised to all that the host has `now`.
    pub(crate) fn raised_to(&self, now: &Self, now_unix_s: u64) -> Self {
        if self.is_of_other_machine(now) {
            return now.clone();
        }
        let mut raised = self.clone();
        raised.cpu_model = now.cpu_model.clone().or(raised.cpu_model);
        raised.cores = self.cores.max(now.cores);
        raised.gpus = self.gpus.max(now.gpus);
        if self.memory_bytes.is_none() || has_less_memory(self.memory_bytes, now.memory_bytes) {
            raised.memory_bytes = now.memory_bytes;
        }
        for (kind, speeds) in &now.links_mbit {
            let best = raised.links_mbit.entry(kind.clone()).or_default();
            best.resize(best.len().max(speeds.len()), 0);
            for (best, speed) in best.iter_mut().zip(speeds) {
                *best = (*best).max(*speed);
            }
        }
        if !self.losses(now).is_empty() {
            raised.lost_unix_s.get_or_insert(now_unix_s);
        } else if now.gpus.is_some() || self.gpus.is_none() {
            raised.lost_unix_s = None;
        }
        raised
    }

    /// What the host has had, and lacks `now`.
    pub(crate) fn losses(&self, now: &Self) -> Vec<HardwareLoss> {
        let mut losses = Vec::new();
        if self.is_of_other_machine(now) {
            return losses;
        }
        let mut compare = |part: &str, had: Option<u64>, has: Option<u64>| {
            if has.is_some() && has < had {
                losses.push(HardwareLoss::with(|loss| {
                    loss.part = part.into();
                    loss.had = had;
                    loss.has = has;
                    loss.since_unix_s = self.lost_unix_s;
                }));
            }
        };
        compare("cores", self.cores, now.cores);
        if has_less_memory(now.memory_bytes, self.memory_bytes) {
            compare("memory", self.memory_bytes, now.memory_bytes);
        }
        compare("gpus", self.gpus, now.gpus);
        for (kind, speeds) in &now.links_mbit {
            let earlier_speeds = self.links_mbit.get(kind).into_iter().flatten();
            let mut earlier_speeds: Vec<u64> = earlier_speeds.copied().collect();
            let mut new_speeds = Vec::new();
            // A link that has its old speed is not the one that has lost any.
            for speed in speeds {
                match earlier_speeds.iter().position(|earlier| earlier == speed) {
                    Some(position) => {
                        earlier_speeds.remove(position);
                    }
                    None => new_speeds.push(*speed),
                }
            }
            for (position, had) in earlier_speeds.into_iter().enumerate() {
                compare(
                    kind,
                    Some(had),
                    Some(new_speeds.get(position).copied().unwrap_or(0)),
                );
            }
        }
        losses
    }

    fn is_of_other_machine(&self, now: &Self) -> bool {
        self.cpu_model.is_some() && now.cpu_model.is_some() && self.cpu_model != now.cpu_model
    }
}

/// The kernel keeps up to 2% more or less of the memory for itself at each boot.
fn has_less_memory(own: Option<u64>, other: Option<u64>) -> bool {
    own.zip(other)
        .is_some_and(|(own, other)| own < other - other / 50)
}

/// A kind is left out if one of its working links does not tell its speed.
fn link_speeds(capability: &Capability) -> BTreeMap<String, Vec<u64>> {
    let mut by_kind = BTreeMap::new();
    let mut gaps = capability.unavailable.iter();
    if gaps.any(|gap| gap.source.as_deref() == Some("links")) {
        return by_kind;
    }
    for kind in LINK_KINDS {
        let working = capability.links.iter().filter(|link| {
            let state = link.state.as_deref().unwrap_or_default();
            link.kind.as_deref() == Some(kind) && WORKING_STATES.contains(&state)
        });
        if let Some(mut speeds) = working
            .map(|link| link.speed_mbit)
            .collect::<Option<Vec<_>>>()
        {
            speeds.sort_by(|a, b| b.cmp(a));
            by_kind.insert(kind.to_owned(), speeds);
        }
    }
    by_kind
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(memory_gib: u64, gpus: Option<u64>, links_mbit: &[u64]) -> Baseline {
        Baseline {
            cpu_model: Some("A".into()),
            cores: Some(8),
            memory_bytes: Some(memory_gib << 30),
            gpus,
            links_mbit: BTreeMap::from([("ethernet".into(), links_mbit.to_vec())]),
            lost_unix_s: None,
        }
    }

    fn losses(before: &Baseline, now: &Baseline) -> Vec<(String, u64, u64)> {
        let losses = before.losses(now).into_iter();
        losses
            .map(|loss| (loss.part, loss.had.unwrap(), loss.has.unwrap()))
            .collect()
    }

    #[test]
    fn each_part_that_is_lost_is_named() {
        let before = host(256, Some(4), &[25_000, 1000]);
        let expected = [
            ("memory".into(), 256 << 30, 224 << 30),
            ("gpus".into(), 4, 3),
            ("ethernet".into(), 25_000, 0),
        ];
        assert_eq!(losses(&before, &host(224, Some(3), &[1000])), expected);
        let slower = [("ethernet".into(), 1000, 100)];
        assert_eq!(losses(&before, &host(256, Some(4), &[25_000, 100])), slower);
    }

    #[test]
    fn noise_gains_unknown_parts_and_another_machine_are_no_loss() {
        let before = host(256, Some(4), &[1000]);
        assert_eq!(losses(&before, &host(253, None, &[10_000, 100])), []);
        let mut other = host(64, Some(0), &[]);
        other.cpu_model = Some("B".into());
        assert_eq!(losses(&before, &other), []);
        assert_eq!(before.raised_to(&other, 7), other);
    }

    #[test]
    fn a_loss_keeps_its_time_until_the_part_is_back() {
        let whole = host(256, Some(4), &[1000]);
        let lost = whole.raised_to(&host(256, Some(3), &[1000]), 7);
        // After a restart the cards are unknown for a moment.
        let lost = lost.raised_to(&host(256, None, &[1000]), 8);
        let lost = lost.raised_to(&host(256, Some(3), &[1000]), 9);
        assert_eq!((lost.gpus, lost.lost_unix_s), (Some(4), Some(7)));
        assert_eq!(lost.raised_to(&whole, 10), whole);
    }

    #[test]
    fn version_1_of_the_record_is_read() {
        let json = r#"{"version": 1, "baseline": {"cpu_model": "A", "cores": 8, "gpus": 4,
            "memory_bytes": 1073741824, "links_mbit": {"ethernet": [1000]}, "lost_unix_s": null}}"#;
        let record: HardwareRecord = serde_json::from_str(json).unwrap();
        assert_eq!(record.baseline, Some(host(1, Some(4), &[1000])));
    }
}
