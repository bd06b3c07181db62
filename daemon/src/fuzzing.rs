//! Feeds any bytes to any source, for the property test below and for the fuzzer in `fuzz/`.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, Section, Sections};

use crate::answer::{Composer, Query};
use crate::config::Settings;
use crate::read::source::ReadRequest;
use crate::sample::NodeState;

/// A file that has a parser of its own.
pub struct ParsedFile {
    /// The path under the root.
    path: &'static str,
    /// A section for which the file is read.
    section: Section,
    /// A valid content, to start from.
    pub valid: &'static str,
}

/// Every file that has a parser of its own. A new source adds its files here.
pub const FILES: &[ParsedFile] = &[
    ParsedFile {
        path: "proc/stat",
        section: Section::Stat,
        valid: "cpu  2 0 2 9\ncpu0 1 0 1 5 0 0 0 0\n\
                cpu1 1 0 1 4 0 0 0 0\nctxt 5\nprocs_running 1\n",
    },
    ParsedFile {
        path: "proc/meminfo",
        section: Section::Meminfo,
        valid: "MemTotal: 900 kB\nMemFree: 5 kB\nMemAvailable: 70 kB\nCached: 9 kB\n",
    },
    ParsedFile {
        path: "proc/loadavg",
        section: Section::Loadavg,
        valid: "0.10 0.20 0.30 1/20 300\n",
    },
    ParsedFile {
        path: "proc/uptime",
        section: Section::Uptime,
        valid: "100.5 200.5\n",
    },
    ParsedFile {
        path: "proc/version",
        section: Section::Version,
        valid: "Linux version 6\n",
    },
    ParsedFile {
        path: "proc/cpuinfo",
        section: Section::Cpuinfo,
        valid: "processor : 0\nmodel name : A\ncpu MHz : 1.0\nflags : lm cx8\n\n\
                processor 1: machine = 2\n",
    },
    ParsedFile {
        path: "proc/net/dev",
        section: Section::Net,
        valid: "eth0: 1 2 3 4 5 6 7 8 9 10 11 12\n",
    },
    ParsedFile {
        path: "proc/net/fib_trie",
        section: Section::Identity,
        valid: "|-- 192.0.2.1\n/32 host LOCAL\n",
    },
    ParsedFile {
        path: "proc/net/unix",
        section: Section::Availability,
        valid: "0000000000000000: 00000002 00000000 00010000 0001 01  4711 @rollcall/1/a/cores=0\n",
    },
    ParsedFile {
        path: "proc/diskstats",
        section: Section::Diskstats,
        valid: "8 0 sda 1 2 3 4 5 6 7 8 9 10 11\n8 1 sda1 1 2 3 4\n",
    },
    ParsedFile {
        path: "proc/vmstat",
        section: Section::Vmstat,
        valid: "pswpin 1\npswpout 2\n",
    },
    ParsedFile {
        path: "proc/pressure/cpu",
        section: Section::Pressure,
        valid: "some avg10=1.00 avg60=0.00 avg300=0.00 total=5\n",
    },
    ParsedFile {
        path: "proc/spl/kstat/zfs/arcstats",
        section: Section::Availability,
        valid: "c_min 4 1\nsize 4 9\n",
    },
    ParsedFile {
        path: "proc/sys/kernel/hostname",
        section: Section::Identity,
        valid: "n1\n",
    },
    ParsedFile {
        path: "proc/self/mountinfo",
        section: Section::Mounts,
        valid: "1 0 8:1 / /a\\040b rw - xfs a rw\n2 1 0:2 / /sys/fs/cgroup rw - cgroup2 b rw\n",
    },
    ParsedFile {
        path: "proc/self/cgroup",
        section: Section::Capability,
        valid: "0::/a\n",
    },
    ParsedFile {
        path: "proc/7/stat",
        section: Section::Pids,
        valid: "7 (a) S 1 0 0 0 0 0 0 0 0 0 5 6 0 0 20 0 3 0 77 0 2\n",
    },
    ParsedFile {
        path: "proc/7/status",
        section: Section::Pids,
        valid: "Uid:\t0\t0\n",
    },
    ParsedFile {
        path: "proc/7/cmdline",
        section: Section::Pids,
        valid: "a\0b\0",
    },
    ParsedFile {
        path: "run/utmp",
        section: Section::Users,
        valid: "\x07\0\0\0\x01\0\0\0tty1\0",
    },
    ParsedFile {
        path: "run/systemd/sessions/1",
        section: Section::Users,
        valid: "USER=a\nCLASS=greeter\nSEAT=seat0\nTTY=tty1\nREALTIME=5\n",
    },
    ParsedFile {
        path: "etc/os-release",
        section: Section::Capability,
        valid: "PRETTY_NAME=\"A\"\n",
    },
    ParsedFile {
        path: "etc/nologin",
        section: Section::Status,
        valid: "closed\n",
    },
    ParsedFile {
        path: "sys/devices/system/cpu/online",
        section: Section::Capability,
        valid: "0-1\n",
    },
    ParsedFile {
        path: "sys/devices/system/cpu/cpu0/topology/thread_siblings",
        section: Section::Capability,
        valid: "00000003\n",
    },
    ParsedFile {
        path: "sys/devices/system/cpu/cpu0/cpu_capacity",
        section: Section::Capability,
        valid: "1024\n",
    },
    ParsedFile {
        path: "sys/devices/system/node/node0/meminfo",
        section: Section::Capability,
        valid: "Node 0 MemTotal: 900 kB\n",
    },
    ParsedFile {
        path: "sys/class/infiniband/a/ports/1/rate",
        section: Section::Capability,
        valid: "2.5 Gb/sec\n",
    },
    ParsedFile {
        path: "sys/fs/cgroup/a/cpu.max",
        section: Section::Capability,
        valid: "150000 100000\n",
    },
    ParsedFile {
        path: "sys/fs/cgroup/a/cpu.stat",
        section: Section::Availability,
        valid: "usage_usec 5\n",
    },
    ParsedFile {
        path: "sys/fs/cgroup/a/cpuset.cpus.effective",
        section: Section::Capability,
        valid: "0-1\n",
    },
    ParsedFile {
        path: "sys/fs/cgroup/a/memory.max",
        section: Section::Capability,
        valid: "4096\n",
    },
    ParsedFile {
        path: "sys/fs/cgroup/a/memory.current",
        section: Section::Availability,
        valid: "1024\n",
    },
];

/// Writes the valid content of each file under `root`.
pub fn write_valid_files(root: &Path) {
    for file in FILES {
        let path = root.join(file.path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, file.valid).unwrap();
    }
    fs::write(root.join("etc/passwd"), "root:x:0:0::/:\n").unwrap();
}

/// The XML reply of the node under `root` if `file` holds `before`, and a second later `after`.
///
/// It panics if Rollcall cannot read the reply back, or if the free cores in it are negative. The
/// file has its valid content again afterwards.
pub fn reply_to(root: &Path, file: &ParsedFile, before: &[u8], after: &[u8]) -> String {
    let mut node = NodeState::new(Settings {
        root: root.into(),
        command_lines: true,
        gpus: false,
        ..Settings::default()
    });
    let query = Query {
        sections: Sections::ANSWERS.with(file.section.into()),
        ..Query::default()
    };

    let path = root.join(file.path);
    let now = Instant::now();
    fs::write(&path, before).unwrap();
    read_sources(&mut node, query.sections, now - Duration::from_secs(1));
    fs::write(&path, after).unwrap();
    read_sources(&mut node, query.sections, now);
    fs::write(&path, file.valid).unwrap();

    let mut xml = Vec::new();
    let document = Composer::new().compose(&node, &query);
    document.write_xml(Layout::Compact, &mut xml);

    let read_back = Document::from_xml(&xml).unwrap();
    let free_cores = read_back.availability.unwrap().free_cores();
    assert!(free_cores.is_none_or(|free| free >= 0.0));
    String::from_utf8(xml).unwrap()
}

/// Reads the sources of `sections` on this thread, and dates their values `at`.
fn read_sources(node: &mut NodeState, sections: Sections, at: Instant) {
    let request = ReadRequest {
        sections,
        settings: Arc::clone(&node.settings),
        recorder: None,
        may_swap: true,
    };
    node.readings
        .visit_slots(&mut |slot| slot.read_now(&request, at));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Bytes that tend to break a parser, or the XML that its result goes into.
    const TRAPS: [&[u8]; 10] = [
        b"18446744073709551615",
        b"9223372036854775807",
        b"-1",
        b"\0",
        b"\n",
        b"<&\"",
        b"\xff",
        b")",
        b"1e999",
        b" ",
    ];

    /// Bytes to insert into a valid content, and where.
    type Insertion = (Index, Vec<u8>);

    fn insertions() -> impl Strategy<Value = Vec<Insertion>> {
        let trap = prop::sample::select(&TRAPS[..]).prop_map(Vec::from);
        let noise = prop::collection::vec(any::<u8>(), 0..400);
        prop::collection::vec((any::<Index>(), prop_oneof![trap, noise]), 0..4)
    }

    fn damaged(file: &ParsedFile, insertions: Vec<Insertion>) -> Vec<u8> {
        let mut content = file.valid.as_bytes().to_vec();
        for (index, bytes) in insertions {
            let offset = index.index(content.len());
            content.splice(offset..offset, bytes);
        }
        content
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_in_any_source_give_a_well_formed_reply(
            index in 0..FILES.len(),
            before in insertions(),
            after in insertions(),
        ) {
            let root = tempfile::tempdir().unwrap();
            write_valid_files(root.path());

            let file = &FILES[index];
            let xml = reply_to(root.path(), file, &damaged(file, before), &damaged(file, after));
            prop_assert!(roxmltree::Document::parse(&xml).is_ok(), "{xml}");
        }
    }
}
