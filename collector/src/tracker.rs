//! What is known of one node, and the state that follows from it. It does no I/O, and is told the time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rollcall_schemas::model::{Availability, Document, Label, Node, NodeState, Status};
use rollcall_schemas::{Section, Sections};
use rollcall_support::text::excerpt;

use crate::fault::Fault;
use crate::host::Host;

/// A sample that a daemon itself calls older than this is not trusted, however promptly it came.
const MAX_SAMPLE_AGE_MS: u64 = 10_000;
/// How often to fetch the capability of a daemon that gives no revision, or did not answer the last request.
const REFETCH_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Tracker {
    /// Its state, reason and age are filled in on the way out.
    node: Node,
    /// A hash of [`Node::machine`], taken while that is in the CPU's cache.
    machine: Option<u64>,
    heard_at: Option<Instant>,
    fault: Option<Fault>,
    /// The revision for which capability was last asked, and when.
    fetched: Option<(Option<u64>, Instant)>,
    awaits_capability: bool,
    /// From the host list. They replace the node's own of the same name.
    labels: Vec<(String, String)>,
}

/// The node that has just given `reply`, which was got by some other means than this crate's.
pub fn node_from_reply(host: &Host, reply: Document) -> Node {
    let (mut tracker, now) = (Tracker::new(host), Instant::now());
    tracker.on_document(reply, now);
    tracker.node.port = None;
    tracker.node(now, Duration::MAX)
}

impl Tracker {
    pub(crate) fn new(host: &Host) -> Self {
        let mut node = Node::with(|node| {
            (node.name, node.slot_limit, node.ssh) =
                (host.name().into(), host.slot_limit, host.ssh_entry())
        });
        node.port = (!host.is_ssh()).then(|| host.port().into());
        node.tls = host.is_tls().then_some(true);
        Self {
            node,
            machine: None,
            heard_at: None,
            fault: None,
            fetched: None,
            awaits_capability: false,
            labels: host.labels.clone(),
        }
    }

    /// The same for two entries that lead to one machine, and for others only by chance.
    pub(crate) fn machine(&self) -> Option<u64> {
        self.machine.filter(|_| self.is_heard())
    }

    pub(crate) fn is_new(&self) -> bool {
        !self.is_heard() && self.fault.is_none()
    }

    pub(crate) fn is_heard(&self) -> bool {
        self.heard_at.is_some()
    }

    /// Whether it is not waited for to report these of [`EXTRAS`](crate::extras::EXTRAS).
    pub(crate) fn has(&self, extras: Sections) -> bool {
        let node = &self.node;
        let held = [
            (Section::Pids, node.pids.is_some()),
            (Section::Mounts, node.mounts.is_some()),
            (Section::Time, node.clock_ahead_s.is_some()),
        ];
        !self.is_heard()
            || held
                .iter()
                .all(|(section, is_held)| *is_held || !extras.contains(*section))
    }

    /// Compares the node's clock with ours, if a document that has just come tells it.
    pub(crate) fn on_clock(&mut self, document: &Document, now: impl FnOnce() -> SystemTime) {
        let theirs_ms = document
            .system
            .as_ref()
            .and_then(|system| system.time.as_ref()?.unix_ms);
        let ours = theirs_ms.and_then(|_| now().duration_since(SystemTime::UNIX_EPOCH).ok());
        self.node.clock_ahead_s = theirs_ms
            .zip(ours)
            .map(|(theirs_ms, ours)| (theirs_ms as f64 - ours.as_millis() as f64) / 1000.0);
    }

    /// Takes in a document. Returns whether to ask for `capability`.
    pub(crate) fn on_document(&mut self, document: Document, now: Instant) -> bool {
        let is_first = self.heard_at.is_none();
        if let Some(identity) = document.system.and_then(|system| system.identity) {
            self.node.hostname = identity.hostname.map(|name| name.trim().to_owned());
            self.node.address = identity.hostip.map(|address| address.trim().to_owned());
        }
        let has_capability = document.capability.is_some();
        if has_capability || is_first {
            self.node.capability = document.capability;
            self.add_labels();
            self.awaits_capability = false;
        }
        // The answer to `send capability` says nothing of the node's health.
        if has_capability && !is_first && document.status.is_none() {
            return false;
        }
        (self.node.status, self.node.availability) = (document.status, document.availability);
        self.node.availability.iter_mut().for_each(drop_impossible);
        (self.node.pids, self.node.mounts) = document
            .proc
            .map(|proc| (proc.pids, proc.mounts))
            .unwrap_or_default();
        (self.heard_at, self.fault) = (Some(now), None);
        self.machine = self
            .node
            .machine()
            .map(|it| BuildHasherDefault::<DefaultHasher>::new().hash_one(it));

        let revision = self.node.status.as_ref().and_then(|status| status.revision);
        let is_current = self.fetched.is_some_and(|(fetched, at)| {
            fetched == revision
                && (revision.is_some() && !self.awaits_capability || now - at < REFETCH_AFTER)
        });
        if has_capability || !is_current {
            self.fetched = Some((revision, now));
        }
        self.awaits_capability |= !has_capability && !is_current;
        !has_capability && !is_current
    }

    fn add_labels(&mut self) {
        let Some(capability) = &mut self.node.capability else {
            return;
        };
        for (name, value) in &self.labels {
            let labels = &mut Arc::make_mut(capability).labels;
            labels.retain(|label| label.name.as_ref() != Some(name));
            labels.push(Label::with(|label| {
                (label.name, label.value) = (Some(name.clone()), Some(value.clone()))
            }));
        }
    }

    /// What the node can do is remembered, so that "never" can still be told from "not now".
    pub(crate) fn on_fault(&mut self, fault: Fault) {
        (
            self.node.status,
            self.node.availability,
            self.node.pids,
            self.node.mounts,
        ) = Default::default();
        (self.heard_at, self.fetched, self.fault) = (None, None, Some(fault));
    }

    pub(crate) fn node(&self, now: Instant, late_after: Duration) -> Node {
        let age = self.heard_at.map(|at| now - at);
        let sample_age_ms = self
            .node
            .availability
            .as_ref()
            .and_then(|free| free.age_ms)
            .unwrap_or(0);
        let (state, reason) = match (&self.fault, age) {
            (Some(fault), _) => (fault.state(), Some(fault.to_string())),
            (None, None) => (
                NodeState::Unknown,
                Some("waiting for its first answer".into()),
            ),
            (None, Some(age)) if age > late_after => (
                NodeState::Late,
                Some(format!(
                    "no report for over {:.1} s",
                    late_after.as_secs_f64()
                )),
            ),
            _ if sample_age_ms > MAX_SAMPLE_AGE_MS => (
                NodeState::Late,
                Some(format!("its sample is {} s old", sample_age_ms / 1000)),
            ),
            _ => readiness(self.node.status.as_deref()),
        };
        let mut node = self.node.clone();
        (node.state, node.reason, node.age_ms) =
            (state, reason, age.map(|age| age.as_millis() as u64));
        node
    }
}

fn readiness(status: Option<&Status>) -> (NodeState, Option<String>) {
    let Some(status) = status else {
        return (
            NodeState::Unready,
            Some("it answers, but reports no status; is it rollcalld?".into()),
        );
    };
    let state = if status.drain.is_some() {
        NodeState::Drained
    } else {
        NodeState::Unready
    };
    status.obstacle().map_or((NodeState::Up, None), |reason| {
        (state, Some(excerpt(&reason, 300)))
    })
}

/// An impossible figure is no figure.
fn drop_impossible(availability: &mut Arc<Availability>) {
    let is_possible = |cores: &f64| (0.0..=1e6).contains(cores);
    if availability
        .free_cores()
        .is_some_and(|cores| !is_possible(&cores))
    {
        Arc::make_mut(availability)
            .cpu
            .iter_mut()
            .for_each(|cpu| cpu.free_cores = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE_AFTER: Duration = Duration::from_millis(2500);
    const READY: &str = "<status ready='true' revision='1'/>";
    const CAPABILITY: &str = "<capability><cpu cores='4'/></capability>";

    struct Script(Tracker, Instant);

    impl Script {
        fn new() -> Self {
            Self(Tracker::new(&"n1".parse().unwrap()), Instant::now())
        }

        fn hear(&mut self, second: u64, sections: &str) -> bool {
            let document =
                Document::from_xml(format!("<xmlsysd>{sections}</xmlsysd>").as_bytes()).unwrap();
            self.0
                .on_document(document, self.1 + Duration::from_secs(second))
        }

        fn node(&self, second: u64) -> Node {
            self.0
                .node(self.1 + Duration::from_secs(second), LATE_AFTER)
        }
    }

    fn verdict(sections: &str) -> String {
        let mut script = Script::new();
        script.hear(0, sections);
        format!(
            "{}: {}",
            script.node(0).state,
            script.node(0).reason.unwrap_or_default()
        )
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
        assert_eq!(
            verdict(
                "<status><check name='a' state='ok'/><check name='scratch' state='failed' reason='full'/></status>"
            ),
            "unready: check scratch failed: full"
        );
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
            let mut script = Script::new();
            script.hear(
                0,
                &format!("{READY}<availability age_ms='60000.5'><cpu free_cores='{free}'/></availability>"),
            );
            assert_eq!(
                (
                    script.node(0).state,
                    script.node(0).availability.unwrap().free_cores()
                ),
                (NodeState::Late, None)
            );
        }
    }

    #[test]
    fn a_node_is_unknown_then_up_then_late_then_down_and_comes_back() {
        let mut script = Script::new();
        assert_eq!(script.node(0).state, NodeState::Unknown);
        script.hear(0, &[READY, CAPABILITY, "<availability/>"].concat());
        assert_eq!(
            [2, 3].map(|second| script.node(second).state),
            [NodeState::Up, NodeState::Late]
        );
        script.0.on_fault(Fault::Closed);
        let down = script.node(4);
        assert_eq!(
            (down.state, down.availability, down.capability.is_some()),
            (NodeState::Down, None, true)
        );
        script.hear(5, READY);
        assert_eq!(
            (script.node(5).state, script.node(5).capability),
            (NodeState::Up, None)
        );
    }

    #[test]
    fn capability_is_asked_for_once_for_each_revision() {
        let (mut script, revised) = (Script::new(), "<status ready='true' revision='2'/>");
        assert!(!script.hear(0, &[READY, CAPABILITY].concat()));
        assert!(!script.hear(100, READY));
        assert!(script.hear(101, revised));
        assert!(!script.hear(102, revised));
        assert!(!script.hear(104, "<capability><cpu cores='2'/></capability>"));
        assert_eq!(script.node(105).capability.unwrap().usable_cores(), Some(2));
        assert_eq!(
            script.node(105).state,
            NodeState::Late,
            "capability is no sign of health"
        );
        assert!(!script.hear(500, revised));
    }

    #[test]
    fn without_a_revision_or_an_answer_capability_is_asked_for_every_minute() {
        for status in ["<status/>", READY] {
            let mut script = Script::new();
            assert_eq!(
                [0, 59, 60].map(|second| script.hear(second, status)),
                [true, false, true]
            );
        }
    }
}
