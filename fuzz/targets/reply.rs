//! Any reply is refused, or can be written out again as XML and JSON.
#![no_main]

use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, frame, write_json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let body = frame::split(bytes, 1 << 20)
        .ok()
        .flatten()
        .map_or(bytes, |(body, _)| body);
    if let Ok(document) = Document::from_xml(body) {
        let mut text = Vec::new();
        document.write_xml(Layout::Compact, &mut text);
        roxmltree::Document::parse(str::from_utf8(&text).unwrap()).unwrap();
        Document::from_xml(&text).unwrap();
        write_json(&document, Layout::Compact, &mut text).unwrap();
    }
});
