//! How long tasks have stalled for each resource, from /proc/pressure.
//!
//! A kernel may lack any line, any file, or all of them.

use rollcall_schemas::Section;
use rollcall_schemas::model::{Pressure, Stall};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, decimal, lines, number, set_text, split_once, words};
use crate::read::source::{Needs, ReadRequest, Source};

/// Each resource, and its file.
const RESOURCES: [(&str, &str); 4] = [
    ("cpu", "proc/pressure/cpu"),
    ("memory", "proc/pressure/memory"),
    ("io", "proc/pressure/io"),
    ("irq", "proc/pressure/irq"),
];

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Pressure;
    const NAME: &'static str = "pressure";
    const NEEDED_BY: Needs = &[(&[Section::Pressure, Section::Availability], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        pressure: &mut Pressure,
    ) -> Result<(), ReadError> {
        pressure.unavailable.clear();
        let mut stalls = Refill::new(&mut pressure.stalls);
        for (resource, path) in RESOURCES {
            match files.reread(path) {
                Ok(content) => add_stalls(&mut stalls, resource, content),
                Err(error) if error.is_absent() => {}
                Err(error) => pressure.unavailable.push(error.gap(Self::NAME)),
            }
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// Adds a stall for each line such as `some avg10=1.50 avg60=0.80 avg300=0.10 total=77`.
fn add_stalls(stalls: &mut Refill<'_, Stall>, resource: &str, content: &[u8]) {
    for mut words in lines(content).map(words) {
        let Some(scope @ (b"some" | b"full")) = words.next() else {
            continue;
        };

        let stall = stalls.next_item();
        set_text(&mut stall.resource, resource.as_bytes());
        set_text(&mut stall.scope, scope);
        stall.avg10 = None;
        stall.avg60 = None;
        stall.avg300 = None;
        stall.total_us = None;
        for (key, value) in words.filter_map(|word| split_once(word, b'=')) {
            match key {
                b"avg10" => stall.avg10 = percent(value),
                b"avg60" => stall.avg60 = percent(value),
                b"avg300" => stall.avg300 = percent(value),
                b"total" => stall.total_us = number(value),
                _ => {}
            }
        }
    }
}

fn percent(word: &[u8]) -> Option<f64> {
    decimal(word).filter(|percent| *percent <= 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn a_missing_line_or_file_is_absent_and_no_error() {
        let line = "some avg10=1.50 avg60=999 avg300=0.10 total=77\n";
        let tree = Tree::new(&[("proc/pressure/cpu", line)]);
        let pressure = tree.read::<Reader>().unwrap();
        assert_eq!(pressure.unavailable, []);

        let [cpu] = &pressure.stalls[..] else {
            panic!("{pressure:?}")
        };
        assert_eq!(cpu.resource.as_deref(), Some("cpu"));
        assert_eq!(cpu.avg10, Some(1.5));
        assert_eq!(cpu.avg60, None);
        assert_eq!(cpu.total_us, Some(77));

        let without_files = Tree::new(&[]).read::<Reader>().unwrap();
        assert_eq!(without_files, Pressure::default());
    }
}
