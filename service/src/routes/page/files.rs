//! The files of the web page, which are built into the program.

use crate::reply::Reply;

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SVG: &str = "image/svg+xml";
const SCRIPT: &str = "text/javascript; charset=utf-8";

struct File {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

/// Takes in one file of the folder `page`.
macro_rules! page_file {
    ($name:literal, $content_type:expr) => {
        File {
            name: $name,
            content_type: $content_type,
            text: include_str!(concat!("../../../page/", $name)),
        }
    };
}

static FILES: &[File] = &[
    page_file!("style.css", CSS),
    page_file!("icon.svg", SVG),
    page_file!("main.js", SCRIPT),
    page_file!("address.js", SCRIPT),
    page_file!("card_columns.js", SCRIPT),
    page_file!("detail.js", SCRIPT),
    page_file!("dom.js", SCRIPT),
    page_file!("facts.js", SCRIPT),
    page_file!("findings.js", SCRIPT),
    page_file!("format.js", SCRIPT),
    page_file!("heatmap.js", SCRIPT),
    page_file!("node_columns.js", SCRIPT),
    page_file!("people_columns.js", SCRIPT),
    page_file!("request.js", SCRIPT),
    page_file!("rows.js", SCRIPT),
    page_file!("service.js", SCRIPT),
    page_file!("speeds.js", SCRIPT),
    page_file!("table.js", SCRIPT),
    page_file!("token.js", SCRIPT),
    page_file!("totals.js", SCRIPT),
];

pub(in crate::routes) fn index() -> Reply {
    Reply::new(HTML, include_str!("../../../page/index.html"))
}

pub(super) fn file(name: &str) -> Option<Reply> {
    let file = FILES.iter().find(|file| file.name == name)?;
    Some(Reply::new(file.content_type, file.text))
}
