//! The cluster and the service itself, for monitoring. A node's own metrics are its daemon's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rollcall_client::Slurm;
use rollcall_schemas::model::{Cluster, Node, NodeState};
use rollcall_support::exposition::Exposition;
use rollcall_support::lock;
use rustix::time::{ClockId, clock_gettime};

use super::call::Call;
use crate::reply::{Answer, Reply, TEXT};
use crate::state::State;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric that is a sum over nodes.
struct Total {
    name: &'static str,
    help: &'static str,
    of_node: fn(&Node) -> Option<f64>,
}

const TOTALS_OF_ALL_NODES: [Total; 6] = [
    Total {
        name: "cluster_cores",
        help: "Usable physical cores of the nodes that have told theirs.",
        of_node: |node| node.capability.as_ref()?.usable_cores().map(f64::from),
    },
    Total {
        name: "cluster_memory_bytes",
        help: "Their usable memory.",
        of_node: |node| Some(node.capability.as_ref()?.usable_bytes()? as f64),
    },
    Total {
        name: "cluster_gpus",
        help: "Their GPUs.",
        of_node: |node| {
            let (all, _free) = node.gpu_counts();
            Some(all as f64)
        },
    },
    Total {
        name: "cluster_claimed_cores",
        help: "Cores that live claims hold.",
        of_node: |node| node.claimed.as_ref()?.cores.map(f64::from),
    },
    Total {
        name: "cluster_claimed_memory_bytes",
        help: "Memory that they hold.",
        of_node: |node| Some(node.claimed.as_ref()?.bytes? as f64),
    },
    Total {
        name: "cluster_claimed_gpus",
        help: "GPUs that they hold.",
        of_node: |node| Some(node.claimed.as_ref()?.gpus.as_ref()?.iter().count() as f64),
    },
];

const TOTALS_OF_NODES_UP: [Total; 3] = [
    Total {
        name: "cluster_free_cores",
        help: "Cores that are free and not claimed, on nodes that are up.",
        of_node: Node::free_cores,
    },
    Total {
        name: "cluster_free_memory_bytes",
        help: "Memory that is free in the same way.",
        of_node: |node| Some(node.free_bytes()? as f64),
    },
    Total {
        name: "cluster_free_gpus",
        help: "GPUs that are free in the same way.",
        of_node: |node| {
            let (_all, free) = node.gpu_counts();
            Some(free as f64)
        },
    },
];

/// The service is healthy if it can read its claims.
pub(super) async fn health(call: Call) -> Answer {
    call.store().check().await?;
    Ok(Reply::new(TEXT, "ok\n"))
}

/// All metrics, in Prometheus's text format.
pub(super) async fn scrape(call: Call) -> Answer {
    let state = Arc::clone(&call.state);
    call.view(&call.state.engine, move |cluster| {
        let mut metrics = Exposition::default();
        add_cluster(&mut metrics, &cluster);
        add_findings(&mut metrics, &cluster);
        add_slurm(&mut metrics, &cluster);
        add_service(&mut metrics, &state);
        add_process(&mut metrics);
        Ok(Reply::new(CONTENT_TYPE, metrics.into_text()))
    })
    .await
}

impl Total {
    fn add_to<'a>(&self, metrics: &mut Exposition, nodes: impl Iterator<Item = &'a Node>) {
        // `Iterator::sum` would print an empty sum as -0.
        let mut sum = 0.0;
        for node in nodes {
            sum += (self.of_node)(node).unwrap_or(0.0);
        }
        metrics.single(self.name, self.help, Some(sum));
    }
}

fn nodes_in(cluster: &Cluster, state: NodeState) -> impl Iterator<Item = &Node> {
    cluster.nodes.iter().filter(move |node| node.state == state)
}

fn add_cluster(metrics: &mut Exposition, cluster: &Cluster) {
    let mut counts = metrics.family("cluster_nodes", "Nodes in each state.");
    for &state in NodeState::ALL {
        let count = nodes_in(cluster, state).count() as u64;
        counts.sample(&[("state", Some(state.as_str()))], Some(count));
    }

    for total in TOTALS_OF_ALL_NODES {
        total.add_to(metrics, cluster.nodes.iter());
    }
    for total in TOTALS_OF_NODES_UP {
        total.add_to(metrics, nodes_in(cluster, NodeState::Up));
    }

    let mut states = metrics.family("cluster_node_state", "1 for the state that a node is in.");
    for node in &cluster.nodes {
        let labels = [
            ("node", Some(node.name.as_str())),
            ("state", Some(node.state.as_str())),
        ];
        states.sample(&labels, Some(true));
    }
}

/// A node's findings of one kind, such as those of two cards, make one series.
fn add_findings(metrics: &mut Exposition, cluster: &Cluster) {
    let mut findings = BTreeMap::new();
    for node in &cluster.nodes {
        for finding in &node.findings {
            findings.insert((node.name.as_str(), finding.kind.as_str()), finding);
        }
    }

    let mut present = metrics.family(
        "cluster_node_finding",
        "1 for each kind of finding on a node.",
    );
    for (&(node, kind), finding) in &findings {
        let suspect = if finding.suspect == Some(true) {
            "true"
        } else {
            "false"
        };
        let labels = [
            ("node", Some(node)),
            ("kind", Some(kind)),
            ("suspect", Some(suspect)),
        ];
        present.sample(&labels, Some(true));
    }
    let mut times = metrics.family(
        "cluster_node_finding_since_seconds",
        "Since when that finding holds, in seconds since 1970.",
    );
    for (&(node, kind), finding) in &findings {
        times.sample(
            &[("node", Some(node)), ("kind", Some(kind))],
            finding.since_unix_s,
        );
    }

    let suspects = cluster
        .nodes
        .iter()
        .filter(|node| node.suspicion().is_some());
    let count = suspects.count() as u64;
    metrics.single(
        "cluster_suspects",
        "Nodes with a grave finding.",
        Some(count),
    );
}

fn add_slurm(metrics: &mut Exposition, cluster: &Cluster) {
    let mut states = metrics.family("cluster_node_slurm_state", "1 for a node's state in Slurm.");
    for node in &cluster.nodes {
        if let Some(state) = node.slurm.as_ref().and_then(|slurm| slurm.state.as_deref()) {
            let labels = [("node", Some(node.name.as_str())), ("state", Some(state))];
            states.sample(&labels, Some(true));
        }
    }
}

fn add_service(metrics: &mut Exposition, state: &State) {
    let mut requests = metrics.family("service_requests_total", "Requests, by route and status.");
    for ((route, status), count) in lock(&state.reply_counts).iter() {
        let labels = [("route", Some(*route)), ("status", Some(status.as_str()))];
        requests.sample(&labels, Some(*count));
    }
    metrics.single(
        "service_connections",
        "Clients that are connected.",
        Some(state.limits.open_connections() as u64),
    );
    metrics.single(
        "service_subscribers",
        "Those that follow the state changes.",
        Some(state.events.subscribers() as u64),
    );
    metrics.single(
        "service_hosts_ok",
        "0 while the host file cannot be read.",
        Some(state.is_host_list_ok.load(Ordering::Relaxed)),
    );
    metrics.single(
        "service_slurm_ok",
        "Whether Slurm answered when it was last asked.",
        state
            .engine
            .inventory
            .slurm
            .as_ref()
            .map(Slurm::is_answering),
    );
    metrics.single(
        "service_publishing",
        "Whether the last write to NATS worked.",
        *lock(&state.is_publishing),
    );
}

fn add_process(metrics: &mut Exposition) {
    let cpu_time = clock_gettime(ClockId::ProcessCPUTime);
    metrics.single(
        "service_cpu_seconds_total",
        "CPU time that it has used.",
        Some(cpu_time.tv_sec as f64 + cpu_time.tv_nsec as f64 / 1e9),
    );
    metrics.single(
        "service_resident_bytes",
        "Memory that it holds.",
        resident_bytes(),
    );
}

fn resident_bytes() -> Option<u64> {
    let memory = procfs::process::Process::myself().ok()?.statm().ok()?;
    Some(memory.resident * procfs::page_size())
}
