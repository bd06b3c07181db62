//! What holds for every count of claims, checked against a model that follows the rules word for
//! word.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_claims::count::{
    Holding, Stage, StoredHolding, Usage, Viewpoint, count, counted_elsewhere,
};
use rollcall_mapper::{Request, map};
use rollcall_schemas::model::{Claimed, Cluster, Node};
use rollcall_schemas::text::Bytes;

const CORES: u32 = 24;
const BYTES: u64 = 24;
const GPUS: u32 = 8;

/// Who keeps a job's claim.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Keeper {
    Node,
    Store,
    Both,
    /// The node took the claim this many seconds ago, and does not report it.
    StoreAfterNode(u32),
}

#[derive(Debug, Clone)]
struct Job {
    id: String,
    keeper: Keeper,
    cores: u32,
    bytes: u64,
    gpus: BTreeSet<u32>,
    cores_before: u32,
    bytes_before: u64,
    age_s: u32,
    stage: Stage,
    allocation: Option<&'static str>,
}

/// A node with its jobs, and the caller who counts them.
#[derive(Debug, Clone)]
struct World {
    busy_cores: u32,
    used_bytes: u64,
    jobs: Vec<Job>,
    /// The age of the node's reading of its claims. An older daemon has none.
    report_age_s: Option<u32>,
    view_age_s: u32,
    allocation: Option<&'static str>,
    replaced: Option<&'static str>,
}

/// The figures of a count that the model gives too.
#[derive(Debug, Default, PartialEq)]
struct Figures {
    cores: u32,
    bytes: u64,
    gpus: BTreeSet<String>,
    free_cores: u32,
    free_bytes: u64,
    is_pending: bool,
}

fn any_allocation() -> impl Strategy<Value = Option<&'static str>> {
    prop::sample::select(vec![None, None, None, Some("slurm 1"), Some("slurm 2")])
}

prop_compose! {
    fn any_job()(
        keeper in prop_oneof![
            Just(Keeper::Node),
            Just(Keeper::Store),
            Just(Keeper::Both),
            (0..8_u32).prop_map(Keeper::StoreAfterNode),
        ],
        cores in 0..6_u32,
        bytes in 0..6_u64,
        gpus in prop::collection::btree_set(0..GPUS, 0..3),
        cores_before in 0..12_u32,
        bytes_before in 0..12_u64,
        // Few ages make ties likely, and these lie on both sides of each limit.
        age_s in prop::sample::select(vec![0, 9, 10, 59, 60, 600]),
        stage in prop::sample::select(vec![Stage::Reserved, Stage::Pending, Stage::Started]),
        allocation in any_allocation(),
    ) -> Job {
        // A node holds claims only for jobs that are starting or running.
        let keeper = if stage == Stage::Reserved { Keeper::Store } else { keeper };
        let id = "further".to_owned();
        Job { id, keeper, cores, bytes, gpus, cores_before, bytes_before, age_s, stage, allocation }
    }
}

prop_compose! {
    fn any_world()(
        busy_cores in 0..16_u32,
        used_bytes in 0..16_u64,
        mut jobs in prop::collection::vec(any_job(), 0..7),
        report_age_s in prop::option::weighted(0.8, 0..3_u32),
        view_age_s in 0..3_u32,
        allocation in any_allocation(),
        replaced in prop::option::weighted(0.3, Just("job0")),
    ) -> World {
        for (number, job) in jobs.iter_mut().enumerate() {
            job.id = format!("job{number}");
        }
        World { busy_cores, used_bytes, jobs, report_age_s, view_age_s, allocation, replaced }
    }
}

impl Job {
    fn uuids(&self) -> Vec<String> {
        self.gpus.iter().map(|gpu| format!("GPU-{gpu}")).collect()
    }

    fn xml(&self) -> String {
        let Self {
            id,
            cores,
            bytes,
            cores_before,
            bytes_before,
            age_s,
            ..
        } = self;
        let gpus = self.uuids().join(" ");
        let is_pending = self.stage == Stage::Pending;
        let allocation = match self.allocation {
            Some(allocation) => format!("allocation='{allocation}'"),
            None => String::new(),
        };
        format!(
            "<claim id='{id}' cores='{cores}' memory_bytes='{bytes}' gpus='{gpus}' age_s='{age_s}'
                used_cores='{cores_before}' used_bytes='{bytes_before}' pending='{is_pending}'
                {allocation}/>"
        )
    }

    fn stored(&self) -> Option<StoredHolding> {
        let on_node_for_s = match self.keeper {
            Keeper::Node => return None,
            Keeper::Store => None,
            Keeper::Both => Some(self.age_s.into()),
            Keeper::StoreAfterNode(seconds) => Some(seconds.into()),
        };
        let holding = Holding {
            gpu_shares: Vec::new(),
            id: self.id.clone(),
            cores: self.cores,
            core_ids: Vec::new(),
            bytes: self.bytes,
            gpus: self.uuids(),
            usage_before: Usage {
                cores: self.cores_before.into(),
                bytes: self.bytes_before,
            },
            age_s: self.age_s.into(),
            stage: self.stage,
            allocation: self.allocation.map(str::to_owned),
        };
        Some(StoredHolding {
            holding,
            on_node_for_s,
        })
    }

    fn is_young(&self) -> bool {
        self.stage == Stage::Reserved || self.age_s < 60
    }
}

impl World {
    fn node(&self) -> Node {
        let gpus: String = (0..GPUS)
            .map(|gpu| format!("<gpu uuid='GPU-{gpu}' processes='0'/>"))
            .collect();
        let jobs = self.jobs.iter();
        let on_node = jobs.filter(|job| matches!(job.keeper, Keeper::Node | Keeper::Both));
        let claims: String = on_node.map(Job::xml).collect();
        let claims_age = match self.report_age_s {
            Some(age_s) => format!("claims_age_ms='{}'", age_s * 1000),
            None => String::new(),
        };
        let free_cores = CORES - self.busy_cores;
        let free_bytes = BYTES - self.used_bytes;
        let xml = format!(
            "<cluster><node name='n1' state='up'>
               <capability><cpu cores='{CORES}'/><memory total_bytes='{BYTES}'/>{gpus}</capability>
               <availability {claims_age}>
                 <cpu free_cores='{free_cores}'/><memory available_bytes='{free_bytes}'/>
                 {gpus}{claims}
               </availability>
             </node></cluster>"
        );
        Cluster::from_xml(xml.as_bytes()).unwrap().nodes.remove(0)
    }

    fn counted_node(&self) -> Node {
        let stored: Vec<_> = self.jobs.iter().filter_map(Job::stored).collect();
        let viewpoint = Viewpoint {
            allocation: self.allocation,
            replaced: self.replaced,
            view_age_s: self.view_age_s.into(),
        };
        let mut node = self.node();
        node.claimed = count(&node, &stored, viewpoint).map(Arc::new);
        node
    }

    fn counted(&self) -> Figures {
        Figures::of(&self.counted_node())
    }

    fn binds(&self, job: &Job) -> bool {
        if self.replaced == Some(&job.id) {
            return false;
        }
        if self.allocation.is_some() && job.allocation != self.allocation {
            return false;
        }
        match (job.keeper, self.report_age_s) {
            (Keeper::StoreAfterNode(taken_s_ago), Some(report_age_s)) => {
                taken_s_ago <= report_age_s + self.view_age_s + 1
            }
            _ => true,
        }
    }

    fn modelled(&self) -> Figures {
        let jobs: Vec<_> = self.jobs.iter().filter(|job| self.binds(job)).collect();
        let mut figures = Figures::default();
        for job in &jobs {
            figures.cores += job.cores;
            figures.bytes += job.bytes;
            figures.gpus.extend(job.uuids());
            figures.is_pending |= job.stage == Stage::Pending && job.age_s < 10;
        }

        let mut taken_cores = self.busy_cores.max(figures.cores);
        let mut taken_bytes = self.used_bytes.max(figures.bytes);
        for first in jobs.iter().filter(|job| job.is_young()) {
            let mut cores = first.cores_before;
            let mut bytes = first.bytes_before;
            for later in &jobs {
                if later.is_young() && later.age_s <= first.age_s {
                    cores += later.cores;
                    bytes += later.bytes;
                }
            }
            taken_cores = taken_cores.max(cores);
            taken_bytes = taken_bytes.max(bytes);
        }
        figures.free_cores = CORES.saturating_sub(taken_cores);
        figures.free_bytes = BYTES.saturating_sub(taken_bytes);
        figures
    }

    fn with_keeper_of_both(&self, keeper: Keeper) -> Self {
        let mut world = self.clone();
        for job in &mut world.jobs {
            if job.keeper == Keeper::Both {
                job.keeper = keeper;
            }
        }
        world
    }
}

impl Figures {
    fn of(node: &Node) -> Self {
        let no_claim = Claimed::default();
        let claimed = node.claimed.as_deref().unwrap_or(&no_claim);
        let gpus = claimed.gpus.iter().flat_map(|uuids| uuids.iter());
        Self {
            cores: claimed.cores.unwrap_or(0),
            bytes: claimed.bytes.unwrap_or(0),
            gpus: gpus.map(str::to_owned).collect(),
            free_cores: node.free_cores().unwrap() as u32,
            free_bytes: node.free_bytes().unwrap(),
            is_pending: claimed.pending == Some(true),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        cases: 500,
        ..Default::default()
    })]

    #[test]
    fn the_count_is_that_of_the_model(world in any_world()) {
        prop_assert_eq!(world.counted(), world.modelled());
    }

    #[test]
    fn a_claim_in_both_counts_as_it_does_in_either(world in any_world()) {
        prop_assert_eq!(world.with_keeper_of_both(Keeper::Node).counted(), world.counted());
        prop_assert_eq!(world.with_keeper_of_both(Keeper::Store).counted(), world.counted());
    }

    #[test]
    fn the_order_of_the_claims_does_not_matter(world in any_world(), seed: u64) {
        let mut shuffled = world.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled.jobs);
        prop_assert_eq!(shuffled.counted_node().claimed, world.counted_node().claimed);
    }

    #[test]
    fn a_further_claim_frees_nothing(mut world in any_world(), further in any_job()) {
        let before = world.counted();
        world.jobs.push(further);
        let after = world.counted();
        prop_assert!(after.free_cores <= before.free_cores);
        prop_assert!(after.free_bytes <= before.free_bytes);
        prop_assert!(after.gpus.is_superset(&before.gpus));
    }

    #[test]
    fn a_claim_on_the_node_under_a_stored_claims_id_frees_nothing(
        mut world in any_world(),
        mut imitation in any_job(),
    ) {
        world.jobs.retain(|job| job.keeper == Keeper::Store);
        let before = world.counted();
        imitation.id = "job1".into();
        imitation.keeper = Keeper::Node;
        world.jobs.push(imitation);
        let after = world.counted();
        prop_assert!(after.free_cores <= before.free_cores);
        prop_assert!(after.free_bytes <= before.free_bytes);
        prop_assert!(after.gpus.is_superset(&before.gpus));
    }

    #[test]
    fn what_is_free_is_neither_claimed_nor_in_use(world in any_world()) {
        let counted = world.counted();
        let taken_cores = counted.cores.max(world.busy_cores);
        let taken_bytes = counted.bytes.max(world.used_bytes);
        prop_assert!(counted.free_cores <= CORES.saturating_sub(taken_cores));
        prop_assert!(counted.free_bytes <= BYTES.saturating_sub(taken_bytes));
    }

    #[test]
    fn an_older_view_frees_nothing(mut world in any_world()) {
        let fresh = world.counted();
        world.view_age_s += 3;
        prop_assert!(world.counted().cores >= fresh.cores);
        prop_assert!(world.counted().gpus.is_superset(&fresh.gpus));
    }

    #[test]
    fn a_services_count_survives_being_counted_again(mut world in any_world()) {
        world.allocation = None;
        world.replaced = None;
        let mut node = world.counted_node();
        let first = Figures::of(&node);

        let stored = Vec::from_iter(counted_elsewhere(&node));
        node.claimed = count(&node, &stored, Viewpoint::default()).map(Arc::new);
        let second = Figures::of(&node);
        prop_assert_eq!(second.cores, first.cores);
        prop_assert_eq!(second.bytes, first.bytes);
        prop_assert_eq!(second.gpus, first.gpus);
    }

    #[test]
    fn a_map_takes_exactly_what_the_claims_leave(world in any_world(), gpus in 0..3_u32) {
        let model = world.modelled();
        let free_gpus = GPUS - model.gpus.len() as u32;
        let room_by_gpus = free_gpus.checked_div(gpus).unwrap_or(u32::MAX);
        let room = model.free_cores.min(model.free_bytes as u32).min(room_by_gpus);

        let request = Request::range(1..=CORES).memory(Bytes(1)).gpus(gpus);
        match map(&Cluster::new([world.counted_node()]), &request) {
            Ok(placement) => {
                let given = &placement.nodes[0];
                prop_assert_eq!(given.slots, room);
                prop_assert!(given.gpus.iter().all(|uuid| !model.gpus.contains(uuid)));

                let ceiling = given.claim_ceiling(&request);
                prop_assert_eq!(ceiling.cores, Some(model.cores + model.free_cores));
                prop_assert_eq!(ceiling.bytes, Some(model.bytes + model.free_bytes));
            }
            Err(no_fit) => {
                prop_assert_eq!(room, 0);
                prop_assert_eq!(no_fit.is_contended(), model.is_pending);
            }
        }
    }
}
