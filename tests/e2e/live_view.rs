//! The collector's live view.

use std::sync::Arc;
use std::time::Duration;

use rollcall_client::model::{Node, NodeState};
use rollcall_client::{Host, LiveView, Options};
use rollcall_testbed::{Behaviour, Daemon, Fleet, PATIENCE, SimulatedNode, wait_for, wait_until};
use tokio::runtime::Runtime;

use crate::fixtures::daemon::rollcalld;
use crate::fixtures::text::assert_starts_with;

/// A view whose nodes report ten times a second. It works as long as `runtime` lasts.
fn start_view(runtime: &Runtime, hosts: &[&str], timeout: Duration) -> LiveView {
    let options = Options::default()
        .interval(Duration::from_millis(100))
        .timeout(timeout);
    let view = runtime.block_on(async { LiveView::new(options) });
    for host in hosts {
        assert!(view.add(host.parse().unwrap()));
    }
    view
}

fn node_at(view: &LiveView, index: usize) -> Node {
    view.cluster().nodes.swap_remove(index)
}

/// Waits until a node is in `state`, and gives it as it then is.
#[track_caller]
fn await_state(view: &LiveView, index: usize, state: NodeState) -> Node {
    wait_for(state.as_str(), || {
        let node = node_at(view, index);
        (node.state == state).then_some(node)
    })
}

#[test]
fn updates_arrive_by_themselves_and_capability_only_when_it_changes() {
    let fleet = Fleet::start([SimulatedNode::up(8, 8.0)]);
    let runtime = Runtime::new().unwrap();
    let view = start_view(&runtime, &[&fleet.host(0)], PATIENCE);
    await_state(&view, 0, NodeState::Up);

    for free_cores in [1.0, 2.0, 3.0] {
        fleet.change(0, |node| *node = SimulatedNode::up(8, free_cores));
        wait_until("the update", || {
            let availability = node_at(&view, 0).availability.unwrap();
            availability.free_cores() == Some(free_cores)
        });
    }
    assert_eq!(fleet.capabilities_sent(0), 1);

    fleet.change(0, |node| {
        *node = SimulatedNode::up(4, 4.0);
        Arc::make_mut(node.answers.status.as_mut().unwrap()).revision = Some(2);
    });
    wait_until("the capability", || {
        let capability = node_at(&view, 0).capability.unwrap();
        capability.usable_cores() == Some(4)
    });
    assert_eq!(fleet.capabilities_sent(0), 2);
    assert_eq!(fleet.open_connections(0), 1);
}

#[test]
fn a_node_that_falls_silent_is_late_then_down_and_comes_back() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0); 2]);
    let runtime = Runtime::new().unwrap();
    let view = start_view(
        &runtime,
        &[&fleet.host(0), &fleet.host(1)],
        Duration::from_secs(2),
    );
    await_state(&view, 0, NodeState::Up);

    fleet.change(0, |node| node.behaviour = Behaviour::Silent);
    let late = await_state(&view, 0, NodeState::Late);
    assert_eq!(late.reason.unwrap(), "no report for over 0.5 s");
    let down = await_state(&view, 0, NodeState::Down);
    assert_starts_with(&down.reason.unwrap(), "silent");
    await_state(&view, 1, NodeState::Up);

    fleet.change(0, |node| node.behaviour = Behaviour::Answer);
    await_state(&view, 0, NodeState::Up);
}

fn named_daemon(name: &str, address: &str) -> Daemon {
    Daemon::start_as_given(rollcalld().args(["--listen", address, "--name", name]))
}

#[test]
fn a_real_daemon_that_restarts_is_found_again() {
    // No other test uses this address, so none takes the port while the daemon is away.
    let daemon = named_daemon("before", "127.0.0.77:0");
    let address = daemon.address.to_string();
    let runtime = Runtime::new().unwrap();
    let view = start_view(&runtime, &[&address], PATIENCE);
    let up = await_state(&view, 0, NodeState::Up);
    assert!(up.availability.unwrap().available_bytes().is_some());

    drop(daemon);
    let down = await_state(&view, 0, NodeState::Down);
    assert_eq!(down.availability, None);

    let _daemon = named_daemon("after", &address);
    let up_again = await_state(&view, 0, NodeState::Up);
    assert_eq!(up_again.hostname.unwrap(), "after");
}

#[test]
fn hosts_are_added_and_removed_while_it_runs() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0); 2]);
    let runtime = Runtime::new().unwrap();
    let view = start_view(&runtime, &[&fleet.host(0)], PATIENCE);
    let first: Host = fleet.host(0).parse().unwrap();
    let second: Host = fleet.host(1).parse().unwrap();
    await_state(&view, 0, NodeState::Up);

    assert!(!view.add(first.clone()), "it is there already");
    assert!(view.add(second));
    await_state(&view, 1, NodeState::Up);

    assert!(view.remove(&first));
    assert!(!view.remove(&first), "it is gone already");
    let names: Vec<String> = view
        .cluster()
        .nodes
        .into_iter()
        .map(|node| node.name)
        .collect();
    assert_eq!(names, [fleet.name(1)]);
    wait_until("its connection to close", || fleet.open_connections(0) == 0);

    drop(view);
    wait_until("every connection to close", || {
        fleet.open_connections(1) == 0
    });
}
