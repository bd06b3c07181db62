//! Any bytes in any source give a well-formed reply.
//!
//! The first byte of the input picks the file. The second says where in the file's valid content
//! the rest of the input goes, and whether the damage is in the earlier reading or the later.
#![no_main]

use std::sync::LazyLock;

use rollcall_daemon::fuzzing::{FILES, reply_to, write_valid_files};

static ROOT: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    write_valid_files(root.path());
    root
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [index, offset, damage @ ..] = input else {
        return;
    };
    let file = &FILES[usize::from(*index) % FILES.len()];
    let valid = file.valid.as_bytes();
    let (head, tail) = valid.split_at(usize::from(*offset) % valid.len());
    let damaged = [head, damage, tail].concat();

    let xml = if offset % 2 == 0 {
        reply_to(ROOT.path(), file, valid, &damaged)
    } else {
        reply_to(ROOT.path(), file, &damaged, valid)
    };
    roxmltree::Document::parse(&xml).unwrap();
});
