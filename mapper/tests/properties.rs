//! What holds for every request on every small cluster, checked by a search of all placements.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_mapper::{Bound, Placement, Policy, Request, Shape, map};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;

/// A node with 8 cores, 8 bytes of memory and 4 GPUs.
#[derive(Debug, Clone)]
struct NodeSpec {
    is_up: bool,
    free_cores: u32,
    free_bytes: u32,
    free_gpus: u32,
    core_speed: u32,
    node_speed: u32,
}

/// What each rank needs.
#[derive(Debug, Clone, Copy)]
struct Needs {
    cores: u32,
    bytes: u32,
    gpus: u32,
}

const ONE_CORE: Needs = Needs {
    cores: 1,
    bytes: 0,
    gpus: 0,
};

prop_compose! {
    fn any_node()(
        is_up in prop::bool::weighted(0.85),
        free_cores in 0..7_u32,
        free_bytes in 0..8_u32,
        free_gpus in 0..=4_u32,
        core_speed in 5..20_u32,
        node_speed in 10..60_u32,
    ) -> NodeSpec {
        NodeSpec { is_up, free_cores, free_bytes, free_gpus, core_speed, node_speed }
    }
}

prop_compose! {
    fn any_needs()(cores in 1..3_u32, bytes in 1..3_u32, gpus in 0..3_u32) -> Needs {
        Needs { cores, bytes, gpus }
    }
}

impl NodeSpec {
    fn xml(&self, index: usize) -> String {
        let Self {
            free_cores,
            free_bytes,
            core_speed,
            node_speed,
            ..
        } = self;
        let state = if self.is_up { "up" } else { "late" };
        let mut gpus = String::new();
        for gpu in 0..4 {
            let processes = u8::from(gpu >= self.free_gpus);
            gpus += &format!("<gpu uuid='{index}-{gpu}' processes='{processes}'/>");
        }
        format!(
            "<node name='n{index}' state='{state}'>
               <capability>
                 <cpu cores='8'/><memory total_bytes='8'/>{gpus}
                 <benchmark name='flops.core' value='{core_speed}'/>
                 <benchmark name='triad.core' value='{core_speed}'/>
                 <benchmark name='triad.node' value='{node_speed}'/>
               </capability>
               <availability>
                 <cpu free_cores='{free_cores}'/><memory available_bytes='{free_bytes}'/>{gpus}
               </availability>
             </node>"
        )
    }

    fn room(&self, needs: Needs) -> u32 {
        if !self.is_up {
            return 0;
        }
        let by_cores = self.free_cores / needs.cores;
        let by_memory = self.free_bytes.checked_div(needs.bytes).unwrap_or(u32::MAX);
        let by_gpus = self.free_gpus.checked_div(needs.gpus).unwrap_or(u32::MAX);
        by_cores.min(by_memory).min(by_gpus)
    }

    fn speed_per_rank(&self, ranks: u32, bound: Bound) -> f64 {
        let alone = f64::from(self.core_speed);
        match bound {
            Bound::Memory => alone.min(f64::from(self.node_speed) / f64::from(ranks)),
            _ => alone,
        }
    }
}

fn cluster(specs: &[NodeSpec]) -> Cluster {
    let mut nodes = String::new();
    for (index, spec) in specs.iter().enumerate() {
        nodes += &spec.xml(index);
    }
    Cluster::from_xml(format!("<cluster>{nodes}</cluster>").as_bytes()).unwrap()
}

/// Every way to place `ranks` of one core each, as the ranks that each node gets.
fn all_placements(specs: &[NodeSpec], ranks: u32) -> Vec<Vec<u32>> {
    let mut placements = vec![Vec::new()];
    for spec in specs {
        let mut longer = Vec::new();
        for start in &placements {
            for given in 0..=spec.room(ONE_CORE) {
                longer.push([start.as_slice(), &[given]].concat());
            }
        }
        placements = longer;
    }
    placements.retain(|given| given.iter().sum::<u32>() == ranks);
    placements
}

fn ranks_by_node(specs: &[NodeSpec], placement: &Placement) -> Vec<u32> {
    let mut ranks = vec![0; specs.len()];
    for node in &placement.nodes {
        let index: usize = node.name.trim_start_matches('n').parse().unwrap();
        ranks[index] = node.slots;
    }
    ranks
}

fn slowest_rank(specs: &[NodeSpec], given: &[u32], bound: Bound) -> f64 {
    let mut slowest = f64::MAX;
    for (spec, &ranks) in specs.iter().zip(given) {
        if ranks > 0 {
            slowest = slowest.min(spec.speed_per_rank(ranks, bound));
        }
    }
    slowest
}

fn nodes_used(given: &[u32]) -> usize {
    given.iter().filter(|ranks| **ranks > 0).count()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 500,
        ..Default::default()
    })]

    #[test]
    fn a_placement_is_found_if_there_is_one_and_overcommits_nothing(
        specs in prop::collection::vec(any_node(), 1..5),
        min_ranks in 1..8_u32,
        more_ranks in 0..12_u32,
        needs in any_needs(),
        policy in prop::sample::select(Policy::ALL),
        is_square: bool,
        seed: u64,
    ) {
        let max_ranks = min_ranks + more_ranks;
        let shape = if is_square { Shape::Square } else { Shape::Multiple(1) };
        let request = Request::range(min_ranks..=max_ranks)
            .shape(shape)
            .cores(needs.cores)
            .memory(Bytes(needs.bytes.into()))
            .gpus(needs.gpus)
            .policy(policy)
            .seed(seed);
        let room: u32 = specs.iter().map(|spec| spec.room(needs)).sum();
        let most_that_fit = (min_ranks..=max_ranks.min(room))
            .rfind(|ranks| !is_square || ranks.isqrt().pow(2) == *ranks);

        let outcome = map(&cluster(&specs), &request);
        prop_assert_eq!(outcome.as_ref().ok().map(Placement::ranks), most_that_fit);
        prop_assert_eq!(&outcome, &map(&cluster(&specs), &request));
        if let Ok(placement) = outcome {
            for (spec, ranks) in specs.iter().zip(ranks_by_node(&specs, &placement)) {
                prop_assert!(ranks <= spec.room(needs));
            }
            let gpus: BTreeSet<_> = placement.nodes.iter().flat_map(|node| &node.gpus).collect();
            prop_assert_eq!(gpus.len() as u32, placement.ranks() * needs.gpus);
            let listed = placement.nodes.len() + placement.spare.len() + placement.rejected.len();
            prop_assert_eq!(listed, specs.len());
        }
    }

    #[test]
    fn fastest_matches_a_search_of_all_placements(
        specs in prop::collection::vec(any_node(), 1..5),
        ranks in 1..10_u32,
        bound in prop::sample::select(&[Bound::Compute, Bound::Memory][..]),
        seed: u64,
    ) {
        let all = all_placements(&specs, ranks);
        let speeds = all.iter().map(|given| slowest_rank(&specs, given, bound));
        let Some(best) = speeds.reduce(f64::max) else {
            return Ok(());
        };

        let request = Request::new(ranks).bound(bound).seed(seed);
        let ours = ranks_by_node(&specs, &map(&cluster(&specs), &request).unwrap());
        // Speeds within 10% count as equal. The margins allow for the precision of the search.
        prop_assert!(slowest_rank(&specs, &ours, bound) >= 0.8999 * best);
        for other in &all {
            if slowest_rank(&specs, other, bound) >= 0.9001 * best {
                prop_assert!(nodes_used(other) >= nodes_used(&ours));
            }
        }
    }
}
