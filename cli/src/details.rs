//! All that is known of a node, as text. It walks the JSON form, so a new field appears here without more code.

use rollcall_client::Bytes;
use rollcall_client::model::Node;
use serde_json::{Map, Value};

use crate::terminal::wrap;

const LABEL_WIDTH: usize = 16;

/// Its reason and its fields, in printable lines.
pub fn of(node: &Node, width: usize) -> String {
    let reason = wrap(
        node.reason.as_deref().unwrap_or_default(),
        width.saturating_sub(2),
    );
    let mut page: String = reason.iter().map(|line| format!("  {line}\n")).collect();
    if let Ok(Value::Object(fields)) = serde_json::to_value(node) {
        let is_shown = |(key, value): &(&String, &Value)| {
            !value.is_null()
                && !["name", "state", "reason", "age_ms", "place"].contains(&key.as_str())
        };
        fields
            .iter()
            .filter(is_shown)
            .for_each(|(key, value)| entry(&mut page, 1, key, value, width));
    }
    page
}

fn holds_elements(value: &Value) -> bool {
    value.is_object()
        || value
            .as_array()
            .is_some_and(|items| items.iter().all(Value::is_object))
}

/// Writes an element's attributes on its own line, and its children below.
fn entry(page: &mut String, depth: usize, key: &str, value: &Value, width: usize) {
    let no_children = Map::new();
    let (text, children) = match value {
        Value::Array(items) if holds_elements(value) => {
            return items
                .iter()
                .for_each(|item| entry(page, depth, key, item, width));
        }
        Value::Object(fields) => {
            let attributes = fields.iter().filter(|(_, value)| !holds_elements(value));
            (
                attributes
                    .map(|(key, value)| attribute(key, value))
                    .collect::<Vec<_>>()
                    .join(", "),
                fields,
            )
        }
        other => (plain(other), &no_children),
    };
    let mut label = format!("{:1$}{key} ", "", 2 * depth);
    let mut lines = wrap(&text, width.saturating_sub(LABEL_WIDTH.max(label.len())));
    lines.resize(lines.len().max(1), String::new());
    for line in lines {
        page.push_str(format!("{:LABEL_WIDTH$}{line}", std::mem::take(&mut label)).trim_end());
        page.push('\n');
    }
    for (key, child) in children.iter().filter(|(_, value)| holds_elements(value)) {
        entry(page, depth + 1, key, child, width);
    }
}

/// A name's last part is its unit.
fn attribute(key: &str, value: &Value) -> String {
    match (
        key.strip_suffix("_bytes"),
        key.strip_suffix("_bytes_per_s"),
        value.as_u64(),
    ) {
        (Some(name), _, Some(bytes)) => format!("{name}={}", Bytes(bytes)).replace(' ', ""),
        (_, Some(name), Some(bytes)) => format!("{name}={}/s", Bytes(bytes)).replace(' ', ""),
        _ => format!("{key}={}", plain(value)),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(words) => words.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}
