//! Puts the doctor's findings beside the nodes of a view, so that a map can take suspects last.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Cluster, Node, NodeFinding};
use rollcall_schemas::shared::NameSieve;
use rollcall_support::lock;

use super::uncopied::Uncopied;
use crate::doctor::{ComparisonCache, Doctor, Finding, FindingLog, KINDS_OF_STATE};
use crate::os::clock::unix_s;

/// How long the findings on a live view serve. Examining it costs more than a map does.
const MAX_AGE: Duration = Duration::from_secs(2);

/// The latest findings on the nodes of one source. Clones share them.
#[derive(Clone, Default)]
pub struct Findings(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    log: FindingLog,
    by_node_name: HashMap<String, Vec<Finding>>,
    /// The keys of `by_node_name`.
    node_names: NameSieve,
    examined_at: Option<Instant>,
    /// The most nodes that had answered at any examination.
    most_answers: usize,
    doctor: Doctor,
    last_comparison: ComparisonCache,
    /// Whether somebody examines the nodes from time to time, so that no view has to.
    is_kept_current: bool,
}

impl Findings {
    /// From now on `doctor` examines the nodes, and as a rule only in [`Findings::examine`].
    pub fn leave_examining_to_caller(&self, doctor: Doctor) {
        let mut state = lock(&self.0);
        state.doctor = doctor;
        state.is_kept_current = true;
    }

    /// Examines all of the source's nodes, and keeps the findings for the views that follow.
    pub fn examine(&self, cluster: &Cluster) {
        // Any reader may get these findings.
        let doctor = lock(&self.0).doctor.clone().anonymous();
        let mut comparison = std::mem::take(&mut lock(&self.0).last_comparison);
        let found = doctor.examine_again(cluster, &mut comparison);
        let mut state = lock(&self.0);
        state.last_comparison = comparison;
        let findings = state.log.observe(cluster, found, unix_s() as u64);
        state.by_node_name.clear();
        for finding in findings {
            let of_node = state.by_node_name.entry(finding.node.clone());
            of_node.or_default().push(finding);
        }
        state.node_names = state.by_node_name.keys().collect();
        state.examined_at = Some(Instant::now());
        state.most_answers = state.most_answers.max(answers_in(cluster));
    }

    /// Gives `found`, which are of some of the nodes, the times that are known. It keeps nothing.
    pub fn date(&self, cluster: &Cluster, found: Vec<Finding>) -> Vec<Finding> {
        let mut log = lock(&self.0).log.clone();
        log.observe(cluster, found, unix_s() as u64)
    }

    /// The latest findings on `node` that still hold. They name no user and no process.
    pub fn on(&self, node: &Node) -> Vec<Finding> {
        lock(&self.0).on(node).cloned().collect()
    }

    /// Gives each node of `cluster`, which has all of the source's, its findings.
    pub(super) fn mark(&self, cluster: &mut Cluster, is_live: bool) {
        if !self.are_current(answers_in(cluster), is_live) {
            self.examine(cluster);
        }
        lock(&self.0).mark(cluster);
    }

    /// Adds copies of the nodes that have findings to `copies`, and gives each node there its own.
    pub(super) fn copy_and_mark(&self, uncopied: &mut Uncopied, copies: &mut Cluster) {
        let state = lock(&self.0);
        uncopied.copy_into(copies, |node| node.may_be_among(&state.node_names));
        state.mark(copies);
    }

    /// Whether the findings serve for a view in which so many nodes have answered.
    pub(super) fn are_current(&self, answer_count: usize, is_live: bool) -> bool {
        let state = lock(&self.0);
        let is_recent = state.examined_at.is_some_and(|at| at.elapsed() < MAX_AGE);
        // A node that has just answered for the first time must not be mapped unexamined.
        (state.is_kept_current || is_live && is_recent) && answer_count <= state.most_answers
    }
}

impl State {
    fn mark(&self, cluster: &mut Cluster) {
        for node in &mut cluster.nodes {
            let has_kept_watch = self.is_kept_current || !node.findings.is_empty();
            let findings = self.on(node);
            node.findings = findings
                .map(|finding| for_node(finding, has_kept_watch))
                .collect();
        }
    }

    fn on(&self, node: &Node) -> impl Iterator<Item = &Finding> {
        let of_namesakes = self.by_node_name.get(&node.name).into_iter().flatten();
        of_namesakes.filter(|finding| finding.port == node.port && still_holds(finding, node))
    }
}

fn answers_in(cluster: &Cluster) -> usize {
    let nodes = cluster.nodes.iter();
    nodes.filter(|node| node.capability.is_some()).count()
}

/// A node that has come back is no suspect for having been down.
fn still_holds(finding: &Finding, node: &Node) -> bool {
    !KINDS_OF_STATE.contains(&finding.kind) || finding.kind == node.state.as_str()
}

/// Only a service, or the collector that has relayed a finding, knows since when a finding holds.
fn for_node(finding: &Finding, has_kept_watch: bool) -> NodeFinding {
    NodeFinding::with(|marked| {
        marked.kind = finding.kind.into();
        marked.message.clone_from(&finding.message);
        marked.suspect = Some(finding.suspect);
        marked.since_unix_s = finding.since_unix_s.filter(|_| has_kept_watch);
    })
}
