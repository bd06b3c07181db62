//! Prometheus's text format.

use std::collections::HashSet;
use std::fmt::Write;

use crate::text::printable;

/// The text of a scrape. Each name gets the prefix `rollcall_`.
#[derive(Default)]
pub struct Exposition(pub String);

/// The samples of one metric. The metric is declared along with its first sample, so one whose
/// values are all unknown leaves no trace.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
    help: &'static str,
    /// The sets of labels that have been written. A repeated one would make Prometheus drop the
    /// whole scrape.
    seen: HashSet<String>,
}

/// A value that may be unknown.
pub trait Figure {
    /// The value as a sample has it, or `None` if it is unknown.
    fn figure(self) -> Option<f64>;
}

impl Figure for Option<f64> {
    fn figure(self) -> Option<f64> {
        self
    }
}

impl Figure for Option<u64> {
    fn figure(self) -> Option<f64> {
        self.map(|number| number as f64)
    }
}

impl Figure for Option<u32> {
    fn figure(self) -> Option<f64> {
        self.map(f64::from)
    }
}

impl Figure for Option<bool> {
    fn figure(self) -> Option<f64> {
        self.map(f64::from)
    }
}

impl Exposition {
    /// Starts a metric. It is a counter if its name ends in `_total`, and otherwise a gauge.
    pub fn family(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        Family {
            text: &mut self.0,
            name,
            help,
            seen: HashSet::new(),
        }
    }

    /// Writes a metric that has one sample and no labels.
    pub fn single(&mut self, name: &'static str, help: &'static str, value: impl Figure) {
        self.family(name, help).sample(&[], value);
    }
}

impl Family<'_> {
    /// Writes a sample, unless its value is unknown or its labels have been written before. A label
    /// without a value is left out.
    pub fn sample(&mut self, labels: &[(&str, Option<&str>)], value: impl Figure) {
        let Some(value) = value.figure().filter(|value| value.is_finite()) else {
            return;
        };
        let labels = label_set(labels);
        if self.seen.contains(&labels) {
            return;
        }
        if self.seen.is_empty() {
            self.declare();
        }
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.text, "rollcall_{}{labels} {value}", self.name);
        self.seen.insert(labels);
    }

    fn declare(&mut self) {
        let name = self.name;
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.text, "# HELP rollcall_{name} {}", self.help);
        let _ = writeln!(self.text, "# TYPE rollcall_{name} {kind}");
    }
}

/// The labels as `{a="1",b="2"}`, or the empty string if none has a value.
fn label_set(labels: &[(&str, Option<&str>)]) -> String {
    let mut set = String::new();
    for (name, value) in labels {
        let Some(value) = value else {
            continue;
        };
        let separator = if set.is_empty() { '{' } else { ',' };
        let escaped = printable(value).replace('\\', "\\\\").replace('"', "\\\"");
        let _ = write!(set, "{separator}{name}=\"{escaped}\"");
    }
    if !set.is_empty() {
        set.push('}');
    }
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped_and_repeats_and_unknowns_are_left_out() {
        let mut out = Exposition::default();
        out.single("absent", "Nothing.", None::<u64>);
        let mut things = out.family("things_total", "Things.");
        let labels = [("name", Some("a\"\\\n")), ("unknown", None)];
        things.sample(&labels, Some(1_u64));
        things.sample(&labels, Some(2_u64));
        let expected = "# HELP rollcall_things_total Things.\n\
                        # TYPE rollcall_things_total counter\n\
                        rollcall_things_total{name=\"a\\\"\\\\ \"} 1\n";
        assert_eq!(out.0, expected);
    }
}
