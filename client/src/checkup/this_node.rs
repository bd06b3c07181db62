//! Judges the node that this process runs on, and keeps its drain in Slurm in line with that.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_collector::Options;
use rollcall_daemon::BaselineError;
use rollcall_schemas::model::{Cluster, Node, SlurmNode};

use crate::doctor::{Doctor, Finding, KINDS_OF_DOUBT};
use crate::inventory::ThisMachine;
use crate::os::host_name::short_name;
use crate::slurm::{self, Change, Drainer, SlurmError};

/// How long one reading waits for the node's checks and its GPUs.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_secs(2);
const MOST_READINGS: usize = 3;
/// No third reading starts after this long. With two readings that time out, and two calls to Slurm
/// that do, the whole then takes 52 s of the 60 that Slurm allows.
const LAST_START: Duration = Duration::from_secs(15);

/// What the readings have shown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Health {
    Sound,
    /// Every reading has found a fault that spoils jobs.
    Faulty,
    /// Some readings have found such a fault, and others have not.
    Unsteady,
    /// Something that the verdict needs has not answered, or was never measured.
    Unknown,
}

/// What was done in Slurm.
#[derive(Debug, Clone, PartialEq)]
pub enum SlurmOutcome {
    Unchanged,
    Drained {
        node: String,
        reason: String,
    },
    Resumed {
        node: String,
    },
    /// The node has a drain or a state that is not the health check's to change.
    LeftToOthers(Box<SlurmNode>),
}

/// The result of a health check.
pub struct HealthCheck {
    pub health: Health,
    /// The findings of the worst reading.
    pub findings: Vec<Finding>,
    /// `None` unless Slurm was to be asked.
    pub slurm: Option<Result<SlurmOutcome, SlurmError>>,
    /// Why the node's hardware could not be noted for later checks.
    pub unrecorded: Option<BaselineError>,
}

impl HealthCheck {
    /// Reads this node until the verdict is clear. Each reading runs the node's checks anew.
    pub async fn run(doctor: &Doctor, with_slurm: bool) -> Self {
        let start = Instant::now();
        let asking_slurm = async {
            if with_slurm {
                Some(this_node_in_slurm().await)
            } else {
                None
            }
        };
        let machine = ThisMachine::new();
        let (node, in_slurm) = tokio::join!(read(&machine), asking_slurm);
        let unrecorded = node
            .capability
            .as_deref()
            .and_then(|capability| machine.record_hardware(capability).err());

        let known = in_slurm.as_ref().and_then(|answer| answer.as_ref().ok());
        let mut findings = examine(doctor, node, known);
        let mut health = Health::of(&findings);
        // A sound node that is in service is the usual case, and an epilog should not wait for it.
        let awaits_resuming = known.is_some_and(|node| Drainer::Health.resume(node).is_some());
        let needs_confirming =
            health == Health::Faulty || health == Health::Sound && awaits_resuming;

        for number in 2..=MOST_READINGS {
            if !needs_confirming || number > 2 && start.elapsed() > LAST_START {
                break;
            }
            tokio::time::sleep(PAUSE).await;
            let later = examine(doctor, read(&ThisMachine::new()).await, known);
            if Health::of(&later) != health {
                if health == Health::Sound {
                    findings = later;
                }
                health = Health::Unsteady;
                break;
            }
        }

        let slurm = match in_slurm {
            Some(Ok(node)) => Some(tell_slurm(node, health, &findings).await),
            Some(Err(error)) => Some(Err(error)),
            None => None,
        };
        Self {
            health,
            findings,
            slurm,
            unrecorded,
        }
    }
}

impl Health {
    fn of(findings: &[Finding]) -> Self {
        if findings.iter().any(|finding| finding.suspect) {
            Self::Faulty
        } else if findings
            .iter()
            .any(|finding| KINDS_OF_DOUBT.contains(&finding.kind))
        {
            Self::Unknown
        } else {
            Self::Sound
        }
    }
}

/// Takes this node's hardware as it is now for what it should have. Returns the findings that end.
pub async fn accept_hardware() -> Result<Vec<Finding>, BaselineError> {
    let machine = ThisMachine::new();
    let node = read(&machine).await;
    machine.accept_hardware(&node.capability.clone().unwrap_or_default())?;
    let mut findings = examine(&Doctor::default(), node, None);
    findings.retain(|finding| finding.kind == "hardware_changed");
    Ok(findings)
}

async fn read(machine: &ThisMachine) -> Node {
    let options = Options::default().patience(PATIENCE);
    machine.sample(&options).await.unwrap_or_default()
}

fn examine(doctor: &Doctor, mut node: Node, in_slurm: Option<&SlurmNode>) -> Vec<Finding> {
    // Without Slurm's state the load is not judged, to which this very check adds.
    node.slurm = in_slurm.cloned().map(|mut facts| {
        facts.flags = None;
        Arc::new(facts)
    });
    doctor.examine(&Cluster::new([node]))
}

/// Slurm names the node to its health check and its epilog. Anywhere else, the host name does.
async fn this_node_in_slurm() -> Result<SlurmNode, SlurmError> {
    let host = short_name(&rustix::system::uname().nodename().to_string_lossy());
    let name = std::env::var("SLURMD_NODENAME")
        .ok()
        .filter(|name| !name.is_empty());
    let mut nodes = slurm::nodes(name.as_deref()).await?;
    if name.is_none() {
        nodes.retain(|node| {
            [&node.name, &node.hostname]
                .iter()
                .any(|name| short_name(name) == host)
        });
    }
    match nodes.pop() {
        Some(node) if nodes.is_empty() => Ok(node.facts),
        _ => {
            let name = name.unwrap_or(host);
            let message = format!("it lists no one node {name}; SLURMD_NODENAME names this one");
            Err(SlurmError::failed("sinfo", &message))
        }
    }
}

async fn tell_slurm(
    mut node: SlurmNode,
    health: Health,
    findings: &[Finding],
) -> Result<SlurmOutcome, SlurmError> {
    if change_for(&node, health, findings).is_some() {
        // An admin may have drained the node while it was being read.
        node = this_node_in_slurm().await?;
    }
    let Some(change) = change_for(&node, health, findings) else {
        if Drainer::Health.may_change(&node) {
            return Ok(SlurmOutcome::Unchanged);
        }
        return Ok(SlurmOutcome::LeftToOthers(Box::new(node)));
    };

    let name = node.name.unwrap_or_default();
    let mut scontrol = Command::new("scontrol");
    scontrol.args(change.arguments(&name, str::to_owned));
    slurm::output_of(scontrol, slurm::TIMEOUT).await?;
    Ok(match change {
        Change::Drain(reason) => SlurmOutcome::Drained { node: name, reason },
        Change::Resume => SlurmOutcome::Resumed { node: name },
    })
}

fn change_for(node: &SlurmNode, health: Health, findings: &[Finding]) -> Option<Change> {
    match health {
        Health::Sound => Drainer::Health.resume(node),
        Health::Faulty => {
            let kinds = Finding::grave_kinds(findings);
            let first = findings.iter().find(|finding| finding.suspect)?;
            Drainer::Health.drain(node, Drainer::Health.reason(&kinds, Some(&first.message)))
        }
        Health::Unsteady | Health::Unknown => None,
    }
}
