//! The names by which an expression sees a node.

use std::collections::HashMap;
use std::sync::Arc;

use cel::Value;
use rollcall_schemas::model::Node;
use serde_json::{Value as Json, json};

#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub(super) name: &'static str,
    /// Whether the value can change while the node stays the same. If it cannot, waiting does not
    /// help a node that it rejects.
    pub(super) is_changing: bool,
    read: fn(&Node) -> Json,
}

pub(super) const VARIABLES: [Variable; 10] = [
    Variable::lasting("name", |node| json!(node.name)),
    Variable::lasting("hostname", |node| json!(node.hostname)),
    Variable::changing("state", |node| json!(node.state)),
    Variable::changing("status", |node| json!(node.status)),
    Variable::lasting("capability", |node| json!(node.capability)),
    Variable::changing("availability", |node| json!(node.availability)),
    Variable::changing("mounts", |node| json!(node.mounts)),
    Variable::changing("claimed", |node| json!(node.claimed)),
    Variable::lasting("label", labels_by_name),
    Variable::lasting("benchmark", benchmarks_by_name),
];

impl Variable {
    const fn lasting(name: &'static str, read: fn(&Node) -> Json) -> Self {
        Self {
            name,
            is_changing: false,
            read,
        }
    }

    const fn changing(name: &'static str, read: fn(&Node) -> Json) -> Self {
        Self {
            name,
            is_changing: true,
            read,
        }
    }

    pub(super) fn value_for(&self, node: &Node) -> Value {
        to_cel((self.read)(node))
    }
}

/// The names of all variables, with spaces between them.
pub(super) fn names() -> String {
    VARIABLES.map(|variable| variable.name).join(" ")
}

fn labels_by_name(node: &Node) -> Json {
    node.capability
        .iter()
        .flat_map(|capability| &capability.labels)
        .filter_map(|label| Some((label.name.clone()?, label.value.clone()?)))
        .collect()
}

fn benchmarks_by_name(node: &Node) -> Json {
    node.capability
        .iter()
        .flat_map(|capability| &capability.benchmarks)
        .filter_map(|benchmark| Some((benchmark.name.clone()?, benchmark.value?)))
        .collect()
}

fn to_cel(json: Json) -> Value {
    match json {
        // A section that is absent becomes an empty map, so that `has()` can test for its fields.
        Json::Null => HashMap::<String, Value>::new().into(),
        Json::Bool(truth) => truth.into(),
        // Whole numbers are signed, as CEL's literals are, so that the two can be added.
        Json::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(Arc::new(items.into_iter().map(to_cel).collect())),
        Json::Object(fields) => {
            let fields: HashMap<String, Value> = fields
                .into_iter()
                .map(|(name, field)| (name, to_cel(field)))
                .collect();
            fields.into()
        }
    }
}
