//! The mapper, as a caller of the library meets it.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_mapper::{Format, Request, map};
use rollcall_schemas::model::*;
use rollcall_schemas::text::Bytes;

const GIB: u64 = 1 << 30;

/// A node with 64 GiB, half of it free.
fn node(name: &str, cores: u32, free: f64, speed: Option<f64>) -> Node {
    let speed = speed
        .map(|speed| format!("<benchmark name='flops.core' value='{speed}'/>"))
        .unwrap_or_default();
    let xml = format!(
        "<cluster><node name='{name}' state='up'>
           <capability><cpu usable_cores='{cores}'/><memory usable_bytes='{}'/>{speed}</capability>
           <availability><cpu free_cores='{free}'/><memory available_bytes='{}'/></availability>
         </node></cluster>",
        64 * GIB,
        32 * GIB
    );
    Cluster::from_xml(xml.as_bytes()).unwrap().nodes.remove(0)
}

fn changed(mut node: Node, change: impl FnOnce(&mut Node)) -> Node {
    change(&mut node);
    node
}

fn written(nodes: &[Node], request: Request, format: Format) -> String {
    let mut out = Vec::new();
    map(&Cluster::new(nodes.to_vec()), &request)
        .unwrap()
        .write(format, &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

fn hostfile(nodes: &[Node], request: Request) -> String {
    written(nodes, request, Format::OpenMpi)
}

#[test]
fn cores_memory_and_limits_each_cap_a_node() {
    let nodes = [node("a", 16, 11.6, None)];
    let all = || Request::range(1..=u32::MAX);
    assert_eq!(hostfile(&nodes, all()), "a slots=12\n");
    assert_eq!(hostfile(&nodes, all().cores(5)), "a slots=2\n");
    assert_eq!(
        hostfile(&nodes, all().memory(Bytes(10 * GIB))),
        "a slots=3\n"
    );
    assert_eq!(hostfile(&nodes, all().per_node(7)), "a slots=7\n");
    assert_eq!(
        hostfile(
            &[changed(nodes[0].clone(), |node| node.slot_limit = Some(4))],
            all()
        ),
        "a slots=4\n"
    );
}

#[test]
fn every_node_that_gets_no_rank_has_a_reason() {
    let cluster = Cluster::new([
        changed(node("off", 8, 8.0, None), |node| {
            node.state = NodeState::Late;
            node.reason = Some("why".into());
        }),
        changed(node("mute", 8, 8.0, None), |node| node.availability = None),
        node("-oEvil", 8, 8.0, None),
        node("small", 1, 1.0, None),
        node("busy", 8, 1.2, None),
        node("some", 8, 4.0, None),
    ]);
    let no_fit = map(&cluster, &Request::new(3).cores(2)).unwrap_err();
    let reasons: Vec<_> = no_fit
        .rejected
        .iter()
        .map(|r| format!("{} {}: {}", r.name, r.code(), r.reason()))
        .collect();
    let expected = [
        "off late: late: why",
        "mute unreported: it does not report its free cores",
        "-oEvil bad_name: its name is not a host name",
        "small too_few_cores: has 1 usable core, 2 asked",
        "busy cores_busy: 1 of 8 cores free, 2 asked",
        "some not_enough: has room for 2 ranks",
    ];
    assert_eq!(reasons, expected);
    assert_eq!(
        no_fit.to_string(),
        "3 ranks cannot be placed now: there is room for 2"
    );
}

#[test]
fn never_is_said_only_when_every_capability_is_known() {
    let is_never = |nodes: &[Node], request: Request| {
        map(&Cluster::new(nodes.to_vec()), &request)
            .unwrap_err()
            .is_never()
    };
    let nodes = [
        node("a", 4, 0.0, None),
        Node::with(|node| {
            node.name = "b".into();
            node.state = NodeState::Down;
        }),
    ];
    assert!(!is_never(&nodes[..1], Request::new(4)));
    assert!(is_never(&nodes[..1], Request::new(5)));
    assert!(!is_never(
        &nodes[..1],
        Request::new(1).memory(Bytes(64 * GIB))
    ));
    assert!(is_never(
        &nodes[..1],
        Request::new(2).memory(Bytes(33 * GIB))
    ));
    assert!(!is_never(&nodes, Request::new(5)));
}

#[test]
fn a_node_takes_only_the_users_that_it_admits() {
    let admit = Admit::with(|admit| {
        admit.users = Some("ana bo".into());
        admit.groups = Some("lab".into());
    });
    let status = Status::with(|status| status.admit = Some(admit));
    let cluster = Cluster::new([changed(node("a", 1, 1.0, None), |node| {
        node.status = Some(status.into())
    })]);
    let request = |name, group: &str| Request::new(1).user(name, &[group.into()]);
    assert!(map(&cluster, &request("bo", "x")).is_ok());
    assert!(map(&cluster, &request("cy", "lab")).is_ok());
    let refused = map(&cluster, &request("an", "ana")).unwrap_err();
    assert!(refused.is_never());
    assert_eq!(
        refused.rejected[0].reason(),
        "it does not admit the user an"
    );
    assert!(!map(&cluster, &Request::new(1)).unwrap_err().is_never());
}

#[test]
fn an_idle_node_with_a_small_quota_takes_a_rank() {
    let fits_with_free_cores = |free| {
        let mut small = node("a", 1, free, None);
        let capability = std::sync::Arc::make_mut(small.capability.as_mut().unwrap());
        capability.cpu.as_mut().unwrap().quota_cpus = Some(0.25);
        map(&Cluster::new([small]), &Request::new(1)).is_ok()
    };
    assert!(fits_with_free_cores(0.24));
    assert!(!fits_with_free_cores(0.05));
}

#[test]
fn a_near_miss_does_not_print_as_enough() {
    let no_fit = map(
        &Cluster::new([node("a", 1, 1.0, None)]),
        &Request::new(1).memory(Bytes(32 * GIB + 1)),
    )
    .unwrap_err();
    assert_eq!(
        no_fit.rejected[0].reason(),
        "32 GiB free, just over 32 GiB asked"
    );
}

#[test]
fn speed_comes_first_then_the_fewest_nodes() {
    let nodes = [
        node("slow", 64, 64.0, Some(8.9)),
        node("fast", 2, 2.0, Some(10.0)),
        node("near", 4, 4.0, Some(9.5)),
    ];
    assert_eq!(hostfile(&nodes[..2], Request::new(2)), "fast slots=2\n");
    assert_eq!(hostfile(&nodes[1..], Request::new(4)), "near slots=4\n");
    assert_eq!(hostfile(&nodes, Request::new(7)), "slow slots=7\n");
}

#[test]
fn ties_are_broken_at_random_and_a_seed_fixes_them() {
    let nodes = [
        node("a", 4, 4.0, None),
        node("b", 8, 8.0, None),
        node("c", 4, 4.0, None),
    ];
    let answers: BTreeSet<_> = (0..50)
        .map(|seed| hostfile(&nodes, Request::new(2).seed(seed)))
        .collect();
    assert_eq!(answers.len(), 3);
    for seed in 0..50 {
        let first = hostfile(&nodes, Request::new(2).seed(seed));
        assert_eq!(hostfile(&nodes, Request::new(2).seed(seed)), first);
    }
}

#[test]
fn each_format_gives_the_same_placement() {
    let nodes = [
        node("a", 2, 2.0, Some(10.0)),
        node("b", 1, 1.0, Some(5.0)),
        node("c", 1, 0.0, None),
    ];
    assert_eq!(written(&nodes, Request::new(3), Format::List), "a\na\nb\n");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&written(&nodes, Request::new(3), Format::Json))
            .unwrap(),
        serde_json::json!({
            "nodes": [
                {"name": "a", "slots": 2, "gpus": [], "share": 0.8, "room": 2, "core_ids": [0, 1]},
                {"name": "b", "slots": 1, "gpus": [], "share": 0.2, "room": 1, "core_ids": [0]},
            ],
            "rejected": [
                {"name": "c", "code": "cores_busy", "reason": "0 of 1 core free, 1 asked"},
            ],
            "spare": [],
            "unmeasured": false, "cores_per_rank": 1, "bytes_per_rank": null,
        })
    );
    assert_eq!(
        hostfile(
            &[nodes[0].clone(), nodes[1].clone(), nodes[0].clone()],
            Request::new(5)
        ),
        "a slots=4\nb slots=1\n"
    );
}

/// A node of 8 cores, for the search below.
#[derive(Debug, Clone, Copy)]
struct NodeSpec {
    free_cores: u32,
    speed: u32,
    is_up: bool,
}

impl NodeSpec {
    fn node(self, name: &str) -> Node {
        let mut node = node(name, 8, self.free_cores.into(), Some(self.speed.into()));
        if !self.is_up {
            node.state = NodeState::Drained;
        }
        node
    }

    fn room(self) -> u32 {
        if self.is_up { self.free_cores } else { 0 }
    }
}

prop_compose! {
    fn any_node()(
        free_cores in 0..9_u32,
        speed in 5..15_u32,
        is_up in prop::bool::weighted(0.8),
    ) -> NodeSpec {
        NodeSpec { free_cores, speed, is_up }
    }
}

/// Every subset of `specs` that has room for `ranks`.
fn sets_with_room(specs: &[NodeSpec], ranks: u32) -> Vec<Vec<NodeSpec>> {
    let mut sets = vec![Vec::new()];
    for &spec in specs {
        for mut set in sets.clone() {
            set.push(spec);
            sets.push(set);
        }
    }
    sets.retain(|set| set.iter().map(|spec| spec.room()).sum::<u32>() >= ranks);
    sets
}

fn slowest(set: &[NodeSpec]) -> f64 {
    set.iter().map(|spec| spec.speed).min().unwrap().into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_placement_is_found_if_one_exists_and_is_as_good_as_any(
        specs in prop::collection::vec(any_node(), 1..8),
        ranks in 1..25_u32,
        seed: u64,
    ) {
        let nodes = specs.iter().enumerate().map(|(index, spec)| spec.node(&index.to_string()));
        let sufficient = sets_with_room(&specs, ranks);
        let Ok(placement) = map(&Cluster::new(nodes), &Request::new(ranks).seed(seed)) else {
            prop_assert!(sufficient.is_empty());
            return Ok(());
        };

        prop_assert_eq!(placement.ranks(), ranks);
        let mut chosen = Vec::new();
        for node in &placement.nodes {
            let spec = specs[node.name.parse::<usize>().unwrap()];
            prop_assert!((1..=spec.room()).contains(&node.slots));
            chosen.push(spec);
        }
        let listed = chosen.len() + placement.rejected.len() + placement.spare.len();
        prop_assert_eq!(listed, specs.len());

        let best = sufficient.iter().map(|set| slowest(set)).fold(0.0, f64::max);
        let good_enough = 0.9 * best;
        prop_assert!(slowest(&chosen) >= good_enough);
        let fast_sets = sufficient.iter().filter(|set| slowest(set) >= good_enough);
        prop_assert_eq!(Some(chosen.len()), fast_sets.map(Vec::len).min());
    }
}
