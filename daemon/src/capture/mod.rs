//! Archives the files that the daemon reads, so that a bug report can be replayed under `--root`.

mod scrub;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use rollcall_schemas::Sections;
use tar::{EntryType, Header};

use self::scrub::Scrubber;
use crate::answer::Sampler;
use crate::config::Settings;
use crate::read::recorder::{Recorder, Recording};

/// Samples every section, and returns a tar archive of the files that this read, compressed if
/// `gzip` is set.
///
/// The names of users and processes are left out. Unpacked, the archive can serve as
/// [`Settings::root`], which shows the node on any other machine.
pub async fn capture(mut settings: Settings, gzip: bool) -> io::Result<Vec<u8>> {
    settings.command_lines = false;
    let recorder = Arc::new(Recorder::default());
    let sampler = Sampler::recorded_by(settings, Some(Arc::clone(&recorder)));
    sampler.own_sample(Sections::ALL).await;

    let archive = scrubbed_archive(&recorder.take())?;
    if !gzip {
        return Ok(archive);
    }
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&archive)?;
    compressed.finish()
}

fn scrubbed_archive(recording: &Recording) -> io::Result<Vec<u8>> {
    let mut scrubber = Scrubber::new(recording);
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in recording {
        // An absolute path comes from the config, and is no part of the root.
        if path.starts_with('/') {
            continue;
        }
        if let Some(content) = content {
            let content = scrubber.content(path, content);
            let mut header = header(EntryType::Regular, 0o644, content.len());
            archive.append_data(&mut header, scrubber.path(path), content.as_slice())?;
        } else {
            // The sources only saw that this exists, so a directory can stand for it.
            let mut header = header(EntryType::Directory, 0o755, 0);
            archive.append_data(&mut header, scrubber.path(path), io::empty())?;
        }
    }
    archive.into_inner()
}

fn header(kind: EntryType, mode: u32, size_bytes: usize) -> Header {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size_bytes as u64);
    header.set_mtime(since_epoch.as_secs());
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;
    use crate::read::sources::cgroup;
    use crate::read::sources::users::tests::record;

    const MOUNTINFO: &str = "\
        1 0 0:1 / /home/secretb rw - nfs srv:/export/secretb rw\n\
        2 0 0:2 / /mnt/of\\040secreta rw - fuse.secret secretc@srv:/ rw\n\
        3 0 0:3 / /sys/fs/cgroup rw - cgroup2 none rw\n";
    const LOGIND_SESSION: &str = "USER=secretd\nCLASS=greeter\nREMOTE_HOST=secret\n";

    /// A node on which every private name has `secret` in it.
    fn node_with_secrets() -> Tree {
        let tree = Tree::new(&[
            ("etc/passwd", "sys:x:3:3::/:\nsecreta:x:1000:1000::/:\n"),
            ("etc/rollcall/drain", "for secret work"),
            ("proc/self/mountinfo", MOUNTINFO),
            ("proc/self/cgroup", "0::/jobs/secreta\n"),
            ("sys/fs/cgroup/jobs/secreta/memory.max", "4096\n"),
            ("proc/version", "Linux version 6 (secret@desk)\n"),
            ("proc/7/stat", "7 (a) secret) S 1\n"),
            ("proc/7/status", "Name:\tsecret\nUid:\t1000\t1000\n"),
            ("proc/7/cmdline", "secret"),
            ("run/systemd/sessions/1", LOGIND_SESSION),
            ("proc/net/unix", "0: 2 0 0 1 1 7 /home/secretb/.socket\n"),
            ("never/read", "secret"),
        ]);
        tree.write("run/utmp", record(7, "secrete", "pts/0", "secret.example"));
        tree
    }

    #[tokio::test]
    async fn a_capture_has_no_name_of_a_user_or_a_process_and_still_replays() {
        let node = node_with_secrets();
        let mut settings = node.settings();
        settings.command_lines = true;
        let archive = capture(settings, false).await.unwrap();
        assert_eq!(memchr::memmem::find(&archive, b"secret"), None);

        let replay = Tree::new(&[]);
        let mut archive = tar::Archive::new(archive.as_slice());
        archive.unpack(replay.root()).unwrap();
        let document = Sampler::new(replay.settings()).sample(Sections::ALL).await;

        assert!(document.status.unwrap().drain.is_some());
        let pids = document.proc.unwrap().pids.unwrap();
        assert_eq!(pids.processes[0].name.as_deref(), Some("p7"));
        let users = document.system.unwrap().users.unwrap();
        assert_eq!(users.sessions[0].line.as_deref(), Some("pts/0"));
        let cgroup = replay.read::<cgroup::Reader>().unwrap();
        assert_eq!(cgroup.limits.memory_bytes, Some(4096));
    }
}
