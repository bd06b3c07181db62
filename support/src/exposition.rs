//! Prometheus's text format.

use std::collections::HashSet;
use std::fmt::Write;

/// The text of a scrape. Each name gets the prefix `rollcall_`.
#[derive(Default)]
pub struct Exposition(pub String);

/// The samples of one metric. It is declared with its first sample, so an unknown value leaves no trace.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
    help: &'static str,
    /// One repeated set of labels would make Prometheus drop the whole scrape.
    seen: HashSet<String>,
}

/// A value that may be unknown.
pub trait Figure {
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
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn family(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        Family {
            text: &mut self.0,
            name,
            help,
            seen: HashSet::new(),
        }
    }

    /// A metric without labels.
    pub fn single(&mut self, name: &'static str, help: &'static str, value: impl Figure) {
        self.family(name, help).sample(&[], value);
    }

    /// A metric with a sample for each of `items`, which one label tells apart.
    pub fn each<T, F: Figure>(
        &mut self,
        (name, help): (&'static str, &'static str),
        (label, items): (&str, &[T]),
        sample: impl Fn(&T) -> (&Option<String>, F),
    ) {
        let mut family = self.family(name, help);
        items
            .iter()
            .map(sample)
            .for_each(|(key, value)| family.sample(&[(label, key.as_deref())], value));
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &[(&str, Option<&str>)], value: impl Figure) {
        let Some(value) = value.figure().filter(|value| value.is_finite()) else {
            return;
        };
        let escaped = |text: &str| {
            crate::text::printable(text)
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
        };
        let pairs: Vec<_> = labels
            .iter()
            .filter_map(|(name, text)| Some(format!("{name}=\"{}\"", escaped((*text)?))))
            .collect();
        let labels = if pairs.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", pairs.join(","))
        };
        let (name, help) = (self.name, self.help);
        if self.seen.is_empty() {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                self.text,
                "# HELP rollcall_{name} {help}\n# TYPE rollcall_{name} {kind}"
            );
        }
        if !self.seen.contains(&labels) {
            let _ = writeln!(self.text, "rollcall_{name}{labels} {value}");
            self.seen.insert(labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped_and_repeats_and_unknowns_are_left_out() {
        let mut out = Exposition::default();
        out.single("absent", "Nothing.", None::<u64>);
        let items = [
            (Some("a\"\\\n".to_owned()), 1_u64),
            (Some("a\"\\\n".to_owned()), 2),
        ];
        out.each(
            ("things_total", "Things."),
            ("name", &items),
            |(name, count)| (name, Some(*count)),
        );
        let expected = "# HELP rollcall_things_total Things.\n# TYPE rollcall_things_total counter\n\
                        rollcall_things_total{name=\"a\\\"\\\\ \"} 1\n";
        assert_eq!(out.0, expected);
    }
}
