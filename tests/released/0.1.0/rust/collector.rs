//! Reads host lists, and gathers the nodes once and continuously.

use std::time::Duration;

use rollcall_collector::{
    Groups, Host, HostError, HostFile, HostFormat, HostList, LiveView, Options, survey,
};
use rollcall_schemas::model::NodeState;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn host_lists() -> Outcome {
    let host: Host = "ssh://ana@n1:2222".parse()?;
    assert!(host.is_ssh() && host.has_port());
    assert_eq!(host.name(), "n1");
    assert_eq!(host.user(), Some("ana"));
    let limited: Host = "n1:4".parse()?;
    assert_eq!(limited.port(), 7887);
    assert_eq!(limited.slot_limit(), Some(4));
    assert!(matches!(
        "n[1-".parse::<HostList>(),
        Err(HostError::Nodeset(_))
    ));

    let mut groups = Groups::default();
    groups.define("gpu", "g[1-2]");
    groups.read(b"cpu: c[01-03]\n");
    let mut hosts = groups.hosts("@gpu,@cpu!c02")?;
    hosts.exclude(&"g1".parse()?);
    let names: Vec<&str> = hosts.iter().map(Host::name).collect();
    assert_eq!(names, ["g2", "c01", "c03"]);
    assert!(!hosts.into_iter().collect::<HostList>().is_empty());

    let file = HostFile::read(b"n1 np=8 bigmem\n", None, &mut groups)?;
    assert_eq!(file.format, HostFormat::Torque);
    assert_eq!(file.hosts.iter().next().and_then(Host::slot_limit), Some(8));
    assert!(HostFormat::ALL.contains(&("genders", HostFormat::Genders)));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Outcome {
    host_lists()?;
    let hosts: HostList = std::env::var("NODES")?.parse()?;
    let options = Options::default()
        .timeout(Duration::from_secs(60))
        .patience(Duration::from_secs(60))
        .interval(Duration::from_secs(30))
        .gpus(true);

    let detailed = options.clone().processes(true).mounts(true).clocks(true);
    let cluster = survey(&hosts, &detailed).await;
    let node = &cluster.nodes[0];
    assert_eq!(node.state, NodeState::Up);
    assert!(node.pids.is_some() && node.mounts.is_some() && node.clock_ahead_s.is_some());
    assert!(hosts.names()(node));
    assert_eq!(hosts.missing_from(&cluster.nodes[..1]).count(), 1);

    let view = LiveView::new(options.clone());
    view.replace(&hosts);
    view.first_answers().await;
    assert_eq!(view.cluster().nodes[1].free_cores(), Some(4.0));
    let first = hosts.iter().next().ok_or("no host")?;
    assert!(view.remove(first));
    assert_eq!(view.hosts().iter().len(), 1);

    let apart = LiveView::on_own_thread(options.clone())?;
    assert!(apart.add(first.clone()));
    apart.first_answers().await;
    assert_eq!(
        apart.cluster_with(&options).await.nodes[0].state,
        NodeState::Up
    );
    Ok(())
}
