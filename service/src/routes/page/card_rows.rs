//! The table with a row for each GPU.

use rollcall_client::engine::HeldClaim;
use rollcall_client::overview::{CardState, Word};
use rollcall_schemas::model::{Fault, GpuHolder, GpuUse, Node, Unavailable};
use serde::Serialize;

use super::paging::{Row, SortKey};
use super::people_rows::Occupant;
use super::scene::Member;

/// One card, or all the cards that a node has failed to list.
pub(super) struct CardRow<'a> {
    member: Member<'a>,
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
    pub(super) fn all_of(member: Member<'a>) -> impl Iterator<Item = Self> {
        let listed = member.node.gpu_uses().map(move |gpu| Self {
            member,
            gpu: Some(gpu),
            state: CardState::of(member.node, gpu),
        });
        let unlisted = failure_to_list(member.node).map(|_| Self {
            member,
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
            CardState::Free | CardState::Shared | CardState::Busy => self.gpu?.free_bytes(),
            CardState::Unknown => None,
            _ => Some(0),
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
        let claims = self.member.holders.claims.iter();
        claims.filter(move |claim| uuid.is_some_and(|uuid| claim.holding.gpus.contains(uuid)))
    }

    fn remarks(&self) -> Vec<String> {
        let node = self.member.node;
        let Some(gpu) = self.gpu else {
            let reason = failure_to_list(node).and_then(|gap| gap.reason.clone());
            return reason.into_iter().collect();
        };
        let reason = self.state.reason(node);
        reason.into_iter().chain(CardState::troubles(gpu)).collect()
    }
}

/// Why the node may have more cards than it lists.
pub(super) fn failure_to_list(node: &Node) -> Option<&Unavailable> {
    let mut gaps = node.capability.as_ref()?.unavailable.iter();
    gaps.find(|gap| gap.is_of_gpus() && gap.fault != Some(Fault::NoGpu))
}

impl<'a> Row for CardRow<'a> {
    type Shown = ShownCard<'a>;

    const COLUMNS: &'static [&'static str] = &[
        "node", "card", "state", "memory", "load", "speed", "holder", "claim",
    ];

    /// A card's state is never taken for text, so that `free` finds no card of the job `freeze`.
    /// Nor is a card found by the model or the users of its neighbours.
    fn has(&self, word: &Word) -> bool {
        let mut states = CardState::ALL.into_iter();
        if let Some(state) = states.find(|state| state.as_str() == word.as_str()) {
            return self.state == state;
        }
        if let Some(verdict) = word.classifies(self.member.node) {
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
            || word.names(self.member.node)
    }

    fn sort_key(&self, column: &str) -> Option<SortKey<'_>> {
        match column {
            "node" => Some(SortKey::Text(self.member.label)),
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
        let node = self.member.node;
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
            node: self.member.label,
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
