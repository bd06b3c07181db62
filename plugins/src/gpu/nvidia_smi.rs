//! Reads NVIDIA's cards from `nvidia-smi -q -x`.

use quick_xml::Reader;
use quick_xml::events::Event;
use rollcall_schemas::model::ComputeMode;
use rollcall_support::text::excerpt;

use super::number::{fraction, leading_number, size_in_bytes};
use super::nvidia::is_uuid;
use super::nvidia_xml;
use super::reading::{
    CardReading, GpuError, Inventory, Process, ProcessKind, model_name, program_name,
};
use crate::exit::Exit;

/// The tool's exit code when the driver has no card.
const EXIT_NO_DEVICES: i32 = 6;
/// How the tool's line about a lost card starts.
const LOST_CARD: &str = "Unable to determine the device handle";
/// A document whose elements nest deeper is not the tool's.
const MAX_DEPTH: usize = 16;
/// The reasons for slowing a card that mean something is amiss. The power cap is not among them,
/// because a card meets it in normal work.
const SLOWDOWNS: [&str; 4] = [
    "_hw_slowdown",
    "_hw_thermal_slowdown",
    "_hw_power_brake_slowdown",
    "_sw_thermal_slowdown",
];
/// What the tool prints in the place of a value that the card does not have, or the user may not see.
const NO_VALUE: [&str; 3] = ["", "N/A", "Not Supported"];

pub(super) fn probe<E: From<GpuError>>(
    mut run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
) -> Result<Inventory, E> {
    let exit = run_tool(&["-q", "-x"])?;
    let mut inventory = parse(&exit.stdout);

    if let Some(line) = output_lines(&exit).find(|line| line.starts_with(LOST_CARD)) {
        // One lost card makes the whole query fail, but the others can still be listed, and then
        // be asked by their UUIDs.
        if inventory.cards.is_empty() {
            let listing = run_tool(&["-L"])?;
            let uuids = listed_uuids(&listing.stdout).join(",");
            if !uuids.is_empty() {
                inventory = parse(&run_tool(&["-q", "-x", "-i", &uuids])?.stdout);
            }
        }
        inventory.incomplete = Some(GpuError::CardLost(excerpt(line, 200)));
    }

    // A card's index is its place in the document, unless an earlier one may be missing there.
    if inventory.incomplete.is_some() {
        for card in &mut inventory.cards {
            card.index = None;
        }
    }

    if !inventory.cards.is_empty() {
        return Ok(inventory);
    }
    match inventory.incomplete {
        None => Ok(inventory),
        Some(_) if has_no_devices(&exit) => Ok(Inventory::default()),
        Some(error @ GpuError::CardLost(_)) => Err(error.into()),
        Some(_) if exit.code != 0 => Err(GpuError::Exited(exit.to_error()).into()),
        Some(error) => Err(error.into()),
    }
}

fn output_lines(exit: &Exit) -> impl Iterator<Item = &str> {
    let lines = exit.stdout.lines().chain(exit.stderr.lines());
    lines.map(str::trim)
}

fn has_no_devices(exit: &Exit) -> bool {
    exit.code == EXIT_NO_DEVICES
        && output_lines(exit).any(|line| line.contains("No devices were found"))
}

/// Reads the output of `nvidia-smi -L`, whose lines end in `(UUID: GPU-...)`.
fn listed_uuids(listing: &str) -> Vec<&str> {
    listing
        .split("(UUID: ")
        .skip(1)
        .filter_map(|rest| rest.split(')').next())
        .filter(|uuid| is_uuid(uuid))
        .collect()
}

/// A document that breaks off still gives the cards before the break.
fn parse(output: &str) -> Inventory {
    let output = nvidia_xml::mended(output);
    // Warnings may stand before the document.
    let start = output.find("<nvidia_smi_log").unwrap_or(output.len());
    let mut reader = Reader::from_str(&output[start..]);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;

    let mut inventory = Inventory::default();
    let mut attached_cards = 0;
    let mut listed_cards = 0;
    let mut card = Card::default();
    let mut open_tags = Vec::<String>::new();
    let mut text = String::new();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) if open_tags.len() < MAX_DEPTH => {
                open_tags.push(tag.name().as_ref().to_owned());
                text.clear();
            }
            Ok(Event::Text(piece)) => text.push_str(&piece),
            Ok(Event::End(_)) => {
                let below_root: Vec<&str> = open_tags.iter().skip(1).map(String::as_str).collect();
                match below_root[..] {
                    [] => break,
                    ["attached_gpus"] => {
                        attached_cards = leading_number(&text).unwrap_or(0.0) as usize;
                    }
                    ["gpu"] => {
                        inventory.cards.extend(card.to_reading(listed_cards as u32));
                        listed_cards += 1;
                        card = Card::default();
                    }
                    // This list is most of the document, and nothing in it is needed.
                    ["gpu", "supported_clocks", ..] => {}
                    ["gpu", ref below_card @ ..] => card.fields.push(Field {
                        path: below_card.join("/"),
                        text: text.trim().into(),
                    }),
                    _ => {}
                }
                open_tags.pop();
                text.clear();
            }
            Ok(Event::Start(_) | Event::Eof) | Err(_) => {
                inventory.incomplete = Some(GpuError::BadNvidiaXml);
                return inventory;
            }
            Ok(_) => {}
        }
    }

    let expected = attached_cards.max(listed_cards);
    let silent = expected - inventory.cards.len();
    if silent > 0 {
        inventory.incomplete = Some(GpuError::SilentCards { silent, expected });
    }
    inventory
}

/// The elements within one `<gpu>`.
#[derive(Default)]
struct Card {
    fields: Vec<Field>,
}

struct Field {
    /// The tags from the card down, such as `fb_memory_usage/total`.
    path: String,
    text: String,
}

impl Card {
    /// Returns `None` for a card that is lost, or has no UUID.
    fn to_reading(&self, index: u32) -> Option<CardReading> {
        let uuid = self.text("uuid")?;
        if !is_uuid(uuid) || self.has_words("GPU is lost") {
            return None;
        }

        let model = self.text("product_name");
        let model = model.filter(|name| !NO_VALUE.contains(name));
        let pci_address = self.text("pci/pci_bus_id");
        let total_bytes = self.bytes("fb_memory_usage/total");
        let free_bytes = self.bytes("fb_memory_usage/free");
        let is_split = self.text("mig_mode/current_mig") == Some("Enabled");
        Some(CardReading {
            uuid: uuid.into(),
            index: Some(index),
            model: model.map(model_name),
            pci_address: pci_address.and_then(|text| text.parse().ok()),
            is_split,
            has_unified_memory: !is_split && self.has_unified_memory(),
            drives_display: self.text("display_active") == Some("Enabled"),
            total_bytes,
            free_bytes,
            used_bytes: self.used_bytes(),
            busy: self.number("utilization/gpu_util").and_then(fraction),
            processes: self.processes(),
            celsius: self.number("temperature/gpu_temp"),
            throttled: self.is_throttled(),
            errors: self.uncorrected_errors(),
            compute_mode: self.compute_mode(),
            needs_reset: self.needs_reset(),
        })
    }

    /// The tool puts the words of an error in the place of any value that it cannot get.
    fn has_words(&self, words: &str) -> bool {
        self.fields.iter().any(|field| field.text.contains(words))
    }

    /// A card that has no size of memory, and that addresses memory as the CPUs do or is known to
    /// be a part of their chip. A Grace Hopper addresses it so too, but has memory of its own.
    fn has_unified_memory(&self) -> bool {
        let total = self.text("fb_memory_usage/total");
        let model = self.text("product_name").unwrap_or_default();
        let is_integrated = self.text("addressing_mode") == Some("ATS")
            || ["GB10", "Orin", "Thor"]
                .iter()
                .any(|chip| model.contains(chip));
        is_integrated && total.is_some_and(|total| NO_VALUE.contains(&total))
    }

    fn used_bytes(&self) -> Option<u64> {
        self.bytes("fb_memory_usage/used").or_else(|| {
            let reserved = self.bytes("fb_memory_usage/reserved").unwrap_or(0);
            let not_free = self
                .bytes("fb_memory_usage/total")?
                .checked_sub(self.bytes("fb_memory_usage/free")?)?;
            Some(not_free.saturating_sub(reserved))
        })
    }

    fn processes(&self) -> Option<Vec<Process>> {
        // A list that is not known has a text, such as `N/A`.
        if !self.text("processes")?.is_empty() {
            return None;
        }
        let mut processes = Vec::new();
        let mut process = Process::default();
        for Field { path, text } in &self.fields {
            match path.strip_prefix("processes/process_info") {
                Some("/pid") => process.pid = text.parse().ok(),
                Some("/type") => process.kind = process_kind(text),
                Some("/process_name") => process.name = program_name(text),
                Some("/used_memory") => process.memory_bytes = size_in_bytes(text),
                // An element's own field comes after those of its children.
                Some("") => processes.push(std::mem::take(&mut process)),
                _ => {}
            }
        }
        Some(processes)
    }

    fn compute_mode(&self) -> Option<ComputeMode> {
        match self.text("compute_mode")?.to_lowercase() {
            mode if mode == "prohibited" => Some(ComputeMode::Prohibited),
            mode if mode.starts_with("exclusive") => Some(ComputeMode::Exclusive),
            _ => None,
        }
    }

    /// New drivers name an action, such as `Drain and Reset`, and old ones have two flags.
    fn needs_reset(&self) -> bool {
        let action = self.text("gpu_recovery_action").unwrap_or_default();
        let action = action.to_lowercase();
        let mut flags = self.texts(|path| {
            path.ends_with("/reset_required") || path.ends_with("/drain_and_reset_recommended")
        });
        ["reset", "reboot", "drain"]
            .iter()
            .any(|word| action.contains(word))
            || flags.any(|flag| flag == "Yes")
            || self.has_words("requires reset")
    }

    /// Returns `None` if the card reports none of the [`SLOWDOWNS`].
    fn is_throttled(&self) -> Option<bool> {
        let mut is_throttled = None;
        for state in self.texts(is_slowdown) {
            if state == "Active" {
                return Some(true);
            }
            if state.ends_with("Active") {
                is_throttled = Some(false);
            }
        }
        is_throttled
    }

    fn uncorrected_errors(&self) -> Option<u64> {
        self.texts(is_uncorrected_count)
            .filter_map(leading_number)
            .map(|count| count as u64)
            .reduce(u64::saturating_add)
    }

    fn bytes(&self, path: &str) -> Option<u64> {
        size_in_bytes(self.text(path)?)
    }

    fn number(&self, path: &str) -> Option<f64> {
        leading_number(self.text(path)?)
    }

    fn text(&self, path: &str) -> Option<&str> {
        self.texts(|candidate| candidate == path).next()
    }

    fn texts(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        self.fields
            .iter()
            .filter(move |field| is_wanted(&field.path))
            .map(|field| field.text.as_str())
    }
}

/// `G` is for graphics, `C` for compute, and `M` for a client of MPS. A process of an unknown type
/// may compute.
fn process_kind(letters: &str) -> ProcessKind {
    match letters {
        "G" => ProcessKind::Draws,
        "C+G" => ProcessKind::DrawsAndComputes,
        _ => ProcessKind::Computes,
    }
}

/// Old drivers say `clocks_throttle_reason_`, and new ones `clocks_event_reason_`.
fn is_slowdown(path: &str) -> bool {
    path.contains("_reason_") && SLOWDOWNS.iter().any(|reason| path.ends_with(reason))
}

/// Old cards count `double_bit` errors, and new ones `uncorrectable` errors.
fn is_uncorrected_count(path: &str) -> bool {
    path.strip_prefix("ecc_errors/volatile/")
        .is_some_and(|name| name == "double_bit/total" || name.contains("uncorrectable"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tool's output for cards with these elements.
    fn output(cards: &[&str]) -> String {
        let mut text = String::from("WARNING: infoROM is corrupted\n");
        text += "<?xml version='1.0'?><nvidia_smi_log>";
        for (index, elements) in cards.iter().enumerate() {
            text += &format!("<gpu><uuid>GPU-{index}</uuid>{elements}</gpu>");
        }
        text + "</nvidia_smi_log>"
    }

    fn card(elements: &str) -> CardReading {
        parse(&output(&[elements])).cards.remove(0)
    }

    #[test]
    fn processes_are_read_whatever_their_names_and_no_list_is_unknown() {
        let mut list = String::from("<processes>\n");
        for (kind, name) in [
            ("G", "/usr/lib/xorg/Xorg"),
            ("C+G", "<a>& requires reset"),
            ("M+C", "<process_name>GPU is lost</process_name>"),
        ] {
            list += &format!(
                "<process_info>
                    <pid>7</pid><type>{kind}</type><process_name>{name}</process_name>
                    <used_memory>3 MiB</used_memory>
                </process_info>"
            );
        }
        let listed = card(&(list + "\n</processes>"));
        assert!(!listed.needs_reset);

        let processes = listed.processes.unwrap();
        let expected = Process {
            pid: Some(7),
            name: Some("Xorg".into()),
            kind: ProcessKind::Draws,
            memory_bytes: Some(3 << 20),
        };
        assert_eq!(processes[0], expected);
        assert_eq!(processes[1].kind, ProcessKind::DrawsAndComputes);
        assert_eq!(processes[2].kind, ProcessKind::Computes);

        assert_eq!(card("<processes/>").processes, Some(Vec::new()));
        assert_eq!(card("<processes>N/A</processes>").processes, None);
        assert_eq!(card("").processes, None);
    }

    #[test]
    fn a_field_of_an_unexpected_form_costs_only_itself() {
        for odd in [
            "<fan_speed>R&D</fan_speed>",
            "<fan_speed><Unknown Error></fan_speed>",
            "<fan_speed>a < b</fan_speed>",
            "<fan_speed><unknown error></fan_speed><serial>a<b</serial><x><unknown></x>",
            "<utilization><gpu_util>[Unknown Error]</gpu_util></utilization>",
            "<pci><pci_bus_id>?</pci_bus_id></pci>",
        ] {
            let card = card(&format!(
                "{odd}<temperature><gpu_temp>40 C</gpu_temp></temperature>"
            ));
            assert_eq!(card.celsius, Some(40.0), "{odd}");
        }
    }

    #[test]
    fn each_way_to_ask_for_a_reset_is_heard() {
        for (elements, expected) in [
            ("<gpu_recovery_action>None</gpu_recovery_action>", false),
            ("<gpu_recovery_action>N/A</gpu_recovery_action>", false),
            ("<gpu_recovery_action>Reboot</gpu_recovery_action>", true),
            ("<s><reset_required>No</reset_required></s>", false),
            ("<s><reset_required>Yes</reset_required></s>", true),
            ("<fan_speed>GPU requires reset</fan_speed>", true),
        ] {
            assert_eq!(card(elements).needs_reset, expected, "{elements}");
        }
    }

    #[test]
    fn memory_is_unified_only_on_an_integrated_card_that_has_none() {
        let with = |mode, total| {
            card(&format!(
                "<addressing_mode>{mode}</addressing_mode>
                 <fb_memory_usage><total>{total}</total></fb_memory_usage>"
            ))
        };
        assert!(with("ATS", "N/A").has_unified_memory);
        assert!(!with("ATS", "97871 MiB").has_unified_memory);
        assert!(!with("ATS", "Insufficient Permissions").has_unified_memory);
        assert!(!with("HMM", "N/A").has_unified_memory);
    }

    #[test]
    fn throttling_and_errors_are_read_under_new_names() {
        let gpu = card(
            "<reasons>
                <clocks_event_reason_hw_thermal_slowdown>
                    Active
                </clocks_event_reason_hw_thermal_slowdown>
            </reasons>
            <ecc_errors><volatile>
                <dram_correctable>9</dram_correctable>
                <dram_uncorrectable>2</dram_uncorrectable>
            </volatile></ecc_errors>",
        );
        assert_eq!(gpu.throttled, Some(true));
        assert_eq!(gpu.errors, Some(2));
    }

    #[test]
    fn throttling_and_errors_are_read_under_old_names_and_a_power_cap_is_no_throttling() {
        let gpu = card(
            "<reasons>
                <clocks_throttle_reason_hw_slowdown>Not Active</clocks_throttle_reason_hw_slowdown>
                <clocks_throttle_reason_sw_power_cap>Active</clocks_throttle_reason_sw_power_cap>
            </reasons>
            <ecc_errors><volatile>
                <double_bit><total>N/A</total></double_bit>
            </volatile></ecc_errors>",
        );
        assert_eq!(gpu.throttled, Some(false));
        assert_eq!(gpu.errors, None);
    }

    #[test]
    fn a_lost_card_spares_the_others() {
        let inventory = parse(&output(&["", "<fan_speed>GPU is lost</fan_speed>", "", ""]));
        assert_eq!(inventory.cards.len(), 3);
        assert_eq!(
            inventory.incomplete.unwrap().to_string(),
            "1 of 4 cards did not answer"
        );
    }

    #[test]
    fn a_break_in_the_output_spares_the_cards_before_it() {
        let whole = output(&["", ""]);
        let inventory = parse(&whole[..whole.len() - 25]);
        assert_eq!(inventory.cards.len(), 1);
        assert_eq!(inventory.incomplete, Some(GpuError::BadNvidiaXml));
    }
}
