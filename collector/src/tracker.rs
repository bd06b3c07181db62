//! What is known of one node, and the state that follows from it.
//!
//! A tracker does no I/O and is told the time, so its tests need neither a node nor a wait.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rollcall_claims::count::{Viewpoint, count};
use rollcall_schemas::model::{Document, Label, Node, NodeState};
use rollcall_schemas::shared::{SharedNode, UNWEIGHED, Weigh};
use rollcall_schemas::{Section, Sections};

use crate::hosts::{Host, Labels};
use crate::link::LinkFault;
use crate::report::take_report;

/// How often capability is asked of a daemon that gives no revision, or that has not answered the
/// last request for it.
const REFETCH_AFTER: Duration = Duration::from_secs(60);

/// Makes a node of a daemon's `reply` that was got by other means than this crate's, such as from a
/// sampler in this process.
///
/// The reply should hold [`Options::sections`](crate::Options::sections), and counts as having come
/// just now. The node takes its name, slot limit and labels from `host`, and has no port.
pub fn node_from_reply(host: &Host, reply: Document) -> Node {
    let now = Instant::now();
    let mut tracker = Tracker::new(host);
    tracker.on_document(reply, now);
    let mut node = tracker.node(now, Duration::MAX);
    node.port = None;
    node
}

#[derive(Debug)]
pub(crate) struct Tracker {
    /// The node as it stood when its last report or fault came.
    shared: SharedNode,
    weigh: Weigh,
    /// Whether the node has processes or mounts.
    has_extras: bool,
    /// How far the node's clock is ahead of ours, by the report that is being taken in.
    clock_ahead_s: Option<f64>,
    /// When the last report came. A fault clears it.
    heard_at: Option<Instant>,
    has_failed: bool,
    capability_fetch: Option<CapabilityFetch>,
    /// Whether capability has been asked for and has not come yet.
    awaits_capability: bool,
    /// The labels from the host list. They replace the node's own of the same names.
    labels: Labels,
}

/// The last time that capability was asked for, or came with a report.
#[derive(Debug, Clone, Copy)]
struct CapabilityFetch {
    /// The revision in the node's status then. A daemon raises it when its capability changes.
    revision: Option<u64>,
    at: Instant,
}

impl Tracker {
    pub(crate) fn new(host: &Host) -> Self {
        Self::weighed_by(host, UNWEIGHED)
    }

    pub(crate) fn weighed_by(host: &Host, weigh: Weigh) -> Self {
        let node = Node::with(|node| {
            node.name = host.name().into();
            node.reached_at = (host.address() != host.name()).then(|| host.address().into());
            node.slot_limit = host.slot_limit();
            node.ssh = host.ssh_entry();
            node.port = (!host.has_agent()).then(|| host.port().into());
            node.tls = host.is_tls().then_some(true);
            node.reason = Some("waiting for its first answer".into());
        });
        Self {
            shared: SharedNode::new(node, weigh),
            weigh,
            has_extras: false,
            clock_ahead_s: None,
            heard_at: None,
            has_failed: false,
            capability_fetch: None,
            awaits_capability: false,
            labels: host.labels.clone(),
        }
    }

    /// Whether the node has neither answered nor failed yet.
    pub(crate) fn awaits_first_outcome(&self) -> bool {
        !self.is_answering() && !self.has_failed
    }

    /// Whether the node has answered, and has not failed since.
    pub(crate) fn is_answering(&self) -> bool {
        self.heard_at.is_some()
    }

    /// The time since the node's last report, unless it has failed since.
    pub(crate) fn age(&self, now: Instant) -> Option<Duration> {
        self.heard_at.map(|at| now - at)
    }

    /// For how long the node says that it has been pending, if its last report is.
    pub(crate) fn pending_for(&self, with_gpus: bool) -> Option<Duration> {
        let node = self.shared.node();
        if !self.is_answering() || !node.is_pending(with_gpus) {
            return None;
        }
        let seconds = node.status.as_ref().and_then(|status| status.pending_s);
        Some(Duration::from_secs(seconds.unwrap_or(0)))
    }

    pub(crate) fn has_gpus(&self) -> bool {
        let capability = self.shared.node().capability.as_ref();
        capability.is_some_and(|capability| !capability.gpus.is_empty())
    }

    /// Whether the node answers, but has yet to report the processes, mounts or time in `sections`.
    pub(crate) fn awaits_extras(&self, sections: Sections) -> bool {
        let node = self.shared.node();
        let lacks_pids = sections.contains(Section::Pids) && node.pids.is_none();
        let lacks_mounts = sections.contains(Section::Mounts) && node.mounts.is_none();
        let lacks_time = sections.contains(Section::Time) && node.clock_ahead_s.is_none();
        self.is_answering() && (lacks_pids || lacks_mounts || lacks_time)
    }

    /// Compares the node's clock with ours, by the document that is taken in next. `now` is called
    /// only if the document tells the time.
    pub(crate) fn on_clock(&mut self, document: &Document, now: impl FnOnce() -> SystemTime) {
        self.clock_ahead_s = clock_ahead_s(document, now);
    }

    /// Takes in a document. Returns whether to ask the node for its capability.
    pub(crate) fn on_document(&mut self, mut document: Document, now: Instant) -> bool {
        let is_first = !self.is_answering();
        let has_capability = document.capability.is_some();
        // The answer to `send capability` says nothing of the node's health.
        let is_report = !has_capability || is_first || document.status.is_some();

        self.shared.change(self.weigh, |node| {
            if let Some(identity) = document.system.take().and_then(|system| system.identity) {
                node.hostname = identity.hostname.map(|name| name.trim().to_owned());
                node.address = identity.hostip.map(|address| address.trim().to_owned());
            }
            // After a fault the machine may be another, so what it could do before is forgotten.
            if has_capability || is_first {
                node.capability = document.capability.take();
                add_labels(node, &self.labels);
                self.awaits_capability = false;
            }
            if is_report {
                take_report(node, document);
            }
            node.clock_ahead_s = self.clock_ahead_s;
            node.claimed = count(node, &[], Viewpoint::default()).map(Arc::new);
            self.has_extras = node.pids.is_some() || node.mounts.is_some();
        });
        if !is_report {
            return false;
        }

        self.heard_at = Some(now);
        self.has_failed = false;
        self.plan_capability_fetch(has_capability, now)
    }

    /// Takes in a fault. What the node can do is remembered, so that a request which can never fit
    /// is still told from one that does not fit now.
    pub(crate) fn on_fault(&mut self, fault: LinkFault) {
        self.shared.change(self.weigh, |node| {
            node.state = fault.state();
            node.reason = Some(fault.to_string());
            node.age_ms = None;
            node.status = None;
            node.availability = None;
            node.claimed = None;
            node.pids = None;
            node.mounts = None;
        });
        self.has_extras = false;
        self.heard_at = None;
        self.capability_fetch = None;
        self.has_failed = true;
    }

    /// The node as it stands at `now`. It is late if its last report is older than `late_after`.
    pub(crate) fn node(&self, now: Instant, late_after: Duration) -> Node {
        self.shared_node(now, late_after, Sections::ALL).copy()
    }

    /// As [`Tracker::node`], with processes and mounts only if `sections` has them.
    pub(crate) fn shared_node(
        &self,
        now: Instant,
        late_after: Duration,
        sections: Sections,
    ) -> SharedNode {
        let mut shared = self.shared.clone();
        let age = self.age(now).unwrap_or_default();
        shared.add_age(age.as_millis() as u64);
        if age > late_after {
            let reason = format!("no report for over {:.1} s", late_after.as_secs_f64());
            shared.change(self.weigh, |node| {
                node.state = NodeState::Late;
                node.reason = Some(reason);
            });
        }
        if self.has_extras {
            shared.change(self.weigh, |node| {
                if !sections.contains(Section::Pids) {
                    node.pids = None;
                }
                if !sections.contains(Section::Mounts) {
                    node.mounts = None;
                }
            });
        }
        shared
    }

    /// Decides after a report whether to ask for capability, and notes the decision.
    fn plan_capability_fetch(&mut self, has_just_come: bool, now: Instant) -> bool {
        let status = self.shared.node().status.as_ref();
        let revision = status.and_then(|status| status.revision);
        let must_ask = !has_just_come && !self.is_capability_current(revision, now);
        if has_just_come || must_ask {
            self.capability_fetch = Some(CapabilityFetch { revision, at: now });
        }
        if must_ask {
            self.awaits_capability = true;
        }
        must_ask
    }

    /// Whether the last fetch of capability still holds for a node that is at `revision`.
    fn is_capability_current(&self, revision: Option<u64>, now: Instant) -> bool {
        let Some(fetch) = self.capability_fetch else {
            return false;
        };
        // With a revision and an answer, a change cannot go unnoticed.
        let is_certain = revision.is_some() && !self.awaits_capability;
        fetch.revision == revision && (is_certain || now - fetch.at < REFETCH_AFTER)
    }
}

/// Puts the labels of the host list in the place of the node's own of the same names.
fn add_labels(node: &mut Node, of_host_list: &Labels) {
    let Some(capability) = &mut node.capability else {
        return;
    };
    if of_host_list.is_empty() {
        return;
    }
    let listed = of_host_list.for_host(&node.name);
    let names: HashSet<&str> = listed.iter().map(|(name, _)| *name).collect();

    let labels = &mut Arc::make_mut(capability).labels;
    labels.retain(|own| !names.contains(own.name.as_deref().unwrap_or_default()));
    for (name, value) in listed {
        labels.push(Label::with(|label| {
            label.name = Some(name.into());
            label.value = Some(value);
        }));
    }
}

/// By how many seconds the clock in `document` is ahead of ours.
fn clock_ahead_s(document: &Document, now: impl FnOnce() -> SystemTime) -> Option<f64> {
    let theirs_ms = document.system.as_ref()?.time.as_ref()?.unix_ms?;
    let ours = now().duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some((theirs_ms as f64 - ours.as_millis() as f64) / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::MAX_CLAIMS;

    const LATE_AFTER: Duration = Duration::from_millis(2500);
    const READY: &str = "<status ready='true' revision='1'/>";
    const CAPABILITY: &str = "<capability><cpu cores='4'/></capability>";

    /// A tracker whose time is given in seconds since its start.
    struct Timeline {
        tracker: Tracker,
        start: Instant,
    }

    impl Timeline {
        fn new() -> Self {
            Self {
                tracker: Tracker::new(&"n1".parse().unwrap()),
                start: Instant::now(),
            }
        }

        /// Takes in a reply with these sections. Returns whether the tracker asks for capability.
        fn hear(&mut self, second: u64, sections: &str) -> bool {
            let xml = format!("<xmlsysd>{sections}</xmlsysd>");
            let document = Document::from_xml(xml.as_bytes()).unwrap();
            let now = self.start + Duration::from_secs(second);
            self.tracker.on_document(document, now)
        }

        fn node(&self, second: u64) -> Node {
            let now = self.start + Duration::from_secs(second);
            self.tracker.node(now, LATE_AFTER)
        }
    }

    /// The node whose only reply, which has just come, has these sections.
    fn node_after(sections: &str) -> Node {
        let mut timeline = Timeline::new();
        timeline.hear(0, sections);
        timeline.node(0)
    }

    fn verdict(sections: &str) -> String {
        let node = node_after(sections);
        format!("{}: {}", node.state, node.reason.unwrap_or_default())
    }

    #[test]
    fn each_state_of_a_node_that_answers_has_its_reason() {
        assert_eq!(
            verdict("<status ready='true'><check state='warning'/></status>"),
            "up: "
        );
        assert_eq!(
            verdict("<status/>"),
            "unready: it does not say that it is ready"
        );
        assert_eq!(
            verdict(""),
            "unready: it answers, but reports no status; is it rollcalld?"
        );
        let failed_check = "<status>
            <check name='a' state='ok'/><check name='scratch' state='failed' reason='full'/>
        </status>";
        assert_eq!(verdict(failed_check), "unready: check scratch failed: full");
        assert_eq!(
            verdict("<status ready='false'><drain reason='new disk'/></status>"),
            "drained: new disk"
        );
        assert_eq!(
            verdict(&format!("{READY}<availability age_ms='60000'/>")),
            "late: its sample is 60 s old"
        );
    }

    #[test]
    fn an_impossible_figure_is_dropped_and_a_fractional_age_still_counts() {
        for free in ["-3", "1e300"] {
            let node = node_after(&format!(
                "{READY}<availability age_ms='60000.5'><cpu free_cores='{free}'/></availability>"
            ));
            assert_eq!(node.state, NodeState::Late);
            assert_eq!(node.availability.unwrap().free_cores(), None);
        }
    }

    /// The reply of a ready node with four idle cores, and these elements in its availability.
    fn idle_node_with(elements: &str) -> String {
        format!("{READY}{CAPABILITY}<availability><cpu free_cores='4'/>{elements}</availability>")
    }

    #[test]
    fn claims_count_until_the_node_drops_them_or_fails() {
        let claimed = idle_node_with("<claim id='a' cores='1'/><claim id='b' cores='2'/>");
        let mut timeline = Timeline::new();
        timeline.hear(0, &claimed);
        assert_eq!(timeline.node(0).free_cores(), Some(1.0));

        timeline.hear(1, &idle_node_with(""));
        assert_eq!(timeline.node(1).claimed, None);

        timeline.hear(2, &claimed);
        timeline.hear(2, "<capability><cpu cores='2'/></capability>");
        assert_eq!(timeline.node(2).free_cores(), Some(0.0));

        timeline.tracker.on_fault(LinkFault::Closed);
        assert_eq!(timeline.node(3).claimed, None);
    }

    #[test]
    fn no_figure_in_a_claim_makes_more_free() {
        for figure in ["-9", "NaN", "inf", "1e300", "4294967295", "x"] {
            let node = node_after(&idle_node_with(&format!(
                "<claim id='a' cores='3'/>
                 <claim cores='{figure}' used_cores='{figure}' age_s='{figure}'/>"
            )));
            let free = node.free_cores().unwrap();
            assert!((0.0..=1.0).contains(&free), "{figure}: {free}");
        }
    }

    #[test]
    fn a_node_whose_claims_are_unknown_is_not_up() {
        let gap = "<unavailable source='claims' code='failed' reason='no table'/>";
        assert_eq!(verdict(&idle_node_with(gap)), "unready: claims: no table");

        for excess in [
            "<claim/>".repeat(MAX_CLAIMS + 1),
            "<claim core_ids='0-999'/>".repeat(101),
        ] {
            let verdict = verdict(&idle_node_with(&excess));
            assert!(
                verdict.starts_with("unready: claims: it reports over"),
                "{verdict}"
            );
        }
    }

    #[test]
    fn a_node_is_unknown_then_up_then_late_then_down_and_comes_back() {
        let mut timeline = Timeline::new();
        assert_eq!(timeline.node(0).state, NodeState::Unknown);

        timeline.hear(0, &[READY, CAPABILITY, "<availability/>"].concat());
        assert_eq!(timeline.node(2).state, NodeState::Up);
        assert_eq!(timeline.node(3).state, NodeState::Late);

        timeline.tracker.on_fault(LinkFault::Closed);
        let down = timeline.node(4);
        assert_eq!(down.state, NodeState::Down);
        assert_eq!(down.availability, None);
        assert!(down.capability.is_some());

        timeline.hear(5, READY);
        assert_eq!(timeline.node(5).state, NodeState::Up);
        assert_eq!(timeline.node(5).capability, None);
    }

    #[test]
    fn capability_is_asked_for_once_for_each_revision() {
        let revised = "<status ready='true' revision='2'/>";
        let mut timeline = Timeline::new();
        assert!(!timeline.hear(0, &[READY, CAPABILITY].concat()));
        assert!(!timeline.hear(100, READY));
        assert!(timeline.hear(101, revised));
        assert!(!timeline.hear(102, revised));
        assert!(!timeline.hear(104, "<capability><cpu cores='2'/></capability>"));

        let node = timeline.node(105);
        assert_eq!(node.capability.unwrap().usable_cores(), Some(2));
        assert_eq!(
            node.state,
            NodeState::Late,
            "capability is no sign of health"
        );
        assert!(!timeline.hear(500, revised));
    }

    #[test]
    fn without_a_revision_or_an_answer_capability_is_asked_for_every_minute() {
        for status in ["<status/>", READY] {
            let mut timeline = Timeline::new();
            assert!(timeline.hear(0, status));
            assert!(!timeline.hear(59, status));
            assert!(timeline.hear(60, status));
        }
    }
}
