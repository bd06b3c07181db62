//! The cluster and the service itself, for Prometheus. A node's own metrics are its daemon's.

use std::sync::atomic::Ordering;

use rollcall_client::model::{Cluster, Node, NodeState};
use rollcall_support::exposition::Exposition;
use rustix::time::{ClockId, clock_gettime};

use super::Answer;
use super::call::Call;
use super::nodes::view;
use crate::reply::Reply;
use crate::service::{MAX_CONNECTIONS, Shared};

const STATES: [NodeState; 6] = [
    NodeState::Up,
    NodeState::Unready,
    NodeState::Drained,
    NodeState::Late,
    NodeState::Down,
    NodeState::Unknown,
];

/// A name, its help, and one node's part of it.
type Total = (&'static str, &'static str, fn(&Node) -> Option<f64>);

const CAPACITY: [Total; 4] = [
    (
        "cluster_cores",
        "Usable physical cores of the nodes that have told theirs.",
        |node| node.capability.as_ref()?.usable_cores().map(f64::from),
    ),
    ("cluster_memory_bytes", "Their usable memory.", |node| {
        Some(node.capability.as_ref()?.usable_bytes()? as f64)
    }),
    ("cluster_gpus", "Their GPUs.", |node| {
        Some(node.gpu_counts().0 as f64)
    }),
    (
        "cluster_claimed_cores",
        "Cores that live claims hold.",
        |node| node.claimed.as_ref()?.cores.map(f64::from),
    ),
];
const FREE: [Total; 3] = [
    (
        "cluster_free_cores",
        "Cores that are free and not claimed, on nodes that are up.",
        Node::free_cores,
    ),
    (
        "cluster_free_memory_bytes",
        "Memory that is free in the same way.",
        |node| Some(node.free_bytes()? as f64),
    ),
    (
        "cluster_free_gpus",
        "GPUs that are free in the same way.",
        |node| Some(node.gpu_counts().1 as f64),
    ),
];

fn of_cluster(cluster: &Cluster, text: &mut Exposition) {
    let having = |state| cluster.nodes.iter().filter(move |node| node.state == state);
    let mut family = text.family("cluster_nodes", "Nodes in each state.");
    STATES.into_iter().for_each(|state| {
        family.sample(
            &[("state", Some(state.as_str()))],
            Some(having(state).count() as u64),
        )
    });
    let sum = |parts: &mut dyn Iterator<Item = f64>| Some(parts.fold(0.0, |sum, part| sum + part));
    CAPACITY.into_iter().for_each(|(name, help, of)| {
        text.single(name, help, sum(&mut cluster.nodes.iter().filter_map(of)))
    });
    FREE.into_iter().for_each(|(name, help, of)| {
        text.single(name, help, sum(&mut having(NodeState::Up).filter_map(of)))
    });
    let mut family = text.family("cluster_node_state", "1 for the state that a node is in.");
    for node in &cluster.nodes {
        family.sample(
            &[
                ("node", Some(&node.name)),
                ("state", Some(node.state.as_str())),
            ],
            Some(true),
        );
    }
}

fn of_service(shared: &Shared, text: &mut Exposition) {
    let mut family = text.family("service_requests_total", "Requests, by route and status.");
    for ((route, status), count) in rollcall_support::lock(&shared.counts).iter() {
        family.sample(
            &[("route", Some(route)), ("status", Some(status.as_str()))],
            Some(*count),
        );
    }
    let connections = MAX_CONNECTIONS - shared.connections.available_permits();
    text.single(
        "service_connections",
        "Clients that are connected.",
        Some(connections as u64),
    );
    text.single(
        "service_subscribers",
        "Those that follow the state changes.",
        Some(shared.events.subscribers() as u64),
    );
    text.single(
        "service_hosts_ok",
        "0 while the host file cannot be read.",
        Some(shared.has_good_hosts.load(Ordering::Relaxed)),
    );
    text.single(
        "service_publishing",
        "Whether the last write to NATS worked.",
        *rollcall_support::lock(&shared.is_publishing),
    );
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    text.single(
        "service_cpu_seconds_total",
        "CPU time that it has used.",
        Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
    );
    let pages = std::fs::read_to_string("/proc/self/statm")
        .ok()
        .and_then(|statm| statm.split(' ').nth(1)?.parse::<u64>().ok());
    text.single(
        "service_resident_bytes",
        "Memory that it holds.",
        pages.map(|pages| pages * rustix::param::page_size() as u64),
    );
}

pub(super) async fn all(call: Call) -> Answer {
    let shared = std::sync::Arc::clone(&call.shared);
    let render = move |cluster: Cluster| {
        let mut text = Exposition::default();
        of_cluster(&cluster, &mut text);
        of_service(&shared, &mut text);
        Ok(Reply::new(
            "text/plain; version=0.0.4; charset=utf-8",
            text.0,
        ))
    };
    view(&call, call.shared.client.clone(), render).await
}
