//! The choice of GPUs in made-up labs of mixed machines, checked by a search of all choices.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_mapper::{Bound, Placement, Request, map};
use rollcall_schemas::model::Cluster;

/// Each model's name, its GiB, and its usual GFLOP/s and GB/s. Two are nearly equal.
const MODELS: [(&str, u64, f64, f64); 5] = [
    ("Old", 11, 11_000.0, 400.0),
    ("Gamer", 24, 80_000.0, 900.0),
    ("Gamer II", 24, 77_000.0, 890.0),
    ("Wide", 48, 37_000.0, 600.0),
    ("Big", 80, 19_000.0, 1800.0),
];

#[derive(Debug, Clone)]
struct Card {
    model: usize,
    /// Its speed in percent of the model's usual one, if it is measured.
    percent: Option<u32>,
    numa_node: u32,
    is_busy: bool,
}

#[derive(Debug, Clone)]
struct Machine {
    free_cores: u32,
    cards: Vec<Card>,
}

#[derive(Debug, Clone)]
struct Job {
    ranks: u32,
    gpus_per_rank: u32,
    bound: Option<Bound>,
    same_model: bool,
    only_gamers: bool,
}

/// The cards that a job gets, each by the index of its machine and its own.
type Choice = BTreeSet<(usize, usize)>;

fn any_machine(measured: f64) -> impl Strategy<Value = Machine> {
    let percent = prop::option::weighted(measured, prop::sample::select(vec![70, 97, 100, 103]));
    let card = (
        0..MODELS.len(),
        percent,
        0..2_u32,
        prop::bool::weighted(0.2),
    );
    let card = card.prop_map(|(model, percent, numa_node, is_busy)| Card {
        model,
        percent,
        numa_node,
        is_busy,
    });
    // Most machines have cards of one or two models.
    let cards = (prop::collection::vec(card, 1..=4), 1..=3_usize).prop_map(|(mut cards, kinds)| {
        for index in kinds..cards.len() {
            cards[index].model = cards[index % kinds].model;
        }
        cards
    });
    (0..5_u32, cards).prop_map(|(free_cores, cards)| Machine { free_cores, cards })
}

fn any_lab() -> impl Strategy<Value = Vec<Machine>> {
    let measured = prop::sample::select(vec![0.001, 0.3, 0.7, 0.999]);
    measured.prop_flat_map(|measured| prop::collection::vec(any_machine(measured), 1..=3))
}

prop_compose! {
    fn any_job()(
        ranks in 1..4_u32,
        gpus_per_rank in prop::sample::select(vec![1, 1, 2]),
        bound in prop::sample::select(vec![None, None, Some(Bound::Compute), Some(Bound::Memory)]),
        same_model in prop::bool::weighted(0.25),
        only_gamers in prop::bool::weighted(0.15),
    ) -> Job {
        Job { ranks, gpus_per_rank, bound, same_model, only_gamers }
    }
}

fn cluster(lab: &[Machine]) -> Cluster {
    let mut xml = String::from("<cluster>");
    for (number, machine) in lab.iter().enumerate() {
        let mut gpus = String::new();
        for (index, card) in machine.cards.iter().enumerate() {
            let (model, gib, flops, triad) = MODELS[card.model];
            let bytes = gib << 30;
            let numa_node = card.numa_node;
            let processes = u8::from(card.is_busy);
            gpus += &format!(
                "<gpu uuid='{number}-{index}' model='{model}' memory_bytes='{bytes}'
                      numa_node='{numa_node}' processes='{processes}'>"
            );
            for (name, usual) in [("flops", flops), ("triad", triad)] {
                if let Some(percent) = card.percent {
                    let value = usual * f64::from(percent) / 100.0;
                    gpus += &format!("<benchmark name='{name}' value='{value}'/>");
                }
            }
            gpus += "</gpu>";
        }
        let free_cores = machine.free_cores;
        xml += &format!(
            "<node name='n{number}' state='up'>
               <capability><cpu cores='8'/>{gpus}</capability>
               <availability><cpu free_cores='{free_cores}'/>{gpus}</availability>
             </node>"
        );
    }
    Cluster::from_xml((xml + "</cluster>").as_bytes()).unwrap()
}

fn request(job: &Job, seed: u64) -> Request {
    let mut request = Request::new(job.ranks).gpus(job.gpus_per_rank).seed(seed);
    if let Some(bound) = job.bound {
        request = request.bound(bound);
    }
    if job.only_gamers {
        request = request.gpu_model("gAMER");
    }
    request.same_gpu_model(job.same_model)
}

/// A card's place in the order of the manual: by its speed, or else below a speed by its memory.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
struct Standing {
    speed: f64,
    gib_if_unknown: f64,
}

impl Standing {
    fn is_as_good_as(self, other: Self) -> bool {
        let is_known = other.gib_if_unknown.is_infinite();
        self >= other || is_known && self.speed >= 0.9 * other.speed
    }
}

struct Search<'a> {
    lab: &'a [Machine],
    job: &'a Job,
}

impl Search<'_> {
    fn speed(&self, model: usize, percent: u32) -> f64 {
        let (_, _, flops, triad) = MODELS[model];
        let usual = match self.job.bound {
            Some(Bound::Compute) => flops,
            Some(_) => triad,
            None => (flops * triad).sqrt(),
        };
        usual * f64::from(percent) / 100.0
    }

    fn speed_of_model(&self, model: usize) -> Option<f64> {
        let cards = self.lab.iter().flat_map(|machine| &machine.cards);
        let of_model = cards.filter(|card| card.model == model);
        let mut percents: Vec<u32> = of_model.filter_map(|card| card.percent).collect();
        percents.sort_unstable();
        Some(self.speed(model, *percents.get(percents.len() / 2)?))
    }

    fn standing(&self, card: &Card) -> Standing {
        let own = card.percent.map(|percent| self.speed(card.model, percent));
        if let Some(speed) = own.or(self.speed_of_model(card.model)) {
            let gib_if_unknown = f64::INFINITY;
            return Standing {
                speed,
                gib_if_unknown,
            };
        }
        let gib = MODELS[card.model].1;
        let as_large = (0..MODELS.len()).filter(|model| MODELS[*model].1 >= gib);
        let speeds = as_large.filter_map(|model| self.speed_of_model(model));
        Standing {
            speed: 0.81 * speeds.fold(f64::INFINITY, f64::min),
            gib_if_unknown: gib as f64,
        }
    }

    fn cards<'a>(&'a self, choice: &'a Choice) -> impl Iterator<Item = &'a Card> {
        choice
            .iter()
            .map(|&(machine, card)| &self.lab[machine].cards[card])
    }

    fn worst(&self, choice: &Choice) -> Standing {
        let standings = self.cards(choice).map(|card| self.standing(card));
        standings.min_by(|a, b| a.partial_cmp(b).unwrap()).unwrap()
    }

    fn has_one_model(&self, choice: &Choice) -> bool {
        self.cards(choice)
            .map(|card| card.model)
            .collect::<BTreeSet<_>>()
            .len()
            == 1
    }

    fn is_valid(&self, choice: &Choice) -> bool {
        let Job {
            ranks,
            gpus_per_rank,
            ..
        } = *self.job;
        let mut counts = BTreeMap::<usize, u32>::new();
        for (machine, _) in choice {
            *counts.entry(*machine).or_default() += 1;
        }
        let fits = |(&machine, &count): (&usize, &u32)| {
            count % gpus_per_rank == 0 && count / gpus_per_rank <= self.lab[machine].free_cores
        };
        let is_allowed =
            |card: &Card| !self.job.only_gamers || MODELS[card.model].0.contains("Gamer");
        choice.len() as u32 == ranks * gpus_per_rank
            && counts.iter().all(fits)
            && self
                .cards(choice)
                .all(|card| !card.is_busy && is_allowed(card))
            && (!self.job.same_model || self.has_one_model(choice))
    }

    fn all_choices(&self) -> Vec<Choice> {
        let mut all_cards = Vec::new();
        for (number, machine) in self.lab.iter().enumerate() {
            all_cards.extend((0..machine.cards.len()).map(|index| (number, index)));
        }
        let mut choices = Vec::new();
        for mask in 1..1_u32 << all_cards.len() {
            if mask.count_ones() == self.job.ranks * self.job.gpus_per_rank {
                let chosen = (0..all_cards.len()).filter(|bit| mask >> bit & 1 == 1);
                choices.push(chosen.map(|bit| all_cards[bit]).collect());
            }
        }
        choices.retain(|choice| self.is_valid(choice));
        choices
    }

    /// What speaks against a choice among equals, with the weightiest first: several models, the
    /// number of machines, and for a job on one machine, several NUMA nodes.
    fn drawbacks(&self, choice: &Choice) -> (bool, usize, bool) {
        let machines: BTreeSet<_> = choice.iter().map(|(machine, _)| machine).collect();
        let numa_nodes: BTreeSet<_> = self.cards(choice).map(|card| card.numa_node).collect();
        let spans_numa_nodes = machines.len() == 1 && numa_nodes.len() > 1;
        (
            !self.has_one_model(choice),
            machines.len(),
            spans_numa_nodes,
        )
    }
}

fn choice_in(placement: &Placement) -> Choice {
    let uuids = placement.nodes.iter().flat_map(|node| &node.gpus);
    let numbers = uuids.map(|uuid| uuid.split_once('-').unwrap());
    numbers
        .map(|(machine, card)| (machine.parse().unwrap(), card.parse().unwrap()))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_choice_of_cards_is_better(lab in any_lab(), job in any_job(), seed: u64) {
        let search = Search { lab: &lab, job: &job };
        let choices = search.all_choices();
        let Ok(placement) = map(&cluster(&lab), &request(&job, seed)) else {
            prop_assert!(choices.is_empty());
            return Ok(());
        };
        let chosen = choice_in(&placement);
        prop_assert!(search.is_valid(&chosen));
        let listed = placement.nodes.len() + placement.spare.len() + placement.rejected.len();
        prop_assert_eq!(listed, lab.len());

        let standings = choices.iter().map(|choice| search.worst(choice));
        let best = standings.max_by(|a, b| a.partial_cmp(b).unwrap()).unwrap();
        let is_equal = |choice: &Choice| {
            search.cards(choice).all(|card| search.standing(card).is_as_good_as(best))
        };
        prop_assert!(is_equal(&chosen), "{chosen:?} is below {best:?}");
        let equals = choices.iter().filter(|choice| is_equal(choice));
        let least = equals.map(|choice| search.drawbacks(choice)).min();
        prop_assert_eq!(Some(search.drawbacks(&chosen)), least, "{:?}", chosen);
    }
}
