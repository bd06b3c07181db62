//! Any bytes in any source give a well-formed reply. The first byte picks the file, and the second says how
//! much of its sound content stands before the rest.
#![no_main]

use std::sync::LazyLock;

use rollcall_daemon::fuzzing::{FILES, prepare, reply_to};

static ROOT: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    prepare(root.path());
    root
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [file, place, rest @ ..] = bytes else {
        return;
    };
    let file = usize::from(*file) % FILES.len();
    let sound = FILES[file].2.as_bytes();
    let (head, tail) = sound.split_at(usize::from(*place) % sound.len());
    let content = [head, rest, tail].concat();
    let contents = if place % 2 == 0 {
        [sound, &content]
    } else {
        [&content, sound]
    };
    roxmltree::Document::parse(&reply_to(ROOT.path(), file, contents)).unwrap();
});
