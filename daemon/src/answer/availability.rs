//! How much of the node is free.

use std::time::Instant;

use rollcall_schemas::Section;
use rollcall_schemas::model::{
    Availability, CpuAvailability, HungMount, Loadavg, NetworkTraffic, Pressure, Stat,
    StorageTraffic, Thermal, Unavailable, UnavailableCode,
};

use super::claims::add_claims;
use super::free_cores::cpu_availability;
use super::free_memory::memory_availability;
use super::plugins::add_readings;
use super::query::Query;
use super::rates;
use super::user_limits::add_user_limits;
use crate::plugin_host::Report;
use crate::read::sources::os::has_made_up_load;
use crate::sample::{NodeState, Readings, Window};

pub(super) fn availability(
    node: &NodeState,
    reports: &[Report],
    query: &Query,
    now: Instant,
) -> Availability {
    let readings = &node.readings;
    let mut availability = Availability::default();
    let gaps = &mut availability.unavailable;

    let topology = readings.topology.required(gaps);
    let cgroup = readings.cgroup.required(gaps);
    let window = cpu_window(readings, gaps);
    let mut cpu = match (&window, topology, cgroup) {
        (Some(window), Some(topology), Some(cgroup)) => {
            cpu_availability(node, window, topology, cgroup, gaps)
        }
        _ => CpuAvailability::default(),
    };
    if let Some(load) = load_averages(readings, gaps) {
        cpu.load1 = load.load1;
        cpu.load15 = load.load15;
    }

    let mut memory = memory_availability(node, topology, cgroup, gaps);
    let network = network_traffic(readings, gaps).unwrap_or_default();
    let mut storage = storage_traffic(readings, gaps).unwrap_or_default();
    if let Some(pressure) = readings.pressure.optional(gaps) {
        cpu.pressure = waiting_share(pressure, "cpu");
        memory.pressure = waiting_share(pressure, "memory");
        storage.pressure = waiting_share(pressure, "io");
    }

    availability.age_ms = readings.stat.age_ms(now).max(readings.meminfo.age_ms(now));
    availability.window_ms = window.map(|window| window.length.as_millis() as u64);
    availability.benchmarking = node.benchmark.is_some().then_some(true);
    availability.cpu = Some(cpu);
    availability.memory = Some(memory);
    availability.network = (network != NetworkTraffic::default()).then_some(network);
    availability.storage = (storage != StorageTraffic::default()).then_some(storage);

    add_claims(&mut availability, readings, query, now);
    add_user_limits(&mut availability, node);
    add_mounts(&mut availability, readings, now);
    availability.thermal = thermal(readings, &mut availability.unavailable, now);
    add_readings(&mut availability, reports);
    if node.settings.gpus
        && let Err(gap) = readings.gpu_tools.value()
    {
        availability.unavailable.push(gap);
    }
    // The amounts go to all clients, but who and what only to those that may see the processes.
    if query.withheld.contains(Section::Pids) {
        availability.hide_holders();
    }
    availability
}

/// The two readings of /proc/stat from which the CPUs' load is taken.
fn cpu_window<'a>(readings: &'a Readings, gaps: &mut Vec<Unavailable>) -> Option<Window<'a, Stat>> {
    readings.stat.required(gaps)?;
    let window = readings.stat.window();
    if window.is_none() {
        let reason = "there is one sample so far";
        gaps.push(Unavailable::new("stat", UnavailableCode::Pending, reason));
    }
    window
}

fn load_averages<'a>(readings: &'a Readings, gaps: &mut Vec<Unavailable>) -> Option<&'a Loadavg> {
    if readings.os.value().is_ok_and(|os| has_made_up_load(os)) {
        let reason = "this kernel states the same load at all times";
        gaps.push(Unavailable::new("loadavg", UnavailableCode::Failed, reason));
        return None;
    }
    readings.loadavg.required(gaps)
}

fn network_traffic(readings: &Readings, gaps: &mut Vec<Unavailable>) -> Option<NetworkTraffic> {
    readings.net.optional(gaps)?;
    let links = readings.links.value().map_or(&[][..], |links| links);
    Some(rates::network(&readings.net.window()?, links))
}

fn storage_traffic(readings: &Readings, gaps: &mut Vec<Unavailable>) -> Option<StorageTraffic> {
    readings.diskstats.optional(gaps)?;
    Some(rates::storage(&readings.diskstats.window()?))
}

/// The share of the last ten seconds in which some task waited for `resource`, from 0 to 1.
fn waiting_share(pressure: &Pressure, resource: &str) -> Option<f64> {
    let stall = pressure.stalls.iter().find(|stall| {
        stall.resource.as_deref() == Some(resource) && stall.scope.as_deref() == Some("some")
    })?;
    // The kernel gives per cent with two decimals. Rounding keeps the division from adding more.
    Some((stall.avg10? * 100.0).round() / 10_000.0)
}

/// Adds the free space in the scratch directories, and the mounts that do not respond.
fn add_mounts(availability: &mut Availability, readings: &Readings, now: Instant) {
    let Some(storage) = readings.mounts.optional(&mut availability.unavailable) else {
        return;
    };
    for scratch in &storage.scratch {
        match scratch.clone() {
            Ok(mut scratch) => {
                scratch.age_ms = readings.mounts.age_ms(now);
                availability.scratch.push(scratch);
            }
            Err(gap) => availability.unavailable.push(gap),
        }
    }
    for mount in &storage.mounts.mounts {
        if mount.responds == Some(false) {
            availability.hung_mounts.push(HungMount::with(|hung| {
                hung.path = mount.path.clone();
                hung.waiting_s = mount.waiting_s;
            }));
        }
    }
}

/// The processors' temperature and throttling, if the node has any sensor for them.
fn thermal(readings: &Readings, gaps: &mut Vec<Unavailable>, now: Instant) -> Option<Thermal> {
    let mut thermal = readings.thermal.optional(gaps)?.clone();
    if thermal == Thermal::default() {
        return None;
    }
    thermal.age_ms = readings.thermal.age_ms(now);
    Some(thermal)
}
