//! Answers with what the page shows of the whole cluster: its totals, its map and its findings.

use std::cmp::Reverse;
use std::collections::HashMap;

use rollcall_client::doctor::Finding;
use rollcall_client::overview::{Totals, next_step_for};
use serde::Serialize;

use super::card_rows::CardRow;
use super::node_rows::{Condition, link_bytes_per_s};
use super::scene::{Member, Processes, Scene};
use crate::reply::{Answer, Reply};
use crate::routes::call::Call;

/// The most different findings that are listed.
const MAX_FINDINGS: usize = 100;

#[derive(Serialize)]
struct Overview<'a> {
    totals: Totals,
    /// The cells of the map.
    nodes: Vec<Condition<'a>>,
    findings: Vec<SharedFinding<'a>>,
    /// How many findings there are on all nodes together, listed or not.
    finding_count: usize,
    shows_users: bool,
    takes_tokens: bool,
    // These decide which tables and columns the page has.
    nodes_with_cards: usize,
    has_slurm: bool,
    has_links: bool,
}

/// A finding, with all the nodes that have it in the same words.
#[derive(Serialize)]
pub(super) struct SharedFinding<'a> {
    nodes: Vec<&'a str>,
    message: String,
    next_step: String,
    is_suspect: bool,
    /// For how long it has held on the first of the nodes to have it.
    age_s: Option<f64>,
}

impl<'a> SharedFinding<'a> {
    /// `members` must not be empty.
    pub(super) fn new(finding: Finding, members: &[Member<'a>]) -> Self {
        let since_unix_s = finding.since_unix_s;
        Self {
            nodes: members.iter().map(|member| member.label).collect(),
            next_step: next_step_for(&finding, members.iter().map(|member| member.node), ""),
            is_suspect: finding.suspect,
            age_s: since_unix_s.map(|since| members[0].age_s(since as f64)),
            message: finding.message,
        }
    }
}

pub(super) async fn show(call: Call) -> Answer {
    let takes_tokens = call.state.settings.token_file.is_some();
    Scene::render(&call, Processes::Unwanted, move |scene| {
        let nodes = &scene.cluster.nodes;
        let has_cards = |member: &Member<'_>| CardRow::all_of(*member).next().is_some();
        Ok(Reply::json(&Overview {
            totals: Totals::of(&scene.cluster),
            nodes: scene.members().map(Condition::of).collect(),
            findings: gravest_findings(scene),
            finding_count: nodes.iter().map(|node| node.findings.len()).sum(),
            shows_users: scene.shows_users,
            takes_tokens,
            nodes_with_cards: scene.members().filter(has_cards).count(),
            has_slurm: nodes.iter().any(|node| node.slurm.is_some()),
            has_links: nodes.iter().any(|node| link_bytes_per_s(node).is_some()),
        }))
    })
    .await
}

/// Findings that spoil jobs come first, and then those that most nodes have.
fn gravest_findings(scene: &Scene) -> Vec<SharedFinding<'_>> {
    let mut groups: Vec<(Finding, Vec<Member<'_>>)> = Vec::new();
    let mut indices_by_message = HashMap::new();
    for member in scene.members() {
        if member.node.findings.is_empty() {
            continue;
        }
        for finding in scene.findings.on(member.node) {
            let entry = indices_by_message.entry(finding.message.clone());
            let index = *entry.or_insert(groups.len());
            match groups.get_mut(index) {
                Some((first, members)) => {
                    first.since_unix_s = first.since_unix_s.min(finding.since_unix_s);
                    members.push(member);
                }
                None => groups.push((finding, vec![member])),
            }
        }
    }

    groups.sort_by_key(|(finding, members)| Reverse((finding.suspect, members.len())));
    let gravest = groups.into_iter().take(MAX_FINDINGS);
    gravest
        .map(|(finding, members)| SharedFinding::new(finding, &members))
        .collect()
}
