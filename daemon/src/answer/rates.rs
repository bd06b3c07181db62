//! Network, disk and swap rates.
//!
//! If a counter has restarted or wrapped, there is no rate for that window.

use std::time::Duration;

use rollcall_schemas::model::{
    Disk, Diskstats, Interface, Link, Net, NetworkTraffic, StorageTraffic, Vmstat,
};

use super::rounding::rounded;
use crate::sample::Window;

/// /proc/diskstats counts in sectors of this size, whatever the disk has.
pub(crate) const SECTOR_BYTES: f64 = 512.0;
/// How the names of block devices start that lie on top of disks, or on none.
const VIRTUAL_DEVICES: [&str; 8] = ["dm-", "md", "loop", "ram", "zram", "bcache", "drbd", "zd"];

/// Picks one counter of a device.
type Counter<T> = fn(&T) -> Option<u64>;

/// The traffic on the node's own links, which `links` lists in the order of their names. Bridges,
/// VLANs and the like are left out, since their traffic passes a link too.
pub(super) fn network(window: &Window<'_, Net>, links: &[Link]) -> NetworkTraffic {
    let interfaces = &window.after.interfaces;
    // sysfs may be missing, or be that of another network namespace. Then all but loopback count.
    let knows_links = interfaces.iter().any(|interface| is_link(interface, links));
    let counted = interfaces.iter().filter(|interface| {
        if knows_links {
            is_link(interface, links)
        } else {
            interface.name.as_deref() != Some("lo")
        }
    });

    let before = &window.before.interfaces;
    let windows = device_windows(before, counted, window.length, |interface| &interface.name);
    let received = total_per_s(&windows, |interface| interface.rx_bytes);
    let sent = total_per_s(&windows, |interface| interface.tx_bytes);
    let errors = total_per_s(&windows, |interface| {
        Some(interface.rx_errors? + interface.tx_errors?)
    });
    NetworkTraffic::with(|traffic| {
        traffic.rx_bytes_per_s = received.map(|rate| rate as u64);
        traffic.tx_bytes_per_s = sent.map(|rate| rate as u64);
        traffic.errors_per_s = errors.map(rounded);
    })
}

/// The traffic of all disks together, and how busy the busiest is.
pub(super) fn storage(window: &Window<'_, Diskstats>) -> StorageTraffic {
    let counted = whole_disks(&window.after.disks);
    let windows = device_windows(&window.before.disks, counted, window.length, |disk| {
        &disk.name
    });

    let read_sectors = total_per_s(&windows, |disk| disk.read_sectors);
    let written_sectors = total_per_s(&windows, |disk| disk.write_sectors);
    let busiest_ms_per_s = windows
        .iter()
        .filter_map(|window| per_s(window, |disk| disk.busy_ms))
        .max_by(f64::total_cmp);
    StorageTraffic::with(|traffic| {
        traffic.read_bytes_per_s = read_sectors.map(|rate| (rate * SECTOR_BYTES) as u64);
        traffic.write_bytes_per_s = written_sectors.map(|rate| (rate * SECTOR_BYTES) as u64);
        traffic.busy = busiest_ms_per_s.map(|ms_per_s| rounded((ms_per_s / 1000.0).min(1.0)));
    })
}

/// The rate of a counter of pages, in bytes.
pub(super) fn paged_bytes_per_s(
    window: &Window<'_, Vmstat>,
    pages: Counter<Vmstat>,
) -> Option<u64> {
    let pages_per_s = per_s(window, pages)?;
    Some((pages_per_s * rustix::param::page_size() as f64) as u64)
}

fn per_s<T>(window: &Window<'_, T>, counter: Counter<T>) -> Option<f64> {
    let growth = counter(window.after)?.checked_sub(counter(window.before)?)?;
    Some(growth as f64 / window.length.as_secs_f64())
}

/// The sum of the devices' rates. `None` if there is no device, or if any has no rate.
fn total_per_s<T>(windows: &[Window<'_, T>], counter: Counter<T>) -> Option<f64> {
    if windows.is_empty() {
        return None;
    }
    windows.iter().map(|window| per_s(window, counter)).sum()
}

/// Pairs each device in `after` with the one of the same name in `before`. New ones are left out.
fn device_windows<'a, T>(
    before: &'a [T],
    after: impl Iterator<Item = &'a T>,
    length: Duration,
    name: fn(&T) -> &Option<String>,
) -> Vec<Window<'a, T>> {
    let mut windows = Vec::new();
    // The lists are most often in the same order, so each search starts after the last match.
    let mut start = 0;
    for device in after {
        let mut indices = (start..before.len()).chain(0..start);
        if let Some(index) = indices.find(|index| name(&before[*index]) == name(device)) {
            start = index + 1;
            windows.push(Window {
                before: &before[index],
                after: device,
                length,
            });
        }
    }
    windows
}

fn is_link(interface: &Interface, links: &[Link]) -> bool {
    let found = links.binary_search_by(|link| link.name.cmp(&interface.name));
    found.is_ok()
}

/// The devices among `disks` that count each byte once.
fn whole_disks(disks: &[Disk]) -> impl Iterator<Item = &Disk> {
    // The kernel lists a disk's partitions right after it.
    let mut last_whole = "";
    disks.iter().filter(move |disk| {
        let name = disk.name.as_deref().unwrap_or_default();
        if is_partition_of(name, last_whole) {
            return false;
        }
        last_whole = name;
        let is_virtual = VIRTUAL_DEVICES.iter().any(|start| name.starts_with(start));
        !is_virtual && !is_path_to_counted_disk(name, disks)
    })
}

/// A partition is named as `sda1` is or, if its disk's name ends in a digit, as `nvme0n1p1` is.
fn is_partition_of(name: &str, disk: &str) -> bool {
    let mut number = name.strip_prefix(disk);
    if disk.ends_with(|last: char| last.is_ascii_digit()) {
        number = number.and_then(|rest| rest.strip_prefix('p'));
    }
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// With NVMe multipath, `nvme0c1n1` is one path to the disk `nvme0n1`. Newer kernels count the
/// traffic for both, and older ones only for the path.
fn is_path_to_counted_disk(name: &str, disks: &[Disk]) -> bool {
    if let Some(rest) = name.strip_prefix("nvme")
        && let Some((subsystem, rest)) = rest.split_once('c')
        && let Some((_controller, namespace)) = rest.split_once('n')
    {
        let disk_name = Some(format!("nvme{subsystem}n{namespace}"));
        let mut disks = disks.iter();
        return disks.any(|disk| disk.name == disk_name && disk.read_sectors > Some(0));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK_DEVICES: &str =
        "loop0 sda sda1 sdaa nvme0n1 nvme0n1p1 nvme0n10 nvme0c1n1 md0 md0p1 dm-0";

    fn two_seconds<'a, V>(before: &'a V, after: &'a V) -> Window<'a, V> {
        Window {
            before,
            after,
            length: Duration::from_secs(2),
        }
    }

    /// Interfaces that have received so many bytes each.
    fn net(received: &[(&str, u64)]) -> Net {
        let mut net = Net::default();
        for (name, bytes) in received {
            net.interfaces.push(Interface::with(|interface| {
                interface.name = Some(name.to_string());
                interface.rx_bytes = Some(*bytes);
            }));
        }
        net
    }

    /// All of [`BLOCK_DEVICES`], each with `count` sectors read and as many milliseconds busy.
    fn diskstats(count: u64) -> Diskstats {
        let mut stats = Diskstats::default();
        for name in BLOCK_DEVICES.split(' ') {
            stats.disks.push(Disk::with(|disk| {
                disk.name = Some(name.into());
                disk.read_sectors = Some(count);
                disk.busy_ms = Some(count);
            }));
        }
        stats
    }

    fn counted_names(stats: &Diskstats) -> Vec<&str> {
        let disks = whole_disks(&stats.disks);
        disks.filter_map(|disk| disk.name.as_deref()).collect()
    }

    #[test]
    fn traffic_is_counted_once_and_a_restart_gives_no_rate() {
        let links = ["eth0", "eth1"].map(|name| Link::with(|link| link.name = Some(name.into())));
        let before = net(&[("lo", 0), ("gone", 5), ("eth0", 1000), ("br0", 0)]);

        let with_new_link = net(&[("br0", 200), ("lo", 999), ("eth0", 1200), ("eth1", 1 << 40)]);
        let traffic = network(&two_seconds(&before, &with_new_link), &links);
        assert_eq!(traffic.rx_bytes_per_s, Some(100));

        let after = net(&[("br0", 200), ("lo", 999), ("eth0", 1200)]);
        let traffic_without_sysfs = network(&two_seconds(&before, &after), &[]);
        assert_eq!(traffic_without_sysfs.rx_bytes_per_s, Some(200));

        let restarted = net(&[("eth0", 7)]);
        let traffic = network(&two_seconds(&before, &restarted), &links);
        assert_eq!(traffic.rx_bytes_per_s, None);
    }

    #[test]
    fn only_whole_disks_count() {
        let before = diskstats(0);
        let after = diskstats(500);
        assert_eq!(
            counted_names(&after),
            ["sda", "sdaa", "nvme0n1", "nvme0n10"]
        );
        assert!(counted_names(&before).contains(&"nvme0c1n1"));

        let traffic = storage(&two_seconds(&before, &after));
        assert_eq!(traffic.read_bytes_per_s, Some(4 * 250 * 512));
        assert_eq!(traffic.write_bytes_per_s, None);
        assert_eq!(traffic.busy, Some(0.25));
    }
}
