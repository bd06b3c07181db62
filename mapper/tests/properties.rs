//! What holds for every request on every small cluster, beside a search of all placements.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_mapper::{Bound, Policy, Request, Shape, map};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;

#[derive(Debug, Clone)]
struct Spec {
    is_up: bool,
    free_cores: u32,
    free_bytes: u32,
    /// Of 4, these are idle.
    free_gpus: u32,
    core_speed: u32,
    node_speed: u32,
}

fn specs() -> impl Strategy<Value = Vec<Spec>> {
    let spec = (
        prop::bool::weighted(0.85),
        0..7_u32,
        0..8_u32,
        0..=4_u32,
        5..20_u32,
        10..60_u32,
    );
    let spec = spec.prop_map(
        |(is_up, free_cores, free_bytes, free_gpus, core_speed, node_speed)| Spec {
            is_up,
            free_cores,
            free_bytes,
            free_gpus,
            core_speed,
            node_speed,
        },
    );
    prop::collection::vec(spec, 1..5)
}

fn cluster(specs: &[Spec]) -> Cluster {
    let node = |(n, spec): (usize, &Spec)| {
        let Spec {
            free_cores,
            free_bytes,
            core_speed,
            node_speed,
            ..
        } = spec;
        let gpus: String = (0..4)
            .map(|gpu| {
                format!(
                    "<gpu uuid='{n}-{gpu}' processes='{}'/>",
                    u8::from(gpu >= spec.free_gpus)
                )
            })
            .collect();
        format!(
            "<node name='n{n}' state='{}'><capability><cpu cores='8'/><memory total_bytes='8'/>{gpus}
               <benchmark name='flops.core' value='{core_speed}'/><benchmark name='triad.core' value='{core_speed}'/>
               <benchmark name='triad.node' value='{node_speed}'/></capability>
             <availability><cpu free_cores='{free_cores}'/><memory available_bytes='{free_bytes}'/>{gpus}</availability></node>",
            if spec.is_up { "up" } else { "late" }
        )
    };
    Cluster::from_xml(
        format!(
            "<cluster>{}</cluster>",
            specs.iter().enumerate().map(node).collect::<String>()
        )
        .as_bytes(),
    )
    .unwrap()
}

/// Every way to give each node up to its room.
fn all_placements(rooms: &[u32]) -> Vec<Vec<u32>> {
    rooms.iter().fold(vec![Vec::new()], |heads, room| {
        heads
            .iter()
            .flat_map(|head| (0..=*room).map(move |ranks| [head.clone(), vec![ranks]].concat()))
            .collect()
    })
}

fn given(specs: &[Spec], placement: &rollcall_mapper::Placement) -> Vec<u32> {
    (0..specs.len())
        .map(|n| {
            placement
                .nodes
                .iter()
                .find(|node| node.name == format!("n{n}"))
                .map_or(0, |node| node.slots)
        })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn a_placement_is_found_if_there_is_one_and_overcommits_nothing(
        specs in specs(), (min, more) in (1..8_u32, 0..12_u32), (cores, bytes, gpus) in (1..3_u32, 1..3_u32, 0..3_u32),
        policy in prop::sample::select(Policy::ALL), is_square: bool, seed: u64,
    ) {
        let shape = if is_square { Shape::Square } else { Shape::Multiple(1) };
        let request = Request::range(min..=min + more).shape(shape).cores(cores).memory(Bytes(bytes.into())).gpus(gpus).policy(policy).seed(seed);
        let room = |spec: &Spec| (spec.free_cores / cores).min(spec.free_bytes / bytes).min(spec.free_gpus.checked_div(gpus).unwrap_or(9)) * u32::from(spec.is_up);
        let total: u32 = specs.iter().map(room).sum();
        let most = (min..=total.min(min + more)).rev().find(|ranks| !is_square || ranks.isqrt().pow(2) == *ranks);
        let outcome = map(&cluster(&specs), &request);
        prop_assert_eq!(outcome.as_ref().ok().map(|placement| placement.ranks()), most);
        prop_assert_eq!(&outcome, &map(&cluster(&specs), &request));
        if let Ok(placement) = outcome {
            prop_assert!(given(&specs, &placement).iter().zip(&specs).all(|(ranks, spec)| *ranks <= room(spec)));
            let cards: std::collections::BTreeSet<_> = placement.nodes.iter().flat_map(|node| &node.gpus).collect();
            prop_assert_eq!(cards.len() as u32, placement.ranks() * gpus);
            prop_assert_eq!(placement.nodes.len() + placement.spare.len() + placement.rejected.len(), specs.len());
        }
    }

    #[test]
    fn fastest_matches_a_search_of_all_placements(specs in specs(), ranks in 1..10_u32, by_memory: bool, seed: u64) {
        let slowest = |given: &[u32]| {
            let speed = |(ranks, spec): (&u32, &Spec)| f64::from(spec.core_speed).min(if by_memory { f64::from(spec.node_speed) / f64::from(*ranks) } else { 99.0 });
            given.iter().zip(&specs).filter(|(ranks, _)| **ranks > 0).map(speed).fold(f64::MAX, f64::min)
        };
        let nodes = |given: &[u32]| given.iter().filter(|ranks| **ranks > 0).count();
        let mut all = all_placements(&specs.iter().map(|spec| spec.free_cores * u32::from(spec.is_up)).collect::<Vec<_>>());
        all.retain(|given| given.iter().sum::<u32>() == ranks);
        let request = Request::new(ranks).bound(if by_memory { Bound::Memory } else { Bound::Compute }).seed(seed);
        if let Some(best) = all.iter().map(|given| slowest(given)).reduce(f64::max) {
            let ours = given(&specs, &map(&cluster(&specs), &request).unwrap());
            prop_assert!(slowest(&ours) >= 0.8999 * best);
            prop_assert!(all.iter().filter(|other| slowest(other) >= 0.9001 * best).all(|other| nodes(other) >= nodes(&ours)));
        }
    }
}
