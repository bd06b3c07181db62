//! Reads AMD's cards from `rocm-smi --json`.

use std::collections::BTreeMap;

use rollcall_schemas::model::{GpuAvailability, GpuCapability};
use rollcall_support::text::excerpt;
use serde_json::Value;

use super::inventory::{Gpu, GpuError, Inventory};
use super::number::{fraction, leading_number};
use crate::exit::Exit;

const ARGUMENTS: &[&str] = &[
    "--showproductname",
    "--showuniqueid",
    "--showmeminfo",
    "vram",
    "--showuse",
    "--showtemp",
    "--showpids",
    "--json",
];

/// A card with less memory in use has no compute process. The driver itself holds some 10 MiB.
const UNUSED_BELOW_BYTES: u64 = 64 << 20;

type Fields = BTreeMap<String, Value>;

/// The output has the keys `card0`, `card1` and so on, and `system` for the processes.
type Output = BTreeMap<String, Fields>;

pub(super) fn probe<E: From<GpuError>>(
    mut run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
) -> Result<Inventory, E> {
    let exit = run_tool(ARGUMENTS)?;
    match parse(&exit.stdout) {
        Some(gpus) => Ok(Inventory {
            gpus,
            incomplete: None,
        }),
        None if exit.code == 0 => Err(GpuError::BadRocmJson(exit.first_line()).into()),
        None => Err(GpuError::Exited(exit.to_error()).into()),
    }
}

fn parse(text: &str) -> Option<Vec<Gpu>> {
    // Warnings may stand before and after the JSON.
    let json = &text[text.find('{')?..];
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    let output: Output = values.next()?.ok()?;

    let cards = cards_in_order(&output);
    let processes = compute_processes(&output);
    let mut gpus = Vec::new();
    for (index, card) in cards.iter().enumerate() {
        let mut gpu = card.to_gpu(index);
        // The tool does not say which cards a process uses. With several cards, only one that is
        // unused is known to have none.
        gpu.availability.processes = if cards.len() == 1 || processes == 0 {
            Some(processes)
        } else if card.is_unused() {
            Some(0)
        } else {
            None
        };
        gpus.push(gpu);
    }
    Some(gpus)
}

/// The cards by their numbers, so that `card2` comes before `card10`.
fn cards_in_order(output: &Output) -> Vec<Card<'_>> {
    let mut cards = Vec::new();
    for (key, fields) in output {
        if let Some(Ok(number)) = key.strip_prefix("card").map(str::parse) {
            cards.push(Card { number, fields });
        }
    }
    cards.sort_by_key(|card| card.number);
    cards
}

/// Counts the processes that use any card. A row reads "name, number of cards in use, ...".
fn compute_processes(output: &Output) -> u32 {
    let mut count = 0;
    for (key, row) in output.get("system").into_iter().flatten() {
        let cards_in_use = row.as_str().and_then(|row| row.split(", ").nth(1));
        if key.starts_with("PID") && cards_in_use != Some("0") {
            count += 1;
        }
    }
    count
}

struct Card<'a> {
    number: u32,
    fields: &'a Fields,
}

impl Card<'_> {
    /// All but the count of processes. `index` is the card's position among the cards.
    fn to_gpu(&self, index: usize) -> Gpu {
        // ROCm selects a card that has no id by its index.
        let uuid = match self.unique_id() {
            Some(id) => format!("GPU-{id:016x}"),
            None => index.to_string(),
        };
        let total_bytes = self.bytes("VRAM Total Memory (B)");

        let capability = GpuCapability::with(|gpu| {
            gpu.uuid = Some(uuid.clone());
            gpu.vendor = Some("amd".into());
            gpu.model = self.model().map(|name| excerpt(name, 100));
            gpu.memory_bytes = total_bytes;
        });
        let availability = GpuAvailability::with(|gpu| {
            gpu.uuid = Some(uuid);
            gpu.free_bytes = total_bytes
                .zip(self.used_bytes())
                .and_then(|(total, used)| total.checked_sub(used));
            gpu.busy = self.busy();
            gpu.celsius = self
                .number("Temperature (Sensor edge) (C)")
                .or_else(|| self.number("Temperature (Sensor junction) (C)"));
        });
        Gpu {
            capability,
            availability,
        }
    }

    fn unique_id(&self) -> Option<u64> {
        let digits = self.text("Unique ID")?.strip_prefix("0x")?;
        u64::from_str_radix(digits, 16).ok().filter(|id| *id != 0)
    }

    /// For a card that it does not know, the tool prints a PCI id in place of a name.
    fn model(&self) -> Option<&str> {
        ["Card Series", "Device Name"]
            .into_iter()
            .filter_map(|key| self.text(key))
            .find(|name| !name.starts_with("0x"))
            .or_else(|| self.text("Card SKU"))
    }

    fn used_bytes(&self) -> Option<u64> {
        self.bytes("VRAM Total Used Memory (B)")
    }

    fn busy(&self) -> Option<f64> {
        fraction(self.text("GPU use (%)")?)
    }

    fn is_unused(&self) -> bool {
        let used_bytes = self.used_bytes();
        used_bytes.is_some_and(|used| used < UNUSED_BELOW_BYTES) && self.busy() == Some(0.0)
    }

    fn bytes(&self, key: &str) -> Option<u64> {
        self.number(key).map(|bytes| bytes as u64)
    }

    fn number(&self, key: &str) -> Option<f64> {
        leading_number(self.text(key)?)
    }

    /// The case of the keys changes between releases of the tool.
    fn text(&self, key: &str) -> Option<&str> {
        let mut fields = self.fields.iter();
        let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        value.as_str().filter(|text| *text != "N/A")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn idle_card(id: &str, used_bytes: u64) -> Value {
        json!({
            "Unique ID": id,
            "GPU use (%)": "0",
            "VRAM Total Used Memory (B)": used_bytes.to_string(),
        })
    }

    #[test]
    fn with_a_process_somewhere_only_an_unused_card_is_known_to_have_none() {
        let output = json!({
            "card10": idle_card("N/A", 1 << 30),
            "card2": idle_card("0xab", 99),
            "system": {"PID7": "python, 1, 9, 0, 0"},
        });
        let gpus = parse(&format!("WARNING {output} end")).unwrap();

        let found: Vec<_> = gpus
            .iter()
            .map(|gpu| &gpu.availability)
            .map(|gpu| (gpu.uuid.as_deref().unwrap(), gpu.processes))
            .collect();
        assert_eq!(found, [("GPU-00000000000000ab", Some(0)), ("1", None)]);
    }
}
