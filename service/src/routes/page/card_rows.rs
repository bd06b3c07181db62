//! The table with a row for each GPU.

use rollcall_client::engine::HeldClaim;
use rollcall_client::overview::{CardState, Word, why_cards_are_unlisted};
use rollcall_schemas::model::{GpuClaim, GpuHolder, GpuUse};
use serde::Serialize;

use super::paging::{Row, SortKey};
use super::people_rows::Occupant;
use super::survey::SurveyedNode;

/// One card, or all the cards that a node has failed to list.
pub(super) struct CardRow<'a> {
    entry: SurveyedNode<'a>,
    gpu: Option<GpuUse<'a>>,
    state: CardState,
}

#[derive(Serialize)]
pub(super) struct ShownCard<'a> {
    node: &'a str,
    is_suspect: bool,
    state: &'static str,
    /// Why the card is in its state, and what is wrong with it.
    remarks: Vec<String>,
    uuid: Option<&'a str>,
    index: Option<u32>,
    model: Option<&'a str>,
    memory_bytes: Option<u64>,
    free_bytes: Option<u64>,
    busy: Option<f64>,
    celsius: Option<f64>,
    flops: Option<f64>,
    triad: Option<f64>,
    claims: Vec<Occupant<'a>>,
    processes: Vec<Occupant<'a>>,
    /// How many more processes the card has.
    unlisted_processes: usize,
}

impl<'a> CardRow<'a> {
    pub(super) fn all_of(entry: SurveyedNode<'a>) -> impl Iterator<Item = Self> {
        let listed = entry.node.gpu_uses().map(move |gpu| Self {
            entry,
            gpu: Some(gpu),
            state: CardState::of(entry.node, gpu),
        });
        let unlisted = why_cards_are_unlisted(entry.node).map(|_| Self {
            entry,
            gpu: None,
            state: CardState::Unknown,
        });
        listed.chain(unlisted)
    }

    fn model(&self) -> Option<&'a str> {
        self.gpu?.card.model.as_deref()
    }

    fn speed(&self, benchmark: &str) -> Option<f64> {
        self.gpu?.card.benchmark(benchmark)
    }

    /// The card, unless its last reading is too old to be shown.
    fn current(&self) -> Option<GpuUse<'a>> {
        self.gpu.filter(|_| self.state != CardState::Unknown)
    }

    /// The memory that a job could get.
    fn free_bytes(&self) -> Option<u64> {
        match self.state {
            CardState::Shared if self.is_full() => Some(0),
            CardState::Free | CardState::Shared | CardState::Busy => self.gpu?.free_bytes(),
            CardState::Unknown => None,
            _ => Some(0),
        }
    }

    /// Whether the card is shared by as many ranks as its jobs allow.
    fn is_full(&self) -> bool {
        match self.gpu.map(|gpu| gpu.claim) {
            Some(GpuClaim::Shared(shares)) => shares.ranks >= shares.max_ranks,
            _ => false,
        }
    }

    fn busy(&self) -> Option<f64> {
        self.current()?.state?.busy
    }

    fn processes(&self) -> &'a [GpuHolder] {
        let reading = self.current().and_then(|gpu| gpu.state);
        reading.map_or(&[], |reading| &reading.holders)
    }

    fn claims(&self) -> impl Iterator<Item = &'a HeldClaim> + use<'a> {
        let uuid = self.gpu.and_then(|gpu| gpu.card.uuid.as_ref());
        let claims = self.entry.holders.claims.iter();
        claims.filter(move |claim| uuid.is_some_and(|uuid| claim.holding.gpus.contains(uuid)))
    }

    fn remarks(&self) -> Vec<String> {
        let node = self.entry.node;
        let Some(gpu) = self.gpu else {
            let reason = why_cards_are_unlisted(node).and_then(|gap| gap.reason.clone());
            return reason.into_iter().collect();
        };
        let mut remarks = Vec::from_iter(self.state.reason(node));
        if let GpuClaim::Shared(shares) = gpu.claim {
            let ranks = shares.ranks.unwrap_or(1);
            let most = shares.max_ranks.unwrap_or(ranks);
            remarks.push(format!("{ranks} of its {most} places are taken"));
        }
        remarks.extend(CardState::troubles(gpu));
        remarks
    }
}

impl<'a> Row for CardRow<'a> {
    type Shown = ShownCard<'a>;

    const COLUMNS: &'static [&'static str] = &[
        "node", "card", "state", "memory", "load", "speed", "holder", "claim",
    ];

    /// A card's state is never taken for text, so that `free` finds no card of the job `freeze`.
    /// Nor is a card found by the model or the users of its neighbours.
    fn has(&self, word: &Word) -> bool {
        if let Some(state) = word.card_state() {
            return self.state == state;
        }
        if let Some(verdict) = word.classifies(self.entry.node) {
            return verdict;
        }
        // A model's number may stand in any UUID.
        let uuid = self.gpu.and_then(|gpu| gpu.card.uuid.as_deref());
        let uuid = uuid.filter(|_| word.as_str().starts_with("gpu-"));
        let processes = self.processes().iter();
        let processes = processes.flat_map(|holder| [&holder.user, &holder.name]);
        let claims = self.claims().flat_map(|claim| [&claim.user, &claim.name]);
        word.is_in([self.model(), uuid])
            || word.is_in(processes.chain(claims).map(Option::as_deref))
            || word.names(self.entry.node)
    }

    fn sort_key(&self, column: &str) -> Option<SortKey<'_>> {
        match column {
            "node" => Some(SortKey::Text(self.entry.label)),
            "card" => self.model().map(SortKey::Text),
            "state" => Some(SortKey::Number((self.state as u8).into())),
            "memory" => Some(SortKey::Number(self.free_bytes()? as f64)),
            "load" => self.busy().map(SortKey::Number),
            "speed" => self.speed("flops").map(SortKey::Number),
            "holder" => self.processes().first()?.user.as_deref().map(SortKey::Text),
            // The card that comes free first leads. A job's claim has no fixed end.
            "claim" => {
                let ends = self
                    .claims()
                    .map(|claim| claim.left_s.unwrap_or(f64::INFINITY));
                ends.reduce(f64::max).map(SortKey::Number)
            }
            _ => None,
        }
    }

    fn show(&self) -> ShownCard<'a> {
        let node = self.entry.node;
        let card = self.gpu.map(|gpu| gpu.card);
        let reading = self.current().and_then(|gpu| gpu.state);

        let mut claims = Vec::new();
        let mut processes = Vec::new();
        if let Some(card) = card {
            for claim in self.claims() {
                claims.push(Occupant::of_claim(node, claim).on_card(card));
            }
            for holder in self.processes() {
                processes.push(Occupant::of_card_holder(card, holder));
            }
        }
        let process_count = reading.and_then(|reading| reading.processes).unwrap_or(0);

        ShownCard {
            node: self.entry.label,
            is_suspect: node.suspicion().is_some(),
            state: self.state.as_str(),
            remarks: self.remarks(),
            uuid: card.and_then(|card| card.uuid.as_deref()),
            index: card.and_then(|card| card.index),
            model: self.model(),
            memory_bytes: card.and_then(|card| card.memory_bytes),
            free_bytes: self.free_bytes(),
            busy: self.busy(),
            celsius: reading.and_then(|reading| reading.celsius),
            flops: self.speed("flops"),
            triad: self.speed("triad"),
            unlisted_processes: (process_count as usize).saturating_sub(processes.len()),
            claims,
            processes,
        }
    }
}
