//! Whether a job that has failed is started again, and at what size. It does no I/O.

use std::time::Duration;

use rollcall_launcher::Verdict;
use rollcall_mapper::Request;
use rollcall_support::Backoff;

const USUAL_RETRIES: u32 = 3;
/// Even with jitter this is longer than a daemon's window, in which the old ranks would still show
/// as load.
const FIRST_PAUSE: Duration = Duration::from_millis(2400);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The pauses between attempts.
pub(super) const PAUSES: Backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).jitter(0.7, 1.0);

/// What is done when a node is lost while the job runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeFailure {
    /// The job ends.
    Abort,
    /// It starts again without that node's ranks.
    Shrink,
    /// It starts again with as many ranks as it had.
    Replace,
}

/// When a job is started again. The default is never.
#[derive(Debug, Clone, Default)]
pub struct Recovery {
    on_node_failure: Option<NodeFailure>,
    retries: Option<u32>,
    codes: Vec<u8>,
    fewest: Option<u32>,
}

impl Recovery {
    /// Sets what the loss of a node does.
    ///
    /// The default is to replace a node if [`Recovery::retries`] is given, and else to abort.
    pub fn on_node_failure(self, policy: NodeFailure) -> Self {
        Self {
            on_node_failure: Some(policy),
            ..self
        }
    }

    /// Limits the restarts, for all causes together. The default is 3 if a policy or a code asks
    /// for any.
    pub fn retries(self, retries: u32) -> Self {
        Self {
            retries: Some(retries),
            ..self
        }
    }

    /// Also retries a job that ran and failed with one of these exit codes.
    pub fn retry_on(self, codes: impl IntoIterator<Item = u8>) -> Self {
        Self {
            codes: codes.into_iter().collect(),
            ..self
        }
    }

    /// The fewest ranks to shrink to. The default is the fewest that the request allows.
    pub fn fewest_ranks(self, ranks: u32) -> Self {
        Self {
            fewest: Some(ranks),
            ..self
        }
    }

    fn policy(&self) -> NodeFailure {
        match self.on_node_failure {
            Some(policy) => policy,
            None if self.retries > Some(0) => NodeFailure::Replace,
            None => NodeFailure::Abort,
        }
    }

    /// How many attempts there may be, counting the first.
    pub(super) fn most_attempts(&self) -> u32 {
        let wants_retries = self.policy() != NodeFailure::Abort || !self.codes.is_empty();
        match self.retries {
            Some(retries) => retries.saturating_add(1),
            None if wants_retries => USUAL_RETRIES + 1,
            None => 1,
        }
    }

    /// Whether the user has said anything of what the loss of a node should do.
    pub(super) fn minds_nodes(&self) -> bool {
        self.on_node_failure.is_some() || self.retries > Some(0)
    }

    /// The request for the next attempt, if `verdict` calls for one. The last attempt had `ranks`,
    /// of which `spared` were not on a node at fault.
    pub(super) fn next(
        &self,
        request: &Request,
        verdict: &Verdict,
        ranks: u32,
        spared: u32,
    ) -> Option<Request> {
        let mut request = request.clone();
        match (verdict, self.policy()) {
            (Verdict::Failed(code), _) if self.codes.contains(code) => Some(request),
            (Verdict::NodesRefused(..), NodeFailure::Abort | NodeFailure::Replace) => Some(request),
            (Verdict::NodesLost(_), NodeFailure::Replace) => Some(request.ranks(ranks..=ranks)),
            (Verdict::NodesLost(_) | Verdict::NodesRefused(..), NodeFailure::Shrink) => {
                if let Some(fewest) = self.fewest {
                    request = request.ranks(fewest..=ranks);
                }
                // The request's shape may allow only some of the counts.
                let fewest = request.fewest_ranks()?;
                Some(request.ranks(fewest..=spared.max(fewest)))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use rollcall_mapper::Shape;

    use super::*;

    fn lost() -> Verdict {
        Verdict::NodesLost(vec!["n1".into()])
    }

    #[test]
    fn a_nodes_fault_is_retried_and_the_jobs_own_only_if_asked() {
        let request = Request::new(4);
        let recovery = Recovery::default().retries(2);
        let retries =
            |recovery: &Recovery, verdict| recovery.next(&request, &verdict, 4, 2).is_some();
        assert!(retries(&recovery, lost()));
        assert!(retries(&recovery, Verdict::NodesRefused(Vec::new(), 127)));
        assert!(!retries(&recovery, Verdict::Failed(1)));
        let asked = recovery
            .retry_on([1, 124, 127, 130])
            .on_node_failure(NodeFailure::Abort);
        assert!(retries(&asked, Verdict::Failed(1)));
        for verdict in [
            Verdict::Failed(2),
            Verdict::Hopeless(127),
            Verdict::TimedOut,
            Verdict::Interrupted(130),
            lost(),
        ] {
            assert!(!retries(&asked, verdict));
        }
        assert_eq!(
            [Recovery::default(), asked].map(|recovery| recovery.most_attempts()),
            [1, 3]
        );
    }

    #[test]
    fn a_job_shrinks_to_its_survivors_but_not_below_its_fewest() {
        let request = Request::range(3..=20).shape(Shape::Square);
        let shrink = Recovery::default().on_node_failure(NodeFailure::Shrink);
        let sized = |ranks| Some(request.clone().ranks(ranks));
        assert_eq!(shrink.next(&request, &lost(), 16, 12), sized(4..=12));
        assert_eq!(shrink.next(&request, &lost(), 16, 2), sized(4..=4));
        assert_eq!(
            shrink
                .clone()
                .fewest_ranks(1)
                .next(&request, &lost(), 16, 2),
            sized(1..=2)
        );
        assert_eq!(
            shrink
                .on_node_failure(NodeFailure::Replace)
                .next(&request, &lost(), 16, 2),
            sized(16..=16)
        );
    }

    #[test]
    fn pauses_double_up_to_a_minute() {
        let longest = PAUSES.jitter(1.0, 1.0);
        assert_eq!(
            [0, 1, 2, 98].map(|retries| longest.delay(retries).as_millis()),
            [2400, 4800, 9600, 60_000]
        );
        for _ in 0..1000 {
            assert!((1500..=2400).contains(&PAUSES.delay(0).as_millis()));
        }
    }
}
