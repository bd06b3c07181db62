//! Reads what a probe or a benchmark printed: `NAME=VALUE [UNIT]` lines, or an XML fragment.

use std::sync::Arc;

use rollcall_schemas::model::{
    Availability, Benchmark, Capability, CheckState, Document, GpuAvailability, GpuCapability,
    Label, Reading,
};
use rollcall_support::text::excerpt;

use super::error::{OutputError, PluginError, ValueFlaw};
use crate::config::plugin::Kind;

const MAX_VALUES: usize = 256;
/// The limit for a name, and for the value of a label.
const MAX_TEXT_BYTES: usize = 256;
const MAX_UNIT_BYTES: usize = 32;

/// What one run of a plug-in gave. Each kind of plug-in fills some of the fields.
#[derive(Debug, Clone, Default)]
pub(crate) struct Values {
    pub(crate) verdict: Option<Verdict>,
    pub(crate) labels: Vec<Label>,
    pub(crate) readings: Vec<Reading>,
    pub(crate) benchmarks: Vec<Benchmark>,
    pub(crate) gpus: Vec<Gpu>,
    /// The first thing that was wrong with a run that gave values all the same.
    pub(crate) complaint: Option<PluginError>,
}

/// One card.
#[derive(Debug, Clone)]
pub(crate) struct Gpu {
    pub(crate) capability: GpuCapability,
    pub(crate) availability: GpuAvailability,
    /// How many of Rollcall's own benchmarks run on the card. `availability` leaves them out.
    pub(crate) own_benchmarks: u32,
}

/// The answer of a check.
#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub(crate) state: CheckState,
    pub(crate) reason: Option<String>,
}

/// A number from a line or an element, before it is checked.
struct Number<'a> {
    name: &'a str,
    value: Option<f64>,
    unit: Option<&'a str>,
    spread: Option<f64>,
}

impl Values {
    /// The label `NAME=true` if it `holds`, and else nothing.
    pub(super) fn label_if(holds: bool, name: &str) -> Self {
        let mut values = Self::default();
        if holds {
            values.labels.push(new_label(name, "true"));
        }
        values
    }

    /// A bad line or element costs only itself, and becomes the complaint. A probe may have
    /// nothing to say, but a benchmark must give a value.
    pub(super) fn parse(output: &str, kind: Kind) -> Result<Self, PluginError> {
        let mut values = Self::default();
        if output.trim_start().starts_with('<') {
            values.add_xml(output, kind)?;
        } else {
            values.add_lines(output, kind)?;
        }

        if values.count() == 0 {
            if let Some(complaint) = values.complaint {
                return Err(complaint);
            }
            if kind == Kind::Benchmark {
                return Err(OutputError::NoValue.into());
            }
        }
        Ok(values)
    }

    /// Notes what is wrong, unless something else has been noted.
    pub(super) fn complain(&mut self, complaint: impl Into<PluginError>) {
        if self.complaint.is_none() {
            self.complaint = Some(complaint.into());
        }
    }

    fn count(&self) -> usize {
        self.labels.len() + self.readings.len() + self.benchmarks.len() + self.gpus.len()
    }

    fn check_count(&self) -> Result<(), OutputError> {
        if self.count() > MAX_VALUES {
            return Err(OutputError::TooManyValues { limit: MAX_VALUES });
        }
        Ok(())
    }

    fn add_lines(&mut self, output: &str, kind: Kind) -> Result<(), OutputError> {
        for (index, line) in output.lines().enumerate() {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Err(flaw) = self.add_line(line, kind) {
                self.complain(OutputError::BadLine {
                    number: index + 1,
                    flaw,
                    excerpt: excerpt(line, 60),
                });
            }
            self.check_count()?;
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str, kind: Kind) -> Result<(), ValueFlaw> {
        let (name, text) = line.split_once('=').ok_or(ValueFlaw::NotAnAssignment)?;
        let name = name.trim();
        let text = text.trim();
        if !is_name(name) {
            return Err(ValueFlaw::NotAnAssignment);
        }

        let (first_word, unit) = match text.split_once(char::is_whitespace) {
            Some((first_word, rest)) => (first_word, Some(rest.trim())),
            None => (text, None),
        };
        let value = first_word
            .parse::<f64>()
            .ok()
            .filter(|value| value.is_finite());
        let number = Number {
            name,
            value,
            unit,
            spread: None,
        };

        if kind != Kind::Benchmark {
            // From a probe, a number with a unit is a reading, and all else is a label.
            return if value.is_some() && unit.is_some() {
                self.add_number(number, kind)
            } else {
                self.add_label(name, text)
            };
        }
        if value.is_none() {
            return Err(ValueFlaw::NoNumber);
        }
        if let Some(benchmark) = self.benchmark_whose_spread_is(name) {
            benchmark.spread = value;
            return Ok(());
        }
        self.add_number(number, kind)
    }

    /// The line `NAME.spread=...` belongs to an earlier benchmark `NAME`.
    fn benchmark_whose_spread_is(&mut self, name: &str) -> Option<&mut Benchmark> {
        let name = name.strip_suffix(".spread")?;
        self.benchmarks
            .iter_mut()
            .find(|benchmark| benchmark.name.as_deref() == Some(name))
    }

    /// Adds a benchmark or a reading. It replaces an earlier one with its name.
    fn add_number(&mut self, number: Number<'_>, kind: Kind) -> Result<(), ValueFlaw> {
        let is_unit_too_long = number.unit.is_some_and(|unit| unit.len() > MAX_UNIT_BYTES);
        if !is_name(number.name) || number.value.is_none() || is_unit_too_long {
            return Err(ValueFlaw::InvalidNumber {
                max_unit_bytes: MAX_UNIT_BYTES,
            });
        }

        let name = Some(number.name.to_owned());
        let unit = number.unit.map(str::to_owned);
        if kind == Kind::Benchmark {
            self.benchmarks.retain(|earlier| earlier.name != name);
            self.benchmarks.push(Benchmark::with(|benchmark| {
                benchmark.name = name;
                benchmark.value = number.value;
                benchmark.unit = unit;
                benchmark.spread = number.spread;
            }));
        } else {
            self.readings.retain(|earlier| earlier.name != name);
            self.readings.push(Reading::with(|reading| {
                reading.name = name;
                reading.value = number.value;
                reading.unit = unit;
            }));
        }
        Ok(())
    }

    /// Adds a label. It replaces an earlier one with its name.
    fn add_label(&mut self, name: &str, text: &str) -> Result<(), ValueFlaw> {
        if !is_name(name) || text.len() > MAX_TEXT_BYTES {
            return Err(ValueFlaw::InvalidLabel {
                max_bytes: MAX_TEXT_BYTES,
            });
        }
        let label = new_label(name, without_quotes(text));
        self.labels.retain(|earlier| earlier.name != label.name);
        self.labels.push(label);
        Ok(())
    }

    fn add_xml(&mut self, fragment: &str, kind: Kind) -> Result<(), OutputError> {
        let document = read_fragment(fragment)?;
        let capability = document.capability.unwrap_or_default();
        let availability = document.availability.unwrap_or_default();

        for number in numbers_in(&capability, &availability) {
            if let Err(flaw) = self.add_number(number, kind) {
                self.complain(OutputError::BadElement(flaw));
            }
            self.check_count()?;
        }
        if kind != Kind::Benchmark {
            self.gpus = gpus_in(&capability, &availability);
            for label in &capability.labels {
                let name = label.name.as_deref().unwrap_or_default();
                let value = label.value.as_deref().unwrap_or("true");
                if let Err(flaw) = self.add_label(name, value) {
                    self.complain(OutputError::BadLabel(flaw));
                }
                self.check_count()?;
            }
        }

        if self.count() == 0 {
            self.complain(match kind {
                Kind::Benchmark => OutputError::NoBenchmarkElement,
                _ => OutputError::NoProbeElement,
            });
        }
        self.check_count()
    }
}

fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-/:+".contains(c);
    (1..=MAX_TEXT_BYTES).contains(&name.len()) && name.chars().all(is_allowed)
}

fn without_quotes(text: &str) -> &str {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(text)
}

fn new_label(name: &str, value: &str) -> Label {
    Label::with(|label| {
        label.name = Some(name.to_owned());
        label.value = Some(value.to_owned());
    })
}

/// Reads a fragment as the content of both `capability` and `availability`. Each section takes the
/// elements and attributes that it knows.
fn read_fragment(fragment: &str) -> Result<Document, OutputError> {
    let mut content = fragment;
    if let Some(rest) = fragment.trim_start().strip_prefix("<?xml")
        && let Some((_declaration, rest)) = rest.split_once("?>")
    {
        content = rest;
    }
    let capability = format!("<capability>{content}</capability>");
    let availability = format!("<availability>{content}</availability>");
    let xml = format!("<xmlsysd>{capability}{availability}</xmlsysd>");
    Document::from_xml(xml.as_bytes()).map_err(|error| OutputError::BadXml(Arc::new(error)))
}

/// The `<benchmark>` and `<reading>` elements. The kind of the plug-in decides what they become.
fn numbers_in<'a>(capability: &'a Capability, availability: &'a Availability) -> Vec<Number<'a>> {
    let mut numbers = Vec::new();
    for benchmark in &capability.benchmarks {
        numbers.push(Number {
            name: benchmark.name.as_deref().unwrap_or_default(),
            value: benchmark.value,
            unit: benchmark.unit.as_deref(),
            spread: benchmark.spread,
        });
    }
    for reading in &availability.readings {
        numbers.push(Number {
            name: reading.name.as_deref().unwrap_or_default(),
            value: reading.value,
            unit: reading.unit.as_deref(),
            spread: None,
        });
    }
    numbers
}

/// The `<gpu>` elements that have a UUID. Both sections have read each of them, in the same order.
fn gpus_in(capability: &Capability, availability: &Availability) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for (capability, availability) in capability.gpus.iter().zip(&availability.gpus) {
        if capability.uuid.is_some() {
            gpus.push(Gpu {
                capability: capability.clone(),
                availability: availability.clone(),
                own_benchmarks: 0,
            });
        }
    }
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probes_number_with_a_unit_is_a_reading_and_all_else_a_label() {
        let output = "# note\njava = 11\njava=17\nos=\"Rocky Linux\"\nwhat?\ninlet=21.5 C\n";
        let values = Values::parse(output, Kind::Probe).unwrap();
        assert_eq!(
            values.labels,
            [new_label("java", "17"), new_label("os", "Rocky Linux")]
        );
        assert_eq!(values.readings[0].value, Some(21.5));
        assert_eq!(
            values.complaint.unwrap().to_string(),
            "line 5 is not NAME=VALUE [UNIT]: 'what?'"
        );
    }

    #[test]
    fn lines_and_xml_say_the_same() {
        let lines = "hpl=1000 GFLOP/s\nhpl.spread=0.1";
        let xml = "<?xml version='1.0'?>
            <benchmark name='hpl' value='1e3' unit='GFLOP/s' spread='0.1' age_s='9'/>";
        let expected = Benchmark::with(|benchmark| {
            benchmark.name = Some("hpl".into());
            benchmark.value = Some(1000.0);
            benchmark.unit = Some("GFLOP/s".into());
            benchmark.spread = Some(0.1);
        });
        for output in [lines, xml] {
            let values = Values::parse(output, Kind::Benchmark).unwrap();
            assert_eq!(values.count(), 1);
            assert_eq!(values.benchmarks[0], expected);
            assert!(values.complaint.is_none());
        }
    }

    #[test]
    fn one_gpu_element_gives_both_what_the_card_has_and_what_is_free() {
        let xml = "<gpu uuid='a' memory_bytes='9' free_bytes='4'/>";
        let gpus = Values::parse(xml, Kind::Probe).unwrap().gpus;
        assert_eq!(gpus[0].capability.memory_bytes, Some(9));
        assert_eq!(gpus[0].availability.free_bytes, Some(4));
    }

    #[test]
    fn nonsense_is_named() {
        let many: String = (0..300).map(|n| format!("v{n}=1\n")).collect();
        for (output, reason) in [
            ("", "no value"),
            ("x=NaN", "no number"),
            ("<a>", "XML is bad"),
            ("<a/>", "no <benchmark>"),
            (&many, "limit of 256"),
        ] {
            let error = Values::parse(output, Kind::Benchmark).unwrap_err();
            assert!(error.to_string().contains(reason), "{output}");
        }
    }

    #[test]
    fn a_probe_may_say_nothing() {
        let values = Values::parse("\n", Kind::Probe).unwrap();
        assert_eq!(values.count(), 0);
        assert!(values.complaint.is_none());
    }
}
