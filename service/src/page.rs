//! The files of the web page.

use crate::reply::Reply;

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal: $content_type:expr,)+) => {
        [$(($name, $content_type, include_str!(concat!("../page/", $name)))),+]
    };
}

pub(crate) fn index() -> Reply {
    Reply::new(
        "text/html; charset=utf-8",
        include_str!("../page/index.html"),
    )
}

pub(crate) fn file(name: &str) -> Option<Reply> {
    let files = files! {
        "style.css": "text/css; charset=utf-8",
        "icon.svg": "image/svg+xml",
        "main.js": SCRIPT,
        "detail.js": SCRIPT,
        "dom.js": SCRIPT,
        "heatmap.js": SCRIPT,
        "nodes.js": SCRIPT,
        "overview.js": SCRIPT,
        "request.js": SCRIPT,
        "table.js": SCRIPT,
    };
    files
        .into_iter()
        .find(|(own, ..)| *own == name)
        .map(|(_, content_type, text)| Reply::new(content_type, text))
}
