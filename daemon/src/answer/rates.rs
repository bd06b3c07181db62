//! Network, disk and swap rates. If a counter has restarted or wrapped, there is no rate for that interval.

use rollcall_schemas::model::{
    Disk, Diskstats, Interface, Link, Net, NetworkTraffic, StorageTraffic, Vmstat,
};

use super::rounding::rounded;
use crate::sample::Window;

const SECTOR_BYTES: f64 = 512.0;
/// Devices that lie on top of disks, or on none.
const NOT_DISKS: [&str; 8] = ["dm-", "md", "loop", "ram", "zram", "bcache", "drbd", "zd"];

/// Pairs each item with its earlier self. The lists are most often in the same order.
fn pairs<'a, T>(
    before: &'a [T],
    after: impl Iterator<Item = &'a T>,
    name: fn(&T) -> &Option<String>,
) -> Vec<(&'a T, &'a T)> {
    let mut next = 0;
    let pair = |item| {
        let place = (next..before.len())
            .chain(0..next)
            .find(|place| name(&before[*place]) == name(item))?;
        next = place + 1;
        Some((&before[place], item))
    };
    after.filter_map(pair).collect()
}

fn per_second<T, V>(
    window: &Window<'_, V>,
    (before, after): (&T, &T),
    counter: impl Fn(&T) -> Option<u64>,
) -> Option<f64> {
    Some(counter(after)?.checked_sub(counter(before)?)? as f64 / window.length.as_secs_f64())
}

fn total<T, V>(
    window: &Window<'_, V>,
    pairs: &[(&T, &T)],
    counter: fn(&T) -> Option<u64>,
) -> Option<f64> {
    pairs
        .iter()
        .map(|pair| per_second(window, *pair, counter))
        .sum::<Option<f64>>()
        .filter(|_| !pairs.is_empty())
}

/// `links` is sorted by name.
pub(super) fn network(window: &Window<'_, Net>, links: &[Link]) -> NetworkTraffic {
    let interfaces = &window.after.interfaces;
    let is_link = |interface: &&Interface| {
        links
            .binary_search_by(|link| link.name.cmp(&interface.name))
            .is_ok()
    };
    // sysfs may be missing, or be that of another network namespace.
    let has_links = interfaces.iter().any(|interface| is_link(&interface));
    let counted = interfaces.iter().filter(|one| {
        if has_links {
            is_link(one)
        } else {
            one.name.as_deref() != Some("lo")
        }
    });
    let pairs = pairs(&window.before.interfaces, counted, |interface| {
        &interface.name
    });
    NetworkTraffic::with(|traffic| {
        traffic.rx_bytes_per_s = total(window, &pairs, |one| one.rx_bytes).map(|rate| rate as u64);
        traffic.tx_bytes_per_s = total(window, &pairs, |one| one.tx_bytes).map(|rate| rate as u64);
        traffic.errors_per_s =
            total(window, &pairs, |one| Some(one.rx_errors? + one.tx_errors?)).map(rounded);
    })
}

/// The kernel lists a disk's partitions after it, as `sda1` or, if its name ends in a digit, `nvme0n1p1`.
fn whole_disks(disks: &[Disk]) -> impl Iterator<Item = &Disk> {
    let mut whole = "";
    disks.iter().filter(move |disk| {
        let name = disk.name.as_deref().unwrap_or_default();
        let mark = if whole.ends_with(|c: char| c.is_ascii_digit()) {
            "p"
        } else {
            ""
        };
        let number = name
            .strip_prefix(whole)
            .and_then(|rest| rest.strip_prefix(mark));
        if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
            return false;
        }
        whole = name;
        // With NVMe multipath, `nvme0c1n1` is one path to `nvme0n1`, for which older kernels count nothing.
        let head = name
            .strip_prefix("nvme")
            .and_then(|rest| rest.split_once('c'))
            .and_then(|(subsystem, rest)| {
                Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
            });
        let is_counted = head.is_some_and(|head| {
            disks
                .iter()
                .any(|disk| disk.name.as_ref() == Some(&head) && disk.read_sectors > Some(0))
        });
        !is_counted && !NOT_DISKS.iter().any(|prefix| name.starts_with(prefix))
    })
}

pub(super) fn storage(window: &Window<'_, Diskstats>) -> StorageTraffic {
    let pairs = pairs(
        &window.before.disks,
        whole_disks(&window.after.disks),
        |disk| &disk.name,
    );
    let bytes = |sectors| total(window, &pairs, sectors).map(|rate| (rate * SECTOR_BYTES) as u64);
    let busy_ms = pairs
        .iter()
        .filter_map(|pair| per_second(window, *pair, |disk| disk.busy_ms))
        .max_by(f64::total_cmp);
    StorageTraffic::with(|traffic| {
        traffic.read_bytes_per_s = bytes(|disk| disk.read_sectors);
        traffic.write_bytes_per_s = bytes(|disk| disk.write_sectors);
        traffic.busy = busy_ms.map(|ms_per_s| rounded((ms_per_s / 1000.0).min(1.0)));
    })
}

/// Bytes a second, in and out.
pub(super) fn swapping(window: &Window<'_, Vmstat>) -> (Option<u64>, Option<u64>) {
    let bytes = |pages: fn(&Vmstat) -> Option<u64>| {
        per_second(window, (window.before, window.after), pages)
            .map(|rate| (rate * rustix::param::page_size() as f64) as u64)
    };
    (
        bytes(|vmstat| vmstat.pswpin),
        bytes(|vmstat| vmstat.pswpout),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn window<'a, V>(before: &'a V, after: &'a V) -> Window<'a, V> {
        Window {
            before,
            after,
            length: Duration::from_secs(2),
        }
    }

    fn net(received: &[(&str, u64)]) -> Net {
        let interface = |(name, bytes): &(&str, u64)| {
            Interface::with(|i| (i.name, i.rx_bytes) = (Some((*name).into()), Some(*bytes)))
        };
        Net::with(|net| net.interfaces = received.iter().map(interface).collect())
    }

    #[test]
    fn traffic_is_counted_once_and_a_restart_gives_no_rate() {
        let links = ["eth0", "eth1"].map(|name| Link::with(|link| link.name = Some(name.into())));
        let before = net(&[("lo", 0), ("gone", 5), ("eth0", 1000), ("br0", 0)]);
        let rate = |after: &[(&str, u64)], links| {
            network(&window(&before, &net(after)), links).rx_bytes_per_s
        };
        assert_eq!(
            rate(
                &[("br0", 200), ("lo", 999), ("eth0", 1200), ("eth1", 1 << 40)],
                &links
            ),
            Some(100)
        );
        assert_eq!(
            rate(&[("br0", 200), ("lo", 999), ("eth0", 1200)], &[]),
            Some(200)
        );
        assert_eq!(rate(&[("eth0", 7)], &links), None);
    }

    #[test]
    fn only_whole_disks_count() {
        let names = "loop0 sda sda1 sdaa nvme0n1 nvme0n1p1 nvme0n10 nvme0c1n1 md0 md0p1 dm-0";
        let disks = |count| {
            let disk = |name: &str| {
                Disk::with(|d| {
                    (d.name, d.read_sectors, d.busy_ms) =
                        (Some(name.into()), Some(count), Some(count))
                })
            };
            Diskstats::with(|stats| stats.disks = names.split(' ').map(disk).collect())
        };
        let (before, after) = (disks(0), disks(500));
        assert_eq!(
            whole_disks(&after.disks)
                .filter_map(|d| d.name.as_deref())
                .collect::<Vec<_>>(),
            ["sda", "sdaa", "nvme0n1", "nvme0n10"]
        );
        assert!(whole_disks(&before.disks).any(|disk| disk.name.as_deref() == Some("nvme0c1n1")));
        let traffic = storage(&window(&before, &after));
        assert_eq!(
            (
                traffic.read_bytes_per_s,
                traffic.write_bytes_per_s,
                traffic.busy
            ),
            (Some(4 * 250 * 512), None, Some(0.25))
        );
    }
}
