//! Counts the allocations of the steady state, which no clock or load can change. The counter is
//! an allocator, so these tests are a program of their own. Each limit is about half again what a
//! small machine counts.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use allocation_counter::measure;
use rollcall_client::engine::{Caller, Engine};
use rollcall_client::store::{Lease, Store};
use rollcall_client::{Client, LiveView, Options, Request};
use rollcall_daemon::{Server, Settings};
use rollcall_mapper::Reasons;
use rollcall_testbed::{Fleet, PATIENCE, Peer, SimulatedNode, wait_until};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::time::sleep;

/// Longer than the time for which the daemon shares a sample, so that each reply is a new one.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(250);

/// Allocations are counted for one thread, so the code under test must run on this one.
fn runtime_on_this_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Starts a daemon for this machine in `runtime`, and connects to it.
fn connect_to_new_daemon(runtime: &Runtime) -> Peer {
    let mut settings = Settings::default();
    settings.listen = vec![(Ipv4Addr::LOCALHOST, 0).into()];
    settings.benchmarks = Some(false);
    settings.gpus = false;
    let server = Server::new(settings);
    let listeners = runtime.block_on(async { server.listen().unwrap() });
    let address = listeners.addresses().next().unwrap();
    runtime.spawn(server.serve(listeners));
    Peer::new(TcpStream::connect(address).unwrap())
}

/// Asks again and again from another thread, whose allocations do not count. Gives the replies.
fn keep_asking(mut peer: Peer, command: String) -> mpsc::Receiver<String> {
    let (sender, replies) = mpsc::channel(1);
    std::thread::spawn(move || {
        loop {
            let reply = peer.send(&command).reply();
            if sender.blocking_send(reply).is_err() {
                return;
            }
            std::thread::sleep(BETWEEN_REQUESTS);
        }
    });
    replies
}

/// The fewest allocations among several samples, since some of them also read what is read seldom.
fn allocations_for_a_sample(sections: &str) -> u64 {
    let runtime = runtime_on_this_thread();
    let peer = connect_to_new_daemon(&runtime);
    let mut replies = keep_asking(peer, format!("send {sections}\n"));

    let mut counts = Vec::new();
    for _ in 0..12 {
        let allocations = measure(|| assert!(runtime.block_on(replies.recv()).is_some()));
        // None at all means that this reply was made during the count before.
        if allocations.count_total > 0 {
            counts.push(allocations.count_total);
        }
    }
    counts.into_iter().min().unwrap()
}

#[test]
fn a_sample_of_the_raw_sections_allocates_little() {
    let count = allocations_for_a_sample("stat meminfo loadavg net diskstats pressure mounts");
    assert!(count <= 16, "{count}");
}

#[test]
fn a_sample_of_the_steady_diet_allocates_little() {
    let count = allocations_for_a_sample("status availability");
    assert!(count <= 28, "{count}");
}

/// Runs the runtime's tasks until the fleet's one node has sent so many more updates.
fn run_for_updates(runtime: &Runtime, fleet: &Fleet, updates: usize) {
    let goal = fleet.replies_sent(0) + updates;
    runtime.block_on(async {
        while fleet.replies_sent(0) < goal {
            sleep(Duration::from_millis(20)).await;
        }
    });
}

#[test]
fn a_collectors_update_allocates_little() {
    let fleet = Fleet::start([SimulatedNode::typical(0, 1)]);
    let runtime = runtime_on_this_thread();
    let options = Options::default().interval(Duration::from_millis(100));
    let view = runtime.block_on(async { LiveView::new(options) });
    view.add(fleet.host(0).parse().unwrap());
    // The first updates also connect, and fetch the capability.
    run_for_updates(&runtime, &fleet, 5);

    let updates_before = fleet.replies_sent(0);
    let allocations = measure(|| run_for_updates(&runtime, &fleet, 20));
    let updates = fleet.replies_sent(0) - updates_before;
    let count = allocations.count_total as usize / updates;
    assert!((1..=13).contains(&count), "{count}");
}

#[test]
fn a_pick_from_a_live_view_allocates_nothing_for_most_nodes() {
    const NODES: usize = 1000;
    let fleet = Fleet::start((0..NODES).map(|index| SimulatedNode::typical(index, NODES)));
    let runtime = runtime_on_this_thread();
    let store = tempfile::tempdir().unwrap();
    let options = Options::default().interval(Duration::from_secs(60));
    let client = Client::new(fleet.hosts().parse().unwrap(), options.timeout(PATIENCE));
    let client = client.store(Store::at(&store)).live().unwrap();
    wait_until("the nodes", || {
        let cluster = runtime.block_on(client.survey()).unwrap();
        cluster.nodes.iter().all(|node| node.capability.is_some())
    });
    let request = Request::new(2).per_node(1);
    let lease = Lease::lasting(Duration::from_secs(600));
    runtime.block_on(client.claim(&request, lease)).unwrap();

    let mut engine = Engine::from(client);
    engine.reasons = Reasons::NotWanted;
    // Now and then a pick also examines the nodes, which takes copies of all.
    let counts = (0..5).map(|_| {
        let pick = || {
            assert!(
                runtime
                    .block_on(engine.map(&Caller::anonymous(), &request))
                    .is_ok()
            )
        };
        measure(pick).count_total
    });
    let count = counts.min().unwrap();
    assert!(count <= 340, "{count}");
}
