//! `nvidia-smi -q -x`.

use quick_xml::Reader;
use quick_xml::events::Event;
use rollcall_schemas::model::{GpuAvailability, GpuCapability};
use rollcall_support::text::excerpt;

use super::tool::{Tool, figure};
use crate::plugin_host::child::Failure;
use crate::plugin_host::values::{Gpu, Values};

/// nvidia-smi's exit code when the driver has no card.
const NO_DEVICES: i32 = 6;
/// A card is slowed for these when something is amiss. Its power cap it meets in normal work.
const SLOWDOWNS: [&str; 4] = [
    "_hw_slowdown",
    "_hw_thermal_slowdown",
    "_hw_power_brake_slowdown",
    "_sw_thermal_slowdown",
];

/// The text of each element of a `<gpu>`, by its path from there.
#[derive(Default)]
struct Card(Vec<(String, String)>);

pub(super) fn probe(tool: Tool<'_>) -> Result<Values, Failure> {
    let exit = tool("-q -x")?;
    let said = format!("{}\n{}", exit.stdout, exit.stderr);
    let loss = said
        .lines()
        .map(str::trim)
        .find(|line| line.starts_with("Unable to determine the device handle"));
    let mut values = parse(&exit.stdout);
    if loss.is_some() && values.gpus.is_empty() {
        // One lost card makes the whole query fail, but the others can still be listed and asked by name.
        let list = tool("-L")?.stdout;
        let uuids: Vec<_> = list
            .split("(UUID: ")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|id| is_uuid(id))
            .collect();
        if !uuids.is_empty() {
            values = parse(&tool(&format!("-q -x -i {}", uuids.join(",")))?.stdout);
        }
    }
    values.complaint = loss
        .map(|line| format!("a card is lost: {}", excerpt(line, 200)))
        .or(values.complaint);
    match values.complaint {
        _ if !values.gpus.is_empty() => Ok(values),
        Some(_) if exit.code == NO_DEVICES && said.contains("No devices were found") => {
            Ok(Values::default())
        }
        Some(_) if exit.code != 0 && loss.is_none() => Err(exit.failure()),
        Some(complaint) => Err(Failure::new(complaint)),
        None => Ok(values),
    }
}

fn is_uuid(text: &str) -> bool {
    text.strip_prefix("GPU-").is_some_and(|id| {
        id.len() < 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    })
}

/// A document that breaks off still gives the cards before the break.
fn parse(xml: &str) -> Values {
    // A user can name a process anything.
    let after_name =
        |rest| str::split_once(rest, "</process_name>").map_or(rest, |(_, after)| after);
    let xml: String = xml.split("<process_name>").map(after_name).collect();
    let mut reader = Reader::from_str(&xml[xml.find("<nvidia_smi_log").unwrap_or(xml.len())..]);
    reader.config_mut().expand_empty_elements = true;
    let (mut path, mut text, mut card) = (Vec::<String>::new(), String::new(), Card::default());
    let (mut values, mut listed, mut attached) = (Values::default(), 0, 0);
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) if path.len() < 16 => {
                path.push(tag.name().as_ref().to_owned());
                text.clear();
            }
            Ok(Event::Text(piece)) => text.push_str(&piece),
            Ok(Event::End(_)) => {
                let path_below: Vec<&str> = path.iter().skip(1).map(String::as_str).collect();
                match path_below[..] {
                    [] => break,
                    ["attached_gpus"] => attached = figure(&text).unwrap_or(0.0) as usize,
                    ["gpu"] => {
                        listed += 1;
                        values.gpus.extend(std::mem::take(&mut card).gpu());
                    }
                    ["gpu", "supported_clocks", ..] => {}
                    ["gpu", ref inside @ ..] => card.0.push((inside.join("/"), text.trim().into())),
                    _ => {}
                }
                path.pop();
                text.clear();
            }
            Ok(Event::Start(_) | Event::Eof) | Err(_) => {
                values.complain("its output is not a whole document of nvidia-smi's");
                break;
            }
            Ok(_) => {}
        }
    }
    let (expected, found) = (attached.max(listed), values.gpus.len());
    if found < expected {
        values.complain(format!(
            "{} of {expected} cards did not answer",
            expected - found
        ));
    }
    values
}

impl Card {
    fn all(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(path, _)| is_wanted(path))
            .map(|(_, text)| &**text)
    }

    fn text(&self, path: &str) -> Option<&str> {
        self.all(|own| own == path).next()
    }

    fn mebibytes(&self, path: &str) -> Option<u64> {
        Some((figure(self.text(path)?.strip_suffix("MiB")?)? as u64).saturating_mul(1 << 20))
    }

    /// `G` is a display server or another program that only draws. An untyped process may compute.
    fn processes(&self) -> Option<u32> {
        self.text("processes").filter(|text| text.is_empty())?;
        let drawing = self
            .all(|path| path == "processes/process_info/type")
            .filter(|kind| *kind == "G")
            .count();
        Some(
            self.all(|path| path == "processes/process_info")
                .count()
                .saturating_sub(drawing) as u32,
        )
    }

    fn gpu(&self) -> Option<Gpu> {
        let is_lost = self
            .all(|_| true)
            .any(|text| text.contains("GPU is lost") || text.contains("requires reset"));
        let uuid = self.text("uuid").filter(|uuid| is_uuid(uuid) && !is_lost)?;
        let capability = GpuCapability::with(|gpu| {
            (gpu.uuid, gpu.vendor) = (Some(uuid.into()), Some("nvidia".into()));
            gpu.model = self
                .text("product_name")
                .filter(|name| !["", "N/A"].contains(name))
                .map(|name| excerpt(name, 100));
            gpu.memory_bytes = self.mebibytes("fb_memory_usage/total");
            gpu.mig = (self.text("mig_mode/current_mig") == Some("Enabled")).then_some(true);
        });
        let is_slowdown = |path: &str| {
            path.contains("_reason_") && SLOWDOWNS.iter().any(|end| path.ends_with(end))
        };
        let is_uncorrected = |path: &str| {
            path.strip_prefix("ecc_errors/volatile/")
                .is_some_and(|name| name == "double_bit/total" || name.contains("uncorrectable"))
        };
        let availability = GpuAvailability::with(|gpu| {
            gpu.uuid = Some(uuid.into());
            gpu.free_bytes = self.mebibytes("fb_memory_usage/free");
            gpu.busy = self
                .text("utilization/gpu_util")
                .and_then(figure)
                .filter(|percent| *percent <= 100.0)
                .map(|percent| percent / 100.0);
            gpu.processes = self.processes();
            gpu.celsius = self.text("temperature/gpu_temp").and_then(figure);
            gpu.throttled = self
                .all(is_slowdown)
                .filter(|text| text.ends_with("Active"))
                .map(|text| text == "Active")
                .max();
            gpu.errors = self
                .all(is_uncorrected)
                .filter_map(figure)
                .map(|count| count as u64)
                .reduce(u64::saturating_add);
        });
        Some((capability, availability))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(cards: &[&str]) -> String {
        let cards: String = cards
            .iter()
            .enumerate()
            .map(|(n, inside)| format!("<gpu><uuid>GPU-{n}</uuid>{inside}</gpu>"))
            .collect();
        format!(
            "WARNING: infoROM is corrupted\n<?xml version='1.0'?><nvidia_smi_log>{cards}</nvidia_smi_log>"
        )
    }

    #[test]
    fn only_compute_processes_count_and_no_list_is_unknown() {
        let of = |kind: &str| {
            format!(
                "<process_info><type>{kind}</type><process_name>& <requires reset></process_name></process_info>"
            )
        };
        let list = format!(
            "<processes>\n{}\n</processes>",
            ["G", "C", "C+G", "M+C"].map(of).concat()
        );
        let gpus = parse(&document(&[
            &list,
            "<processes/>",
            "<processes>N/A</processes>",
            "",
        ]))
        .gpus;
        assert_eq!(
            gpus.iter()
                .map(|(_, gpu)| gpu.processes)
                .collect::<Vec<_>>(),
            [Some(3), Some(0), None, None]
        );
    }

    #[test]
    fn throttling_and_errors_are_read_under_old_and_new_names() {
        let gpus = parse(&document(&[
            "<r><clocks_event_reason_hw_thermal_slowdown>Active</clocks_event_reason_hw_thermal_slowdown></r>
             <ecc_errors><volatile><dram_correctable>9</dram_correctable><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>",
            "<r><clocks_throttle_reason_hw_slowdown>Not Active</clocks_throttle_reason_hw_slowdown>
             <clocks_throttle_reason_sw_power_cap>Active</clocks_throttle_reason_sw_power_cap></r>
             <ecc_errors><volatile><double_bit><total>N/A</total></double_bit></volatile></ecc_errors>",
        ]))
        .gpus;
        assert_eq!(
            gpus.iter()
                .map(|(_, gpu)| (gpu.throttled, gpu.errors))
                .collect::<Vec<_>>(),
            [(Some(true), Some(2)), (Some(false), None)]
        );
    }

    #[test]
    fn a_lost_card_or_a_break_spares_the_other_cards() {
        let values = parse(&document(&[
            "",
            "<fan_speed>GPU is lost</fan_speed>",
            "",
            "",
        ]));
        assert_eq!(
            (values.gpus.len(), values.complaint.unwrap()),
            (3, "1 of 4 cards did not answer".into())
        );
        let whole = document(&["", ""]);
        let values = parse(&whole[..whole.len() - 25]);
        assert!(values.gpus.len() == 1 && values.complaint.is_some());
    }
}
