//! Takes the names of users and processes out of captured files, so that the sources can still
//! read them.

use std::collections::HashMap;

use crate::read::parse::{lines, text};
use crate::read::recorder::Recording;
use crate::read::sources::cgroup::CONTAINER_UNIT_PREFIXES;
use crate::read::sources::pids::split_at_name;
use crate::read::sources::{drain, users};

const MOUNT_TABLES: [&str; 2] = ["proc/self/mountinfo", "proc/mounts"];
const CGROUP_MEMBERSHIPS: [&str; 2] = ["proc/self/cgroup", "proc/self/cpuset"];

/// The keys of a logind session that name nobody.
const LOGIND_KEYS: [&str; 7] = [
    "CLASS", "STATE", "SEAT", "TYPE", "TTY", "DISPLAY", "REALTIME",
];
/// Any name in the path of a mount or a cgroup may be a user's or a program's, so all but these are
/// replaced.
const SYSTEM_NAMES: &str = "\
    .. boot cgroup cpu cpu,cpuacct cpuacct cpus cpuset credentials dev fs home init.scope lxcfs \
    media mems memory mnt portal proc run scratch shm sshfs sys system.slice systemd tmp unified \
    user user.slice usr var";
/// How the names of the kernel's files in a cgroup start.
const CGROUP_FILE_PREFIXES: [&str; 4] = ["cpu.", "cpuacct.", "cpuset.", "memory."];
/// The mount options that a source looks at, beside `hidepid=`.
const MOUNT_OPTIONS: [&str; 7] = [
    "ro",
    "rw",
    "cpu",
    "cpuacct",
    "cpuset",
    "memory",
    "name=systemd",
];
/// Where the remote address starts in a utmp record, after the times.
const UTMP_ADDRESS_OFFSET: usize = 348;

/// Replaces private names. One name always gets the same replacement, so that the paths in
/// different files still lead to each other.
pub(super) struct Scrubber {
    /// The number that stands for each name replaced so far.
    numbers: HashMap<String, usize>,
    /// Where cgroups are mounted, relative to the root.
    cgroup_mounts: Vec<String>,
}

/// A line of /proc/self/mountinfo or of /proc/mounts.
///
/// The fields are kept as the kernel wrote them, escapes included, since they are written back.
struct MountLine<'a> {
    fields: Vec<&'a str>,
    /// The index of the `-` that precedes the type in mountinfo. /proc/mounts has none.
    separator: Option<usize>,
}

impl<'a> MountLine<'a> {
    fn new(line: &'a str) -> Self {
        let fields: Vec<_> = line.split(' ').collect();
        let separator = fields.iter().position(|field| *field == "-");
        Self { fields, separator }
    }

    fn field(&self, index: usize) -> Option<&'a str> {
        self.fields.get(index).copied()
    }

    fn mount_point(&self) -> Option<&'a str> {
        self.field(if self.separator.is_some() { 4 } else { 1 })
    }

    fn fstype(&self) -> Option<&'a str> {
        self.field(self.separator.map_or(2, |separator| separator + 1))
    }

    /// The options in the field at `index` that a source looks at.
    fn kept_options(&self, index: usize) -> Option<String> {
        let mut kept: Vec<_> = self.field(index)?.split(',').collect();
        kept.retain(|option| MOUNT_OPTIONS.contains(option) || option.starts_with("hidepid="));
        // The field must not be empty.
        kept.push("x");
        Some(kept.join(","))
    }
}

impl Scrubber {
    pub(super) fn new(recording: &Recording) -> Self {
        let mut cgroup_mounts = vec!["sys/fs/cgroup".to_owned()];
        for path in MOUNT_TABLES {
            if let Some(Some(table)) = recording.get(path) {
                cgroup_mounts.extend(text(table).lines().filter_map(cgroup_mount_point));
            }
        }
        Self {
            numbers: HashMap::new(),
            cgroup_mounts,
        }
    }

    /// The path under which to archive a file. Only the paths of cgroups can hold private names.
    pub(super) fn path(&mut self, path: &str) -> String {
        let mut mounts = self.cgroup_mounts.iter();
        if mounts.any(|mount| !mount.is_empty() && path.starts_with(mount)) {
            self.anonymous_path(path)
        } else {
            path.into()
        }
    }

    /// What to archive of the file at `path`.
    pub(super) fn content(&mut self, path: &str, content: &[u8]) -> Vec<u8> {
        if let Some((pid, file_name)) = process_file(path) {
            match file_name {
                "stat" => process_stat(pid, content),
                _ => kept_lines(content, |line| line.starts_with(b"Uid:")),
            }
        } else if users::UTMP.contains(&path) {
            utmp(content)
        } else if path.starts_with(users::LOGIND) {
            logind_session(content)
        } else if path == drain::DRAIN_FILE || drain::NOLOGIN.contains(&path) {
            b"(reason left out)\n".into()
        } else if CGROUP_MEMBERSHIPS.contains(&path) {
            self.cgroup_memberships(&text(content)).into()
        } else if MOUNT_TABLES.contains(&path) {
            self.mount_table(&text(content)).into()
        } else if path == "proc/version" {
            kernel_version(&text(content)).into()
        } else {
            content.into()
        }
    }

    fn anonymous_path(&mut self, path: &str) -> String {
        let names = path.split('/').map(|name| self.anonymous_name(name));
        names.collect::<Vec<_>>().join("/")
    }

    fn anonymous_name(&mut self, name: &str) -> String {
        let is_system_name = SYSTEM_NAMES.split(' ').any(|system| system == name);
        let is_cgroup_file = find_prefix(name, &CGROUP_FILE_PREFIXES).is_some();
        if name.is_empty() || is_system_name || is_cgroup_file {
            return name.into();
        }

        // The sources recognise a container by its prefix, so a replaced name keeps that.
        let prefix = find_prefix(name, &CONTAINER_UNIT_PREFIXES).unwrap_or_default();
        let next_number = self.numbers.len();
        let number = self.numbers.entry(unescaped(name)).or_insert(next_number);
        format!("{prefix}d{number}")
    }

    /// Each line ends in the path of a cgroup, as `0::/jobs/ana` does.
    fn cgroup_memberships(&mut self, memberships: &str) -> String {
        let mut scrubbed = String::new();
        for line in memberships.lines() {
            let (hierarchy, path) = line.split_at(line.find('/').unwrap_or(line.len()));
            scrubbed += &format!("{hierarchy}{}\n", self.anonymous_path(path));
        }
        scrubbed
    }

    fn mount_table(&mut self, table: &str) -> String {
        table.lines().filter_map(|line| self.mount(line)).collect()
    }

    /// The same mount with no source, no device, and only the options that a source looks at.
    fn mount(&mut self, line: &str) -> Option<String> {
        let line = MountLine::new(line);
        let mount_point = self.anonymous_path(line.mount_point()?);
        let fstype = self.anonymous_fstype(line.fstype()?);

        let Some(separator) = line.separator else {
            let options = line.kept_options(3)?;
            return Some(format!("none {mount_point} {fstype} {options}\n"));
        };
        let root = self.anonymous_path(line.field(3)?);
        let mount_options = line.kept_options(5)?;
        let fs_options = line.kept_options(separator + 3)?;
        Some(format!(
            "0 0 0:0 {root} {mount_point} {mount_options} - {fstype} none {fs_options}\n"
        ))
    }

    /// The type of a FUSE mount names its program, as `fuse.sshfs` does.
    fn anonymous_fstype(&mut self, fstype: &str) -> String {
        match fstype.split_once('.') {
            Some((kind, program)) => format!("{kind}.{}", self.anonymous_path(program)),
            None => fstype.into(),
        }
    }
}

/// Where the mount in `line` is, relative to the root, if it is one of cgroups.
fn cgroup_mount_point(line: &str) -> Option<String> {
    let line = MountLine::new(line);
    if !matches!(line.fstype()?, "cgroup" | "cgroup2" | "cpuset") {
        return None;
    }
    Some(unescaped(line.mount_point()?.trim_start_matches('/')))
}

/// The mount tables write a space as an escape, and all other files as it is.
fn unescaped(path: &str) -> String {
    path.replace("\\040", " ")
}

fn find_prefix(name: &str, prefixes: &[&'static str]) -> Option<&'static str> {
    let mut prefixes = prefixes.iter().copied();
    prefixes.find(|prefix| name.starts_with(prefix))
}

/// The process id and the file name in a path such as `proc/7/stat`.
fn process_file(path: &str) -> Option<(&str, &str)> {
    let (pid, file_name) = path.strip_prefix("proc/")?.split_once('/')?;
    pid.parse::<u32>().is_ok().then_some((pid, file_name))
}

/// Names the process after its id.
fn process_stat(pid: &str, stat: &[u8]) -> Vec<u8> {
    match split_at_name(stat) {
        Some((_name, rest)) => [format!("{pid} (p{pid})").as_bytes(), rest].concat(),
        None => Vec::new(),
    }
}

/// The kernel names who built it, as `user@host`.
fn kernel_version(version: &str) -> String {
    let mut words: Vec<_> = version.split(' ').collect();
    for word in &mut words {
        if word.contains('@') {
            *word = "(builder)";
        }
    }
    words.join(" ")
}

fn logind_session(session: &[u8]) -> Vec<u8> {
    let mut scrubbed = kept_lines(session, |line| {
        let mut keys = LOGIND_KEYS.iter();
        keys.any(|key| line.starts_with(format!("{key}=").as_bytes()))
    });
    scrubbed.extend(b"USER=user\n");
    scrubbed
}

fn utmp(content: &[u8]) -> Vec<u8> {
    let record_bytes = users::record_bytes(content.len());
    let mut scrubbed = Vec::new();
    for record in content.chunks_exact(record_bytes) {
        let mut record = record.to_owned();

        let user = &mut record[users::USER];
        user.fill(0);
        user[..4].copy_from_slice(b"user");

        // Of where the user came from, all that is kept is whether that was a local display.
        let host = &mut record[users::HOST];
        let is_local_display = host[0] == b':';
        host.fill(0);
        if is_local_display {
            host[0] = b':';
        }
        record[UTMP_ADDRESS_OFFSET..].fill(0);

        scrubbed.extend(record);
    }
    scrubbed
}

fn kept_lines(content: &[u8], is_kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in lines(content) {
        if is_kept(line) {
            kept.extend(line);
            kept.push(b'\n');
        }
    }
    kept
}
