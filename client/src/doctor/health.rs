//! Finds what a node's own report shows to be wrong.

use rollcall_schemas::model::{
    Availability, Capability, Check, CheckState, Fault, Node, NodeState, Status, Unavailable,
    UnavailableCode,
};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use super::finding::{Finding, Kind};

const DOWN: Kind = Kind::suspect(
    "down",
    "see whether it has power and network, and whether rollcalld runs",
);
const LATE: Kind = Kind::suspect(
    "late",
    "see whether it is overloaded, or its network drops packets",
);
const UNKNOWN: Kind = Kind::advisory(
    "unknown",
    "the fault is on this machine; mend it and ask again",
);
const UNREADY: Kind = Kind::suspect("unready", "`rollcall show NODE` has all that it reports");
const TRY_THE_CHECK: &str = "run the check on the node with `rollcalld --try-plugin NAME`";
const FAILED_CHECK: Kind = Kind::suspect("failed_check", TRY_THE_CHECK);
const CHECK_WARNING: Kind = Kind::advisory("check_warning", TRY_THE_CHECK);
const UNAVAILABLE: Kind = Kind::advisory("unavailable", "see the daemon's log");
const FAILED_PLUGIN: Kind = Kind::advisory(
    "unavailable",
    "see the daemon's log, or run `rollcalld --try-plugin NAME` on the node",
);
const PENDING: Kind = Kind::advisory(
    "pending",
    "it may be slow, or hang: ask again with a longer --timeout",
);
const WRONG_RESULT: Kind = Kind::suspect(
    "wrong_result",
    "take it out, and test its memory and its processors, or the card that is named",
);
const HUNG_MOUNT: Kind = Kind::suspect(
    "hung_mount",
    "check the file server, and the node's way to it",
);
const SWAPPING: Kind = Kind::advisory(
    "swapping",
    "find the job with `rollcall status --view jobs --sort memory -w NODE`",
);
const THROTTLED: Kind = Kind::advisory("throttled", "check its fans, its airflow and its power");
const GPU_FAULT: Kind = Kind::suspect(
    "gpu_fault",
    "see `dmesg` on the node, and the vendor's tool",
);

const GPU_DRIVER: Kind = Kind::suspect(
    "gpu_fault",
    "the GPU driver was upgraded under a running kernel; reboot the node",
);

/// The sources of a capability that the daemon reads itself. Any other is a plug-in.
const OWN_SOURCES: [&str; 11] = [
    "address",
    "benchmarks",
    "capability",
    "cgroup",
    "cpuinfo",
    "hardware",
    "links",
    "meminfo",
    "online",
    "os",
    "topology",
];
/// Below this rate only old pages drift out, which slows nobody.
const SWAPPING_FROM: Bytes = Bytes(1 << 20);
/// The daemon's own check that fails while someone uses a desktop. That is no fault.
const CONSOLE_CHECK: &str = "console";

pub(super) fn findings(node: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(status) = &node.status {
        findings.extend(troubled_checks(node, status));
    }
    findings.extend(bad_state(node));
    if let Some(availability) = &node.availability {
        findings.extend(hung_mounts(node, availability));
        findings.extend(swapping(node, availability));
        findings.extend(throttled_cpus(node, availability));
        findings.extend(troubled_gpus(node, availability));
        findings.extend(unreadable_user_limits(node, availability));
    }
    if let Some(capability) = &node.capability {
        for gap in &capability.unavailable {
            if gap.code != Some(UnavailableCode::Withheld) {
                let mut finding = kind_of_gap(gap, capability).on(node, gap.to_string());
                finding.plugin = plugin_of(gap).map(str::to_owned);
                findings.push(finding);
            }
        }
    }
    findings
}

fn unreadable_user_limits(node: &Node, availability: &Availability) -> Option<Finding> {
    let sources = [
        Some(Unavailable::USER_LIMITS),
        Some(Unavailable::USER_DROP_INS),
    ];
    let gap = availability.unavailable.iter().find(|gap| {
        sources.contains(&gap.source.as_deref()) && gap.code == Some(UnavailableCode::Failed)
    })?;
    Some(UNAVAILABLE.on(node, gap.to_string()))
}

fn troubled_checks(node: &Node, status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in &status.checks {
        if check.state == Some(CheckState::Ok) || check.name.as_deref() == Some(CONSOLE_CHECK) {
            continue;
        }
        let is_pending = status
            .unavailable
            .iter()
            .any(|gap| gap.source == check.name && gap.code == Some(UnavailableCode::Pending));
        let kind = if is_pending {
            PENDING
        } else if check.blocks() {
            FAILED_CHECK
        } else {
            CHECK_WARNING
        };
        let mut finding = kind.on(node, check.to_string());
        finding.plugin.clone_from(&check.name);
        findings.push(finding);
    }
    findings
}

/// A drained node is no finding, because someone wants it so. A node that a check keeps unready is
/// reported through that check.
fn bad_state(node: &Node) -> Option<Finding> {
    let is_blocked_by_check = node
        .status
        .as_ref()
        .is_some_and(|status| status.checks.iter().any(Check::blocks));
    let kind = match node.state {
        NodeState::Down => DOWN,
        NodeState::Late => LATE,
        NodeState::Unknown => UNKNOWN,
        NodeState::Unready if !is_blocked_by_check => UNREADY,
        _ => return None,
    };
    let reason = node.reason.as_deref().unwrap_or("no reason is known");
    Some(kind.on(node, format!("{}: {reason}", node.state)))
}

fn hung_mounts(node: &Node, availability: &Availability) -> Vec<Finding> {
    let mut findings = Vec::new();
    for mount in &availability.hung_mounts {
        let path = mount.path.as_deref().unwrap_or("(unnamed)");
        let mut message = format!("the mount {path} does not respond");
        if let Some(seconds) = mount.waiting_s {
            message += &format!(" (waited {seconds:.1} s)");
        }
        findings.push(HUNG_MOUNT.on(node, message));
    }
    findings
}

fn swapping(node: &Node, availability: &Availability) -> Option<Finding> {
    let memory = availability.memory.as_ref()?;
    let read = Bytes(memory.swap_in_bytes_per_s.unwrap_or(0));
    let written = Bytes(memory.swap_out_bytes_per_s.unwrap_or(0));
    if read.max(written) < SWAPPING_FROM {
        return None;
    }
    Some(SWAPPING.on(node, format!("swapping {read}/s in and {written}/s out")))
}

fn throttled_cpus(node: &Node, availability: &Availability) -> Option<Finding> {
    let thermal = availability.thermal.as_ref()?;
    if thermal.throttled != Some(true) {
        return None;
    }
    let message = with_temperature("its CPUs are being slowed for heat", thermal.celsius);
    Some(THROTTLED.on(node, message))
}

fn troubled_gpus(node: &Node, availability: &Availability) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gpu in &availability.gpus {
        let name = gpu.uuid.as_deref().unwrap_or("a GPU");
        if gpu.throttled == Some(true) {
            let message = with_temperature(&format!("{name} is being slowed"), gpu.celsius);
            findings.push(THROTTLED.on(node, message));
        }
        if gpu.needs_reset == Some(true) {
            findings.push(GPU_FAULT.on(node, format!("the driver asks for a reset of {name}")));
        }
        if let Some(count @ 1..) = gpu.errors {
            let errors = counted(count, "uncorrected memory error");
            findings.push(GPU_FAULT.on(node, format!("{name} has {errors}")));
        }
    }
    findings
}

fn with_temperature(message: &str, celsius: Option<f64>) -> String {
    match celsius {
        Some(celsius) => format!("{message}, at {celsius:.0} °C"),
        None => message.to_owned(),
    }
}

fn kind_of_gap(gap: &Unavailable, capability: &Capability) -> Kind {
    if gap.code == Some(UnavailableCode::Pending) {
        PENDING
    } else if is_driver_mismatch(gap) {
        GPU_DRIVER
    } else if is_gpu_fault(gap, capability) {
        GPU_FAULT
    } else if is_wrong_result(gap) {
        WRONG_RESULT
    } else if plugin_of(gap).is_some() {
        FAILED_PLUGIN
    } else {
        UNAVAILABLE
    }
}

/// The name of the plug-in that has failed, if the source is one. All GPU tools share one source,
/// and their reasons start with their names.
fn plugin_of(gap: &Unavailable) -> Option<&str> {
    if gap.is_of_gpus() {
        let (tool, _trouble) = gap.reason.as_deref()?.split_once(": ")?;
        return Some(tool);
    }
    let source = gap.source.as_deref()?;
    let is_daemons_own = gap.is_of_a_gpus_benchmark() || OWN_SOURCES.contains(&source);
    (!is_daemons_own).then_some(source)
}

/// A node without a card may have a vendor's tool all the same, and there the tool fails. So a
/// failure is a fault only with a sign of a card: another card, a hang, or a card that is lost.
fn is_gpu_fault(gap: &Unavailable, capability: &Capability) -> bool {
    let has_sign_of_card = !capability.gpus.is_empty()
        || gap.code == Some(UnavailableCode::Timeout)
        || reason_contains(gap, "lost");
    gap.is_of_gpus() && has_sign_of_card
}

/// The first release's daemon sends no `fault`, and passes on the driver's words.
fn is_driver_mismatch(gap: &Unavailable) -> bool {
    gap.fault == Some(Fault::DriverMismatch)
        || gap.is_of_gpus() && reason_contains(gap, "version mismatch")
}

fn is_wrong_result(gap: &Unavailable) -> bool {
    match gap.fault {
        Some(fault) => fault == Fault::WrongResult,
        // The first release's daemon sends no `fault`, and its service does not pass one on. From
        // them, only the words of the reason tell.
        None => reason_contains(gap, "wrong result"),
    }
}

fn reason_contains(gap: &Unavailable, words: &str) -> bool {
    gap.reason
        .as_ref()
        .is_some_and(|reason| reason.contains(words))
}
