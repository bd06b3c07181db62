//! What a plug-in said: `NAME=VALUE [UNIT]` lines, or an XML fragment.

use rollcall_schemas::model::{
    Benchmark, CheckState, Document, GpuAvailability, GpuCapability, Label, Reading,
};
use rollcall_support::text::excerpt;

use super::child::Failure;
use crate::config::plugin::Kind;

const MAX_VALUES: usize = 256;
const MAX_TEXT_BYTES: usize = 256;

pub(crate) type Gpu = (GpuCapability, GpuAvailability);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Values {
    pub(crate) verdict: Option<(CheckState, Option<String>)>,
    pub(crate) labels: Vec<Label>,
    pub(crate) readings: Vec<Reading>,
    pub(crate) benchmarks: Vec<Benchmark>,
    pub(crate) gpus: Vec<Gpu>,
    /// What was wrong with a run that gave values all the same.
    pub(crate) complaint: Option<String>,
}

fn is_name(name: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "._-/:+".contains(c))
}

/// Of several items with one name, the last holds.
fn put<T>(items: &mut Vec<T>, item: T, name: fn(&T) -> &Option<String>) {
    items.retain(|old| name(old) != name(&item));
    items.push(item);
}

impl Values {
    pub(crate) fn claim(label: &str, holds: bool) -> Self {
        let label =
            Label::with(|own| (own.name, own.value) = (Some(label.into()), Some("true".into())));
        Self {
            labels: holds.then_some(label).into_iter().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn complain(&mut self, complaint: impl Into<String>) {
        self.complaint.get_or_insert_with(|| complaint.into());
    }

    fn count(&self) -> usize {
        self.labels.len() + self.readings.len() + self.benchmarks.len() + self.gpus.len()
    }

    /// A bad line costs itself alone. A probe may have nothing to say.
    pub(crate) fn parse(text: &str, kind: Kind) -> Result<Self, Failure> {
        let mut values = Self::default();
        if text.trim_start().starts_with('<') {
            values.add_xml(text, kind)?;
        } else {
            for (line, number) in text
                .lines()
                .map(str::trim)
                .zip(1..)
                .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            {
                if let Err(cause) = values.add_line(line, kind) {
                    values.complain(format!("line {number} {cause}: '{}'", excerpt(line, 60)));
                }
                values.check_count()?;
            }
        }
        match (values.count(), &values.complaint) {
            (0, Some(complaint)) => Err(Failure::new(complaint)),
            (0, None) if kind == Kind::Benchmark => Err(Failure::new("it printed no value")),
            _ => Ok(values),
        }
    }

    fn check_count(&self) -> Result<(), Failure> {
        if self.count() > MAX_VALUES {
            Err(Failure::new(format!(
                "it gave more than the limit of {MAX_VALUES} values"
            )))
        } else {
            Ok(())
        }
    }

    fn add_line(&mut self, line: &str, kind: Kind) -> Result<(), &'static str> {
        let pair = line
            .split_once('=')
            .map(|(name, text)| (name.trim(), text.trim()));
        let (name, text) = pair
            .filter(|(name, _)| is_name(name))
            .ok_or("is not NAME=VALUE [UNIT]")?;
        let (number, unit) = text
            .split_once(char::is_whitespace)
            .map_or((text, None), |(number, unit)| (number, Some(unit.trim())));
        let number = number
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite());
        let measured = name.strip_suffix(".spread").and_then(|name| {
            self.benchmarks
                .iter_mut()
                .find(|own| own.name.as_deref() == Some(name))
        });
        match (kind, number, unit, measured) {
            (_, Some(_), _, Some(benchmark)) => benchmark.spread = number,
            (Kind::Benchmark, None, ..) => return Err("has no number"),
            (Kind::Benchmark, Some(_), ..) | (_, Some(_), Some(_), _) => {
                self.add_number(name, number, unit, None, kind)?
            }
            _ => self.add_label(name, text)?,
        }
        Ok(())
    }

    fn add_number(
        &mut self,
        name: &str,
        value: Option<f64>,
        unit: Option<&str>,
        spread: Option<f64>,
        kind: Kind,
    ) -> Result<(), &'static str> {
        if !is_name(name) || value.is_none() || unit.is_some_and(|unit| unit.len() > 32) {
            return Err("needs a name, a number, and a unit of at most 32 bytes");
        }
        let (name, unit) = (Some(name.to_owned()), unit.map(str::to_owned));
        if kind == Kind::Benchmark {
            put(
                &mut self.benchmarks,
                Benchmark::with(|b| {
                    (b.name, b.value, b.unit, b.spread) = (name, value, unit, spread)
                }),
                |b| &b.name,
            );
        } else {
            put(
                &mut self.readings,
                Reading::with(|r| (r.name, r.value, r.unit) = (name, value, unit)),
                |r| &r.name,
            );
        }
        Ok(())
    }

    fn add_label(&mut self, name: &str, text: &str) -> Result<(), &'static str> {
        if !is_name(name) || text.len() > MAX_TEXT_BYTES {
            return Err("needs a name, and a value of at most 256 bytes");
        }
        let text = text
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or(text);
        put(
            &mut self.labels,
            Label::with(|l| (l.name, l.value) = (Some(name.into()), Some(text.into()))),
            |l| &l.name,
        );
        Ok(())
    }

    /// The fragment is read as the content of both sections, and each takes the attributes that it knows.
    fn add_xml(&mut self, text: &str, kind: Kind) -> Result<(), Failure> {
        let text = text
            .trim_start()
            .strip_prefix("<?xml")
            .and_then(|rest| rest.split_once("?>"))
            .map_or(text, |(_, rest)| rest);
        let whole = format!(
            "<xmlsysd><capability>{text}</capability><availability>{text}</availability></xmlsysd>"
        );
        let document = Document::from_xml(whole.as_bytes()).map_err(|error| {
            Failure::new(format!(
                "its XML is bad: {}",
                excerpt(&error.to_string(), 200)
            ))
        })?;
        let (all, free) = (
            document.capability.unwrap_or_default(),
            document.availability.unwrap_or_default(),
        );
        let benchmarks = all
            .benchmarks
            .iter()
            .map(|b| (&b.name, b.value, &b.unit, b.spread));
        for (name, value, unit, spread) in benchmarks.chain(
            free.readings
                .iter()
                .map(|r| (&r.name, r.value, &r.unit, None)),
        ) {
            let added = self.add_number(
                name.as_deref().unwrap_or_default(),
                value,
                unit.as_deref(),
                spread,
                kind,
            );
            added.unwrap_or_else(|cause| self.complain(format!("an element {cause}")));
            self.check_count()?;
        }
        if kind != Kind::Benchmark {
            self.gpus = all
                .gpus
                .iter()
                .cloned()
                .zip(free.gpus.iter().cloned())
                .filter(|(gpu, _)| gpu.uuid.is_some())
                .collect();
            for label in &all.labels {
                let added = self.add_label(
                    label.name.as_deref().unwrap_or_default(),
                    label.value.as_deref().unwrap_or("true"),
                );
                added.unwrap_or_else(|cause| self.complain(format!("a label {cause}")));
                self.check_count()?;
            }
        }
        if self.count() == 0 {
            self.complain(if kind == Kind::Benchmark {
                "its XML has no <benchmark>"
            } else {
                "its XML has no <label>, <reading> or <gpu>"
            });
        }
        self.check_count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probes_number_with_a_unit_is_a_reading_and_all_else_a_label() {
        let values = Values::parse(
            "# note\njava = 11\njava=17\nos=\"Rocky Linux\"\nwhat?\ninlet=21.5 C\n",
            Kind::Probe,
        )
        .unwrap();
        let labels: Vec<_> = values
            .labels
            .iter()
            .map(|label| label.value.as_deref().unwrap())
            .collect();
        assert_eq!(
            (labels, values.readings[0].value),
            (vec!["17", "Rocky Linux"], Some(21.5))
        );
        assert_eq!(
            values.complaint.unwrap(),
            "line 5 is not NAME=VALUE [UNIT]: 'what?'"
        );
    }

    #[test]
    fn lines_and_xml_say_the_same() {
        let xml = "<?xml version='1.0'?>\n<benchmark name='hpl' value='1e3' unit='GFLOP/s' spread='0.1' age_s='9'/>";
        assert_eq!(
            Values::parse(xml, Kind::Benchmark),
            Values::parse("hpl=1000 GFLOP/s\nhpl.spread=0.1", Kind::Benchmark)
        );
        let gpus = Values::parse(
            "<gpu uuid='a' memory_bytes='9' free_bytes='4'/>",
            Kind::Probe,
        )
        .unwrap()
        .gpus;
        assert_eq!(
            (gpus[0].0.memory_bytes, gpus[0].1.free_bytes),
            (Some(9), Some(4))
        );
    }

    #[test]
    fn nonsense_is_named() {
        let many: String = (0..300).map(|n| format!("v{n}=1\n")).collect();
        for (text, reason) in [
            ("", "no value"),
            ("x=NaN", "no number"),
            ("<a>", "XML is bad"),
            ("<a/>", "no <benchmark>"),
            (&many, "limit of 256"),
        ] {
            assert!(
                Values::parse(text, Kind::Benchmark)
                    .unwrap_err()
                    .reason
                    .contains(reason),
                "{text}"
            );
        }
        assert_eq!(Values::parse("\n", Kind::Probe), Ok(Values::default()));
    }
}
