//! Gives each free GPU its grade.
//!
//! A card that has not been measured takes the median speed of the measured cards of its model. If
//! there are none, only its memory is known. It then comes after each measured model that has as
//! much memory, and before all others unless they are faster than one of those.

use std::collections::HashMap;
use std::sync::Arc;

use rollcall_schemas::model::GpuCapability;

use super::card::{Card, ModelId};
use super::grade::{EQUAL_MEMORY_RATIO, Grade};
use crate::nodes::Nodes;
use crate::speed::{Bound, EQUAL_SPEED_RATIO, speed_of_gpu};

/// A GPU that a request can have now, as its node describes it.
pub(crate) struct FreeGpu<'a> {
    pub(crate) facts: &'a GpuCapability,
    pub(crate) position: u32,
    pub(crate) slots: u32,
    pub(crate) is_shared: bool,
}

/// The free GPUs of all nodes, in one list.
pub(crate) struct FreeGpus<'a> {
    bound: Option<Bound>,
    cards: Vec<Card>,
    /// The cards that have no speed of their own: each one's index in `cards`, and its memory.
    unmeasured: Vec<(usize, u64)>,
    models: Models<'a>,
}

impl<'a> FreeGpus<'a> {
    pub(crate) fn new(bound: Option<Bound>) -> Self {
        Self {
            bound,
            cards: Vec::new(),
            unmeasured: Vec::new(),
            models: Models::default(),
        }
    }

    /// Adds a card. If it is unmeasured, its grade is set by [`FreeGpus::rate_unmeasured`].
    pub(crate) fn add(&mut self, gpu: &FreeGpu<'a>) {
        let speed = speed_of_gpu(gpu.facts, self.bound);
        if speed.is_none() {
            let memory_bytes = gpu.facts.memory_bytes.unwrap_or(0);
            self.unmeasured.push((self.cards.len(), memory_bytes));
        }
        self.cards.push(Card {
            grade: Grade::by_speed(speed.unwrap_or(0.0)),
            model: self.models.id_of(gpu.facts),
            numa_node: gpu.facts.numa_node,
            slots: gpu.slots,
            position: gpu.position,
            is_shared: gpu.is_shared,
        });
    }

    /// Grades the unmeasured cards by all cards of `nodes`, whether or not those are free.
    pub(crate) fn rate_unmeasured(&mut self, nodes: Nodes<'a>) {
        if self.unmeasured.is_empty() {
            return;
        }
        let measured = self.measured_models(nodes);
        let mut by_memory = HashMap::new();
        for (index, memory_bytes) in self.unmeasured.drain(..) {
            let card = &mut self.cards[index];
            let own_model = card.model.and_then(|model| measured[model.0 as usize]);
            card.grade = match own_model {
                Some(model) => Grade::by_speed(model.speed),
                None => *by_memory
                    .entry(memory_bytes)
                    .or_insert_with(|| grade_by_memory(memory_bytes, &measured)),
            };
        }
    }

    pub(crate) fn cards(&self) -> &[Card] {
        &self.cards
    }

    pub(crate) fn model_name(&self, model: ModelId) -> Arc<str> {
        Arc::clone(&self.models.names[model.0 as usize])
    }

    /// What is known of each model, by its id.
    fn measured_models(&mut self, nodes: Nodes<'a>) -> Vec<Option<MeasuredModel>> {
        let mut samples: Vec<Vec<MeasuredModel>> = Vec::new();
        let with_gpus = (0..nodes.len()).filter(|index| nodes.may_have_gpus(*index));
        let capabilities = with_gpus.filter_map(|index| nodes.get(index).capability.as_ref());
        for gpu in capabilities.flat_map(|capability| &capability.gpus) {
            if let Some(speed) = speed_of_gpu(gpu, self.bound)
                && let Some(model) = self.models.id_of(gpu)
            {
                samples.resize_with(self.models.names.len(), Vec::new);
                samples[model.0 as usize].push(MeasuredModel {
                    speed,
                    memory_bytes: gpu.memory_bytes.unwrap_or(0),
                });
            }
        }
        samples.resize_with(self.models.names.len(), Vec::new);
        samples.into_iter().map(median).collect()
    }
}

#[derive(Clone, Copy)]
struct MeasuredModel {
    speed: f64,
    memory_bytes: u64,
}

/// Of two middle cards this takes the faster, since a card can be slowed but not sped up.
fn median(mut cards: Vec<MeasuredModel>) -> Option<MeasuredModel> {
    if cards.is_empty() {
        return None;
    }
    let middle = cards.len() / 2;
    let (_, median, _) = cards.select_nth_unstable_by(middle, |a, b| a.speed.total_cmp(&b.speed));
    Some(*median)
}

fn grade_by_memory(memory_bytes: u64, measured: &[Option<MeasuredModel>]) -> Grade {
    let as_much = memory_bytes as f64 * EQUAL_MEMORY_RATIO;
    let as_large = measured
        .iter()
        .flatten()
        .filter(|model| model.memory_bytes as f64 >= as_much);
    let slowest = as_large.fold(f64::INFINITY, |slowest, model| slowest.min(model.speed));
    // With this margin it does not count as equal to a card of that model that is under the median.
    Grade::by_memory(memory_bytes, slowest * EQUAL_SPEED_RATIO.powi(2))
}

/// Gives each name of a model a number.
#[derive(Default)]
struct Models<'a> {
    names: Vec<Arc<str>>,
    ids: HashMap<&'a str, ModelId>,
    /// The cards of one node are mostly alike, and comparing a name is quicker than hashing it.
    last: Option<(&'a str, ModelId)>,
}

impl<'a> Models<'a> {
    fn id_of(&mut self, gpu: &'a GpuCapability) -> Option<ModelId> {
        let name = gpu.model.as_deref()?;
        if let Some((last_name, id)) = self.last
            && last_name == name
        {
            return Some(id);
        }
        let id = *self.ids.entry(name).or_insert_with(|| {
            self.names.push(name.into());
            ModelId(self.names.len() as u32 - 1)
        });
        self.last = Some((name, id));
        Some(id)
    }
}
