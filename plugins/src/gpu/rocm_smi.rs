//! Reads AMD's cards from `rocm-smi --json`.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::amd::{self, Identity};
use super::number::fraction;
use super::reading::{
    CardReading, GpuError, Inventory, Process, ProcessKind, model_name, program_name,
};
use crate::exit::Exit;

const TOOL: &str = "rocm-smi";
const ARGUMENTS: &[&str] = &[
    "--showproductname",
    "--showuniqueid",
    "--showbus",
    "--showmeminfo",
    "vram",
    "--showuse",
    "--showtemp",
    "--showpids",
    "--json",
];

/// The driver itself holds some 10 MiB of a small card, and 284 MiB of an MI300X's 192 GiB. So a
/// card is unused below this much memory, or below one part in [`UNUSED_BELOW_PARTS`] of it.
const UNUSED_BELOW_BYTES: u64 = 64 << 20;
const UNUSED_BELOW_PARTS: u64 = 600;

pub(super) fn probe<E: From<GpuError>>(
    mut run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
) -> Result<Inventory, E> {
    let exit = run_tool(ARGUMENTS)?;
    // The output has the keys `card0`, `card1` and so on, and `system` for the processes.
    let Value::Object(output) = amd::json_in(&exit, TOOL)? else {
        return Err(amd::bad_output(&exit, TOOL).into());
    };
    Ok(Inventory {
        cards: read_cards(&output),
        incomplete: None,
    })
}

fn read_cards(output: &Map<String, Value>) -> Vec<CardReading> {
    let cards = cards_in_order(output);
    let identities: Vec<_> = cards.iter().map(Card::identity).collect();
    let mut readings: Vec<_> = cards.iter().map(Card::to_reading).collect();
    amd::assign_uuids(&mut readings, &identities);
    assign_processes(&mut readings, compute_processes(output));
    readings
}

/// A process of the whole machine.
struct ListedProcess {
    process: Process,
    uses_one_card: bool,
}

/// The tool does not say which cards a process uses. A process belongs to a card if no other can
/// have it. A card that may have any other process has an unknown list.
fn assign_processes(cards: &mut [CardReading], listed: Vec<ListedProcess>) {
    for card in cards.iter_mut() {
        card.processes = Some(Vec::new());
    }
    let mut uncertain = BTreeSet::new();
    for ListedProcess {
        process,
        uses_one_card,
    } in listed
    {
        let least_bytes = process.memory_bytes.filter(|_| uses_one_card);
        match possible_cards(cards, least_bytes.unwrap_or(0))[..] {
            [only] => cards[only].processes.get_or_insert_default().push(process),
            ref several => uncertain.extend(several.iter().copied()),
        }
    }
    for position in uncertain {
        cards[position].processes.take_if(|known| known.is_empty());
    }
}

/// The positions of the cards that can have a process which holds `bytes` of one.
fn possible_cards(cards: &[CardReading], bytes: u64) -> Vec<usize> {
    if cards.len() == 1 {
        return vec![0];
    }
    let in_use = (0..cards.len()).filter(|&position| !is_unused(&cards[position]));
    // The tool reads the cards and the processes at different moments, so half is enough.
    let is_full_enough = |card: &CardReading| card.used_bytes.is_none_or(|used| used >= bytes / 2);
    let full_enough: Vec<_> = in_use
        .clone()
        .filter(|&position| is_full_enough(&cards[position]))
        .collect();
    if full_enough.is_empty() {
        in_use.collect()
    } else {
        full_enough
    }
}

fn is_unused(card: &CardReading) -> bool {
    let limit = UNUSED_BELOW_BYTES.max(card.total_bytes.unwrap_or(0) / UNUSED_BELOW_PARTS);
    card.used_bytes.is_some_and(|used| used < limit) && card.busy.is_none_or(|busy| busy == 0.0)
}

/// The cards by their numbers, so that `card2` comes before `card10`.
fn cards_in_order(output: &Map<String, Value>) -> Vec<Card<'_>> {
    let mut cards = Vec::new();
    for (key, fields) in output {
        if let Some(Ok(number)) = key.strip_prefix("card").map(str::parse) {
            cards.push(Card { number, fields });
        }
    }
    cards.sort_by_key(|card| card.number);
    cards
}

/// The processes that use any card. A row is "name, cards in use, memory in bytes, ...".
fn compute_processes(output: &Map<String, Value>) -> Vec<ListedProcess> {
    let rows = output.get("system").and_then(Value::as_object);
    let mut processes = Vec::new();
    for (key, row) in rows.into_iter().flatten() {
        let Some(pid) = key.strip_prefix("PID") else {
            continue;
        };
        let cells: Vec<&str> = row.as_str().unwrap_or_default().split(", ").collect();
        if cells.get(1) != Some(&"0") {
            let process = Process {
                pid: pid.trim().parse().ok(),
                name: program_name(cells[0]).filter(|name| name != "unknown"),
                kind: ProcessKind::Computes,
                memory_bytes: cells.get(2).and_then(|bytes| bytes.parse().ok()),
            };
            processes.push(ListedProcess {
                process,
                uses_one_card: cells.get(1) == Some(&"1"),
            });
        }
    }
    processes
}

struct Card<'a> {
    number: u32,
    fields: &'a Value,
}

impl Card<'_> {
    /// All but the UUID and the processes.
    fn to_reading(&self) -> CardReading {
        let total_bytes = self.whole_number("VRAM Total Memory (B)");
        let used_bytes = self.whole_number("VRAM Total Used Memory (B)");
        let model = self.model();
        CardReading {
            index: Some(self.number),
            drives_display: amd::may_drive_display(model.as_deref()),
            model,
            pci_address: self.text("PCI Bus").and_then(|text| text.parse().ok()),
            total_bytes,
            used_bytes,
            free_bytes: amd::free_bytes(total_bytes, used_bytes),
            busy: self.number("GPU use (%)").and_then(fraction),
            celsius: self
                .number("Temperature (Sensor edge) (C)")
                .or_else(|| self.number("Temperature (Sensor junction) (C)")),
            ..CardReading::default()
        }
    }

    fn identity(&self) -> Identity {
        Identity {
            unique_id: self.text("Unique ID").and_then(amd::unique_id),
            kernel_node: self.whole_number("Node ID"),
        }
    }

    /// For a card that it does not know, the tool prints a PCI id in place of a name.
    fn model(&self) -> Option<String> {
        let name = ["Card Series", "Device Name"]
            .into_iter()
            .filter_map(|key| self.text(key))
            .find(|name| !name.starts_with("0x"))
            .or_else(|| self.text("Card SKU"))?;
        Some(model_name(name))
    }

    fn whole_number(&self, key: &str) -> Option<u64> {
        self.number(key).map(|number| number as u64)
    }

    fn number(&self, key: &str) -> Option<f64> {
        amd::number(self.field(key)?)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.field(key)?.as_str().filter(|text| *text != "N/A")
    }

    /// The case of the keys changes between releases of the tool.
    fn field(&self, key: &str) -> Option<&Value> {
        let mut fields = self.fields.as_object()?.iter();
        let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn idle_card(id: &str, used_mib: u64) -> Value {
        json!({
            "Unique ID": id,
            "GPU use (%)": "0",
            "VRAM Total Memory (B)": "206141652992",
            "VRAM Total Used Memory (B)": (used_mib << 20).to_string(),
        })
    }

    fn cards(output: &Value) -> Vec<CardReading> {
        let exit = Exit::success(format!("WARNING [1]: {{?}}\n{output} end"));
        let mut exit = Some(exit);
        let inventory = probe(|_| Ok::<_, GpuError>(exit.take().unwrap()));
        inventory.unwrap().cards
    }

    fn process_counts(cards: &[CardReading]) -> Vec<Option<usize>> {
        let lists = cards.iter().map(|card| card.processes.as_ref());
        lists.map(|list| list.map(Vec::len)).collect()
    }

    #[test]
    fn a_job_belongs_to_the_only_card_in_use_and_to_no_known_one_of_several() {
        let mut output = json!({
            "card10": idle_card("0xaa", 9000),
            "card2": idle_card("0xab", 284),
            "card3": idle_card("0xac", 284),
            "system": {"PID7": "python, 1, 9, 0, 0", "PID8": "monitor, 0, 0, 0, 0"},
        });
        let found = cards(&output);
        assert_eq!(found[0].uuid, "GPU-00000000000000ab");
        assert_eq!(process_counts(&found), [Some(0), Some(0), Some(1)]);

        output["card3"] = idle_card("0xac", 700);
        assert_eq!(process_counts(&cards(&output)), [Some(0), None, None]);

        // A large job cannot be on the card with a desktop, and a small one can be on either.
        output["system"] = json!({"PID7": "python, 1, 9000000000, 0, 0"});
        assert_eq!(process_counts(&cards(&output)), [Some(0), Some(0), Some(1)]);
        output["card3"] = idle_card("0xac", 380);
        output["system"]["PID9"] = "small, 1, 100000000, 0, 0".into();
        assert_eq!(process_counts(&cards(&output)), [Some(0), None, Some(1)]);
    }

    #[test]
    fn cards_without_an_id_of_their_own_go_by_the_runtimes_order() {
        let card = |id, node| json!({"Unique ID": id, "Node ID": node});
        let output = json!({
            "card0": card("N/A", "5"),
            "card1": card("0xab", "2"),
            "card2": card("0xab", "3"),
        });
        let uuids: Vec<_> = cards(&output).into_iter().map(|card| card.uuid).collect();
        assert_eq!(uuids, ["2", "0", "1"]);
    }

    #[test]
    fn a_field_of_an_unexpected_form_costs_only_itself() {
        let output = json!({
            "card0": {"Unique ID": 7, "GPU use (%)": 40, "VRAM Total Memory (B)": ["?"]},
            "card1": "N/A",
            "version": 3,
        });
        let found = cards(&output);
        assert_eq!(found.len(), 2);
        assert_eq!((found[0].busy, found[0].total_bytes), (Some(0.4), None));
    }
}
