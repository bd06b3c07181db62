//! Prometheus's text format.

use std::collections::HashSet;
use std::fmt::Write;
use std::hash::BuildHasher;

use crate::text::printable;

/// The text of a scrape. Each name gets the prefix `rollcall_`.
#[derive(Default)]
pub struct Exposition {
    text: String,
    /// Each family uses this in turn.
    seen_labels: HashSet<u64>,
}

/// The samples of one metric. The metric is declared along with its first sample, so one whose
/// values are all unknown leaves no trace.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
    help: &'static str,
    /// The hashes of the sets of labels that have been written. A repeated set would make Prometheus
    /// drop the whole scrape.
    seen: &'a mut HashSet<u64>,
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
        self.seen_labels.clear();
        Family {
            text: &mut self.text,
            name,
            help,
            seen: &mut self.seen_labels,
        }
    }

    /// All that has been written.
    pub fn into_text(self) -> String {
        self.text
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
        if self.seen.is_empty() {
            self.declare();
        }

        let line_start = self.text.len();
        self.text.extend(["rollcall_", self.name]);
        let labels_start = self.text.len();
        write_labels(labels, self.text);
        let hash = self.seen.hasher().hash_one(&self.text[labels_start..]);
        if !self.seen.insert(hash) {
            self.text.truncate(line_start);
            return;
        }

        // Most values are whole, and those are far quicker to write as integers.
        let whole = value as u64;
        if whole as f64 == value {
            self.text
                .extend([" ", itoa::Buffer::new().format(whole), "\n"]);
        } else {
            // Writing to a `String` cannot fail.
            let _ = writeln!(self.text, " {value}");
        }
    }

    fn declare(&mut self) {
        let name = self.name;
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.text
            .extend(["# HELP rollcall_", name, " ", self.help, "\n"]);
        self.text
            .extend(["# TYPE rollcall_", name, " ", kind, "\n"]);
    }
}

/// Appends the labels as `{a="1",b="2"}`, or nothing if none has a value.
fn write_labels(labels: &[(&str, Option<&str>)], text: &mut String) {
    let start = text.len();
    for (name, value) in labels {
        let Some(value) = value else {
            continue;
        };
        let separator = if text.len() == start { "{" } else { "," };
        text.extend([separator, name, "=\""]);
        for character in printable(value).chars() {
            if matches!(character, '\\' | '"') {
                text.push('\\');
            }
            text.push(character);
        }
        text.push('"');
    }
    if text.len() > start {
        text.push('}');
    }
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
        assert_eq!(out.into_text(), expected);
    }

    #[test]
    fn a_value_reads_back_as_it_was() {
        for value in [0.0, 0.25, -3.0, 5e9, 2e19, 1e300] {
            let mut out = Exposition::default();
            out.single("thing", "A thing.", Some(value));
            let text = out.into_text();
            let (_, written) = text.trim_end().rsplit_once(' ').unwrap();
            assert_eq!(written.parse(), Ok(value));
        }
    }
}
