//! Any reply is refused, or can be written out again as XML and JSON.
#![no_main]

use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, frame, write_json};

const MAX_REPLY_BYTES: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Input that is not a whole frame is tried as a bare document.
    let body = match frame::split(input, MAX_REPLY_BYTES) {
        Ok(Some((body, _))) => body,
        _ => input,
    };
    let Ok(document) = Document::from_xml(body) else {
        return;
    };

    let mut xml = Vec::new();
    document.write_xml(Layout::Compact, &mut xml);
    roxmltree::Document::parse(str::from_utf8(&xml).unwrap()).unwrap();
    Document::from_xml(&xml).unwrap();

    let mut json = Vec::new();
    write_json(&document, Layout::Compact, &mut json).unwrap();
});
