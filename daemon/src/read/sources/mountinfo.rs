//! The mount table. A line that cannot be read costs itself alone.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::read::files::{Files, ReadError};
use crate::read::parse::{lines, number, split_once, text, words};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MountEntry {
    /// The directory of the file system that is seen at `path`.
    pub(crate) subtree: String,
    pub(crate) path: PathBuf,
    pub(crate) device: Option<u64>,
    pub(crate) fstype: String,
    pub(crate) options: String,
}

impl MountEntry {
    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|own| own == option)
    }
}

/// In systemd's sandbox most mounts are read-only to us alone, and there are more of them than the node has.
pub(crate) fn is_sandboxed(files: &Files) -> bool {
    files.is_live() && std::env::var_os("ROLLCALL_SANDBOXED").is_some()
}

/// The table outside a sandbox, unless `hidepid` hides it.
pub(crate) fn of_init(files: &mut Files) -> Option<Vec<MountEntry>> {
    Some(
        lines(files.read("proc/1/mountinfo").ok()?)
            .filter_map(mountinfo_line)
            .collect(),
    )
}

pub(crate) fn read(files: &mut Files) -> Result<Vec<MountEntry>, ReadError> {
    match files.read("proc/self/mountinfo") {
        Ok(table) => Ok(lines(table).filter_map(mountinfo_line).collect()),
        Err(error) if error.is_absent() => Ok(lines(files.read("proc/mounts")?)
            .filter_map(mounts_line)
            .collect()),
        Err(error) => Err(error),
    }
}

fn mountinfo_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let device = split_once(fields.next()?, b':').and_then(|(major, minor)| {
        Some(rustix::fs::makedev(
            number(major)?.try_into().ok()?,
            number(minor)?.try_into().ok()?,
        ))
    });
    let (subtree, path, mount_options) = (fields.next()?, fields.next()?, fields.next()?);
    let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
    let (fstype, _source, options) = (fields.next()?, fields.next()?, fields.next()?);
    Some(MountEntry {
        subtree: text(&unescape(subtree)),
        path: OsString::from_vec(unescape(path)).into(),
        device,
        fstype: text(fstype),
        options: text(&[mount_options, options].join(&b',')),
    })
}

fn mounts_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = words(line);
    let (_source, path, fstype, options) = (
        fields.next()?,
        fields.next()?,
        fields.next()?,
        fields.next()?,
    );
    Some(MountEntry {
        subtree: "/".into(),
        path: OsString::from_vec(unescape(path)).into(),
        device: None,
        fstype: text(fstype),
        options: text(options),
    })
}

/// The kernel writes a space, a tab, a line feed and a backslash as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                plain.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                plain.push(*byte);
                rest
            }
            [] => return plain,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn paths_are_unescaped_and_optional_fields_are_passed_over() {
        let table = "nonsense\n36 35 98:0 /sub /mnt/my\\040disk rw,noatime master:1 shared:2 - ext4 /dev/sda1 ro\n";
        let mounts = read(&mut Tree::new(&[("proc/self/mountinfo", table)]).files()).unwrap();
        let [mount] = &mounts[..] else {
            panic!("{mounts:?}")
        };
        assert_eq!(
            (
                &*mount.subtree,
                mount.path.to_str().unwrap(),
                &*mount.fstype
            ),
            ("/sub", "/mnt/my disk", "ext4")
        );
        assert!(mount.has_option("ro") && !mount.has_option("no"));
    }
}
