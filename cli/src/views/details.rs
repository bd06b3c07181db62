//! All that is known of a node, as text.
//!
//! It walks the node's JSON form, so a new field of the model appears here without more code.

use rollcall_client::Bytes;
use rollcall_client::model::Node;
use serde_json::Value;

use crate::terminal::wrap;

const INDENT: &str = "  ";
/// The column at which the text of an element starts, unless its label is longer.
const LABEL_WIDTH: usize = 16;
/// The fields that are shown elsewhere, or that tell a person nothing.
const SKIPPED_FIELDS: [&str; 5] = ["name", "state", "reason", "age_ms", "place"];

/// The node's reason and its fields, in printable lines of `width` columns.
pub fn render(node: &Node, width: usize) -> String {
    let mut page = Page {
        text: String::new(),
        width,
    };
    let reason = node.reason.as_deref().unwrap_or_default();
    for line in wrap(reason, width.saturating_sub(INDENT.len())) {
        page.text += &format!("{INDENT}{line}\n");
    }
    if let Ok(Value::Object(fields)) = serde_json::to_value(node) {
        for (key, value) in &fields {
            if !value.is_null() && !SKIPPED_FIELDS.contains(&key.as_str()) {
                page.add_element(1, key, value);
            }
        }
    }
    page.text
}

struct Page {
    text: String,
    width: usize,
}

impl Page {
    /// Adds an element with its attributes beside its label, and its children below.
    fn add_element(&mut self, depth: usize, key: &str, value: &Value) {
        match value {
            Value::Array(items) if holds_elements(value) => {
                for item in items {
                    self.add_element(depth, key, item);
                }
            }
            Value::Object(fields) => {
                let attributes: Vec<_> = fields
                    .iter()
                    .filter(|(_, value)| !holds_elements(value))
                    .map(|(key, value)| attribute(key, value))
                    .collect();
                self.add_labelled(depth, key, &attributes.join(", "));
                for (key, child) in fields {
                    if holds_elements(child) {
                        self.add_element(depth + 1, key, child);
                    }
                }
            }
            _ => self.add_labelled(depth, key, &plain(value)),
        }
    }

    /// Adds a label, and `text` wrapped to the right of it.
    fn add_labelled(&mut self, depth: usize, key: &str, text: &str) {
        let label = format!("{}{key} ", INDENT.repeat(depth));
        let room = self.width.saturating_sub(LABEL_WIDTH.max(label.len()));
        let mut lines = wrap(text, room).into_iter();
        self.add_line(&label, &lines.next().unwrap_or_default());
        for line in lines {
            self.add_line("", &line);
        }
    }

    fn add_line(&mut self, label: &str, text: &str) {
        self.text += format!("{label:LABEL_WIDTH$}{text}").trim_end();
        self.text.push('\n');
    }
}

/// Whether a value stands for child elements in the XML form, and not for an attribute.
fn holds_elements(value: &Value) -> bool {
    match value {
        Value::Object(_) => true,
        Value::Array(items) => items.iter().all(Value::is_object),
        _ => false,
    }
}

/// `key=value`. A key that ends in a unit of bytes loses it, and its value reads as `1.5GiB`.
fn attribute(key: &str, value: &Value) -> String {
    if let Some(bytes) = value.as_u64() {
        if key == "bytes" {
            return format!("memory={}", Bytes(bytes)).replace(' ', "");
        }
        // An MTU is known by its exact number.
        if key == "mtu_bytes" {
            return format!("mtu={bytes}");
        }
        if let Some(name) = key.strip_suffix("_bytes") {
            return format!("{name}={}", Bytes(bytes)).replace(' ', "");
        }
        if let Some(name) = key.strip_suffix("_bytes_per_s") {
            return format!("{name}={}/s", Bytes(bytes)).replace(' ', "");
        }
    }
    format!("{key}={}", plain(value))
}

/// A value without JSON's quotes and brackets.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(words) => words.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}
