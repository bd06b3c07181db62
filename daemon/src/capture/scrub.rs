//! Takes the names of users and processes out of captured files, and leaves them readable by the sources.

use std::collections::BTreeMap;
use std::path::Path;

use rollcall_schemas::model::Document;

use crate::files::Files;
use crate::parse::{lines, text};
use crate::sources::pids::names::accounts;
use crate::sources::pids::split_at_name;
use crate::sources::{drain, users};

/// Below this, accounts belong to the system and have names such as `proc` or `sys`.
const FIRST_PERSON: u32 = 1000;
/// What stands after one of these in a mount's line is a user's name.
const BEFORE_A_NAME: [&str; 5] = ["/home/", "/media/", "/users/", "username=", "user="];
const MOUNT_TABLES: [&str; 2] = ["proc/self/mountinfo", "proc/mounts"];
const LOGIND_KEYS: [&str; 7] = ["CLASS", "STATE", "SEAT", "TYPE", "TTY", "DISPLAY", "REALTIME"];

pub(super) struct Scrubber {
    /// Longest first, so that `ana` does not spoil `ana.b`.
    names: Vec<String>,
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.')
}

impl Scrubber {
    pub(super) fn new(
        root: &Path,
        document: &Document,
        recorded: &BTreeMap<String, Option<Vec<u8>>>,
    ) -> Self {
        let mut files = Files::new(root);
        let local = accounts(files.read("etc/passwd").unwrap_or_default());
        let mut names: Vec<_> = local.filter(|(uid, _)| *uid >= FIRST_PERSON).map(|(_, name)| name).collect();
        let processes = document.proc.iter().flat_map(|proc| &proc.pids).flat_map(|pids| &pids.processes);
        names.extend(
            processes
                .filter(|process| process.uid >= Some(FIRST_PERSON))
                .filter_map(|process| process.user.clone()),
        );
        let sessions =
            document.system.iter().flat_map(|system| &system.users).flat_map(|users| &users.sessions);
        names.extend(sessions.filter_map(|session| session.user.clone()));
        for table in MOUNT_TABLES.iter().filter_map(|path| recorded.get(*path)?.as_deref()).map(text) {
            let after = BEFORE_A_NAME.iter().flat_map(|mark| table.split(mark).skip(1));
            names.extend(after.filter_map(|rest| rest.split(|c| !is_in_name(c)).next()).map(str::to_owned));
            // sshfs names its source as user@host:path.
            let before = table
                .split(' ')
                .filter_map(|field| field.split_once('@'))
                .filter(|(_, host)| host.contains(':'));
            names.extend(before.map(|(user, _)| user.to_owned()));
        }
        names.retain(|name| name.contains(char::is_alphabetic));
        names.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        names.dedup();
        Self { names }
    }

    /// Replaces each name, where it is not part of a longer word, with `userN`.
    fn anonymous(&self, text: &str) -> String {
        self.names.iter().enumerate().fold(text.to_owned(), |text, (number, name)| {
            let (mut scrubbed, mut copied) = (String::new(), 0);
            for (start, _) in text.match_indices(name) {
                let end = start + name.len();
                // A space in a mount's path is written as \040.
                let joins_before =
                    text[..start].ends_with(char::is_alphanumeric) && !text[..start].ends_with("\\040");
                if !joins_before && !text[end..].starts_with(char::is_alphanumeric) {
                    scrubbed += &format!("{}user{number}", &text[copied..start]);
                    copied = end;
                }
            }
            scrubbed + &text[copied..]
        })
    }

    pub(super) fn path(&self, path: &str) -> String {
        match path.strip_prefix("sys/fs/cgroup/").and_then(|rest| rest.rsplit_once('/')) {
            Some((cgroup, file)) => format!("sys/fs/cgroup/{}/{file}", self.anonymous(cgroup)),
            None => path.into(),
        }
    }

    pub(super) fn content(&self, path: &str, content: &[u8]) -> Vec<u8> {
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
                    LOGIND_KEYS.iter().any(|key| line.starts_with(format!("{key}=").as_bytes()))
                };
                [kept_lines(content, is_harmless), b"USER=user\n".into()].concat()
            }
            None if path == drain::DRAIN_FILE || drain::NOLOGIN.contains(&path) => {
                b"(reason left out)\n".into()
            }
            None if path == "proc/self/cgroup" => {
                self.anonymous(&without_applications(&text(content))).into()
            }
            None if MOUNT_TABLES.contains(&path)
                || ["proc/self/cpuset", "proc/sys/kernel/hostname"].contains(&path) =>
            {
                self.anonymous(&text(content)).into()
            }
            None => content.into(),
        }
    }
}

fn kept_lines(content: &[u8], is_kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    lines(content).filter(|line| is_kept(line)).flat_map(|line| [line, b"\n"]).flatten().copied().collect()
}

/// A desktop names its cgroups after the programs in them. Only the slice matters to the daemon.
fn without_applications(memberships: &str) -> String {
    let shortened = |line: &str| match line.split_once(":/user.slice/") {
        Some((hierarchy, _)) => format!("{hierarchy}:/user.slice\n"),
        None => format!("{line}\n"),
    };
    memberships.lines().map(shortened).collect()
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
    content.chunks_exact(users::record_bytes(content.len())).flat_map(scrubbed).collect()
}

#[cfg(test)]
mod tests {
    use crate::fixture::Tree;
    use crate::sources::users::tests::record;

    #[tokio::test]
    async fn no_name_of_a_user_or_a_process_is_in_a_capture() {
        let mounts = "1 0 0:1 / /home/secretb rw - nfs srv:/export/secretb rw\n2 0 0:2 / /mnt/of\\040secreta rw - fuse.sshfs secretc@srv:/ rw\n\
                      3 0 0:3 / /sys/fs/cgroup rw - cgroup2 none rw\n";
        let tree = Tree::new(&[
            ("etc/passwd", "sys:x:3:3::/:\nsecreta:x:1000:1000::/:\n"),
            ("etc/rollcall/drain", "for secret work"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "0::/jobs/secreta\n"),
            ("sys/fs/cgroup/jobs/secreta/memory.max", "4096\n"),
            ("proc/sys/kernel/hostname", "secreta-laptop\n"),
            ("proc/7/stat", "7 (a) secret) S 1\n"),
            ("proc/7/status", "Name:\tsecret\nUid:\t1000\t1000\n"),
            ("proc/7/cmdline", "secret"),
            ("run/systemd/sessions/1", "USER=secretd\nCLASS=greeter\nREMOTE_HOST=secret\n"),
            ("never/read", "secret"),
        ]);
        tree.write("run/utmp", record(7, "secrete", "pts/0", "secret.example"));
        let archive =
            crate::capture(crate::Settings { command_lines: true, ..tree.settings() }, false).await.unwrap();
        assert_eq!(memchr::memmem::find(&archive, b"secret"), None);

        let replay = Tree::new(&[]);
        tar::Archive::new(&archive[..]).unpack(replay.root()).unwrap();
        let document = crate::Sampler::new(replay.settings()).sample(rollcall_schemas::Sections::ALL).await;
        assert_eq!(document.proc.unwrap().pids.unwrap().processes[0].name.as_deref(), Some("p7"));
        assert_eq!(document.system.unwrap().users.unwrap().sessions[0].line.as_deref(), Some("pts/0"));
        assert_eq!(replay.read::<crate::sources::cgroup::Reader>().unwrap().limits.memory_bytes, Some(4096));
    }
}
