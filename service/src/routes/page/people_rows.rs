//! Who holds or uses what of a node, since when and until when.

use rollcall_client::engine::HeldClaim;
use rollcall_client::overview::{Word, is_at_work};
use rollcall_schemas::model::{GpuCapability, GpuHolder, Node, Process, SlurmJob};
use serde::Serialize;

use super::paging::{Row, SortKey};
use super::survey::SurveyedNode;

/// In what way someone has a part of a node.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(into = "&str")]
pub(super) enum Kind {
    /// A claim for a time, as `map --claim` makes it.
    Claim,
    /// The claim of a job that runs.
    Job,
    Slurm,
    Drain,
    #[default]
    Process,
}

impl From<Kind> for &str {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Claim => "claim",
            Kind::Job => "job",
            Kind::Slurm => "slurm",
            Kind::Drain => "drain",
            Kind::Process => "process",
        }
    }
}

/// One claim, job, drain or process on one node.
#[derive(Clone, Default, Serialize)]
pub(super) struct Occupant<'a> {
    kind: Kind,
    /// The id of the claim, of Slurm's job or of the process.
    id: Option<String>,
    /// This and `what` are `None` if the viewer is not told.
    who: Option<&'a str>,
    what: Option<&'a str>,
    cores: Option<f64>,
    bytes: Option<u64>,
    cards: Vec<CardPart<'a>>,
    age_s: Option<f64>,
    /// The time until it ends, if it has a fixed end.
    left_s: Option<f64>,
}

/// A card that an occupant has, or a part of its memory.
#[derive(Clone, Serialize)]
struct CardPart<'a> {
    #[serde(skip)]
    uuid: Option<&'a str>,
    index: Option<u32>,
    model: Option<&'a str>,
    /// `None` if the whole card is claimed.
    bytes: Option<u64>,
}

impl<'a> CardPart<'a> {
    fn of(card: &'a GpuCapability, bytes: Option<u64>) -> Self {
        Self {
            uuid: card.uuid.as_deref(),
            index: card.index,
            model: card.model.as_deref(),
            bytes,
        }
    }
}

impl<'a> Occupant<'a> {
    /// All that have a part of a node: drains, then claims and jobs, and then processes.
    pub(super) fn all_of(entry: SurveyedNode<'a>) -> Vec<Self> {
        let node = entry.node;
        let mut all = Self::drains_of(entry);
        for claim in &entry.holders.claims {
            all.push(Self::of_claim(node, claim));
        }
        if let Some(slurm) = &node.slurm {
            let answer_age_s = slurm.asked_unix_s.map_or(0.0, |at| entry.age_s(at));
            let jobs = slurm.jobs.iter();
            all.extend(jobs.map(|job| Self::of_slurm_job(job, answer_age_s)));
        }
        all.extend(Self::processes_of(node));
        all
    }

    pub(super) fn drains_of(entry: SurveyedNode<'a>) -> Vec<Self> {
        let drain = |who, what, age_s| Self {
            kind: Kind::Drain,
            who,
            what,
            age_s,
            ..Self::default()
        };
        let mut drains = Vec::new();
        for stored in &entry.holders.drains {
            drains.push(drain(
                Some(&*stored.user),
                Some(&*stored.reason),
                stored.age_s,
            ));
        }
        let status = entry.node.status.as_deref();
        if let Some(own) = status.and_then(|status| status.drain.as_ref()) {
            drains.push(drain(Some("the node's owner"), own.reason.as_deref(), None));
        }
        if let Some(slurm) = entry
            .node
            .slurm
            .as_deref()
            .filter(|slurm| slurm.is("drain"))
        {
            let who = slurm.reason_user.as_deref().unwrap_or("Slurm");
            drains.push(drain(Some(who), slurm.reason.as_deref(), None));
        }
        drains
    }

    pub(super) fn of_claim(node: &'a Node, claim: &'a HeldClaim) -> Self {
        let holding = &claim.holding;
        let mut cards = Vec::new();
        for uuid in &holding.gpus {
            let share = holding.gpu_shares.iter().find(|share| share.uuid == *uuid);
            let mut known = node.capability.iter().flat_map(|all| &all.gpus);
            let card = known.find(|card| card.uuid.as_ref() == Some(uuid));
            cards.push(CardPart {
                uuid: Some(uuid),
                index: card.and_then(|card| card.index),
                model: card.and_then(|card| card.model.as_deref()),
                bytes: share.map(|share| share.bytes),
            });
        }
        Self {
            kind: if claim.is_job { Kind::Job } else { Kind::Claim },
            id: Some(holding.id.clone()),
            who: claim.user.as_deref(),
            what: claim.name.as_deref(),
            cores: Some(holding.cores.into()),
            bytes: Some(holding.bytes),
            cards,
            age_s: Some(holding.age_s),
            left_s: claim.left_s,
        }
    }

    pub(super) fn of_card_holder(card: &'a GpuCapability, holder: &'a GpuHolder) -> Self {
        Self {
            id: holder.pid.map(|pid| pid.to_string()),
            who: holder.user.as_deref(),
            what: holder.name.as_deref(),
            cards: vec![CardPart::of(card, holder.memory_bytes)],
            age_s: holder.age_s,
            ..Self::default()
        }
    }

    /// Slurm's answer, which has the job, is `answer_age_s` old.
    fn of_slurm_job(job: &'a SlurmJob, answer_age_s: f64) -> Self {
        let is_running = job.suspended != Some(true);
        let left_s = job.left_s.filter(|_| is_running);
        Self {
            kind: Kind::Slurm,
            id: Some(job.id.clone()),
            who: job.user.as_deref(),
            what: job.name.as_deref(),
            age_s: job
                .run_s
                .filter(|_| is_running)
                .map(|run_s| run_s as f64 + answer_age_s),
            left_s: left_s.map(|left_s| (left_s as f64 - answer_age_s).max(0.0)),
            ..Self::default()
        }
    }

    fn of_process(process: &'a Process) -> Self {
        Self {
            id: process.pid.map(|pid| pid.to_string()),
            who: process.user.as_deref(),
            what: process.name.as_deref(),
            age_s: process.run_s.map(|run_s| run_s as f64),
            ..Self::default()
        }
    }

    /// The processes that hold a card or are at work, each once.
    fn processes_of(node: &'a Node) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for gpu in node.gpu_uses() {
            for holder in gpu.state.iter().flat_map(|state| &state.holders) {
                let new = Self::of_card_holder(gpu.card, holder);
                match all.iter_mut().find(|known| known.is_same_process(&new)) {
                    Some(known) => known.cards.extend(new.cards),
                    None => all.push(new),
                }
            }
        }

        let holder_count = all.len();
        let processes = node.pids.iter().flat_map(|pids| &pids.processes);
        for process in processes.filter(|process| is_at_work(process)) {
            let new = Self::of_process(process);
            let mut holders = all[..holder_count].iter();
            let known = holders.position(|holder| holder.is_same_process(&new));
            let index = known.unwrap_or(all.len());
            if known.is_none() {
                all.push(new);
            }
            all[index].cores = process.cpu;
            all[index].bytes = process.rss_bytes;
        }
        all
    }

    fn is_same_process(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
    }

    /// Leaves out all of the occupant's cards but one.
    pub(super) fn on_card(mut self, card: &GpuCapability) -> Self {
        self.cards.retain(|part| part.uuid == card.uuid.as_deref());
        self
    }
}

/// A row of the table of people.
#[derive(Clone, Serialize)]
pub(super) struct PeopleRow<'a> {
    #[serde(skip)]
    entry: SurveyedNode<'a>,
    node: &'a str,
    #[serde(flatten)]
    occupant: Occupant<'a>,
}

impl<'a> PeopleRow<'a> {
    pub(super) fn all_of(entry: SurveyedNode<'a>) -> impl Iterator<Item = Self> {
        let occupants = Occupant::all_of(entry).into_iter();
        occupants.map(move |occupant| Self {
            entry,
            node: entry.label,
            occupant,
        })
    }
}

impl Row for PeopleRow<'_> {
    type Shown = Self;

    const COLUMNS: &'static [&'static str] = &["who", "what", "node", "holds", "since", "until"];

    fn has(&self, word: &Word) -> bool {
        let occupant = &self.occupant;
        let node = self.entry.node;
        let models = occupant.cards.iter().map(|card| card.model);
        word.classifies(node).unwrap_or_else(|| {
            word.is_in([occupant.who, occupant.what, Some(occupant.kind.into())])
                || occupant.id.as_deref() == Some(word.as_str())
                || word.is_in(models)
                || word.names(node)
        })
    }

    fn sort_key(&self, column: &str) -> Option<SortKey<'_>> {
        /// A card weighs more than any number of cores.
        const CORES_PER_CARD: f64 = 1e6;

        let occupant = &self.occupant;
        let cards = occupant.cards.len() as f64;
        match column {
            "who" => occupant.who.map(SortKey::Text),
            "what" => occupant.what.map(SortKey::Text),
            "node" => Some(SortKey::Text(self.node)),
            "holds" => Some(SortKey::Number(
                cards * CORES_PER_CARD + occupant.cores.unwrap_or(0.0),
            )),
            "since" => occupant.age_s.map(|age_s| SortKey::Number(-age_s)),
            "until" => occupant.left_s.map(SortKey::Number),
            _ => None,
        }
    }

    fn show(&self) -> Self {
        self.clone()
    }
}

/// Whether a word is in the user or the name of a claim, a job, a drain or a card's process on a node.
pub(super) fn has_occupant(entry: SurveyedNode<'_>, word: &Word) -> bool {
    let node = entry.node;
    let claims = entry.holders.claims.iter();
    let claims = claims.flat_map(|claim| [&claim.user, &claim.name]);
    let jobs = node.slurm.iter().flat_map(|slurm| &slurm.jobs);
    let jobs = jobs.flat_map(|job| [&job.user, &job.name]);
    let cards = node.availability.iter().flat_map(|all| &all.gpus);
    let processes = cards.flat_map(|card| &card.holders);
    let processes = processes.flat_map(|holder| [&holder.user, &holder.name]);
    let drainers = entry.holders.drains.iter().map(|drain| Some(&*drain.user));
    word.is_in(claims.chain(jobs).chain(processes).map(Option::as_deref)) || word.is_in(drainers)
}
