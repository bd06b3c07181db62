//! Reads AMD's cards from `amd-smi`, which takes a command each for what the cards are, how they
//! are used, and by whom.
//!
//! Its JSON has changed with the releases. A figure is a bare number, a text with a unit, or an
//! object of `value` and `unit`; and since ROCm 7 the list of cards stands under `gpu_data`.

use serde_json::Value;

use super::amd::{self, Identity};
use super::number::{fraction, size_in_bytes};
use super::reading::{
    CardReading, GpuError, Inventory, Process, ProcessKind, model_name, program_name,
};
use crate::exit::Exit;

const TOOL: &str = "amd-smi";
const STATIC: &[&str] = &["static", "--asic", "--bus", "--vram", "--json"];
// A guest of a hypervisor is refused some flags of `metric`, so all metrics are asked for.
const METRIC: &[&str] = &["metric", "--json"];
const PROCESS: &[&str] = &["process", "--json"];
const LIST: &[&str] = &["list", "--json"];
/// On an APU a job keeps its data in the machine's memory, which the tool calls GTT. The runtime's
/// own queues take less of that.
const JOBS_GTT_BYTES: u64 = 1 << 30;

pub(super) fn probe<E: From<GpuError>>(
    mut run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
) -> Result<Inventory, E> {
    let facts = Entries::of(&run_tool(STATIC)?)?;
    let metrics = Entries::of(&run_tool(METRIC)?)?;
    // Without this list the cards are still known, and only their processes are not.
    let processes = Entries::of(&run_tool(PROCESS)?).unwrap_or_default();

    let mut cards = Vec::new();
    let mut identities = Vec::new();
    for entry in &facts.0 {
        let mut card = read_card(entry, metrics.like(entry));
        card.processes = read_processes(processes.like(entry));
        cards.push(card);
        identities.push(Identity {
            unique_id: text(&entry["asic"]["asic_serial"]).and_then(amd::unique_id),
            kernel_node: None,
        });
    }

    // The serial is that of the chip. The runtime gives each of its partitions another id.
    let slots: Vec<_> = cards.iter().map(pci_slot).collect();
    for (identity, slot) in identities.iter_mut().zip(&slots) {
        if slot.is_some() && slots.iter().filter(|other| *other == slot).count() > 1 {
            identity.unique_id = None;
        }
    }

    let needs_order = |position| !amd::has_own_id(&identities, position);
    if cards.len() > 1 && (0..cards.len()).any(needs_order) {
        let listed = Entries::of(&run_tool(LIST)?).unwrap_or_default();
        for (identity, entry) in identities.iter_mut().zip(&facts.0) {
            identity.kernel_node = listed.like(entry)["node_id"].as_u64();
        }
    }
    amd::assign_uuids(&mut cards, &identities);
    Ok(Inventory {
        cards,
        incomplete: None,
    })
}

/// The partitions of one chip differ only in the last part of their addresses.
fn pci_slot(card: &CardReading) -> Option<[u32; 3]> {
    let address = card.pci_address?;
    Some([address.domain, address.bus, address.device])
}

/// The output of one command: an object for each card, whose key `gpu` has the card's number.
#[derive(Default)]
struct Entries(Vec<Value>);

impl Entries {
    fn of(exit: &Exit) -> Result<Self, GpuError> {
        let mut output = amd::json_in(exit, TOOL)?;
        if let Some(list) = output.get_mut("gpu_data") {
            output = list.take();
        }
        let entries = match output {
            Value::Array(entries) => entries,
            one_card => vec![one_card],
        };
        // The tool prints its errors as JSON too.
        if entries.iter().any(|entry| entry.get("gpu").is_none()) {
            return Err(amd::bad_output(exit, TOOL));
        }
        Ok(Self(entries))
    }

    /// The entry for the same card as `other`, or `null`.
    fn like(&self, other: &Value) -> &Value {
        let same_card = self.0.iter().find(|entry| entry["gpu"] == other["gpu"]);
        same_card.unwrap_or(&Value::Null)
    }
}

fn read_card(facts: &Value, metrics: &Value) -> CardReading {
    let memory = &metrics["mem_usage"];
    let total_bytes = mebibytes(&memory["total_vram"]).or(mebibytes(&facts["vram"]["size"]));
    let used_bytes = mebibytes(&memory["used_vram"]);
    let temperature = &metrics["temperature"];
    let model = text(&facts["asic"]["market_name"]);
    CardReading {
        index: number(&facts["gpu"]).map(|index| index as u32),
        model: model.map(model_name),
        pci_address: text(&facts["bus"]["bdf"]).and_then(|text| text.parse().ok()),
        drives_display: amd::may_drive_display(model),
        total_bytes,
        used_bytes,
        free_bytes: amd::free_bytes(total_bytes, used_bytes),
        busy: number(&metrics["usage"]["gfx_activity"]).and_then(fraction),
        celsius: number(&temperature["edge"]).or(number(&temperature["hotspot"])),
        errors: number(&metrics["ecc"]["total_uncorrectable_count"]).map(|count| count as u64),
        ..CardReading::default()
    }
}

fn read_processes(entry: &Value) -> Option<Vec<Process>> {
    let mut processes = Vec::new();
    for item in entry["process_list"].as_array()? {
        let info = &item["process_info"];
        if text(info).is_some_and(|text| text.starts_with("No running processes")) {
            continue;
        }
        // Any other text stands for a list that could not be read.
        info.as_object()?;

        let usage = &info["memory_usage"];
        let of_the_card = bytes(&usage["vram_mem"]).or(bytes(&info["mem_usage"]));
        let of_the_machine = bytes(&usage["gtt_mem"]).filter(|bytes| *bytes >= JOBS_GTT_BYTES);
        let memory_bytes = of_the_card.max(of_the_machine);
        // A process is listed for every card that its runtime has seen, whether it uses it or not.
        if memory_bytes != Some(0) {
            processes.push(Process {
                pid: number(&info["pid"]).map(|pid| pid as u32),
                name: text(&info["name"]).and_then(program_name),
                kind: ProcessKind::Computes,
                memory_bytes,
            });
        }
    }
    Some(processes)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !["", "N/A"].contains(text))
}

fn number(figure: &Value) -> Option<f64> {
    amd::number(figure.get("value").unwrap_or(figure))
}

/// A size in bytes, of a figure that counts in MiB unless it names its unit.
fn mebibytes(figure: &Value) -> Option<u64> {
    size(figure, "MiB")
}

/// A size in bytes, of a figure that counts in bytes unless it names its unit.
fn bytes(figure: &Value) -> Option<u64> {
    size(figure, "B")
}

fn size(figure: &Value, usual_unit: &str) -> Option<u64> {
    if let Some(text) = figure.as_str() {
        return size_in_bytes(text);
    }
    let unit = figure["unit"].as_str().unwrap_or(usual_unit);
    size_in_bytes(&format!("{} {unit}", number(figure)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Probes a tool that answers each command with its value in `outputs`.
    fn probe_with(outputs: &Value) -> Result<Inventory, GpuError> {
        probe(|arguments| Ok(Exit::success(outputs[arguments[0]].to_string())))
    }

    fn facts(number: u32, serial: &str) -> Value {
        json!({
            "gpu": number,
            "asic": {"market_name": "AMD Instinct MI300X", "asic_serial": serial},
            "bus": {"bdf": format!("0000:0{number}:00.0")},
            "vram": {"size": {"value": 196_592, "unit": "MB"}},
        })
    }

    #[test]
    fn each_card_has_its_own_processes_under_old_and_new_forms() {
        let process = |bytes: u64| {
            let memory = json!({"vram_mem": {"value": bytes, "unit": "B"}});
            json!({"process_info": {"name": "/bin/python", "pid": 7, "memory_usage": memory}})
        };
        let none = json!({"process_info": "No running processes detected"});
        let outputs = json!({
            "static": {"gpu_data": [facts(0, "0xAB"), facts(1, "0xAC"), facts(2, "0xAD")]},
            "metric": [
                {"gpu": 1, "usage": {"gfx_activity": "97 %"}, "mem_usage": {"used_vram": 9000}},
                {"gpu": 0, "usage": "N/A", "temperature": {"edge": "N/A", "hotspot": {"value": 40}},
                 "mem_usage": {"used_vram": {"value": 283, "unit": "MB"}}},
            ],
            "process": [
                {"gpu": 0, "process_list": [process(0)]},
                {"gpu": 1, "process_list": [process(8 << 30)]},
                {"gpu": 2, "process_list": [none]},
            ],
        });
        let cards = probe_with(&outputs).unwrap().cards;

        assert_eq!(cards[0].uuid, "GPU-00000000000000ab");
        assert_eq!(cards[0].free_bytes, Some(196_309 << 20));
        assert_eq!((cards[0].busy, cards[0].celsius), (None, Some(40.0)));
        assert_eq!(cards[0].processes, Some(Vec::new()));
        assert_eq!(
            (cards[1].busy, cards[1].used_bytes),
            (Some(0.97), Some(9000 << 20))
        );
        let job = &cards[1].processes.as_ref().unwrap()[0];
        assert_eq!((job.pid, job.name.as_deref()), (Some(7), Some("python")));
        assert_eq!(cards[2].processes, Some(Vec::new()));
    }

    #[test]
    fn cards_without_a_serial_go_by_the_runtimes_order_and_a_failed_list_is_unknown() {
        let outputs = json!({
            "static": [facts(0, "N/A"), facts(1, "0xFFFFFFFFFFFFFFFF")],
            "metric": [],
            "process": {"error": "Permission denied", "code": -1},
            "list": [{"gpu": 0, "node_id": 4}, {"gpu": 1, "node_id": 2}],
        });
        let cards = probe_with(&outputs).unwrap().cards;
        assert_eq!([&cards[0].uuid, &cards[1].uuid], ["1", "0"]);
        assert_eq!(cards[0].processes, None);
    }

    #[test]
    fn a_partition_goes_by_order_and_a_job_may_be_in_the_machines_memory() {
        let mut partition = facts(1, "N/A");
        partition["bus"]["bdf"] = "0000:00:00.1".into();
        partition["asic"]["market_name"] = "MI300X-O".into();
        let memory = json!({"vram_mem": 0, "gtt_mem": 60_u64 << 30});
        let outputs = json!({
            "static": [facts(0, "0xAB"), partition],
            "metric": [],
            "process": [{"gpu": 0, "process_list": [{"process_info": {"memory_usage": memory}}]}],
            "list": [{"gpu": 0, "node_id": 2}, {"gpu": 1, "node_id": 3}],
        });
        let cards = probe_with(&outputs).unwrap().cards;
        assert_eq!([&cards[0].uuid, &cards[1].uuid], ["0", "1"]);
        let jobs = cards[0].processes.as_ref().unwrap();
        assert_eq!(jobs[0].memory_bytes, Some(60 << 30));
        assert!(!cards[1].drives_display);
    }

    #[test]
    fn an_error_in_json_is_no_empty_machine() {
        let outputs = json!({"static": {"error": "Unknown flag", "code": -2}});
        assert!(matches!(
            probe_with(&outputs),
            Err(GpuError::BadJson { .. })
        ));
    }
}
