//! The mount table, which several sources read.
//!
//! The procfs crate gets one line at a time, so that a line that it refuses costs only that mount.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use procfs::process::MountInfo;

use crate::read::files::{Files, ReadError};
use crate::read::parse::{id, lines, split_once, text, words};

/// One mount, with the kernel's escapes in its paths undone.
#[derive(Debug)]
pub(super) struct MountEntry {
    /// Where the file system is mounted.
    pub(super) path: PathBuf,
    /// The directory of the file system that is seen at `path`.
    pub(super) subtree: String,
    /// The `st_dev` of its files, if the table states it.
    pub(super) device: Option<u64>,
    pub(super) fstype: String,
    /// The options of the mount and of its file system, each with its value if it has one.
    options: HashMap<String, Option<String>>,
}

impl MountEntry {
    /// Whether the mount has an option such as `ro` or `name=systemd`.
    pub(super) fn has_option(&self, option: &str) -> bool {
        match option.split_once('=') {
            Some((name, value)) => self.option_value(name) == Some(value),
            None => self.options.contains_key(option),
        }
    }

    /// The value of an option such as `hidepid=2`.
    pub(super) fn option_value(&self, name: &str) -> Option<&str> {
        self.options.get(name)?.as_deref()
    }
}

/// The mounts that the daemon sees, in the order in which they were mounted.
pub(super) fn read(files: &mut Files) -> Result<Vec<MountEntry>, ReadError> {
    read_matching(files, |_| true)
}

/// As [`read`], but only the lines for which `is_wanted` holds are parsed. A host of containers has
/// thousands of mounts, and parsing one costs an allocation for each of its options.
pub(super) fn read_matching(
    files: &mut Files,
    is_wanted: fn(&[u8]) -> bool,
) -> Result<Vec<MountEntry>, ReadError> {
    match files.read("proc/self/mountinfo") {
        Ok(table) => Ok(parse_table(table, is_wanted, parse_mountinfo_line)),
        Err(error) if error.is_absent() => {
            let table = files.read("proc/mounts")?;
            Ok(parse_table(table, is_wanted, parse_mounts_line))
        }
        Err(error) => Err(error),
    }
}

/// The mounts that process 1 sees, unless `hidepid` hides it.
pub(super) fn read_of_init(files: &mut Files) -> Option<Vec<MountEntry>> {
    let table = files.read("proc/1/mountinfo").ok()?;
    Some(parse_table(table, |_| true, parse_mountinfo_line))
}

fn parse_table(
    table: &[u8],
    is_wanted: fn(&[u8]) -> bool,
    parse_line: fn(&[u8]) -> Option<MountEntry>,
) -> Vec<MountEntry> {
    lines(table)
        .filter(|line| !line.is_empty() && is_wanted(line))
        .filter_map(parse_line)
        .collect()
}

fn parse_mountinfo_line(line: &[u8]) -> Option<MountEntry> {
    let info = MountInfo::from_line(&escape_invalid_utf8(line)).ok()?;
    let mut options = info.super_options;
    options.extend(info.mount_options);
    Some(MountEntry {
        path: unescape_path(info.mount_point.as_os_str().as_bytes()),
        subtree: text(&unescape(info.root.as_bytes())),
        device: parse_device(&info.majmin),
        fstype: info.fs_type,
        options,
    })
}

/// The device number in a text such as `8:1`.
fn parse_device(major_and_minor: &str) -> Option<u64> {
    let (major, minor) = split_once(major_and_minor.as_bytes(), b':')?;
    Some(rustix::fs::makedev(id(major)?, id(minor)?))
}

/// Parses a line of /proc/mounts, which is all that kernels before 2.6.26 have.
///
/// The procfs crate is not used for this file. It undoes the escape of a backslash but not that of
/// a space, after which a path cannot be recovered, and it needs two columns that captures omit.
fn parse_mounts_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = words(line);
    let _source = fields.next()?;
    let path = unescape_path(fields.next()?);
    let fstype = text(fields.next()?);

    let mut options = HashMap::new();
    for option in text(fields.next()?).split(',') {
        match option.split_once('=') {
            Some((name, value)) => options.insert(name.to_owned(), Some(value.to_owned())),
            None => options.insert(option.to_owned(), None),
        };
    }
    Some(MountEntry {
        path,
        subtree: "/".into(),
        device: None,
        fstype,
        options,
    })
}

/// Writes each byte that is not UTF-8 as an octal escape. A path may hold any bytes, but procfs
/// takes only text, and [`unescape`] gives the bytes back.
fn escape_invalid_utf8(line: &[u8]) -> Cow<'_, str> {
    if let Ok(line) = str::from_utf8(line) {
        return Cow::Borrowed(line);
    }
    let mut escaped = String::new();
    for chunk in line.utf8_chunks() {
        escaped.push_str(chunk.valid());
        for byte in chunk.invalid() {
            escaped.push_str(&format!("\\{byte:03o}"));
        }
    }
    Cow::Owned(escaped)
}

fn unescape_path(field: &[u8]) -> PathBuf {
    OsString::from_vec(unescape(field)).into()
}

/// Undoes the escapes in a field, which procfs leaves in place. The kernel writes a space, a tab, a
/// line feed and a backslash as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(field.len());
    while let Some((&first, rest)) = field.split_first() {
        if first == b'\\'
            && let Some((digits, after_escape)) = rest.split_first_chunk()
            && let Some(byte) = octal_byte(*digits)
        {
            plain.push(byte);
            field = after_escape;
        } else {
            plain.push(first);
            field = rest;
        }
    }
    plain
}

fn octal_byte(digits: [u8; 3]) -> Option<u8> {
    let [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7'] = digits else {
        return None;
    };
    let [high, middle, low] = digits.map(|digit| digit - b'0');
    Some(high * 64 + middle * 8 + low)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// The one mount of a machine that has only this file.
    fn only_mount(path: &str, table: impl AsRef<[u8]>) -> MountEntry {
        let tree = Tree::new(&[]);
        tree.write(path, table);
        let [mount] = read(&mut tree.files()).unwrap().try_into().unwrap();
        mount
    }

    #[test]
    fn paths_are_unescaped_and_optional_fields_are_passed_over() {
        let table = r"nonsense
36 35 98:0 /sub /mnt/my\040disk rw,noatime master:1 shared:2 - ext4 /dev/sda1 ro
";
        let mount = only_mount("proc/self/mountinfo", table);
        assert_eq!(mount.subtree, "/sub");
        assert_eq!(mount.path.to_str(), Some("/mnt/my disk"));
        assert_eq!(mount.device, Some(rustix::fs::makedev(98, 0)));
        assert_eq!(mount.fstype, "ext4");
        assert!(mount.has_option("ro"));
        assert!(!mount.has_option("no"));
    }

    #[test]
    fn a_path_keeps_its_backslashes_and_bytes_that_are_not_utf8() {
        let mountinfo = b"1 0 8:1 / /caf\xe9\\134040\\011 rw - xfs  rw,name=x\n";
        let mounts = b"none /caf\xe9\\134040\\011 xfs rw,name=x\n";
        for mount in [
            only_mount("proc/self/mountinfo", mountinfo),
            only_mount("proc/mounts", mounts),
        ] {
            assert_eq!(mount.path.as_os_str().as_bytes(), b"/caf\xe9\\040\t");
            assert_eq!(mount.fstype, "xfs");
            assert!(mount.has_option("name=x"));
            assert!(!mount.has_option("name=y"));
        }
    }
}
