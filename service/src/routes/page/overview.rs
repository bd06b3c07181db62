//! Answers with what the page shows of the whole cluster: its totals, its map and its findings.

use std::cmp::Reverse;
use std::collections::HashMap;

use rollcall_client::doctor::Finding;
use rollcall_client::overview::{Totals, next_step_for};
use serde::Serialize;

use super::card_rows::CardRow;
use super::node_rows::{Condition, link_bytes_per_s};
use super::survey::{Processes, Survey, SurveyedNode};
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
    /// `entries` must not be empty.
    pub(super) fn new(finding: Finding, entries: &[SurveyedNode<'a>]) -> Self {
        let since_unix_s = finding.since_unix_s;
        Self {
            nodes: entries.iter().map(|entry| entry.label).collect(),
            next_step: next_step_for(&finding, entries.iter().map(|entry| entry.node), ""),
            is_suspect: finding.suspect,
            age_s: since_unix_s.map(|since| entries[0].age_s(since as f64)),
            message: finding.message,
        }
    }
}

pub(super) async fn show(call: Call) -> Answer {
    let takes_tokens = call.state.settings.token_file.is_some();
    Survey::render(&call, Processes::Unwanted, move |survey| {
        let nodes = &survey.cluster.nodes;
        let has_cards = |entry: &SurveyedNode<'_>| CardRow::all_of(*entry).next().is_some();
        Ok(Reply::json(&Overview {
            totals: Totals::of(&survey.cluster),
            nodes: survey.entries().map(Condition::of).collect(),
            findings: gravest_findings(survey),
            finding_count: nodes.iter().map(|node| node.findings.len()).sum(),
            shows_users: survey.shows_users,
            takes_tokens,
            nodes_with_cards: survey.entries().filter(has_cards).count(),
            has_slurm: nodes.iter().any(|node| node.slurm.is_some()),
            has_links: nodes.iter().any(|node| link_bytes_per_s(node).is_some()),
        }))
    })
    .await
}

/// The nodes that have a finding in the same words.
struct Group<'a> {
    /// That of the node which has had it for longest.
    oldest: Finding,
    entries: Vec<SurveyedNode<'a>>,
}

/// Findings that spoil jobs come first, and then those that most nodes have.
fn gravest_findings(survey: &Survey) -> Vec<SharedFinding<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    let mut indices_by_message = HashMap::new();
    for entry in survey.entries() {
        if entry.node.findings.is_empty() {
            continue;
        }
        for finding in survey.findings.on(entry.node) {
            let known = indices_by_message.entry(finding.message.clone());
            let index = *known.or_insert(groups.len());
            let Some(group) = groups.get_mut(index) else {
                groups.push(Group {
                    oldest: finding,
                    entries: vec![entry],
                });
                continue;
            };
            group.entries.push(entry);
            if since_unix_s(&finding) < since_unix_s(&group.oldest) {
                group.oldest = finding;
            }
        }
    }

    groups.sort_by_key(|group| Reverse((group.oldest.suspect, group.entries.len())));
    let gravest = groups.into_iter().take(MAX_FINDINGS);
    gravest
        .map(|group| SharedFinding::new(group.oldest, &group.entries))
        .collect()
}

fn since_unix_s(finding: &Finding) -> u64 {
    finding.since_unix_s.unwrap_or(u64::MAX)
}
