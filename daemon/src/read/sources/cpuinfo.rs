//! /proc/cpuinfo, whose keys differ with the architecture. Any of them may be missing.

use rollcall_schemas::model::{Cpuinfo, Processor};
use rollcall_schemas::{Section, Words};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{decimal, lines, number, split_once, text, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/cpuinfo";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Cpuinfo;
    const NAME: &'static str = "cpuinfo";
    // On x86 this file asks every CPU for its clock, which interrupts the jobs on them.
    const NEEDED_BY: Needs = &[
        (&[Section::Cpuinfo], max_age::SLOW),
        (&[Section::Status, Section::Capability], max_age::RARE),
    ];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        cpuinfo: &mut Cpuinfo,
    ) -> Result<(), ReadError> {
        *cpuinfo = parse(files.read(PATH)?);
        if *cpuinfo == Cpuinfo::default() {
            Err(ReadError::Format(PATH))
        } else {
            Ok(())
        }
    }
}

fn parse(content: &[u8]) -> Cpuinfo {
    let mut processors: Vec<Processor> = Vec::new();
    // What stands outside every processor's block holds for all of them.
    let mut common = Processor::default();
    let mut current = None;
    let mut flags: Option<(&[u8], Vec<String>)> = None;
    let mut arm_maker = None;
    for line in lines(content) {
        let Some((key, value)) = split_once(line, b':') else {
            current = current.filter(|_| !line.trim_ascii().is_empty());
            continue;
        };
        if let Some(id) = processor_id(key, value, current.is_some()) {
            // s390 lists its processors twice.
            let known = processors
                .last()
                .filter(|last| last.id >= Some(id))
                .and_then(|_| {
                    processors
                        .binary_search_by_key(&Some(id), |processor| processor.id)
                        .ok()
                });
            current = known.or_else(|| {
                processors.push(Processor::with(|new| new.id = Some(id)));
                Some(processors.len() - 1)
            });
        }
        let processor = current.map_or(&mut common, |place| &mut processors[place]);
        let name =
            || (!value.is_empty()).then(|| words(value).map(text).collect::<Vec<_>>().join(" "));
        match key {
            b"vendor_id" | b"vendor" | b"mvendorid" => processor.vendor = name(),
            b"model name" | b"Model Name" | b"cpu" | b"cpu model" | b"Processor" | b"uarch" => {
                processor.model = name()
            }
            b"cpu MHz" | b"CPU MHz" | b"cpu MHz static" | b"clock" => {
                processor.mhz =
                    decimal(value.strip_suffix(b"MHz").unwrap_or(value)).filter(|mhz| *mhz > 0.0);
            }
            b"CPU implementer" => arm_maker = name(),
            // 64-bit ARM has no model name, only these two codes.
            b"CPU part" if processor.model.is_none() => {
                processor.model = arm_maker
                    .as_ref()
                    .zip(name())
                    .map(|(maker, part)| format!("ARM {maker} part {part}"));
            }
            [
                b'p',
                b'r',
                b'o',
                b'c',
                b'e',
                b's',
                b's',
                b'o',
                b'r',
                b' ',
                ..,
            ] => {
                let machine = value
                    .split(|byte| *byte == b',')
                    .filter_map(|part| split_once(part, b'='))
                    .next_back();
                processor.model = machine.map(|(_, number)| format!("IBM {}", text(number)));
            }
            b"flags" | b"Features" | b"features" | b"isa" => match &mut flags {
                Some((first, _)) if *first == value => {}
                Some((_, shared)) => {
                    let own = features(key, value);
                    shared.retain(|flag| own.contains(flag));
                }
                None => flags = Some((value, features(key, value))),
            },
            _ => {}
        }
    }
    for processor in &mut processors {
        processor.vendor = processor.vendor.take().or_else(|| common.vendor.clone());
        processor.model = processor.model.take().or_else(|| common.model.clone());
    }
    Cpuinfo::with(|cpuinfo| {
        cpuinfo.processors = processors;
        cpuinfo.flags = flags.map(|(_, shared)| Words::from_iter(shared));
    })
}

/// The id of the processor whose block this line opens.
fn processor_id(key: &[u8], value: &[u8], in_block: bool) -> Option<u32> {
    let digits = match key {
        b"processor" => value,
        // s390 opens a block with this key; IA-64 has it inside one, with another meaning.
        b"cpu number" if !in_block => value,
        _ => key.strip_prefix(b"processor ")?,
    };
    number(digits)?.try_into().ok()
}

fn features(key: &[u8], value: &[u8]) -> Vec<String> {
    let separators: &[u8] = if key == b"isa" { b"_ " } else { b", \t" };
    value
        .split(|byte| separators.contains(byte))
        .filter(|flag| !flag.is_empty())
        .take(1024)
        .map(text)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(content: &str) -> Vec<(u32, Option<String>, Option<f64>)> {
        parse(content.as_bytes())
            .processors
            .into_iter()
            .map(|p| (p.id.unwrap(), p.model, p.mhz))
            .collect()
    }

    #[test]
    fn flags_are_those_that_every_processor_has() {
        let content = "processor : 0\nmodel name : Big   CPU\ncpu MHz : 2300.5\nflags : sse2 avx2 avx512f\n\n\
                       processor : 8\nflags : avx2 sse2\n";
        assert_eq!(parse(content.as_bytes()).flags, Some("sse2 avx2".into()));
        assert_eq!(
            summary(content),
            [(0, Some("Big CPU".into()), Some(2300.5)), (8, None, None)]
        );
    }

    #[test]
    fn a_trailing_board_block_is_no_processor() {
        let power =
            "processor : 0\ncpu : POWER9\nclock : 3800.000000MHz\n\ntimebase : 512\nmodel : 8335\n";
        assert_eq!(summary(power), [(0, Some("POWER9".into()), Some(3800.0))]);
        let old_arm = "Processor : ARMv7\nprocessor : 0\n\nCPU implementer : 0x41\nCPU part : 0xc09\n\nHardware : x\n";
        assert_eq!(summary(old_arm), [(0, Some("ARMv7".into()), None)]);
    }

    #[test]
    fn arm64_s390_and_riscv_are_named_from_what_they_give() {
        let arm = "processor : 0\nCPU implementer : 0x41\nCPU part : 0xd0c\n";
        assert_eq!(
            summary(arm),
            [(0, Some("ARM 0x41 part 0xd0c".into()), None)]
        );
        let s390 = "vendor_id : IBM/S390\nprocessor 0: version = 00, machine = 8561\n\n\
                    cpu number : 0\ncpu MHz static : 5200\n";
        assert_eq!(summary(s390), [(0, Some("IBM 8561".into()), Some(5200.0))]);
        let riscv = "processor : 0\nhart : 2\nisa : rv64imafdc_zicsr\nuarch : sifive,u74-mc\n";
        assert_eq!(summary(riscv), [(0, Some("sifive,u74-mc".into()), None)]);
        assert_eq!(
            parse(riscv.as_bytes()).flags,
            Some("rv64imafdc zicsr".into())
        );
    }
}
