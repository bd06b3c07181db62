//! What is the same for both of AMD's tools.

use serde_json::Value;

use super::number::leading_number;
use super::reading::{CardReading, GpuError};
use crate::exit::Exit;

/// What tells ROCm's runtime which card is meant.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Identity {
    /// The chip's serial number. Many consumer cards have none.
    pub(super) unique_id: Option<u64>,
    /// The card's number in the kernel's compute driver, by which the runtime orders the cards.
    pub(super) kernel_node: Option<u64>,
}

/// AMD's tools list no program that only draws, and do not tell whether a display is attached. Any
/// card but an accelerator may have one.
pub(super) fn may_drive_display(model: Option<&str>) -> bool {
    let model = model.unwrap_or_default().to_uppercase();
    // Some are named as `MI300X-O` is.
    let is_of_series_mi = |word: &str| {
        let number = word.strip_prefix("MI").unwrap_or_default();
        number.starts_with(|c: char| c.is_ascii_digit())
    };
    !model.contains("INSTINCT") && !model.split(' ').any(is_of_series_mi)
}

/// Reads a serial number such as `0x79ccd55167a2124a`. All bits clear or set stand for none.
pub(super) fn unique_id(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x")?;
    let id = u64::from_str_radix(digits, 16).ok()?;
    (id != 0 && id != u64::MAX).then_some(id)
}

/// Whether the card at `position` can be selected by its serial number. The partitions of one chip
/// share theirs.
pub(super) fn has_own_id(identities: &[Identity], position: usize) -> bool {
    let id = identities[position].unique_id;
    let namesakes = identities.iter().filter(|other| other.unique_id == id);
    id.is_some() && namesakes.count() == 1
}

/// Gives each card the word that selects it in `ROCR_VISIBLE_DEVICES`: its serial number, or else
/// its place in the runtime's order. The tools have another order, which serves only if the
/// runtime's is not known.
pub(super) fn assign_uuids(cards: &mut [CardReading], identities: &[Identity]) {
    let kernel_nodes: Option<Vec<u64>> = identities.iter().map(|card| card.kernel_node).collect();
    for (position, card) in cards.iter_mut().enumerate() {
        card.uuid = match (identities[position].unique_id, &kernel_nodes) {
            (Some(id), _) if has_own_id(identities, position) => format!("GPU-{id:016x}"),
            (_, Some(nodes)) => {
                let earlier = nodes.iter().filter(|node| **node < nodes[position]);
                earlier.count().to_string()
            }
            (_, None) => position.to_string(),
        };
    }
}

/// A figure that is a bare number, or a text that starts with one.
pub(super) fn number(figure: &Value) -> Option<f64> {
    match figure {
        Value::String(text) => leading_number(text),
        other => other.as_f64().filter(|number| *number >= 0.0),
    }
}

/// The tools tell only the total and what is used.
pub(super) fn free_bytes(total_bytes: Option<u64>, used_bytes: Option<u64>) -> Option<u64> {
    total_bytes?.checked_sub(used_bytes?)
}

/// The first list or object in a tool's output. Warnings may stand before and after it.
pub(super) fn json_in(exit: &Exit, tool: &'static str) -> Result<Value, GpuError> {
    /// A warning may have brackets too, so several starts are tried.
    const MAX_TRIES: usize = 16;

    let text = &exit.stdout;
    for (start, _) in text.match_indices(['{', '[']).take(MAX_TRIES) {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        match values.next() {
            Some(Ok(value)) if is_document(&value) => return Ok(value),
            // A part of a document that breaks off must not be taken for the whole.
            Some(Err(error)) if error.is_eof() => break,
            _ => {}
        }
    }
    Err(bad_output(exit, tool))
}

fn is_document(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(Value::is_object),
        _ => true,
    }
}

/// The error for a run of `tool` whose output cannot be used.
pub(super) fn bad_output(exit: &Exit, tool: &'static str) -> GpuError {
    if exit.code != 0 {
        return GpuError::Exited(exit.to_error());
    }
    GpuError::BadJson {
        tool,
        first_line: exit.first_line(),
    }
}
