//! A made-up machine's /proc and /sys, for `rollcalld --root`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

use crate::process::finish_with_input;
use crate::waiting::wait_for;

const MEMINFO: &str = "MemTotal: 16777216 kB\nMemFree: 1048576 kB\nMemAvailable: 12582912 kB\n";
const NET_DEV: &str = "Inter-|\n face |\n  eth0: 1000 10 0 0 0 0 0 0 2000 20 0 0 0 0 0 0\n";

/// A directory that reads as a machine. Dropping it removes it.
pub struct Machine {
    root: tempfile::TempDir,
    cpus: u32,
}

impl Machine {
    /// Makes a machine with one socket of `cores` cores, and 16 GiB of which 12 are available. Core
    /// `n` has two threads, the CPUs `n` and `n + cores`.
    pub fn new(cores: u32) -> Self {
        let machine = Self {
            root: tempfile::tempdir().unwrap(),
            cpus: 2 * cores,
        };
        machine.write_cpus(cores);
        machine.write("proc/meminfo", MEMINFO);
        machine.write("proc/loadavg", "0.50 0.40 0.30 1/100 4242\n");
        machine.write("proc/uptime", "1000.00 1900.00\n");
        machine.write("proc/version", "Linux version 6.1.0-test\n");
        machine.write("proc/net/dev", NET_DEV);
        machine.write("proc/sys/kernel/hostname", "made-up\n");
        let boot_id = format!("{:032x}\n", fastrand::u128(..));
        machine.write("proc/sys/kernel/random/boot_id", boot_id);
        machine.set_ticks(1, |_| 0);
        machine
    }

    fn write_cpus(&self, cores: u32) {
        let all_cpus = format!("0-{}\n", self.cpus - 1);
        self.write("sys/devices/system/cpu/online", &all_cpus);

        let mut cpuinfo = String::new();
        for cpu in 0..self.cpus {
            let topology = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            let core = cpu % cores;
            let threads = format!("{core},{}\n", core + cores);
            self.write(&format!("{topology}/thread_siblings_list"), threads);
            self.write(&format!("{topology}/core_siblings_list"), &all_cpus);
            cpuinfo += &format!(
                "processor\t: {cpu}\n\
                 model name\t: Test CPU\n\
                 cpu MHz\t: 2000.0\n\
                 flags\t: lm sse2 avx2\n\n"
            );
        }
        self.write("proc/cpuinfo", cpuinfo);
    }

    /// The directory to give to `--root`.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Creates the directories above `path`, and returns its full path.
    fn make_parents(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Replaces a file in one step, so that a running daemon never sees half of it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let draft = self.root().join("draft");
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.make_parents(path)).unwrap();
    }

    /// Writes a shell script that can be run.
    pub fn write_program(&self, path: &str, script: &str) {
        // A child writes the file. A descriptor of ours could leak into another test's fork, and
        // running the file would then fail with "text file busy".
        let write_file = r#"
            cat > "$0"
            chmod +x "$0"
        "#;
        let mut command = Command::new("sh");
        command
            .args(["-c", write_file])
            .arg(self.make_parents(path));
        finish_with_input(&mut command, format!("#!/bin/sh\n{script}\n")).success();
    }

    /// The text of a file, or an empty string if there is no such file.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_default()
    }

    /// Removes a file.
    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root().join(path)).unwrap();
    }

    /// Replaces a file with a FIFO, which blocks its reader for ever.
    pub fn block(&self, path: &str) {
        let draft = self.root().join("draft");
        mkfifoat(CWD, &draft, Mode::from_raw_mode(0o644)).unwrap();
        fs::rename(draft, self.make_parents(path)).unwrap();
    }

    /// Opens the writing end of a blocked file. That succeeds only while a reader waits on it.
    fn waiting_reader(&self, path: &str) -> Option<fs::File> {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = open(self.root().join(path), flags, Mode::empty()).ok()?;
        Some(pipe.into())
    }

    /// Gives `content` to the reader that waits on a blocked file, if any. The next read blocks.
    pub fn release(&self, path: &str, content: &str) {
        if let Some(mut pipe) = self.waiting_reader(path) {
            self.block(path);
            pipe.write_all(content.as_bytes()).unwrap();
        }
    }

    /// Waits for a reader of a blocked file, and gives `content` to it and to all later readers.
    pub fn unblock(&self, path: &str, content: &str) {
        let mut pipe = wait_for("a read", || self.waiting_reader(path));
        self.write(path, content);
        pipe.write_all(content.as_bytes()).unwrap();
    }

    /// Adds a process that sleeps.
    pub fn add_process(&self, pid: u32, uid: u32, name: &str) {
        let stat = format!("{pid} ({name}) S 1 0 0 0 0 0 0 0 0 0 5 6 0 0 20 0 1 0 77 0 256\n");
        self.write(&format!("proc/{pid}/stat"), stat);
        let status = format!("Name:\t{name:?}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n");
        self.write(&format!("proc/{pid}/status"), status);
        let cmdline = format!("{name}\0--secret\0");
        self.write(&format!("proc/{pid}/cmdline"), cmdline);
    }

    /// Writes /proc/stat as it is after `seconds`. `busy_percent` gives each CPU's share of work.
    pub fn set_ticks(&self, seconds: u64, busy_percent: impl Fn(u32) -> u64) {
        let mut stat = String::new();
        for cpu in 0..self.cpus {
            // A second has 100 ticks.
            let busy_ticks = seconds * busy_percent(cpu);
            let idle_ticks = seconds * 100 - busy_ticks;
            stat += &format!("cpu{cpu} {busy_ticks} 0 0 {idle_ticks} 0 0 0 0 0 0\n");
        }
        stat += "ctxt 1000\nbtime 1700000000\n";
        self.write("proc/stat", stat);
    }
}

/// The output of `nvidia-smi -q -x` for the cards `GPU-0`, `GPU-1`, ...
///
/// `processes` has the number of compute processes on each card. A card has 24 GiB, and each
/// process takes 8 GiB.
pub fn nvidia_document(processes: &[usize]) -> String {
    let mut cards = String::new();
    for (number, &count) in processes.iter().enumerate() {
        let free_mib = 24576 - 8192 * count;
        let process_list = "<process_info><type>C</type></process_info>".repeat(count);
        cards += &format!(
            "<gpu><product_name>Test GPU</product_name><uuid>GPU-{number}</uuid>
             <fb_memory_usage><total>24576 MiB</total><free>{free_mib} MiB</free></fb_memory_usage>
             <utilization><gpu_util>0 %</gpu_util></utilization>\
             <processes>{process_list}</processes></gpu>"
        );
    }
    format!("<nvidia_smi_log>{cards}</nvidia_smi_log>")
}
