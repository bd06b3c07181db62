//! The limits that systemd's config gives to users' slices.
//!
//! A user's cgroup exists only while the user is logged in. Until then, these files are all that
//! tells what a job of theirs will get.

use std::collections::{BTreeMap, BTreeSet};

use rollcall_schemas::IdSet;
use rollcall_schemas::text::Bytes;

use super::limit::Limits;
use crate::read::files::{Files, ReadError};
use crate::read::parse::{keyed_number, text};

/// Where units are configured. Of two drop-ins with one name, that in the earlier place holds.
const UNIT_DIRECTORIES: [&str; 6] = [
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "etc/systemd/system",
    "run/systemd/system",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
];
/// The drop-ins in this directory hold for every `user-UID.slice`.
const OF_ALL_USERS: &str = "user-.slice.d";

/// The limits that a user's slice gets when it is made.
#[derive(Debug, Default)]
pub(super) struct DeclaredLimits {
    /// For each user who has drop-ins of their own, by id.
    pub(super) by_uid: BTreeMap<u32, Limits>,
    pub(super) of_other_users: Limits,
}

/// The paths of drop-ins by their file names, which is the order in which systemd reads them.
type DropIns = BTreeMap<String, String>;

impl DeclaredLimits {
    pub(super) fn read(files: &mut Files) -> Result<Self, ReadError> {
        let mut uids = BTreeSet::new();
        for directory in UNIT_DIRECTORIES {
            let names = files.list(directory, |name| uid_of_drop_ins(name).is_some());
            uids.extend(
                names
                    .iter()
                    .flatten()
                    .filter_map(|name| uid_of_drop_ins(name)),
            );
        }

        let mut declared = Self {
            by_uid: BTreeMap::new(),
            of_other_users: read_limits(files, &[OF_ALL_USERS])?,
        };
        for uid in uids {
            let own = format!("user-{uid}.slice.d");
            let limits = read_limits(files, &[&own, OF_ALL_USERS])?;
            declared.by_uid.insert(uid, limits);
        }
        Ok(declared)
    }
}

/// The id in a name such as `user-1000.slice`.
pub(super) fn uid_of_slice(name: &str) -> Option<u32> {
    name.strip_prefix("user-")?
        .strip_suffix(".slice")?
        .parse()
        .ok()
}

fn uid_of_drop_ins(name: &str) -> Option<u32> {
    uid_of_slice(name.strip_suffix(".d")?)
}

/// The limits in the drop-ins of these directories, of which the most specific comes first.
fn read_limits(files: &mut Files, directory_names: &[&str]) -> Result<Limits, ReadError> {
    let mut drop_ins = DropIns::new();
    for place in UNIT_DIRECTORIES {
        for directory_name in directory_names {
            let directory = format!("{place}/{directory_name}");
            let names = files.list(&directory, |name| name.ends_with(".conf"));
            for name in names.unwrap_or_default() {
                let path = format!("{directory}/{name}");
                drop_ins.entry(name).or_insert(path);
            }
        }
    }

    let mut settings = SliceSettings::default();
    for path in drop_ins.values() {
        match files.read(path) {
            Ok(content) => settings.add(&text(content)),
            Err(error) if error.is_absent() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(settings.into_limits(files))
}

/// The keys of the section `[Slice]`, each with its last value.
#[derive(Default)]
struct SliceSettings(BTreeMap<String, String>);

impl SliceSettings {
    fn add(&mut self, drop_in: &str) {
        let mut is_in_section = false;
        for line in drop_in
            .lines()
            .map(|line| line.trim_start_matches('\u{feff}').trim())
        {
            if line.starts_with('[') {
                is_in_section = line == "[Slice]";
            } else if is_in_section && let Some((key, value)) = line.split_once('=') {
                self.0.insert(key.trim().into(), value.trim().into());
            }
        }
    }

    /// systemd ignores a value that it cannot understand. An empty one, and `infinity`, is no limit.
    fn into_limits(self, files: &mut Files) -> Limits {
        let value_of = |key: &str| self.0.get(key).map(String::as_str);

        // `MemoryLimit` is the old name, which counts only without the new ones.
        let mut memory_values = vec![value_of("MemoryMax"), value_of("MemoryHigh")];
        if memory_values.iter().all(Option::is_none) {
            memory_values.push(value_of("MemoryLimit"));
        }
        let memory_values = memory_values.into_iter().flatten();
        let cpus = value_of("AllowedCPUs").and_then(|list| {
            let items: Vec<&str> = list
                .split([' ', ','])
                .filter(|item| !item.is_empty())
                .collect();
            IdSet::parse(&items.join(","))
        });

        Limits {
            cpus: cpus.filter(|cpus| !cpus.is_empty()),
            numa_nodes: None,
            quota_cpus: value_of("CPUQuota").and_then(parse_share),
            memory_bytes: memory_values
                .filter_map(|value| parse_memory(files, value))
                .min(),
        }
    }
}

/// Parses a text such as `150%`.
fn parse_share(value: &str) -> Option<f64> {
    let percent: f64 = value.strip_suffix('%')?.parse().ok()?;
    (percent.is_finite() && percent > 0.0).then_some(percent / 100.0)
}

/// Parses a size such as `8G`, or a share of the machine's memory.
fn parse_memory(files: &mut Files, value: &str) -> Option<u64> {
    if let Some(share) = parse_share(value) {
        let total_kib = keyed_number(files.read("proc/meminfo").ok()?, "MemTotal:")?;
        return Some((total_kib as f64 * 1024.0 * share) as u64);
    }
    match value.parse::<u64>() {
        Ok(bytes) => Some(bytes),
        Err(_) => value.parse().ok().map(|Bytes(bytes)| bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn declared(files: &[(&str, &str)]) -> DeclaredLimits {
        let tree = Tree::new(files);
        tree.write("proc/meminfo", "MemTotal: 1000 kB\n");
        DeclaredLimits::read(&mut tree.files()).unwrap()
    }

    #[test]
    fn every_kind_of_limit_is_read() {
        let drop_in = "\
[Unit]
MemoryMax=1
[Slice]
# CPUQuota=1%
CPUQuota = 250%
AllowedCPUs=0-3 8,9
MemoryMax=1.5G
MemoryHigh=50%
";
        let declared = declared(&[("etc/systemd/system/user-.slice.d/a.conf", drop_in)]);
        let expected = Limits {
            cpus: IdSet::parse("0-3,8-9"),
            numa_nodes: None,
            quota_cpus: Some(2.5),
            memory_bytes: Some(512_000),
        };
        assert_eq!(declared.of_other_users, expected);
    }

    #[test]
    fn drop_ins_replace_each_other_as_they_do_for_systemd() {
        let declared = declared(&[
            (
                "usr/lib/systemd/system/user-.slice.d/10.conf",
                "[Slice]\nCPUQuota=100%",
            ),
            (
                "etc/systemd/system/user-.slice.d/10.conf",
                "[Slice]\nMemoryMax=8G",
            ),
            (
                "etc/systemd/system/user-.slice.d/10.conf.old",
                "[Slice]\nMemoryMax=1G",
            ),
            (
                "etc/systemd/system/user-0.slice.d/20.conf",
                "[Slice]\nMemoryMax=infinity",
            ),
            (
                "etc/systemd/system.control/user-7.slice.d/50.conf",
                "[Slice]\nMemoryMax=4096",
            ),
            (
                "etc/systemd/system/user-8.slice.d/05.conf",
                "[Slice]\nMemoryMax=1G",
            ),
        ]);
        assert_eq!(declared.of_other_users.quota_cpus, None);
        assert_eq!(declared.of_other_users.memory_bytes, Some(8 << 30));
        assert_eq!(declared.by_uid[&0].memory_bytes, None);
        assert_eq!(declared.by_uid[&7].memory_bytes, Some(4096));
        assert_eq!(declared.by_uid[&8].memory_bytes, Some(8 << 30));
    }
}
