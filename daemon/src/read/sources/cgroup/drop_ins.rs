//! The limits that systemd's config gives to users' slices.
//!
//! A user's cgroup exists only while the user is logged in. Until then, these files are all that
//! tells what a job of theirs will get.

use std::collections::{BTreeMap, BTreeSet};

use super::limit::Limits;
use super::slice_settings::SliceSettings;
use crate::read::files::{Files, ReadError};
use crate::read::parse::{keyed_number, text};

/// Where units are configured. Of two drop-ins with one name, that in the earlier place holds.
const UNIT_DIRECTORIES: [&str; 7] = [
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "etc/systemd/system",
    "run/systemd/system",
    "usr/local/lib/systemd/system",
    "lib/systemd/system",
    "usr/lib/systemd/system",
];
/// The drop-ins in this directory hold for every `user-UID.slice`.
const OF_ALL_USERS: &str = "user-.slice.d";
/// Those in this one hold for every slice, unless a more specific one has the same name.
const OF_ALL_SLICES: &str = "slice.d";

/// The limits that a user's slice gets when it is made.
#[derive(Debug, Default)]
pub(super) struct DeclaredLimits {
    /// For each user who has a unit file or drop-ins of their own, by id.
    pub(super) by_uid: BTreeMap<u32, Limits>,
    pub(super) of_other_users: Limits,
    /// The first file or directory that could not be read, and so may hide a limit.
    pub(super) unreadable: Option<ReadError>,
}

/// The paths of drop-ins by their file names, which is the order in which systemd reads them.
type DropIns = BTreeMap<String, String>;

impl DeclaredLimits {
    pub(super) fn read(files: &mut Files) -> Self {
        let mut declared = Self::default();
        let mut uids = BTreeSet::new();
        for place in UNIT_DIRECTORIES {
            let names = declared.list(files, place, |name| uid_of_unit(name).is_some());
            uids.extend(names.iter().filter_map(|name| uid_of_unit(name)));
        }

        declared.of_other_users = declared.read_limits(files, None);
        for uid in uids {
            let limits = declared.read_limits(files, Some(&format!("user-{uid}.slice")));
            declared.by_uid.insert(uid, limits);
        }
        declared
    }

    /// The limits of the slice named `unit`, or of one that has no files of its own.
    fn read_limits(&mut self, files: &mut Files, unit: Option<&str>) -> Limits {
        let mut paths = Vec::new();
        if let Some(unit) = unit {
            let mut unit_files = UNIT_DIRECTORIES
                .iter()
                .map(|place| format!("{place}/{unit}"));
            paths.extend(unit_files.find(|path| files.exists(path)));
        }
        paths.extend(self.drop_ins(files, unit).into_values());
        if paths.is_empty() {
            return Limits::default();
        }

        let meminfo = files.read("proc/meminfo").unwrap_or_default();
        let total_kib = keyed_number(meminfo, "MemTotal:");
        let mut settings = SliceSettings::new(total_kib.map(|kib| kib.saturating_mul(1024)));
        for path in paths {
            match files.read(&path) {
                Ok(content) => settings.add_file(&text(content)),
                Err(error) => self.note(error),
            }
        }
        settings.into_limits()
    }

    fn drop_ins(&mut self, files: &Files, unit: Option<&str>) -> DropIns {
        let mut directories = Vec::new();
        for place in UNIT_DIRECTORIES {
            directories.extend(unit.map(|unit| format!("{place}/{unit}.d")));
            directories.push(format!("{place}/{OF_ALL_USERS}"));
        }
        directories.extend(UNIT_DIRECTORIES.map(|place| format!("{place}/{OF_ALL_SLICES}")));

        let mut drop_ins = DropIns::new();
        for directory in directories {
            for name in self.list(files, &directory, |name| name.ends_with(".conf")) {
                let path = format!("{directory}/{name}");
                drop_ins.entry(name).or_insert(path);
            }
        }
        drop_ins
    }

    fn list(&mut self, files: &Files, path: &str, is_wanted: fn(&str) -> bool) -> Vec<String> {
        files.list(path, is_wanted).unwrap_or_else(|error| {
            self.note(error);
            Vec::new()
        })
    }

    fn note(&mut self, error: ReadError) {
        if !error.is_absent() {
            self.unreadable.get_or_insert(error);
        }
    }
}

/// The id in a name such as `user-1000.slice`.
pub(super) fn uid_of_slice(name: &str) -> Option<u32> {
    name.strip_prefix("user-")?
        .strip_suffix(".slice")?
        .parse()
        .ok()
}

/// The id in the name of a slice's unit file, or of its directory of drop-ins.
fn uid_of_unit(name: &str) -> Option<u32> {
    uid_of_slice(name.strip_suffix(".d").unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::IdSet;

    use super::*;
    use crate::fixture::Tree;

    fn declared(files: &[(&str, &str)]) -> DeclaredLimits {
        let tree = Tree::new(files);
        tree.write("proc/meminfo", "MemTotal: 1000 kB\n");
        DeclaredLimits::read(&mut tree.files())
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

    #[test]
    fn a_unit_file_and_the_drop_ins_of_all_slices_count_too() {
        let declared = declared(&[
            (
                "etc/systemd/system/user-7.slice",
                "[Slice]\nMemoryMax=1G\nCPUQuota=300%",
            ),
            ("lib/systemd/system/user-7.slice", "[Slice]\nMemoryHigh=1M"),
            (
                "etc/systemd/system/slice.d/a.conf",
                "[Slice]\nCPUQuota=200%",
            ),
            (
                "etc/systemd/system/slice.d/b.conf",
                "[Slice]\nCPUQuota=100%",
            ),
            ("lib/systemd/system/user-.slice.d/b.conf", ""),
        ]);
        assert_eq!(declared.by_uid[&7].memory_bytes, Some(1 << 30));
        assert_eq!(declared.by_uid[&7].quota_cpus, Some(2.0));
        assert_eq!(declared.of_other_users.quota_cpus, Some(2.0));
        assert!(declared.unreadable.is_none());
    }

    #[test]
    fn a_drop_in_that_cannot_be_read_is_named_and_spares_the_others() {
        let declared = declared(&[
            ("etc/systemd/system/user-.slice.d/a.conf/is-a-directory", ""),
            (
                "etc/systemd/system/user-.slice.d/b.conf",
                "[Slice]\nMemoryMax=1G",
            ),
        ]);
        assert_eq!(declared.of_other_users.memory_bytes, Some(1 << 30));
        assert!(declared.unreadable.unwrap().to_string().contains("a.conf"));
    }
}
