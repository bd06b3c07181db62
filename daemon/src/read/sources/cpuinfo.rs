//! The processors' vendor, model, clock and flags, from /proc/cpuinfo.
//!
//! The keys differ with the architecture, and any of them may be missing. The procfs crate is not
//! used, because it drops every line outside a block that starts with `processor :`. That is all of
//! the file on s390, and the model on 32-bit ARM. It also cuts a value at its first colon.

use rollcall_schemas::model::{Cpuinfo, Processor};
use rollcall_schemas::{Section, Words};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{decimal, id, lines, split_once, text, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/cpuinfo";
/// Far more flags than any processor has, and few enough that comparing two lists stays cheap.
const MAX_FLAGS: usize = 1024;

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Cpuinfo;
    const NAME: &'static str = "cpuinfo";
    // On x86, reading this file asks every CPU for its clock, which interrupts the jobs on them.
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
            return Err(ReadError::Format(PATH));
        }
        Ok(())
    }
}

fn parse(content: &[u8]) -> Cpuinfo {
    let mut parser = Parser::default();
    for line in lines(content) {
        parser.take_line(line);
    }
    parser.finish()
}

#[derive(Default)]
struct Parser<'a> {
    processors: Vec<Processor>,
    /// The index of the processor whose block is being read. An empty line ends a block.
    current: Option<usize>,
    /// What stands outside every processor's block, and so holds for all of them.
    common: Processor,
    flags: Option<SharedFlags<'a>>,
    /// The last `CPU implementer`, from which an ARM processor's model is made.
    arm_implementer: Option<String>,
}

/// The flags that every processor so far has.
struct SharedFlags<'a> {
    /// The first processor's list. Most machines repeat it, and a repeat need not be split.
    first_list: &'a [u8],
    flags: Vec<String>,
}

impl<'a> Parser<'a> {
    fn take_line(&mut self, line: &'a [u8]) {
        if line.trim_ascii().is_empty() {
            self.current = None;
        } else if let Some((key, value)) = split_once(line, b':') {
            if let Some(id) = self.id_of_opened_block(key, value) {
                self.current = Some(self.find_or_add_processor(id));
            }
            self.take_field(key, value);
        }
    }

    /// The id of the processor whose block this line opens, if it opens one.
    fn id_of_opened_block(&self, key: &[u8], value: &[u8]) -> Option<u32> {
        match key {
            b"processor" => id(value),
            // s390 opens a block with this key. IA-64 has it inside a block, with another meaning.
            b"cpu number" if self.current.is_none() => id(value),
            // s390 also writes `processor 0: ...`.
            _ => id(key.strip_prefix(b"processor ")?),
        }
    }

    /// The index of the processor with this id. It may be known already, since s390 lists its
    /// processors twice.
    fn find_or_add_processor(&mut self, id: u32) -> usize {
        let id = Some(id);
        let may_be_known = self.processors.last().is_some_and(|last| last.id >= id);
        if may_be_known
            && let Ok(index) = self.processors.binary_search_by_key(&id, |known| known.id)
        {
            return index;
        }
        self.processors
            .push(Processor::with(|processor| processor.id = id));
        self.processors.len() - 1
    }

    fn take_field(&mut self, key: &[u8], value: &'a [u8]) {
        let processor = match self.current {
            Some(index) => &mut self.processors[index],
            None => &mut self.common,
        };
        match key {
            b"vendor_id" | b"vendor" | b"mvendorid" => processor.vendor = name(value),
            b"model name" | b"Model Name" | b"cpu" | b"cpu model" | b"Processor" | b"uarch" => {
                processor.model = name(value);
            }
            b"cpu MHz" | b"CPU MHz" | b"cpu MHz static" | b"clock" => processor.mhz = mhz(value),
            // 64-bit ARM has no model name, but only these two codes.
            b"CPU implementer" => self.arm_implementer = name(value),
            b"CPU part" if processor.model.is_none() => {
                processor.model = arm_model(self.arm_implementer.as_deref(), value);
            }
            b"flags" | b"Features" | b"features" => self.take_flags(value, b", \t"),
            // RISC-V joins its extensions with underscores.
            b"isa" => self.take_flags(value, b"_ "),
            _ if key.starts_with(b"processor ") => processor.model = s390_model(value),
            _ => {}
        }
    }

    fn take_flags(&mut self, list: &'a [u8], separators: &[u8]) {
        let Some(shared) = &mut self.flags else {
            self.flags = Some(SharedFlags {
                first_list: list,
                flags: split_flags(list, separators),
            });
            return;
        };
        if list != shared.first_list {
            let own = split_flags(list, separators);
            shared.flags.retain(|flag| own.contains(flag));
        }
    }

    fn finish(mut self) -> Cpuinfo {
        for processor in &mut self.processors {
            if processor.vendor.is_none() {
                processor.vendor = self.common.vendor.clone();
            }
            if processor.model.is_none() {
                processor.model = self.common.model.clone();
            }
        }
        Cpuinfo::with(|cpuinfo| {
            cpuinfo.processors = self.processors;
            cpuinfo.flags = self.flags.map(|shared| Words::from_iter(shared.flags));
        })
    }
}

/// `value` with single spaces between its words, unless it is empty.
fn name(value: &[u8]) -> Option<String> {
    let words: Vec<String> = words(value).map(text).collect();
    (!words.is_empty()).then(|| words.join(" "))
}

/// The clock in a value such as `2300.5`, or POWER's `3800.000000MHz`.
fn mhz(value: &[u8]) -> Option<f64> {
    let digits = value.strip_suffix(b"MHz").unwrap_or(value);
    decimal(digits).filter(|mhz| *mhz > 0.0)
}

fn arm_model(implementer: Option<&str>, part: &[u8]) -> Option<String> {
    Some(format!("ARM {} part {}", implementer?, name(part)?))
}

/// The model in a value such as `version = 00, identification = 2733E8, machine = 8561`.
fn s390_model(value: &[u8]) -> Option<String> {
    let mut pairs = value
        .split(|byte| *byte == b',')
        .filter_map(|pair| split_once(pair, b'='));
    let (_, machine) = pairs.next_back()?;
    Some(format!("IBM {}", text(machine)))
}

fn split_flags(list: &[u8], separators: &[u8]) -> Vec<String> {
    list.split(|byte| separators.contains(byte))
        .filter(|flag| !flag.is_empty())
        .take(MAX_FLAGS)
        .map(text)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The id, model and clock of each processor.
    fn summary(content: &str) -> Vec<(u32, Option<String>, Option<f64>)> {
        let processors = parse(content.as_bytes()).processors;
        processors
            .into_iter()
            .map(|cpu| (cpu.id.unwrap(), cpu.model, cpu.mhz))
            .collect()
    }

    #[test]
    fn flags_are_those_that_every_processor_has() {
        let content = "\
processor : 0
model name : Big   CPU
cpu MHz : 2300.5
flags : sse2 avx2 avx512f

processor : 8
flags : avx2 sse2
";
        assert_eq!(parse(content.as_bytes()).flags, Some("sse2 avx2".into()));
        assert_eq!(
            summary(content),
            [(0, Some("Big CPU".into()), Some(2300.5)), (8, None, None)]
        );
    }

    #[test]
    fn a_trailing_board_block_is_no_processor() {
        let power = "\
processor : 0
cpu : POWER9
clock : 3800.000000MHz

timebase : 512
model : 8335
";
        assert_eq!(summary(power), [(0, Some("POWER9".into()), Some(3800.0))]);

        let old_arm = "\
Processor : ARMv7
processor : 0

CPU implementer : 0x41
CPU part : 0xc09

Hardware : x
";
        assert_eq!(summary(old_arm), [(0, Some("ARMv7".into()), None)]);
    }

    #[test]
    fn arm64_s390_and_riscv_are_named_from_what_they_give() {
        let arm = "processor : 0\nCPU implementer : 0x41\nCPU part : 0xd0c\n";
        assert_eq!(
            summary(arm),
            [(0, Some("ARM 0x41 part 0xd0c".into()), None)]
        );

        let s390 = "\
vendor_id : IBM/S390
processor 0: version = 00, machine = 8561

cpu number : 0
cpu MHz static : 5200
";
        assert_eq!(summary(s390), [(0, Some("IBM 8561".into()), Some(5200.0))]);

        let riscv = "processor : 0\nhart : 2\nisa : rv64imafdc_zicsr\nuarch : sifive,u74-mc\n";
        assert_eq!(summary(riscv), [(0, Some("sifive,u74-mc".into()), None)]);
        assert_eq!(
            parse(riscv.as_bytes()).flags,
            Some("rv64imafdc zicsr".into())
        );
    }
}
