//! Archives the files that the daemon reads, so that a bug report replays under `--root`.

mod scrub;

use std::io::{self, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rollcall_schemas::Sections;

use self::scrub::Scrubber;
use crate::answer::Sampler;
use crate::config::Settings;
use crate::read::recorder::Recorder;

/// Samples every section, and gives a tar archive of the files that this read, without the names of users
/// or processes.
pub async fn capture(settings: Settings, gzip: bool) -> io::Result<Vec<u8>> {
    let recorder = Arc::new(Recorder::default());
    let sampler = Sampler::recorded_by(
        Settings {
            command_lines: false,
            ..settings
        },
        Some(Arc::clone(&recorder)),
    );
    sampler.own_sample(Sections::ALL).await;
    let recorded = recorder.take();
    let mut scrubber = Scrubber::new(&recorded);

    let mut archive = tar::Builder::new(Vec::new());
    // A path from the config is absolute, and is no part of the root.
    for (path, content) in recorded.iter().filter(|(path, _)| !path.starts_with('/')) {
        let content = content
            .as_ref()
            .map(|content| scrubber.content(path, content));
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if content.is_some() {
            tar::EntryType::Regular
        } else {
            tar::EntryType::Directory
        });
        header.set_mode(if content.is_some() { 0o644 } else { 0o755 });
        header.set_mtime(
            std::time::UNIX_EPOCH
                .elapsed()
                .map_or(0, |since| since.as_secs()),
        );
        header.set_uid(0);
        header.set_gid(0);
        let content = content.unwrap_or_default();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, scrubber.path(path), &content[..])?;
    }
    let archive = archive.into_inner()?;
    if !gzip {
        return Ok(archive);
    }
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&archive)?;
    compressed.finish()
}
