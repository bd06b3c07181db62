//! Any line is a command, or gets a well-formed error.
#![no_main]

use rollcall_schemas::model::Document;
use rollcall_schemas::{Command, Layout};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let line = String::from_utf8_lossy(bytes);
    if let Err(error) = Command::parse(&line) {
        let mut xml = Vec::new();
        Document::from(error.reply(&line)).write_xml(Layout::Indented, &mut xml);
        roxmltree::Document::parse(str::from_utf8(&xml).unwrap()).unwrap();
    }
});
