//! The collector's live view.

use std::sync::Arc;
use std::time::Duration;

use rollcall_client::model::{Node, NodeState};
use rollcall_client::{LiveView, Options};
use rollcall_testbed::{Behaviour, Daemon, Fleet, SimulatedNode, wait_for, wait_until};
use tokio::runtime::Runtime;

use crate::rollcalld;

fn view(hosts: &[String], timeout: Duration) -> (LiveView, Runtime) {
    let runtime = Runtime::new().unwrap();
    let view = runtime.block_on(async {
        LiveView::new(
            Options::default()
                .interval(Duration::from_millis(100))
                .timeout(timeout),
        )
    });
    hosts
        .iter()
        .for_each(|host| assert!(view.add(host.parse().unwrap())));
    (view, runtime)
}

#[track_caller]
fn when(view: &LiveView, index: usize, state: NodeState) -> Node {
    wait_for(state.as_str(), || {
        Some(view.cluster().nodes.swap_remove(index)).filter(|node| node.state == state)
    })
}

const LONG: Duration = Duration::from_secs(60);

#[test]
fn updates_arrive_by_themselves_and_capability_only_when_it_changes() {
    let fleet = Fleet::start([SimulatedNode::up(8, 8.0)]);
    let (view, _runtime) = view(&[fleet.host(0)], LONG);
    when(&view, 0, NodeState::Up);
    for free in [1.0, 2.0, 3.0] {
        fleet.change(0, |node| *node = SimulatedNode::up(8, free));
        wait_until("the update", || {
            view.cluster().nodes[0]
                .availability
                .as_ref()
                .unwrap()
                .free_cores()
                == Some(free)
        });
    }
    assert_eq!(fleet.capabilities_sent(0), 1);

    fleet.change(0, |node| {
        *node = SimulatedNode::up(4, 4.0);
        Arc::make_mut(node.answers.status.as_mut().unwrap()).revision = Some(2);
    });
    wait_until("the capability", || {
        view.cluster().nodes[0]
            .capability
            .as_ref()
            .unwrap()
            .usable_cores()
            == Some(4)
    });
    assert_eq!(
        (fleet.capabilities_sent(0), fleet.open_connections(0)),
        (2, 1)
    );
}

#[test]
fn a_node_that_falls_silent_is_late_then_down_and_comes_back() {
    let fleet = Fleet::start([SimulatedNode::up(8, 8.0), SimulatedNode::up(8, 8.0)]);
    let (view, _runtime) = view(&[fleet.host(0), fleet.host(1)], Duration::from_secs(2));
    when(&view, 0, NodeState::Up);
    fleet.change(0, |node| node.behaviour = Behaviour::Silent);
    assert_eq!(
        when(&view, 0, NodeState::Late).reason.unwrap(),
        "no report for over 0.5 s"
    );
    assert!(
        when(&view, 0, NodeState::Down)
            .reason
            .unwrap()
            .starts_with("silent")
    );
    when(&view, 1, NodeState::Up);
    fleet.change(0, |node| node.behaviour = Behaviour::Answer);
    when(&view, 0, NodeState::Up);
}

#[test]
fn a_real_daemon_that_restarts_is_found_again() {
    let daemon =
        Daemon::start_as_given(rollcalld().args(["--listen", "127.0.0.77:0", "--name", "before"]));
    let address = daemon.address.to_string();
    let (view, _runtime) = view(std::slice::from_ref(&address), LONG);
    assert!(
        when(&view, 0, NodeState::Up)
            .availability
            .unwrap()
            .available_bytes()
            .is_some()
    );
    drop(daemon);
    assert_eq!(when(&view, 0, NodeState::Down).availability, None);
    let _daemon =
        Daemon::start_as_given(rollcalld().args(["--listen", &address, "--name", "after"]));
    assert_eq!(when(&view, 0, NodeState::Up).hostname.unwrap(), "after");
}

#[test]
fn hosts_are_added_and_removed_while_it_runs() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0); 2]);
    let (view, _runtime) = view(&[fleet.host(0)], LONG);
    let hosts = [0, 1].map(|index| fleet.host(index).parse::<rollcall_client::Host>().unwrap());
    when(&view, 0, NodeState::Up);
    assert_eq!(hosts.clone().map(|host| view.add(host)), [false, true]);
    when(&view, 1, NodeState::Up);

    assert!(view.remove(&hosts[0]) && !view.remove(&hosts[0]));
    assert_eq!(
        view.cluster()
            .nodes
            .iter()
            .map(|node| node.name.clone())
            .collect::<Vec<_>>(),
        [fleet.name(1)]
    );
    wait_until("its connection to close", || fleet.open_connections(0) == 0);
    drop(view);
    wait_until("every connection to close", || {
        fleet.open_connections(1) == 0
    });
}
