//! Takes the names of users and processes out of captured files, and leaves them readable by the sources.

use std::collections::{BTreeMap, HashMap};

use crate::read::parse::{lines, text};
use crate::read::sources::pids::split_at_name;
use crate::read::sources::{drain, users};

const MOUNTINFO: &str = "proc/self/mountinfo";
const MOUNTS: &str = "proc/mounts";
const LOGIND_KEYS: [&str; 7] = [
    "CLASS", "STATE", "SEAT", "TYPE", "TTY", "DISPLAY", "REALTIME",
];
/// Any name in a mount's or a cgroup's path may be a user's or a program's, so all but these are replaced.
const SYSTEM_NAMES: &str = ".. boot cgroup cpu cpu,cpuacct cpuacct cpus cpuset credentials dev fs home init.scope \
    lxcfs media mems memory mnt portal proc run scratch shm sshfs sys system.slice systemd tmp unified user user.slice usr var";
const CGROUP_FILES: [&str; 4] = ["cpu.", "cpuacct.", "cpuset.", "memory."];
/// The sources tell a container by these.
const CONTAINERS: [&str; 3] = ["docker-", "libpod-", "nerdctl-"];
const OPTIONS: [&str; 7] = [
    "ro",
    "rw",
    "cpu",
    "cpuacct",
    "cpuset",
    "memory",
    "name=systemd",
];

pub(super) struct Scrubber {
    numbers: HashMap<String, usize>,
    /// Relative to the root.
    cgroup_mounts: Vec<String>,
}

/// The places of a mount's path and type among the fields of its line.
fn columns(fields: &[&str]) -> (usize, usize) {
    fields
        .iter()
        .position(|field| *field == "-")
        .map_or((1, 2), |dash| (4, dash + 1))
}

impl Scrubber {
    pub(super) fn new(recorded: &BTreeMap<String, Option<Vec<u8>>>) -> Self {
        let tables: String = [MOUNTINFO, MOUNTS]
            .iter()
            .filter_map(|path| recorded.get(*path)?.as_deref())
            .map(text)
            .collect();
        let cgroup_mount = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            let (path, fstype) = columns(&fields);
            fields
                .get(fstype)
                .filter(|fstype| ["cgroup", "cgroup2", "cpuset"].contains(fstype))?;
            Some(
                fields
                    .get(path)?
                    .trim_start_matches('/')
                    .replace("\\040", " "),
            )
        };
        let cgroup_mounts = tables
            .lines()
            .filter_map(cgroup_mount)
            .chain(["sys/fs/cgroup".into()])
            .collect();
        Self {
            numbers: HashMap::new(),
            cgroup_mounts,
        }
    }

    /// One name always gets one replacement, so that paths still lead to each other.
    fn anonymous(&mut self, path: &str) -> String {
        let mut replace = |name: &str| {
            if name.is_empty()
                || SYSTEM_NAMES.split(' ').any(|own| own == name)
                || CGROUP_FILES.iter().any(|own| name.starts_with(own))
            {
                return name.to_owned();
            }
            let (kind, next) = (
                CONTAINERS
                    .iter()
                    .find(|kind| name.starts_with(**kind))
                    .unwrap_or(&""),
                self.numbers.len(),
            );
            format!(
                "{kind}d{}",
                self.numbers
                    .entry(name.replace("\\040", " "))
                    .or_insert(next)
            )
        };
        path.split('/')
            .map(&mut replace)
            .collect::<Vec<_>>()
            .join("/")
    }

    pub(super) fn path(&mut self, path: &str) -> String {
        let is_cgroup = self
            .cgroup_mounts
            .iter()
            .any(|mount| !mount.is_empty() && path.starts_with(mount));
        if is_cgroup {
            self.anonymous(path)
        } else {
            path.into()
        }
    }

    /// The same mount with no source, no device, and only the options that a source looks at.
    fn mount(&mut self, line: &str) -> Option<String> {
        let fields: Vec<_> = line.split(' ').collect();
        let (place, fstype) = columns(&fields);
        let options = |place: usize| {
            let kept = fields
                .get(place)?
                .split(',')
                .filter(|option| OPTIONS.contains(option) || option.starts_with("hidepid="));
            Some(kept.chain(["x"]).collect::<Vec<_>>().join(","))
        };
        let path = self.anonymous(fields.get(place)?);
        let kind = match fields.get(fstype)?.split_once('.') {
            Some((kind, program)) => format!("{kind}.{}", self.anonymous(program)),
            None => fields[fstype].into(),
        };
        Some(match place {
            1 => format!("none {path} {kind} {}\n", options(3)?),
            _ => format!(
                "0 0 0:0 {} {path} {} - {kind} none {}\n",
                self.anonymous(fields[3]),
                options(5)?,
                options(fstype + 2)?
            ),
        })
    }

    fn membership(&mut self, line: &str) -> String {
        let (hierarchy, path) = line.split_at(line.find('/').unwrap_or(line.len()));
        format!("{hierarchy}{}\n", self.anonymous(path))
    }

    pub(super) fn content(&mut self, path: &str, content: &[u8]) -> Vec<u8> {
        let of_process = path
            .strip_prefix("proc/")
            .and_then(|rest| rest.split_once('/'))
            .filter(|(pid, _)| pid.parse::<u32>().is_ok());
        match of_process {
            Some((pid, "stat")) => {
                let rest = split_at_name(content)
                    .map(|(_, rest)| [format!("{pid} (p{pid})").as_bytes(), rest].concat());
                rest.unwrap_or_default()
            }
            Some(_) => kept_lines(content, |line| line.starts_with(b"Uid:")),
            None if users::UTMP.contains(&path) => utmp(content),
            None if path.starts_with(users::LOGIND) => {
                let is_harmless = |line: &[u8]| {
                    LOGIND_KEYS
                        .iter()
                        .any(|key| line.starts_with(format!("{key}=").as_bytes()))
                };
                [kept_lines(content, is_harmless), b"USER=user\n".into()].concat()
            }
            None if path == drain::DRAIN_FILE || drain::NOLOGIN.contains(&path) => {
                b"(reason left out)\n".into()
            }
            None if ["proc/self/cgroup", "proc/self/cpuset"].contains(&path) => text(content)
                .lines()
                .map(|line| self.membership(line))
                .collect::<String>()
                .into(),
            None if [MOUNTINFO, MOUNTS].contains(&path) => text(content)
                .lines()
                .filter_map(|line| self.mount(line))
                .collect::<String>()
                .into(),
            // The kernel names who built it, as user@host.
            None if path == "proc/version" => text(content)
                .split(' ')
                .map(|word| {
                    if word.contains('@') {
                        "(builder)"
                    } else {
                        word
                    }
                })
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
            None => content.into(),
        }
    }
}

fn kept_lines(content: &[u8], is_kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    lines(content)
        .filter(|line| is_kept(line))
        .flat_map(|line| [line, b"\n"])
        .flatten()
        .copied()
        .collect()
}

fn utmp(content: &[u8]) -> Vec<u8> {
    let scrubbed = |record: &[u8]| {
        let mut record = record.to_owned();
        record[users::USER].fill(0);
        record[users::USER][..4].copy_from_slice(b"user");
        // Of where the user came from, only that it is a local display is kept. After the times is an address.
        let kept = usize::from(record[users::HOST.start] == b':');
        record[users::HOST][kept..].fill(0);
        record[348..].fill(0);
        record
    };
    content
        .chunks_exact(users::record_bytes(content.len()))
        .flat_map(scrubbed)
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::fixture::Tree;
    use crate::read::sources::users::tests::record;

    #[tokio::test]
    async fn no_name_of_a_user_or_a_process_is_in_a_capture() {
        let mounts = "1 0 0:1 / /home/secretb rw - nfs srv:/export/secretb rw\n2 0 0:2 / /mnt/of\\040secreta rw - fuse.secret secretc@srv:/ rw\n\
                      3 0 0:3 / /sys/fs/cgroup rw - cgroup2 none rw\n";
        let tree = Tree::new(&[
            ("etc/passwd", "sys:x:3:3::/:\nsecreta:x:1000:1000::/:\n"),
            ("etc/rollcall/drain", "for secret work"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "0::/jobs/secreta\n"),
            ("sys/fs/cgroup/jobs/secreta/memory.max", "4096\n"),
            ("proc/version", "Linux version 6 (secret@desk)\n"),
            ("proc/7/stat", "7 (a) secret) S 1\n"),
            ("proc/7/status", "Name:\tsecret\nUid:\t1000\t1000\n"),
            ("proc/7/cmdline", "secret"),
            (
                "run/systemd/sessions/1",
                "USER=secretd\nCLASS=greeter\nREMOTE_HOST=secret\n",
            ),
            ("never/read", "secret"),
        ]);
        tree.write("run/utmp", record(7, "secrete", "pts/0", "secret.example"));
        let archive = crate::capture(
            crate::Settings {
                command_lines: true,
                ..tree.settings()
            },
            false,
        )
        .await
        .unwrap();
        assert_eq!(memchr::memmem::find(&archive, b"secret"), None);

        let replay = Tree::new(&[]);
        tar::Archive::new(&archive[..])
            .unpack(replay.root())
            .unwrap();
        let document = crate::Sampler::new(replay.settings())
            .sample(rollcall_schemas::Sections::ALL)
            .await;
        assert!(document.status.unwrap().drain.is_some());
        assert_eq!(
            document.proc.unwrap().pids.unwrap().processes[0]
                .name
                .as_deref(),
            Some("p7")
        );
        assert_eq!(
            document.system.unwrap().users.unwrap().sessions[0]
                .line
                .as_deref(),
            Some("pts/0")
        );
        assert_eq!(
            replay
                .read::<crate::read::sources::cgroup::Reader>()
                .unwrap()
                .limits
                .memory_bytes,
            Some(4096)
        );
    }
}
