//! Nobody edits, adds to or removes the material of a release unnoticed.

use std::fs;

use sha2::{Digest, Sha256};

use crate::harness::release::{RELEASES, files_under, in_project};

fn sha256(content: &[u8]) -> String {
    format!("{:x}", Sha256::digest(content))
}

#[test]
fn each_release_has_just_the_files_that_were_frozen() {
    for release in RELEASES {
        let version = release.version;
        let list = fs::read_to_string(in_project(&format!("tests/released/{version}.sha256")));
        let list = list.unwrap();
        assert_eq!(
            sha256(list.as_bytes()),
            release.checksums_sha256,
            "{version}.sha256 has changed"
        );

        let mut listed = Vec::new();
        for line in list.lines() {
            let (checksum, name) = line.split_once("  ").unwrap();
            assert_eq!(
                sha256(&release.bytes(name)),
                checksum,
                "{version}/{name} has changed"
            );
            listed.push(name);
        }
        for name in files_under(&release.path("")) {
            assert!(
                listed.contains(&name.as_str()),
                "{version}/{name} has been added"
            );
        }
    }
}

#[test]
fn each_frozen_folder_is_one_of_the_releases() {
    for entry in fs::read_dir(in_project("tests/released")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            let version = name.trim_end_matches(".sha256");
            let is_held = RELEASES.iter().any(|release| release.version == version);
            assert!(is_held, "{name} is not in RELEASES");
        }
    }
}
