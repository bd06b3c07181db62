//! What a node's own report shows to be wrong.

use rollcall_schemas::model::{
    Availability, CheckState, Cluster, Node, NodeState, Unavailable, UnavailableCode,
};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use super::{Finding, Kind, median};

const DOWN: Kind = Kind::grave(
    "down",
    "see whether it has power and network, and whether rollcalld runs",
);
const LATE: Kind = Kind::grave(
    "late",
    "see whether it is overloaded, or its network drops packets",
);
const UNKNOWN: Kind = Kind::mild(
    "unknown",
    "the fault is on this machine; mend it and ask again",
);
const UNREADY: Kind = Kind::grave("unready", "`rollcall show` has all that it reports");
const CHECK: Kind = Kind::grave(
    "failed_check",
    "run the check on the node with `rollcalld --try-plugin NAME`",
);
const WARNING: Kind = Kind::mild("check_warning", CHECK.next_step);
const PLUGIN: Kind = Kind::mild(
    "unavailable",
    "see the daemon's log; for a plug-in, run `rollcalld --try-plugin NAME` on the node",
);
const PENDING: Kind = Kind::mild(
    "pending",
    "it may be slow, or hang: ask again with a longer --timeout",
);
const WRONG: Kind = Kind::grave(
    "wrong_result",
    "take it out, and test its memory and its processors",
);
const HUNG: Kind = Kind::grave(
    "hung_mount",
    "check the file server, and the node's way to it",
);
const SWAPPING: Kind = Kind::mild(
    "swapping",
    "find the job with `rollcall status --view jobs --sort memory`",
);
const THROTTLED: Kind = Kind::mild("throttled", "check its fans, its airflow and its power");
const GPU: Kind = Kind::grave(
    "gpu_fault",
    "see `dmesg` on the node, and the vendor's tool",
);
const CLOCK: Kind = Kind::mild(
    "clock_skew",
    "check its time service, with `timedatectl` or `chronyc tracking`",
);

/// Less than this is old pages that drift out, which slows nobody.
const SWAPPING_BYTES_PER_S: u64 = 1 << 20;
/// A reply may be seconds on its way from a loaded node.
const SKEW_S: f64 = 5.0;

pub(super) fn findings(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = clocks(cluster);
    for node in &cluster.nodes {
        state(node, &mut findings);
        node.availability
            .iter()
            .for_each(|availability| strain(node, availability, &mut findings));
        let Some(capability) = &node.capability else {
            continue;
        };
        for gap in capability
            .unavailable
            .iter()
            .filter(|gap| gap.code != Some(UnavailableCode::Withheld))
        {
            let says = |words: &str| {
                gap.reason
                    .as_ref()
                    .is_some_and(|reason| reason.contains(words))
            };
            let kind = match gap.source.as_deref() {
                _ if gap.code == Some(UnavailableCode::Pending) => PENDING,
                // A node without a card may have the tool all the same, which then fails.
                Some(Unavailable::GPUS)
                    if !capability.gpus.is_empty()
                        || gap.code == Some(UnavailableCode::Timeout)
                        || says("lost") =>
                {
                    GPU
                }
                _ if says("wrong result") => WRONG,
                _ => PLUGIN,
            };
            findings.push(kind.at(node, gap.to_string()));
        }
    }
    findings
}

/// A drained node is as someone wants it.
fn state(node: &Node, findings: &mut Vec<Finding>) {
    let checks = || node.status.iter().flat_map(|status| &status.checks);
    for check in checks().filter(|check| {
        check.state != Some(CheckState::Ok) && check.name.as_deref() != Some("console")
    }) {
        let (name, state) = (
            check.name.as_deref().unwrap_or("(unnamed)"),
            check.state.unwrap_or(CheckState::Unknown),
        );
        let said = check
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        let is_awaited = |gap: &Unavailable| {
            gap.source == check.name && gap.code == Some(UnavailableCode::Pending)
        };
        let is_pending = node
            .status
            .iter()
            .flat_map(|status| &status.unavailable)
            .any(is_awaited);
        let kind = if is_pending {
            PENDING
        } else if check.blocks() {
            CHECK
        } else {
            WARNING
        };
        findings.push(kind.at(node, format!("check {name} {state}{said}")));
    }
    let kind = match node.state {
        NodeState::Down => DOWN,
        NodeState::Late => LATE,
        NodeState::Unknown => UNKNOWN,
        NodeState::Unready if !checks().any(|check| check.blocks()) => UNREADY,
        _ => return,
    };
    findings.push(kind.at(
        node,
        format!(
            "{}: {}",
            node.state,
            node.reason.as_deref().unwrap_or("no reason is known")
        ),
    ));
}

fn strain(node: &Node, availability: &Availability, findings: &mut Vec<Finding>) {
    for mount in &availability.hung_mounts {
        let waited = mount
            .waiting_s
            .map(|seconds| format!(" (waited {seconds:.1} s)"))
            .unwrap_or_default();
        findings.push(HUNG.at(
            node,
            format!(
                "the mount {} does not respond{waited}",
                mount.path.as_deref().unwrap_or("(unnamed)")
            ),
        ));
    }
    if let Some(memory) = &availability.memory {
        let [read, written] = [memory.swap_in_bytes_per_s, memory.swap_out_bytes_per_s]
            .map(|rate| Bytes(rate.unwrap_or(0)));
        findings.extend(
            (read.max(written).0 >= SWAPPING_BYTES_PER_S)
                .then(|| SWAPPING.at(node, format!("swapping {read}/s in and {written}/s out"))),
        );
    }
    let at = |celsius: Option<f64>| {
        celsius
            .map(|celsius| format!(", at {celsius:.0} °C"))
            .unwrap_or_default()
    };
    let hot = availability
        .thermal
        .as_ref()
        .filter(|thermal| thermal.throttled == Some(true));
    findings.extend(hot.map(|thermal| {
        THROTTLED.at(
            node,
            format!("its CPUs are being slowed for heat{}", at(thermal.celsius)),
        )
    }));
    for gpu in &availability.gpus {
        let name = gpu.uuid.as_deref().unwrap_or("a GPU");
        findings.extend(
            gpu.throttled
                .filter(|is| *is)
                .map(|_| THROTTLED.at(node, format!("{name} is being slowed{}", at(gpu.celsius)))),
        );
        findings.extend(gpu.errors.filter(|count| *count > 0).map(|count| {
            GPU.at(
                node,
                format!("{name} has {}", counted(count, "uncorrected memory error")),
            )
        }));
    }
}

/// If most clocks are off alike, it is ours that is wrong.
fn clocks(cluster: &Cluster) -> Vec<Finding> {
    let known = || {
        cluster
            .nodes
            .iter()
            .filter_map(|node| Some((node, node.clock_ahead_s?)))
    };
    let usual = median(known().map(|(_, ahead)| ahead)).filter(|usual| {
        let agreeing = known()
            .filter(|(_, ahead)| (ahead - usual).abs() <= SKEW_S)
            .count();
        usual.abs() > SKEW_S && agreeing >= 3 && 2 * agreeing > known().count()
    });
    let here = Node::with(|node| node.name = "localhost".into());
    let (base, others) = usual.map_or((0.0, "this machine's"), |usual| (usual, "most nodes'"));
    let skews = known()
        .chain([(&here, 0.0)])
        .map(|(node, ahead)| (node, ahead - base))
        .filter(|(_, skew)| skew.abs() > SKEW_S);
    let finding = |(node, skew): (&Node, f64)| {
        CLOCK.at(
            node,
            format!(
                "its clock is {:.0} s {} {others}",
                skew.abs(),
                if skew > 0.0 { "ahead of" } else { "behind" }
            ),
        )
    };
    skews.map(finding).collect()
}
