//! Feeds any bytes to any source, for the property test below and for the fuzzer.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, Section, Sections};

use crate::answer::{Composer, Query};
use crate::config::Settings;
use crate::read::source::ReadRequest;
use crate::sample::NodeState;

/// Each file that has a parser of its own, a section that reads it, and a sound content to start from.
pub const FILES: &[(&str, Section, &str)] = &[
    (
        "proc/stat",
        Section::Stat,
        "cpu  2 0 2 9\ncpu0 1 0 1 5 0 0 0 0\ncpu1 1 0 1 4 0 0 0 0\nctxt 5\nprocs_running 1\n",
    ),
    (
        "proc/meminfo",
        Section::Meminfo,
        "MemTotal: 900 kB\nMemFree: 5 kB\nMemAvailable: 70 kB\nCached: 9 kB\n",
    ),
    (
        "proc/loadavg",
        Section::Loadavg,
        "0.10 0.20 0.30 1/20 300\n",
    ),
    ("proc/uptime", Section::Uptime, "100.5 200.5\n"),
    ("proc/version", Section::Version, "Linux version 6\n"),
    (
        "proc/cpuinfo",
        Section::Cpuinfo,
        "processor : 0\nmodel name : A\ncpu MHz : 1.0\nflags : lm cx8\n\nprocessor 1: machine = 2\n",
    ),
    (
        "proc/net/dev",
        Section::Net,
        "eth0: 1 2 3 4 5 6 7 8 9 10 11 12\n",
    ),
    (
        "proc/net/fib_trie",
        Section::Identity,
        "|-- 192.0.2.1\n/32 host LOCAL\n",
    ),
    (
        "proc/diskstats",
        Section::Diskstats,
        "8 0 sda 1 2 3 4 5 6 7 8 9 10 11\n8 1 sda1 1 2 3 4\n",
    ),
    ("proc/vmstat", Section::Vmstat, "pswpin 1\npswpout 2\n"),
    (
        "proc/pressure/cpu",
        Section::Pressure,
        "some avg10=1.00 avg60=0.00 avg300=0.00 total=5\n",
    ),
    (
        "proc/spl/kstat/zfs/arcstats",
        Section::Availability,
        "c_min 4 1\nsize 4 9\n",
    ),
    ("proc/sys/kernel/hostname", Section::Identity, "n1\n"),
    (
        "proc/self/mountinfo",
        Section::Mounts,
        "1 0 8:1 / /a\\040b rw - xfs a rw\n2 1 0:2 / /sys/fs/cgroup rw - cgroup2 b rw\n",
    ),
    ("proc/self/cgroup", Section::Capability, "0::/a\n"),
    (
        "proc/7/stat",
        Section::Pids,
        "7 (a) S 1 0 0 0 0 0 0 0 0 0 5 6 0 0 20 0 3 0 77 0 2\n",
    ),
    ("proc/7/status", Section::Pids, "Uid:\t0\t0\n"),
    ("proc/7/cmdline", Section::Pids, "a\0b\0"),
    ("run/utmp", Section::Users, "\x07\0\0\0\x01\0\0\0tty1\0"),
    (
        "run/systemd/sessions/1",
        Section::Users,
        "USER=a\nCLASS=greeter\nSEAT=seat0\nTTY=tty1\nREALTIME=5\n",
    ),
    ("etc/os-release", Section::Capability, "PRETTY_NAME=\"A\"\n"),
    ("etc/nologin", Section::Status, "closed\n"),
    (
        "sys/devices/system/cpu/online",
        Section::Capability,
        "0-1\n",
    ),
    (
        "sys/devices/system/cpu/cpu0/topology/thread_siblings",
        Section::Capability,
        "00000003\n",
    ),
    (
        "sys/devices/system/cpu/cpu0/cpu_capacity",
        Section::Capability,
        "1024\n",
    ),
    (
        "sys/devices/system/node/node0/meminfo",
        Section::Capability,
        "Node 0 MemTotal: 900 kB\n",
    ),
    (
        "sys/class/infiniband/a/ports/1/rate",
        Section::Capability,
        "2.5 Gb/sec\n",
    ),
    (
        "sys/fs/cgroup/a/cpu.max",
        Section::Capability,
        "150000 100000\n",
    ),
    (
        "sys/fs/cgroup/a/cpu.stat",
        Section::Availability,
        "usage_usec 5\n",
    ),
    (
        "sys/fs/cgroup/a/cpuset.cpus.effective",
        Section::Capability,
        "0-1\n",
    ),
    ("sys/fs/cgroup/a/memory.max", Section::Capability, "4096\n"),
    (
        "sys/fs/cgroup/a/memory.current",
        Section::Availability,
        "1024\n",
    ),
];

/// Fills `root` with the sound contents.
pub fn prepare(root: &Path) {
    for (path, _, content) in FILES {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    fs::write(root.join("etc/passwd"), "root:x:0:0::/:\n").unwrap();
}

/// The XML that comes of one file having these two contents a second apart. It panics if that is not XML.
pub fn reply_to(root: &Path, file: usize, contents: [&[u8]; 2]) -> String {
    let (path, section, sound) = FILES[file % FILES.len()];
    let query = Query {
        sections: Sections::ANSWERS.with(section.into()),
        ..Query::default()
    };
    let mut state = NodeState::new(Settings {
        root: root.into(),
        command_lines: true,
        gpus: false,
        ..Settings::default()
    });
    let ask = ReadRequest {
        sections: query.sections,
        settings: state.settings.clone(),
        recorder: None,
        may_swap: true,
    };
    for (content, ago) in contents.into_iter().zip([1, 0]) {
        fs::write(root.join(path), content).unwrap();
        state.readings.visit_slots(&mut |slot| {
            slot.read_now(&ask, Instant::now() - Duration::from_secs(ago))
        });
    }
    fs::write(root.join(path), sound).unwrap();
    let mut xml = Vec::new();
    Composer::new()
        .compose(&state, &query)
        .write_xml(Layout::Compact, &mut xml);
    let free_cores = Document::from_xml(&xml)
        .unwrap()
        .availability
        .unwrap()
        .free_cores();
    assert!(free_cores.is_none_or(|free| free >= 0.0));
    String::from_utf8(xml).unwrap()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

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

    /// Pieces to put into a sound content, each at a place.
    fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, Vec<u8>)>> {
        let piece = prop_oneof![
            prop::sample::select(&TRAPS[..]).prop_map(Vec::from),
            prop::collection::vec(any::<u8>(), 0..400)
        ];
        prop::collection::vec((any::<prop::sample::Index>(), piece), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_bytes_in_any_source_give_a_well_formed_reply(file in 0..FILES.len(), damages in [damage(), damage()]) {
            let contents = damages.map(|damage| {
                let mut content = FILES[file].2.as_bytes().to_vec();
                for (place, piece) in damage {
                    let place = place.index(content.len());
                    content.splice(place..place, piece);
                }
                content
            });
            let root = tempfile::tempdir().unwrap();
            prepare(root.path());
            let xml = reply_to(root.path(), file, [&contents[0], &contents[1]]);
            prop_assert!(roxmltree::Document::parse(&xml).is_ok(), "{xml}");
        }
    }
}
