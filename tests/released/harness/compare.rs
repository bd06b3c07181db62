//! Tells whether today's output still holds all that a release's did.
//!
//! Each form of output is read into a JSON tree. Today's tree must have every name of the recorded
//! one, with the same type and the same value. It may have more.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The ends of the paths whose values differ from run to run. Only their types are compared.
const VARYING: &[&str] = &[
    ".age_ms",
    ".age_s",
    ".claim",
    ".claims.id",
    ".clock_ahead_s",
    ".directory",
    ".expires_in_s",
    ".idle",
    ".status.revision",
    ".time",
    ".unix_ms",
    ".url",
    ".utc",
    ".window_ms",
];

/// The same for texts that are written for people, and which a release may therefore reword.
const PROSE: &[&str] = &[
    ".error.text",
    ".help.command.arguments",
    ".help.command.effect",
    ".help.section.members",
    ".message",
    ".messages",
    ".mount.reason",
    ".mounts.reason",
    ".next_step",
    ".node.reason",
    ".nodes.reason",
    ".ranks.reason",
    ".rejected.reason",
    ".rows.reason",
    ".spare.reason",
    ".unavailable.reason",
];

/// The lists in which one more item would be another answer, and not an addition.
const CLOSED_LISTS: &[&str] = &[
    ".claims",
    ".drains",
    ".node",
    ".nodes",
    ".process",
    ".processes",
    ".ranks",
    ".rejected",
    ".rows",
    ".spare",
];

/// How an output is read.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// The output is for people, and is not compared.
    None,
    /// The output must be the same, byte for byte.
    Text,
    Json,
    Xml,
    Csv,
    /// Prometheus's text format.
    Metrics,
    /// One server-sent event, whose data is JSON.
    Event,
}

/// The first place at which today's output does not hold what was recorded.
#[derive(Debug)]
pub struct Difference {
    path: String,
    recorded: String,
    today: Option<String>,
}

impl Difference {
    pub fn new(path: &str, recorded: impl Into<Value>, today: impl Into<Value>) -> Self {
        Self {
            path: path.to_owned(),
            recorded: recorded.into().to_string(),
            today: Some(today.into().to_string()),
        }
    }

    fn missing(path: &str, recorded: &Value) -> Self {
        Self {
            path: path.to_owned(),
            recorded: recorded.to_string(),
            today: None,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at '{}' the release had {}", self.path, self.recorded)?;
        match &self.today {
            Some(today) => write!(f, ", and today has {today}"),
            None => write!(f, ", which is missing today"),
        }
    }
}

/// Compares outputs.
#[derive(Default, Clone, Copy)]
pub struct Comparison {
    /// More ends of paths whose values may differ, besides those that always may.
    pub varying: &'static [&'static str],
}

impl Comparison {
    /// Compares two outputs of one form.
    pub fn outputs(self, form: Form, recorded: &str, today: &str) -> Result<(), Difference> {
        let recorded_tree = tree(form, recorded).expect("the recording is in its form");
        match tree(form, today) {
            Some(today_tree) => self.trees(&recorded_tree, &today_tree),
            None => Err(Difference::new("the form", format!("{form:?}"), today)),
        }
    }

    /// Compares two JSON trees.
    pub fn trees(self, recorded: &Value, today: &Value) -> Result<(), Difference> {
        self.values("", recorded, today)
    }

    fn values(self, path: &str, recorded: &Value, today: &Value) -> Result<(), Difference> {
        let holds = match (recorded, today) {
            // What the release did not know may be known today.
            (Value::Null, _) => true,
            _ if !has_type_of(recorded, today) => false,
            _ if self.may_vary(path) => true,
            (Value::Object(recorded), Value::Object(today)) => {
                return self.objects(path, recorded, today);
            }
            (Value::Array(recorded), Value::Array(today)) => {
                return self.lists(path, recorded, today);
            }
            (Value::Number(recorded), Value::Number(today)) => recorded.as_f64() == today.as_f64(),
            _ => recorded == today,
        };
        if holds {
            Ok(())
        } else {
            Err(Difference::new(path, recorded.clone(), today.clone()))
        }
    }

    fn may_vary(self, path: &str) -> bool {
        ends_with_any(path, VARYING)
            || ends_with_any(path, PROSE)
            || ends_with_any(path, self.varying)
    }

    fn objects(
        self,
        path: &str,
        recorded: &Map<String, Value>,
        today: &Map<String, Value>,
    ) -> Result<(), Difference> {
        for (name, recorded) in recorded {
            let path = format!("{path}.{name}");
            match today.get(name) {
                Some(today) => self.values(&path, recorded, today)?,
                None => return Err(Difference::missing(&path, recorded)),
            }
        }
        Ok(())
    }

    /// Today's list must have the recorded items in their order. An open list may have others
    /// between them.
    fn lists(self, path: &str, recorded: &[Value], today: &[Value]) -> Result<(), Difference> {
        let has_plain_items = recorded.iter().any(|item| !item.is_object());
        let is_closed = has_plain_items || ends_with_any(path, CLOSED_LISTS);
        if is_closed && recorded.len() != today.len() {
            return Err(Difference::new(path, recorded, today));
        }
        let mut rest = today;
        for item in recorded {
            let holds_item = |candidate| self.values(path, item, candidate).is_ok();
            match rest.iter().position(holds_item) {
                Some(place) => rest = &rest[place + 1..],
                None if rest.is_empty() => return Err(Difference::missing(path, item)),
                None => return self.values(path, item, &rest[0]),
            }
        }
        Ok(())
    }
}

fn ends_with_any(path: &str, ends: &[&str]) -> bool {
    ends.iter().any(|end| path.ends_with(end))
}

/// A reader of whole numbers may refuse a fraction, but a reader of fractions takes either.
fn has_type_of(recorded: &Value, today: &Value) -> bool {
    let became_a_fraction = today.is_f64() && !recorded.is_f64();
    std::mem::discriminant(recorded) == std::mem::discriminant(today) && !became_a_fraction
}

/// `None` if the output is not in that form.
fn tree(form: Form, output: &str) -> Option<Value> {
    match form {
        Form::None => Some(Value::Null),
        Form::Text => Some(output.into()),
        Form::Json => serde_json::from_str(output).ok(),
        Form::Xml => Some(xml_tree(roxmltree::Document::parse(output).ok()?.root())),
        Form::Csv => csv_tree(output),
        Form::Metrics => metrics_tree(output),
        Form::Event => event_tree(output),
    }
}

/// The value of a text in a format that has no types of its own.
fn typed(text: &str) -> Value {
    if let Ok(truth) = text.parse::<bool>() {
        return truth.into();
    }
    match text.parse::<f64>() {
        Ok(number) => number.into(),
        Err(_) => text.into(),
    }
}

/// An element becomes an object with its attributes, its `text`, and a list for each child's tag.
fn xml_tree(element: roxmltree::Node<'_, '_>) -> Value {
    let mut object = Map::new();
    for attribute in element.attributes() {
        object.insert(attribute.name().into(), typed(attribute.value()));
    }
    let text = element.text().unwrap_or_default().trim();
    if !text.is_empty() {
        object.insert("text".into(), text.into());
    }
    for child in element.children().filter(|child| child.is_element()) {
        let siblings = object.entry(child.tag_name().name()).or_insert(json!([]));
        siblings.as_array_mut().unwrap().push(xml_tree(child));
    }
    object.into()
}

fn csv_tree(output: &str) -> Option<Value> {
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let titles = reader.headers().ok()?.clone();
    let mut rows = Vec::new();
    for record in reader.records() {
        let mut row = Map::new();
        for (title, cell) in titles.iter().zip(&record.ok()?) {
            let value = if cell.is_empty() {
                Value::Null
            } else {
                typed(cell)
            };
            row.insert(title.into(), value);
        }
        rows.push(row);
    }
    Some(json!({"rows": rows}))
}

/// Each family's type and each series' value become a key of one object.
fn metrics_tree(output: &str) -> Option<Value> {
    let mut object = Map::new();
    for line in output.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (key, value) = line.rsplit_once(' ')?;
        if key.starts_with("rollcall_build_info{version=") {
            object.insert("rollcall_build_info{version}".into(), typed(value));
        } else if key.starts_with("rollcall_service_") || key.contains("mode=\"idle\"") {
            // These differ from run to run, so they only have to be there.
            object.insert(key.into(), Value::Null);
        } else {
            object.insert(key.into(), typed(value));
        }
    }
    Some(object.into())
}

fn event_tree(output: &str) -> Option<Value> {
    let (name, data) = output.strip_prefix("event: ")?.split_once("\ndata: ")?;
    let data: Value = serde_json::from_str(data).ok()?;
    Some(json!({"event": name, "data": data}))
}

#[test]
fn an_addition_holds_and_a_changed_name_type_or_value_does_not() {
    let recorded = r#"{"age_ms": 1, "nodes": [{"cores": 4}], "labels": [{"name": "a"}]}"#;
    let holds = |old: &str, new: &str| {
        let today = recorded.replace(old, new);
        let outcome = Comparison::default().outputs(Form::Json, recorded, &today);
        outcome.is_ok()
    };
    assert!(holds("4", r#"4, "more": true"#));
    assert!(holds(r#"{"name""#, r#"{"name": "new"}, {"name""#));
    assert!(holds("1", "2"));

    assert!(!holds("cores", "cpus"));
    assert!(!holds("4", "5"));
    assert!(!holds("4", "4.0"));
    assert!(!holds("1", r#""1""#));
    assert!(!holds("4}", r#"4}, {"cores": 4}"#));
    assert!(!holds(r#"{"name": "a"}"#, ""));
}
