//! Finds the clocks that are off.

use rollcall_schemas::model::{Cluster, Node};

use super::finding::{Finding, Kind};
use super::statistics::median;

const CLOCK_SKEW: Kind = Kind::advisory(
    "clock_skew",
    "check its time service, with `timedatectl` or `chronyc tracking`",
);

/// Clocks within this of each other agree. A reply may be seconds on its way from a loaded node.
const TOLERANCE_S: f64 = 5.0;

struct Clock<'a> {
    node: &'a Node,
    /// How far it is ahead of this machine's clock.
    ahead_s: f64,
}

pub(super) fn findings(cluster: &Cluster) -> Vec<Finding> {
    let mut clocks = Vec::new();
    for node in &cluster.nodes {
        if let Some(ahead_s) = node.clock_ahead_s {
            clocks.push(Clock { node, ahead_s });
        }
    }

    // If most clocks are off alike, it is this machine's clock that is wrong.
    let Some(common_s) = common_offset_s(&clocks) else {
        return skews(&clocks, 0.0, "this machine's");
    };
    let this_machine = Node::with(|node| node.name = "localhost".into());
    clocks.push(Clock {
        node: &this_machine,
        ahead_s: 0.0,
    });
    skews(&clocks, common_s, "most nodes'")
}

/// How far most clocks, and at least three, are ahead, if they agree with each other and not with
/// this machine's.
fn common_offset_s(clocks: &[Clock<'_>]) -> Option<f64> {
    let median_s = median(clocks.iter().map(|clock| clock.ahead_s))?;
    let agreeing = clocks
        .iter()
        .filter(|clock| (clock.ahead_s - median_s).abs() <= TOLERANCE_S)
        .count();
    let is_common = agreeing >= 3 && 2 * agreeing > clocks.len();
    (is_common && median_s.abs() > TOLERANCE_S).then_some(median_s)
}

fn skews(clocks: &[Clock<'_>], reference_s: f64, reference: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    for clock in clocks {
        let skew_s = clock.ahead_s - reference_s;
        if skew_s.abs() > TOLERANCE_S {
            let side = if skew_s > 0.0 { "ahead of" } else { "behind" };
            let message = format!("its clock is {:.0} s {side} {reference}", skew_s.abs());
            findings.push(CLOCK_SKEW.on(clock.node, message));
        }
    }
    findings
}
