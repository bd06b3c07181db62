//! `rocm-smi --json`. The spelling of its keys changes between releases.

use std::collections::BTreeMap;

use rollcall_schemas::model::{GpuAvailability, GpuCapability};
use rollcall_support::text::excerpt;
use serde_json::Value;

use super::tool::{Tool, figure};
use crate::plugin_host::child::Failure;
use crate::plugin_host::values::{Gpu, Values};

/// The driver itself holds some 10 MiB of a card, and a compute process far more than this.
const UNUSED_BYTES: u64 = 64 << 20;

type Report = BTreeMap<String, BTreeMap<String, Value>>;

pub(super) fn probe(tool: Tool<'_>) -> Result<Values, Failure> {
    let exit = tool(
        "--showproductname --showuniqueid --showmeminfo vram --showuse --showtemp --showpids --json",
    )?;
    let nonsense = || {
        Failure::new(format!(
            "its output is not rocm-smi's JSON: '{}'",
            exit.first_line()
        ))
    };
    parse(&exit.stdout).ok_or_else(|| {
        if exit.code == 0 {
            nonsense()
        } else {
            exit.failure()
        }
    })
}

/// Warnings may stand around the JSON.
fn parse(text: &str) -> Option<Values> {
    let report: Report = serde_json::Deserializer::from_str(&text[text.find('{')?..])
        .into_iter()
        .next()?
        .ok()?;
    let mut cards: Vec<(u32, _)> = report
        .iter()
        .filter_map(|(key, card)| Some((key.strip_prefix("card")?.parse().ok()?, card)))
        .collect();
    cards.sort_by_key(|(number, _)| *number);
    // Each is "name, cards in use, ...". Which cards those are, it does not say.
    let processes = report
        .get("system")
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.starts_with("PID"));
    let computing = processes
        .filter(|(_, row)| row.as_str().and_then(|row| row.split(", ").nth(1)) != Some("0"))
        .count() as u32;
    let gpu =
        |(place, (_, card)): (usize, &(u32, &_))| gpu(place, card, computing, cards.len() == 1);
    Some(Values {
        gpus: cards.iter().enumerate().map(gpu).collect(),
        ..Values::default()
    })
}

fn gpu(place: usize, card: &BTreeMap<String, Value>, computing: u32, is_alone: bool) -> Gpu {
    let text = |key: &str| {
        card.iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(key))?
            .1
            .as_str()
            .filter(|text| *text != "N/A")
    };
    let number = |key: &str| figure(text(key)?);
    // ROCm selects a card without an id by its place.
    let id = text("Unique ID")
        .and_then(|id| u64::from_str_radix(id.strip_prefix("0x")?, 16).ok())
        .filter(|id| *id != 0);
    let uuid = Some(id.map_or_else(|| place.to_string(), |id| format!("GPU-{id:016x}")));
    let [total, used] = ["VRAM Total Memory (B)", "VRAM Total Used Memory (B)"]
        .map(|key| number(key).map(|bytes| bytes as u64));
    let capability = GpuCapability::with(|gpu| {
        let mut names = ["Card Series", "Device Name"]
            .into_iter()
            .filter_map(text)
            .filter(|name| !name.starts_with("0x"));
        gpu.model = names
            .next()
            .or_else(|| text("Card SKU"))
            .map(|name| excerpt(name, 100));
        (gpu.uuid, gpu.vendor, gpu.memory_bytes) = (uuid.clone(), Some("amd".into()), total);
    });
    let availability = GpuAvailability::with(|gpu| {
        gpu.uuid = uuid;
        gpu.free_bytes = total
            .zip(used)
            .and_then(|(total, used)| total.checked_sub(used));
        gpu.busy = number("GPU use (%)")
            .filter(|percent| *percent <= 100.0)
            .map(|percent| percent / 100.0);
        gpu.celsius = number("Temperature (Sensor edge) (C)")
            .or_else(|| number("Temperature (Sensor junction) (C)"));
        let is_unused = used.is_some_and(|used| used < UNUSED_BYTES) && gpu.busy == Some(0.0);
        gpu.processes = if is_alone || computing == 0 {
            Some(computing)
        } else {
            is_unused.then_some(0)
        };
    });
    (capability, availability)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_a_process_somewhere_only_an_unused_card_is_known_to_have_none() {
        let card = |id, used| {
            format!(
                r#"{{"Unique ID": "{id}", "GPU use (%)": "0", "VRAM Total Used Memory (B)": "{used}"}}"#
            )
        };
        let text = format!(
            r#"WARNING {{"card10": {}, "card2": {}, "system": {{"PID7": "python, 1, 9, 0, 0"}}}} end"#,
            card("N/A", 1 << 30),
            card("0xab", 99)
        );
        let gpus: Vec<_> = parse(&text)
            .unwrap()
            .gpus
            .into_iter()
            .map(|(_, gpu)| (gpu.uuid.unwrap(), gpu.processes))
            .collect();
        assert_eq!(
            gpus,
            [("GPU-00000000000000ab".into(), Some(0)), ("1".into(), None)]
        );
    }
}
