//! /proc/pressure. A kernel may lack any line, any file, or all of them.

use rollcall_schemas::Section;
use rollcall_schemas::model::Pressure;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, decimal, lines, number, set_text, split_once, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATHS: [&str; 4] = [
    "proc/pressure/cpu",
    "proc/pressure/memory",
    "proc/pressure/io",
    "proc/pressure/irq",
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
        for path in PATHS {
            let text = match files.reread(path) {
                Ok(text) => text,
                Err(error) => {
                    pressure
                        .unavailable
                        .extend((!error.is_absent()).then(|| error.gap(Self::NAME)));
                    continue;
                }
            };
            for mut words in lines(text).map(words) {
                let Some(scope @ (b"some" | b"full")) = words.next() else {
                    continue;
                };
                let stall = stalls.item();
                set_text(
                    &mut stall.resource,
                    path.trim_start_matches("proc/pressure/").as_bytes(),
                );
                set_text(&mut stall.scope, scope);
                (stall.avg10, stall.avg60, stall.avg300, stall.total_us) = Default::default();
                for (key, value) in words.filter_map(|word| split_once(word, b'=')) {
                    let percent = || decimal(value).filter(|percent| *percent <= 100.0);
                    match key {
                        b"avg10" => stall.avg10 = percent(),
                        b"avg60" => stall.avg60 = percent(),
                        b"avg300" => stall.avg300 = percent(),
                        b"total" => stall.total_us = number(value),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn a_missing_line_or_file_is_absent_and_no_error() {
        let pressure = Tree::new(&[(PATHS[0], "some avg10=1.50 avg60=999 avg300=0.10 total=77\n")])
            .read::<Reader>()
            .unwrap();
        let ([cpu], []) = (&pressure.stalls[..], &pressure.unavailable[..]) else {
            panic!("{pressure:?}")
        };
        assert_eq!(
            (cpu.resource.as_deref(), cpu.avg10, cpu.avg60, cpu.total_us),
            (Some("cpu"), Some(1.5), None, Some(77))
        );
        assert_eq!(
            Tree::new(&[]).read::<Reader>().unwrap(),
            Pressure::default()
        );
    }
}
