//! Many jobs race for a few nodes. Each maps, publishes, judges and withdraws as `run` does, and a
//! seed decides whose step comes next.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use rollcall_claims::count::{Viewpoint, count};
use rollcall_claims::on_node::{Bid, Ceiling, FoundClaim, Judgement, Terms, judge};
use rollcall_mapper::{Assignment, Request, map};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;

const SEEDS: u64 = 300;
const JOBS: usize = 10;
const NODES: usize = 3;
/// Each node has this many cores, bytes and GPUs, and one more core that other work keeps busy.
const SIZE: u32 = 4;
/// A race takes some hundred steps, so one that takes this many has a livelock.
const MAX_STEPS: usize = 20_000;

/// How far a job has come on one node.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Progress {
    Unpublished,
    Published,
    Won,
    Started,
}

struct Part {
    node: usize,
    bid: Bid,
    progress: Progress,
}

struct Job {
    /// The job's place in the order of asking, which is also its user's id.
    ticket: u32,
    request: Request,
    parts: Vec<Part>,
    attempts: u32,
    is_withdrawing: bool,
    has_run: bool,
}

struct Race {
    idle: Cluster,
    jobs: Vec<Job>,
    rng: Rng,
    tally: Tally,
}

/// How often each outcome of a contest has occurred.
#[derive(Default)]
struct Tally {
    waits: u32,
    losses: u32,
}

fn idle_cluster() -> Cluster {
    let mut nodes = String::new();
    for node in 0..NODES {
        let gpus: String = (0..SIZE)
            .map(|gpu| format!("<gpu uuid='GPU-{node}-{gpu}' processes='0'/>"))
            .collect();
        let cores = SIZE + 1;
        nodes += &format!(
            "<node name='n{node}' place='{node}' state='up'>
               <capability><cpu cores='{cores}'/><memory total_bytes='{SIZE}'/>{gpus}</capability>
               <availability>
                 <cpu free_cores='{SIZE}'/><memory available_bytes='{SIZE}'/>{gpus}
               </availability>
             </node>"
        );
    }
    Cluster::from_xml(format!("<cluster>{nodes}</cluster>").as_bytes()).unwrap()
}

impl Job {
    fn new(ticket: u32, rng: &mut Rng) -> Self {
        let per_node = rng.u32(1..=2);
        let request = Request::new(per_node * rng.u32(1..=NODES as u32))
            .per_node(per_node)
            .cores(rng.u32(1..=2))
            .memory(Bytes(rng.u64(0..=2)))
            .gpus(rng.u32(0..=2))
            .seed(rng.u64(..));
        Self {
            ticket,
            request,
            parts: Vec::new(),
            attempts: 0,
            is_withdrawing: false,
            has_run: false,
        }
    }

    fn part(&self, given: &Assignment, cores_per_rank: u32, bytes_per_rank: u64) -> Part {
        let ceiling = given.claim_ceiling(&self.request);
        let terms = Terms {
            id: format!("job{}try{}", self.ticket, self.attempts),
            cores: given.slots * cores_per_rank,
            // Equal core ids would decide most contests, and leave the ceilings untested.
            core_ids: given.core_ids[..(self.ticket % 2) as usize].to_vec(),
            bytes: u64::from(given.slots) * bytes_per_rank,
            gpus: given.gpus.clone(),
            used_cores: 1.0,
            ..Terms::default()
        };
        let bid = Bid {
            terms,
            ceiling: Ceiling {
                cores: ceiling.cores,
                bytes: ceiling.bytes,
            },
            ticket: self.ticket.into(),
            replaces: None,
        };
        Part {
            node: given.node.place.unwrap() as usize,
            bid,
            progress: Progress::Unpublished,
        }
    }

    fn parts_at(&self, progress: &[Progress]) -> Vec<usize> {
        let indices = 0..self.parts.len();
        indices
            .filter(|index| progress.contains(&self.parts[*index].progress))
            .collect()
    }
}

impl Race {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tickets = 0..JOBS as u32;
        Self {
            idle: idle_cluster(),
            jobs: tickets.map(|ticket| Job::new(ticket, &mut rng)).collect(),
            rng,
            tally: Tally::default(),
        }
    }

    fn claims_on(&self, node: usize) -> Vec<FoundClaim> {
        let mut claims = Vec::new();
        for job in &self.jobs {
            for part in &job.parts {
                if part.node == node && part.progress != Progress::Unpublished {
                    let is_pending = part.progress != Progress::Started;
                    claims.push(FoundClaim {
                        terms: part.bid.terms.clone(),
                        uid: Some(job.ticket),
                        age_s: 0.0,
                        pending_ticket: is_pending.then_some(part.bid.ticket),
                        is_undecided: part.progress == Progress::Published,
                    });
                }
            }
        }
        claims
    }

    fn decided_claims_on(&self, node: usize) -> Vec<FoundClaim> {
        let mut claims = self.claims_on(node);
        claims.retain(|claim| !claim.is_undecided);
        claims
    }

    fn survey(&self) -> Cluster {
        let mut cluster = self.idle.clone();
        for (index, node) in cluster.nodes.iter_mut().enumerate() {
            let claims = self.decided_claims_on(index);
            let report = Arc::make_mut(node.availability.as_mut().unwrap());
            report.claims = claims.iter().map(FoundClaim::report).collect();
            node.claimed = count(node, &[], Viewpoint::default()).map(Arc::new);
        }
        cluster
    }

    /// Lets some job that has yet to finish take a step. Returns false if all have finished.
    fn advance(&mut self) -> bool {
        let mut unfinished: Vec<_> = (0..JOBS).collect();
        unfinished.retain(|job| !self.jobs[*job].has_run || !self.jobs[*job].parts.is_empty());
        if unfinished.is_empty() {
            return false;
        }
        self.rng.shuffle(&mut unfinished);
        let has_stepped = unfinished.into_iter().any(|job| self.step(job));
        assert!(has_stepped, "every job waits for another");
        true
    }

    /// Takes one step of a job on one of its nodes. Returns false if the job can only wait.
    fn step(&mut self, index: usize) -> bool {
        if self.jobs[index].parts.is_empty() {
            return self.place(index);
        }
        let job = &mut self.jobs[index];
        if job.is_withdrawing {
            job.parts.swap_remove(self.rng.usize(..job.parts.len()));
            return true;
        }

        let mut open = job.parts_at(&[Progress::Unpublished, Progress::Published]);
        if !open.is_empty() {
            self.rng.shuffle(&mut open);
            return open.into_iter().any(|part| self.bid(index, part));
        }
        match self.rng.choice(job.parts_at(&[Progress::Won])) {
            Some(part) => job.parts[part].progress = Progress::Started,
            None => {
                job.has_run = true;
                job.is_withdrawing = true;
            }
        }
        true
    }

    fn place(&mut self, index: usize) -> bool {
        let Ok(placement) = map(&self.survey(), &self.jobs[index].request) else {
            return false;
        };
        let job = &mut self.jobs[index];
        job.attempts += 1;
        job.is_withdrawing = false;
        let bytes_per_rank = placement.bytes_per_rank.unwrap_or(0);
        for given in &placement.nodes {
            let part = job.part(given, placement.cores_per_rank, bytes_per_rank);
            job.parts.push(part);
        }
        true
    }

    /// Publishes a part, or else reads its node's claims and judges. Returns false if it must wait.
    fn bid(&mut self, index: usize, part_index: usize) -> bool {
        let node = self.jobs[index].parts[part_index].node;
        let claims = self.claims_on(node);
        let job = &mut self.jobs[index];
        let part = &mut job.parts[part_index];
        if part.progress == Progress::Unpublished {
            part.progress = Progress::Published;
            return true;
        }
        match judge(&part.bid, job.ticket, &claims) {
            Judgement::Won => {
                part.progress = Progress::Won;
                assert_nothing_is_granted_twice(&self.decided_claims_on(node));
            }
            Judgement::Wait => {
                self.tally.waits += 1;
                return false;
            }
            Judgement::Lost => {
                assert_loss_is_not_to_younger_bidders(&part.bid, &claims);
                self.tally.losses += 1;
                job.is_withdrawing = true;
            }
        }
        true
    }
}

fn assert_nothing_is_granted_twice(granted: &[FoundClaim]) {
    let terms: Vec<_> = granted.iter().map(|claim| &claim.terms).collect();
    assert!(
        fit_within(&terms, Some(SIZE), Some(SIZE.into())),
        "{terms:?}"
    );
}

/// So the oldest bidder loses only to a job that has started, and there are only so many of those.
fn assert_loss_is_not_to_younger_bidders(bid: &Bid, claims: &[FoundClaim]) {
    let mut own_and_earlier = claims.to_vec();
    own_and_earlier.retain(|claim| {
        claim
            .pending_ticket
            .is_none_or(|ticket| ticket <= bid.ticket)
    });
    let terms: Vec<_> = own_and_earlier.iter().map(|claim| &claim.terms).collect();
    assert!(
        !fit_within(&terms, bid.ceiling.cores, bid.ceiling.bytes),
        "{bid:?}"
    );
}

fn fit_within(claims: &[&Terms], most_cores: Option<u32>, most_bytes: Option<u64>) -> bool {
    let mut cores = 0;
    let mut bytes = 0;
    let mut core_ids = BTreeSet::new();
    let mut gpus = BTreeSet::new();
    for terms in claims {
        cores += terms.cores;
        bytes += terms.bytes;
        let has_own_cores = terms.core_ids.iter().all(|id| core_ids.insert(id));
        let has_own_gpus = terms.gpus.iter().all(|uuid| gpus.insert(uuid));
        if !has_own_cores || !has_own_gpus {
            return false;
        }
    }
    most_cores.is_none_or(|most| cores <= most) && most_bytes.is_none_or(|most| bytes <= most)
}

#[test]
fn nothing_is_granted_twice_and_every_job_gets_through() {
    let mut all = Tally::default();
    for seed in 0..SEEDS {
        // A test's output shows only if it fails, and the last line then has the seed.
        println!("seed {seed}");
        let mut race = Race::new(seed);
        let has_ended = (0..MAX_STEPS).any(|_| !race.advance());
        assert!(has_ended, "the jobs keep losing to each other");
        all.waits += race.tally.waits;
        all.losses += race.tally.losses;
    }
    assert!(all.waits > 1000 && all.losses > 1000, "too few jobs met");
}

#[test]
fn of_jobs_that_all_bid_at_once_the_oldest_gets_through_at_its_first_try() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut race = Race::new(seed);
        for job in 0..JOBS {
            assert!(race.place(job));
        }
        for part in race.jobs.iter_mut().flat_map(|job| &mut job.parts) {
            part.progress = Progress::Published;
        }
        let has_run = (0..MAX_STEPS).any(|_| !race.advance() || race.jobs[0].has_run);
        assert!(has_run);
        assert_eq!(race.jobs[0].attempts, 1);
    }
}
