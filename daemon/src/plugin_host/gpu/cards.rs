//! Turns what a driver says of its cards into the elements of a reply.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use rollcall_plugins::gpu::{CardReading, Occupancy, Process, Vendor};
use rollcall_schemas::model::{GpuAvailability, GpuCapability, GpuHolder};

use super::holders::{Identity, ProcessTable};
use crate::plugin_host::values::Gpu;
use crate::read::files::Files;
use crate::read::user_names::UserNames;

pub(super) const PCI_DEVICES: &str = "sys/bus/pci/devices";
/// A reply lists so many of a card's processes, and counts all.
const MAX_HOLDERS: usize = 32;

/// What is known of each process, by the driver's id for it.
type Identities = HashMap<Option<u32>, Identity>;

pub(super) fn describe(
    mut cards: Vec<CardReading>,
    vendor: Vendor,
    root: &Path,
    user_names: &mut UserNames,
) -> Vec<Gpu> {
    let identities = identify_processes(&mut cards, root);
    let uids = identities.values().filter_map(|identity| match identity {
        Identity::Known { uid, .. } => *uid,
        _ => None,
    });
    user_names.update(root, uids.collect());

    let mut files = Files::new(root);
    let mut gpus = Vec::new();
    for card in &cards {
        let occupancy = Occupancy::of(card);
        let mut availability = availability(card, &occupancy);
        availability.holders = holders(&occupancy, &identities, user_names);
        gpus.push(Gpu {
            capability: capability(card, vendor, &mut files),
            availability,
            own_benchmarks: occupancy.benchmarks.len() as u32,
        });
    }
    gpus
}

/// Looks each process up once. One that the driver has not named gets its name here.
fn identify_processes(cards: &mut [CardReading], root: &Path) -> Identities {
    let mut table = ProcessTable::under(root);
    let mut identities = Identities::new();
    let lists = cards.iter_mut().filter_map(|card| card.processes.as_mut());
    for process in lists.flatten() {
        let identity = identities
            .entry(process.pid)
            .or_insert_with(|| table.identify(process));
        if process.name.is_none()
            && let Identity::Known { name, .. } = identity
        {
            process.name.clone_from(name);
        }
    }
    for card in cards {
        table.name_own_benchmark(card);
    }
    identities
}

fn capability(card: &CardReading, vendor: Vendor, files: &mut Files) -> GpuCapability {
    // On a machine without NUMA the file holds -1, which is no number here.
    let numa_node = card
        .pci_address
        .and_then(|address| files.number(&format!("{PCI_DEVICES}/{address}/numa_node")));
    GpuCapability::with(|gpu| {
        gpu.uuid = Some(card.uuid.clone());
        gpu.index = card.index;
        gpu.vendor = Some(vendor.name().into());
        gpu.model.clone_from(&card.model);
        gpu.memory_bytes = card.total_bytes;
        gpu.mig = card.is_split.then_some(true);
        gpu.unified_memory = card.has_unified_memory.then_some(true);
        gpu.pci_address = card.pci_address.map(|address| address.to_string());
        gpu.numa_node = numa_node.and_then(|node| node.try_into().ok());
    })
}

fn availability(card: &CardReading, occupancy: &Occupancy) -> GpuAvailability {
    let benchmarks = occupancy.benchmarks.iter();
    let benchmark_bytes = benchmarks.filter_map(|process| process.memory_bytes);
    let free_bytes = card
        .free_bytes
        .map(|free| benchmark_bytes.fold(free, u64::saturating_add));

    let mut gpu = GpuAvailability::with(|gpu| {
        gpu.uuid = Some(card.uuid.clone());
        gpu.free_bytes = free_bytes.map(|free| free.min(card.total_bytes.unwrap_or(free)));
        gpu.busy = card.busy;
        gpu.processes = occupancy.job_count();
        gpu.celsius = card.celsius;
        gpu.throttled = card.throttled;
        gpu.errors = card.errors;
        gpu.compute_mode = card.compute_mode;
        gpu.needs_reset = card.needs_reset.then_some(true);
    });
    // To the first release's mapper, a count of 0 is all that makes a card free.
    if !gpu.takes_jobs() && gpu.processes == Some(0) {
        gpu.processes = None;
    }
    gpu
}

fn holders(occupancy: &Occupancy, identities: &Identities, names: &UserNames) -> Vec<GpuHolder> {
    let mut jobs: Vec<&Process> = occupancy.jobs.iter().collect();
    jobs.sort_by_key(|job| Reverse(job.memory_bytes));
    jobs.truncate(MAX_HOLDERS);

    let mut holders = Vec::new();
    for job in jobs {
        let mut holder = GpuHolder::default();
        holder.name.clone_from(&job.name);
        holder.memory_bytes = job.memory_bytes;
        match identities.get(&job.pid) {
            Some(Identity::Known { uid, age_s, .. }) => {
                holder.pid = job.pid;
                holder.user = uid.map(|uid| names.name_or_number(uid));
                holder.age_s = *age_s;
            }
            Some(Identity::NotFound) => holder.pid = job.pid,
            Some(Identity::Foreign) | None => {}
        }
        holders.push(holder);
    }
    holders
}
