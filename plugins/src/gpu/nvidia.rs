//! Reads NVIDIA's cards from `nvidia-smi -q -x`.

use quick_xml::Reader;
use quick_xml::events::Event;
use rollcall_schemas::model::{GpuAvailability, GpuCapability};
use rollcall_support::text::excerpt;

use super::inventory::{Gpu, GpuError, Inventory};
use super::number::{fraction, leading_number};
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

pub(super) fn probe<E: From<GpuError>>(
    mut run_tool: impl FnMut(&[&str]) -> Result<Exit, E>,
) -> Result<Inventory, E> {
    let exit = run_tool(&["-q", "-x"])?;
    let mut inventory = parse(&exit.stdout);

    if let Some(line) = output_lines(&exit).find(|line| line.starts_with(LOST_CARD)) {
        // One lost card makes the whole query fail, but the others can still be listed, and then
        // be asked by their UUIDs.
        if inventory.gpus.is_empty() {
            let listing = run_tool(&["-L"])?;
            let uuids = listed_uuids(&listing.stdout).join(",");
            if !uuids.is_empty() {
                inventory = parse(&run_tool(&["-q", "-x", "-i", &uuids])?.stdout);
            }
        }
        inventory.incomplete = Some(GpuError::CardLost(excerpt(line, 200)));
    }

    if !inventory.gpus.is_empty() {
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

fn is_uuid(text: &str) -> bool {
    let Some(id) = text.strip_prefix("GPU-") else {
        return false;
    };
    id.len() < 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// A document that breaks off still gives the cards before the break.
fn parse(output: &str) -> Inventory {
    let output = without_process_names(output);
    // Warnings may stand before the document.
    let start = output.find("<nvidia_smi_log").unwrap_or(output.len());
    let mut reader = Reader::from_str(&output[start..]);
    reader.config_mut().expand_empty_elements = true;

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
                        listed_cards += 1;
                        inventory.gpus.extend(card.to_gpu());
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
    let silent = expected - inventory.gpus.len();
    if silent > 0 {
        inventory.incomplete = Some(GpuError::SilentCards { silent, expected });
    }
    inventory
}

/// A user can give a process any name, including one that breaks the XML or looks like a fault.
fn without_process_names(xml: &str) -> String {
    xml.split("<process_name>")
        .map(|piece| match piece.split_once("</process_name>") {
            Some((_name, rest)) => rest,
            None => piece,
        })
        .collect()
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
    fn to_gpu(&self) -> Option<Gpu> {
        let uuid = self.text("uuid")?;
        if !is_uuid(uuid) || self.is_lost() {
            return None;
        }

        let capability = GpuCapability::with(|gpu| {
            gpu.uuid = Some(uuid.into());
            gpu.vendor = Some("nvidia".into());
            gpu.model = self
                .text("product_name")
                .filter(|name| !["", "N/A"].contains(name))
                .map(|name| excerpt(name, 100));
            gpu.memory_bytes = self.bytes("fb_memory_usage/total");
            if self.text("mig_mode/current_mig") == Some("Enabled") {
                gpu.mig = Some(true);
            }
        });
        let availability = GpuAvailability::with(|gpu| {
            gpu.uuid = Some(uuid.into());
            gpu.free_bytes = self.bytes("fb_memory_usage/free");
            gpu.busy = self.text("utilization/gpu_util").and_then(fraction);
            gpu.processes = self.compute_processes();
            gpu.celsius = self.text("temperature/gpu_temp").and_then(leading_number);
            gpu.throttled = self.is_throttled();
            gpu.errors = self.uncorrected_errors();
        });
        Some(Gpu {
            capability,
            availability,
        })
    }

    /// The tool puts these words in the place of any value that it cannot get.
    fn is_lost(&self) -> bool {
        let mut texts = self.fields.iter().map(|field| &field.text);
        texts.any(|text| text.contains("GPU is lost") || text.contains("requires reset"))
    }

    /// Type `G` is a display server or another program that only draws. A process of any other
    /// type, or of none, may compute.
    fn compute_processes(&self) -> Option<u32> {
        // A list that is not known has a text, such as `N/A`.
        if !self.text("processes")?.is_empty() {
            return None;
        }
        let all = self.texts(|path| path == "processes/process_info").count();
        let drawing = self
            .texts(|path| path == "processes/process_info/type")
            .filter(|kind| *kind == "G")
            .count();
        Some(all.saturating_sub(drawing) as u32)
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

    /// Reads a size, which the tool gives in MiB.
    fn bytes(&self, path: &str) -> Option<u64> {
        let mebibytes = leading_number(self.text(path)?.strip_suffix("MiB")?)?;
        Some((mebibytes as u64).saturating_mul(1 << 20))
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

    fn availability(card: &str) -> GpuAvailability {
        parse(&output(&[card])).gpus.remove(0).availability
    }

    #[test]
    fn only_compute_processes_count_and_no_list_is_unknown() {
        let mut list = String::from("<processes>\n");
        for kind in ["G", "C", "C+G", "M+C"] {
            list += &format!(
                "<process_info>
                    <type>{kind}</type><process_name>& <requires reset></process_name>
                </process_info>"
            );
        }
        list += "\n</processes>";

        let cards = [&list, "<processes/>", "<processes>N/A</processes>", ""];
        let gpus = parse(&output(&cards)).gpus;
        let counts: Vec<_> = gpus.iter().map(|gpu| gpu.availability.processes).collect();
        assert_eq!(counts, [Some(3), Some(0), None, None]);
    }

    #[test]
    fn throttling_and_errors_are_read_under_new_names() {
        let gpu = availability(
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
        let gpu = availability(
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
        assert_eq!(inventory.gpus.len(), 3);
        assert_eq!(
            inventory.incomplete.unwrap().to_string(),
            "1 of 4 cards did not answer"
        );
    }

    #[test]
    fn a_break_in_the_output_spares_the_cards_before_it() {
        let whole = output(&["", ""]);
        let inventory = parse(&whole[..whole.len() - 25]);
        assert_eq!(inventory.gpus.len(), 1);
        assert_eq!(inventory.incomplete, Some(GpuError::BadNvidiaXml));
    }
}
