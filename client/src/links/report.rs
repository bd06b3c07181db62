//! What `rollcall links` has found, in words and figures.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use rollcall_links::{
    Bottleneck, Conclusion, Fault, LOSSY_FROM, Port, SLOW_UNDER, Test, Transfer, Unattributed,
    bit_rate,
};
use rollcall_schemas::nodeset::fold;
use rollcall_support::text::{counted, excerpt};
use serde::Serialize;

use super::entrants::{Entrant, Field, LeftOut};
use crate::doctor::link_findings;

const CULPRIT_OF_TWO: &str = "with two nodes, the culprit cannot be told";
const ADD_A_THIRD: &str = "measure them together with a third node";
const OPEN_A_PORT: &str = "open one TCP port between the nodes, and name it with --port";

/// The result of one run.
#[derive(Debug, Default, Serialize)]
pub struct LinksReport {
    /// The nodes that took part. There are none if fewer than two could.
    pub nodes: Vec<MeasuredNode>,
    /// Each direction of each test, in the order of the rounds.
    pub pairs: Vec<MeasuredWay>,
    pub findings: Vec<LinkFinding>,
    /// What deserves to be known, and is no fault of any node.
    pub notes: Vec<String>,
    pub left_out: Vec<LeftOut>,
    /// Why this machine keeps no copy of the figures.
    #[serde(skip)]
    pub uncopied: Option<String>,
}

/// A node's own figures. They are absent if no test has told them from its partners'.
#[derive(Debug, Serialize)]
pub struct MeasuredNode {
    pub name: String,
    pub address: IpAddr,
    /// What its port advertises.
    pub port_mbit: Option<u64>,
    pub send_bytes_per_s: Option<u64>,
    pub receive_bytes_per_s: Option<u64>,
    pub latency_us: Option<f64>,
    pub loss: Option<f64>,
    pub mtu_bytes: Option<u32>,
    /// The directory on the node that has the figures.
    #[serde(skip)]
    pub stored_in: Option<PathBuf>,
    #[serde(skip)]
    pub not_stored: Option<String>,
}

/// One direction of one test.
#[derive(Debug, Serialize)]
pub struct MeasuredWay {
    pub from: String,
    pub to: String,
    pub round: usize,
    pub alone: bool,
    pub bytes_per_s: Option<u64>,
    pub latency_us: Option<f64>,
    pub retransmitted: Option<f64>,
    pub loss: Option<f64>,
    pub mtu_bytes: Option<u32>,
    /// What the sender met, if it did not get through.
    pub blocked: Option<String>,
    /// The indices of the two nodes in the report.
    #[serde(skip)]
    pub ends: [usize; 2],
    /// The first fault that this direction shows, whoever is to blame.
    #[serde(skip)]
    pub fault: Option<Fault>,
}

#[derive(Debug, Serialize)]
pub struct LinkFinding {
    /// `None` if the fault cannot be pinned on a node.
    pub node: Option<String>,
    pub kind: &'static str,
    pub message: String,
    pub next_step: &'static str,
}

impl LinksReport {
    pub(super) fn of_too_few(left_out: Vec<LeftOut>) -> Self {
        Self {
            left_out,
            ..Self::default()
        }
    }

    pub(super) fn new(field: &Field, tests: &[Test], conclusion: &Conclusion) -> Self {
        let entrants = &field.entrants[..];
        let mut report = Self::of_too_few(field.left_out.clone());
        for test in tests {
            report
                .pairs
                .extend([0, 1].map(|side| MeasuredWay::of(test, side, entrants, conclusion)));
        }
        for (index, entrant) in entrants.iter().enumerate() {
            report.add_node(index, entrant, conclusion);
        }
        for fault in &conclusion.unattributed {
            let finding = report.unattributed(fault);
            report.findings.push(finding);
        }
        for node in field.left_out.iter().filter(|node| node.is_trouble) {
            report.findings.push(LinkFinding {
                node: Some(node.name.clone()),
                kind: "unknown",
                message: format!("its link is not measured: {}", node.reason),
                next_step: "mend that, or else leave the node out with -x",
            });
        }
        report.add_doubts(conclusion);
        report
            .notes
            .extend(conclusion.bottleneck.map(bottleneck_note));
        if !conclusion.unchecked.is_empty() {
            let names = conclusion
                .unchecked
                .iter()
                .map(|node| &*entrants[*node].node.name);
            report.notes.push(format!(
                "{}: the bottleneck hides their own speed; measure fewer at a time",
                excerpt(&fold(names), 200)
            ));
        }
        report.notes.extend(
            conclusion
                .weak_ports
                .iter()
                .map(|(port, rate)| weak_port_note(port, *rate)),
        );
        report
    }

    /// Tells that the link between two nodes has become slower since their last run.
    pub(super) fn add_decline_of_two(&mut self, now_bytes_per_s: f64, before_bytes_per_s: f64) {
        self.findings.push(LinkFinding {
            node: None,
            kind: "slow_network",
            message: format!(
                "{}: the network carries {}, where their last run expected {}; {CULPRIT_OF_TWO}",
                self.pairs_in_words(&[[0, 1]]),
                bit_rate(now_bytes_per_s),
                bit_rate(before_bytes_per_s)
            ),
            next_step: ADD_A_THIRD,
        });
    }

    fn add_node(&mut self, index: usize, entrant: &Entrant, conclusion: &Conclusion) {
        let name = &entrant.node.name;
        let figures = conclusion.figures[index];
        self.nodes.push(MeasuredNode {
            name: name.clone(),
            address: entrant.address,
            port_mbit: entrant.port.speed_mbit,
            send_bytes_per_s: figures.map(|figures| figures.send_bytes_per_s as u64),
            receive_bytes_per_s: figures.map(|figures| figures.receive_bytes_per_s as u64),
            latency_us: figures.map(|figures| figures.latency_us),
            loss: figures.map(|figures| figures.loss),
            mtu_bytes: figures.map(|figures| figures.mtu),
            stored_in: None,
            not_stored: None,
        });

        for finding in figures
            .iter()
            .flat_map(|figures| link_findings(&entrant.node, figures))
        {
            self.findings.push(LinkFinding {
                node: Some(finding.node),
                kind: finding.kind,
                message: finding.message,
                next_step: finding.next_step,
            });
        }
        if conclusion.faults[index].contains(&Fault::Blocked) {
            let own_ways = self.pairs.iter().filter(|way| way.ends.contains(&index));
            let (inwards, outwards): (Vec<_>, Vec<_>) = own_ways
                .filter(|way| way.blocked.is_some())
                .partition(|way| way.ends[1] == index);
            let direction = match (inwards.is_empty(), outwards.is_empty()) {
                (false, true) => "to it",
                (true, false) => "from it",
                _ => "to and from it",
            };
            let met = what_was_met(inwards.into_iter().chain(outwards));
            self.findings.push(LinkFinding {
                node: Some(name.clone()),
                kind: "firewall",
                message: format!(
                    "a firewall, or a missing route, stops connections {direction} ({met})"
                ),
                next_step: OPEN_A_PORT,
            });
        }
    }

    fn unattributed(&self, found: &Unattributed) -> LinkFinding {
        let is_concerned = |way: &&MeasuredWay| {
            let [from, to] = way.ends;
            found
                .pairs
                .binary_search(&[from.min(to), from.max(to)])
                .is_ok()
        };
        let ways = || self.pairs.iter().filter(is_concerned);
        let (kind, what) = match found.fault {
            Fault::Blocked => (
                "firewall",
                format!(
                    "a firewall, or a missing route, stops connections ({})",
                    what_was_met(ways())
                ),
            ),
            Fault::Slow => {
                let least = ways().filter_map(|way| way.bytes_per_s).min().unwrap_or(0);
                (
                    "slow_network",
                    format!("the network is slow, down to {}", bit_rate(least as f64)),
                )
            }
            Fault::Loss => {
                let most = ways().filter_map(|way| way.loss).fold(0.0, f64::max);
                (
                    "packet_loss",
                    format!("up to {:.1}% of the packets are lost", most * 100.0),
                )
            }
            Fault::BlackHole => {
                let least = ways().filter_map(|way| way.mtu_bytes).min().unwrap_or(0);
                ("mtu", format!("packets of over {least} bytes vanish"))
            }
            Fault::OddMtu => ("mtu", "the MTUs differ".into()),
        };

        let (why_nobody, next_step) = if found.is_on_the_way {
            (
                "each of them is good with other nodes, so the fault lies on the way",
                "see the switches and uplinks between them; --all-pairs shows which pairs it touches",
            )
        } else if self.nodes.len() == 2 {
            (CULPRIT_OF_TWO, ADD_A_THIRD)
        } else {
            (
                "no good node is near enough to tell the culprit",
                "measure them together with nodes that are known to be good",
            )
        };
        LinkFinding {
            node: None,
            kind,
            message: format!(
                "{}: {what}; {why_nobody}",
                self.pairs_in_words(&found.pairs)
            ),
            next_step: if found.fault == Fault::Blocked {
                OPEN_A_PORT
            } else {
                next_step
            },
        }
    }

    /// Such as `between n1 and n2`, or `in 16 pairs between n[1-4] and n[5-8]`.
    fn pairs_in_words(&self, pairs: &[[usize; 2]]) -> String {
        let side = |side: usize| BTreeSet::from_iter(pairs.iter().map(|pair| pair[side]));
        let names = |nodes: &BTreeSet<usize>| {
            excerpt(
                &fold(nodes.iter().map(|node| &*self.nodes[*node].name)),
                200,
            )
        };
        let count = counted(pairs.len() as u64, "pair");
        let firsts = side(0);
        let seconds = side(1);
        if pairs.len() == 1 {
            format!("between {} and {}", names(&firsts), names(&seconds))
        } else if firsts.is_disjoint(&seconds) {
            format!(
                "in {count} between {} and {}",
                names(&firsts),
                names(&seconds)
            )
        } else {
            format!("in {count} among {}", names(&(&firsts | &seconds)))
        }
    }

    /// Names the nodes that have neither figures nor a part in any finding.
    fn add_doubts(&mut self, conclusion: &Conclusion) {
        let in_findings: BTreeSet<_> = conclusion
            .unattributed
            .iter()
            .flat_map(|found| found.pairs.iter().flatten())
            .collect();
        for (index, node) in self.nodes.iter().enumerate() {
            let is_told = conclusion.figures[index].is_some()
                || conclusion.faults[index].contains(&Fault::Blocked)
                || conclusion.unchecked.contains(&index)
                || in_findings.contains(&index)
                || self.left_out.iter().any(|other| other.name == node.name);
            if !is_told {
                self.findings.push(LinkFinding {
                    node: Some(node.name.clone()),
                    kind: "unconfirmed",
                    message: "its tests have neither cleared it nor shown one fault twice".into(),
                    next_step: "measure it again, together with nodes that are known to be good",
                });
            }
        }
    }
}

impl MeasuredWay {
    /// What the node on this `side` of the test has sent.
    fn of(test: &Test, side: usize, entrants: &[Entrant], conclusion: &Conclusion) -> Self {
        let ends = [test.pair[side], test.pair[1 - side]];
        let expected =
            conclusion.expected_bytes_per_s[ends[0]].min(conclusion.expected_bytes_per_s[ends[1]]);
        let figures = test.sent[side].figures();
        let fault = match figures {
            None => Some(Fault::Blocked),
            Some(figures) if figures.loss >= LOSSY_FROM => Some(Fault::Loss),
            Some(figures) if figures.is_black_hole => Some(Fault::BlackHole),
            Some(figures) if figures.bytes_per_s < expected * SLOW_UNDER => Some(Fault::Slow),
            Some(_) => None,
        };
        Self {
            from: entrants[ends[0]].node.name.clone(),
            to: entrants[ends[1]].node.name.clone(),
            round: test.round,
            alone: test.is_alone,
            bytes_per_s: figures.map(|figures| figures.bytes_per_s as u64),
            latency_us: figures.map(|figures| figures.latency_us),
            retransmitted: figures.map(|figures| figures.retransmitted),
            loss: figures.map(|figures| figures.loss),
            mtu_bytes: figures.map(|figures| figures.path_mtu),
            blocked: match &test.sent[side] {
                Transfer::Blocked(words) => Some(words.clone()),
                Transfer::Measured(_) => None,
            },
            ends,
            fault,
        }
    }
}

fn what_was_met<'a>(ways: impl Iterator<Item = &'a MeasuredWay>) -> String {
    let words: BTreeSet<&str> = ways.filter_map(|way| way.blocked.as_deref()).collect();
    Vec::from_iter(words.into_iter().take(3)).join(", ")
}

fn bottleneck_note(bottleneck: Bottleneck) -> String {
    format!(
        "{} pairs are slow only while they run together, so they share a bottleneck, and no node is to \
         blame: one of them had {} then, and {} alone",
        bottleneck.slow_pairs,
        bit_rate(bottleneck.together_bytes_per_s),
        bit_rate(bottleneck.alone_bytes_per_s)
    )
}

fn weak_port_note(port: &Port, bytes_per_s: f64) -> String {
    format!(
        "even the good nodes get only {} from ports that advertise {} Mbit/s",
        bit_rate(bytes_per_s),
        port.speed_mbit.unwrap_or(0)
    )
}
