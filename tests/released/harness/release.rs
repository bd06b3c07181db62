//! The releases whose material is frozen.

use std::fs;
use std::path::{Path, PathBuf};

/// Every release that is held. A new one is added at the end, and none is ever changed.
pub const RELEASES: &[Release] = &[Release {
    version: "0.1.0",
    checksums_sha256: "138c156662f65f822d984a715d7eb0d1b966db84856ad9a368fe3c5e0fff592d",
}];

/// A release, whose material is in the folder that is named for its version.
#[derive(Clone, Copy)]
pub struct Release {
    pub version: &'static str,
    /// The hash of `VERSION.sha256`, so that the list cannot be made anew unnoticed.
    pub checksums_sha256: &'static str,
}

/// A path from the root of the repository.
pub fn in_project(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    root.join(path)
}

/// The files in `folder` and below it, by their paths from there, in order.
pub fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() {
            for inner in files_under(&path) {
                files.push(format!("{name}/{inner}"));
            }
        } else {
            files.push(name.to_owned());
        }
    }
    files.sort();
    files
}

impl Release {
    /// A path in the release's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        in_project("tests/released").join(self.version).join(name)
    }

    /// The content of one of the release's files.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// The text of one of the release's files.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }
}
