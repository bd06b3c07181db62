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
    /// A view is marked from a clone of this, so that no map waits for the lock meanwhile.
    latest: Arc<FindingsByNode>,
    /// When the view was taken that the latest findings are of.
    viewed_at: Option<Instant>,
    examined_at: Option<Instant>,
    /// The most nodes that had answered at any examination.
    most_answers: usize,
    doctor: Doctor,
    last_comparison: ComparisonCache,
    /// Whether somebody examines the nodes from time to time, so that no view has to.
    is_kept_current: bool,
}

/// The findings of one examination.
#[derive(Default)]
struct FindingsByNode {
    by_name: HashMap<String, Vec<Finding>>,
    /// The keys of `by_name`.
    names: NameSieve,
}

impl Findings {
    /// From now on `doctor` examines the nodes, and as a rule only in [`Findings::examine`].
    pub fn leave_examining_to_caller(&self, doctor: Doctor) {
        let mut state = lock(&self.0);
        state.doctor = doctor;
        state.is_kept_current = true;
    }

    /// Examines all of the source's nodes, as they were at `viewed_at`, and keeps the findings for the
    /// views that follow.
    pub fn examine(&self, cluster: &Cluster, viewed_at: Instant) {
        // Any reader may get these findings.
        let doctor = lock(&self.0).doctor.clone().anonymous();
        let mut comparison = std::mem::take(&mut lock(&self.0).last_comparison);
        let found = doctor.examine_again(cluster, &mut comparison);
        let answer_count = answers_in(cluster);

        let mut state = lock(&self.0);
        // Another thread may have examined a newer view meanwhile, which may have had more nodes.
        if state.viewed_at > Some(viewed_at) {
            return;
        }
        state.last_comparison = comparison;
        let findings = state.log.observe(cluster, found, unix_s() as u64);
        state.latest = Arc::new(FindingsByNode::new(findings));
        state.viewed_at = Some(viewed_at);
        state.examined_at = Some(Instant::now());
        state.most_answers = state.most_answers.max(answer_count);
    }

    /// Gives `found`, which are of some of the nodes, the times that are known. It keeps nothing.
    pub fn date(&self, cluster: &Cluster, found: Vec<Finding>) -> Vec<Finding> {
        let mut log = lock(&self.0).log.clone();
        log.observe(cluster, found, unix_s() as u64)
    }

    /// The latest findings on `node` that still hold. They name no user and no process.
    pub fn on(&self, node: &Node) -> Vec<Finding> {
        lock(&self.0).latest.on(node).cloned().collect()
    }

    /// Gives each node of `cluster`, which has all that the source had at `viewed_at`, its findings.
    pub(super) fn mark(&self, cluster: &mut Cluster, viewed_at: Instant, is_live: bool) {
        if !self.are_current(answers_in(cluster), is_live) {
            self.examine(cluster, viewed_at);
        }
        let state = lock(&self.0);
        let latest = Arc::clone(&state.latest);
        let is_kept_current = state.is_kept_current;
        drop(state);
        latest.mark(cluster, is_kept_current);
    }

    /// Adds copies of the nodes that have findings to `copies`, and gives each node there its own.
    pub(super) fn copy_and_mark(&self, uncopied: &mut Uncopied, copies: &mut Cluster) {
        let state = lock(&self.0);
        uncopied.copy_into(copies, |node| node.may_be_among(&state.latest.names));
        state.latest.mark(copies, state.is_kept_current);
    }

    /// Whether the findings serve for a view in which so many nodes have answered.
    pub(super) fn are_current(&self, answer_count: usize, is_live: bool) -> bool {
        let state = lock(&self.0);
        let is_recent = state.examined_at.is_some_and(|at| at.elapsed() < MAX_AGE);
        // A node that has just answered for the first time must not be mapped unexamined.
        (state.is_kept_current || is_live && is_recent) && answer_count <= state.most_answers
    }
}

impl FindingsByNode {
    fn new(findings: Vec<Finding>) -> Self {
        let mut by_name = HashMap::<String, Vec<Finding>>::new();
        for finding in findings {
            let of_node = by_name.entry(finding.node.clone());
            of_node.or_default().push(finding);
        }
        let names = by_name.keys().collect();
        Self { by_name, names }
    }

    fn mark(&self, cluster: &mut Cluster, is_kept_current: bool) {
        for node in &mut cluster.nodes {
            let has_kept_watch = is_kept_current || !node.findings.is_empty();
            let findings = self.on(node);
            node.findings = findings
                .map(|finding| for_node(finding, has_kept_watch))
                .collect();
        }
    }

    fn on(&self, node: &Node) -> impl Iterator<Item = &Finding> {
        let of_namesakes = self.by_name.get(&node.name).into_iter().flatten();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_findings_of_an_older_view_do_not_replace_those_of_a_newer_one() {
        let xml = br#"<cluster><node name="a" state="down" reason="refused"/></cluster>"#;
        let with_a_node = Cluster::from_xml(xml).unwrap();
        let node = &with_a_node.nodes[0];
        let findings = Findings::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);

        findings.examine(&with_a_node, after(1));
        findings.examine(&Cluster::default(), after(0));
        assert_eq!(findings.on(node).len(), 1);

        findings.examine(&Cluster::default(), after(2));
        assert!(findings.on(node).is_empty());
    }
}
