//! The XML and JSON forms, as another program meets them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollcall_schemas::model::*;
use rollcall_schemas::{Command, Layout, XmlError, frame, nodeset};
use serde_json::json;

const ANSWERS: &str = r#"<?xml version="1.0"?>
<!-- from some other daemon -->
<xmlsysd init="1">
  <system><identity><hostname>n&#48;1<![CDATA[&]]>&amp;</hostname></identity></system>
  <status schema="1" ready="true" boot_id="5f0c" revision="7" novelty="x">
    <check name="scratch" state="ok" age_s="12"/>
  </status>
  <capability>
    <novelty><cpu cores="1"/>text</novelty>
    <cpu cores="48" threads="many" flags="sse4_2  avx2"><novelty/></cpu>
    <gpu uuid="GPU-0f3e"/>
  </capability>
  <availability age_ms="3"><cpu free_cores="45.9" free_core_ids="2-47" load1="NaN"/></availability>
</xmlsysd>
"#;

fn xml(document: &Document, layout: Layout) -> String {
    let mut out = Vec::new();
    document.write_xml(layout, &mut out);
    String::from_utf8(out).unwrap()
}

fn error_document(text: &str) -> Document {
    let mut error = ErrorReply::new("code", text);
    error.command = Some(text.into());
    error.into()
}

#[test]
fn unknown_parts_are_skipped_and_a_bad_value_costs_itself_alone() {
    let document = Document::from_xml(ANSWERS.as_bytes()).unwrap();
    assert_eq!(
        serde_json::to_value(document).unwrap(),
        json!({
            "init": 1,
            "system": {"identity": {"hostname": "n01&&"}},
            "status": {
                "schema": 1, "ready": true, "boot_id": "5f0c", "revision": 7,
                "checks": [{"name": "scratch", "state": "ok", "age_s": 12.0}],
            },
            "capability": {
                "cpu": {"cores": 48, "flags": ["sse4_2", "avx2"]},
                "gpus": [{"uuid": "GPU-0f3e", "benchmarks": []}], "links": [], "benchmarks": [], "labels": [],
            },
            "availability": {
                "age_ms": 3, "cpu": {"free_cores": 45.9, "free_core_ids": "2-47"},
                "scratch": [], "gpus": [],
            },
        })
    );
}

#[test]
fn a_document_cut_off_anywhere_is_refused() {
    for end in 0..ANSWERS.trim_end().len() {
        assert!(
            Document::from_xml(&ANSWERS.as_bytes()[..end]).is_err(),
            "{}",
            &ANSWERS[..end]
        );
    }
    for text in [
        "",
        "<xmlsysd>",
        "<xmlsysd><status ready=\"tr",
        "<xmlsysd><status/></xmlsysd",
    ] {
        assert_eq!(
            Document::from_xml(text.as_bytes()),
            Err(XmlError::CutOff),
            "{text}"
        );
    }
}

#[test]
fn limits_on_size_depth_and_width_hold() {
    let nested = |depth| {
        format!(
            "<xmlsysd>{}{}</xmlsysd>",
            "<a>".repeat(depth),
            "</a>".repeat(depth)
        )
    };
    assert!(Document::from_xml(nested(31).as_bytes()).is_ok());
    assert_eq!(
        Document::from_xml(nested(32).as_bytes()),
        Err(XmlError::TooDeep)
    );
    assert_eq!(
        Document::from_xml(nested(100_000).as_bytes()),
        Err(XmlError::TooDeep)
    );
    let wide = format!(
        "<xmlsysd {}/>",
        (0..257).map(|n| format!("a{n}='' ")).collect::<String>()
    );
    assert_eq!(
        Document::from_xml(wide.as_bytes()),
        Err(XmlError::TooManyAttributes)
    );
    assert_eq!(
        Document::from_xml(&vec![0; (256 << 20) + 1]),
        Err(XmlError::TooLarge)
    );
}

#[test]
fn what_is_not_one_plain_document_is_refused() {
    let malformed: [&[u8]; 9] = [
        b"<xmlsysd>\x1b</xmlsysd>",
        b"<xmlsysd>&#27;</xmlsysd>",
        b"<xmlsysd init='&#27;'/>",
        b"<xmlsysd>\xff</xmlsysd>",
        b"<xmlsysd><a></b></xmlsysd>",
        b"<xmlsysd/><xmlsysd/>",
        b"<xmlsysd/>tail",
        b"<xmlsysd>&bomb;</xmlsysd>",
        b"<!DOCTYPE x [<!ENTITY a 'b'>]><xmlsysd/>",
    ];
    for bytes in malformed {
        let result = Document::from_xml(bytes);
        assert!(
            matches!(result, Err(XmlError::Malformed(_))),
            "{}: {result:?}",
            bytes.escape_ascii()
        );
    }
    let error = Document::from_xml(b"<html/>").unwrap_err();
    assert_eq!(
        error.to_string(),
        "the root element is <html>, not <xmlsysd>"
    );
}

#[test]
fn white_space_survives_as_references_and_control_bytes_are_replaced() {
    let written = xml(
        &error_document("a\t\n\r\0\x1b\u{9b}\u{ffff}<&\">"),
        Layout::Compact,
    );
    let escaped = "a&#9;&#10;&#13;\u{fffd}\u{fffd}\u{fffd}\u{fffd}&lt;&amp;&quot;&gt;";
    assert!(
        written.contains(&format!("command=\"{escaped}\">{escaped}</error>")),
        "{written}"
    );
}

#[test]
fn a_number_that_is_not_one_is_absent_in_both_forms() {
    let cpu = CpuAvailability::with(|cpu| {
        cpu.free_cores = Some(f64::NAN);
        cpu.load1 = Some(2.0);
    });
    assert_eq!(serde_json::to_value(&cpu).unwrap(), json!({"load1": 2.0}));
    let availability = Availability::with(|availability| availability.cpu = Some(cpu));
    let document = Document::with(|document| document.availability = Some(availability.into()));
    assert_eq!(
        xml(&document, Layout::Indented),
        "<?xml version=\"1.0\"?>\n<xmlsysd>\n  <availability>\n    \
         <cpu load1=\"2\"/>\n  </availability>\n</xmlsysd>\n"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_text_is_written_well_formed(text in prop::collection::vec(any::<char>(), 0..40)) {
        let written = xml(&error_document(&String::from_iter(text)), Layout::Indented);
        let tree = roxmltree::Document::parse(&written).unwrap();
        let theirs = tree.root_element().first_element_child().unwrap();
        let ours = Document::from_xml(written.as_bytes()).unwrap().error.unwrap();
        prop_assert_eq!(theirs.attribute("command"), ours.command.as_deref());
        prop_assert_eq!(theirs.text().unwrap_or_default(), ours.message);
    }

    #[test]
    fn a_damaged_document_is_refused_or_reads_back(
        edits in prop::collection::vec((0..ANSWERS.len(), any::<u8>()), 1..3),
    ) {
        let mut bytes = ANSWERS.as_bytes().to_vec();
        for (offset, byte) in edits {
            bytes[offset] = byte;
        }
        if let Ok(document) = Document::from_xml(&bytes) {
            let mut wire = Vec::new();
            frame::write(&document, Layout::Compact, &mut wire);
            let (body, _) = frame::split(&wire, wire.len()).unwrap().unwrap();
            prop_assert!(Document::from_xml(body).is_ok());
        }
    }

    #[test]
    fn any_line_is_a_command_or_gets_a_short_reply(line in "(send |watch |on )?\\PC{0,400}") {
        if let Err(error) = Command::parse(&line) {
            prop_assert!(xml(&error.reply(&line).into(), Layout::Compact).len() < 2000);
        }
    }

    #[test]
    fn folding_then_expanding_gives_the_same_names(
        names in prop::collection::btree_set(
            "(a|n[1-2]c)?(0{0,2}[019]{1,3}|[0-9]{25})(\\.ib)?|login",
            1..60,
        ),
    ) {
        let mut again = nodeset::expand(&nodeset::fold(names.iter().map(String::as_str))).unwrap();
        again.sort();
        prop_assert_eq!(again, Vec::from_iter(names));
    }
}
