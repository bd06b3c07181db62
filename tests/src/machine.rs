//! A made-up machine's /proc and /sys, for `rollcalld --root`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

/// A directory that reads as a machine. Dropping it removes it.
pub struct Machine {
    root: tempfile::TempDir,
    cpus: u32,
}

impl Machine {
    /// One socket of `cores` cores with two threads each (`n` and `n + cores`), and 16 GiB of which 12 are free.
    pub fn new(cores: u32) -> Self {
        let machine = Self {
            root: tempfile::tempdir().unwrap(),
            cpus: 2 * cores,
        };
        let all = format!("0-{}\n", machine.cpus - 1);
        machine.write("sys/devices/system/cpu/online", &all);
        let mut cpuinfo = String::new();
        for cpu in 0..machine.cpus {
            let (topology, core) = (
                format!("sys/devices/system/cpu/cpu{cpu}/topology"),
                cpu % cores,
            );
            machine.write(
                &format!("{topology}/thread_siblings_list"),
                format!("{core},{}\n", core + cores),
            );
            machine.write(&format!("{topology}/core_siblings_list"), &all);
            cpuinfo += &format!(
                "processor\t: {cpu}\nmodel name\t: Test CPU\ncpu MHz\t: 2000.0\nflags\t: lm sse2 avx2\n\n"
            );
        }
        machine.write("proc/cpuinfo", cpuinfo);
        machine.write(
            "proc/meminfo",
            "MemTotal: 16777216 kB\nMemFree: 1048576 kB\nMemAvailable: 12582912 kB\n",
        );
        machine.write("proc/loadavg", "0.50 0.40 0.30 1/100 4242\n");
        machine.write("proc/uptime", "1000.00 1900.00\n");
        machine.write("proc/version", "Linux version 6.1.0-test\n");
        machine.write(
            "proc/net/dev",
            "Inter-|\n face |\n  eth0: 1000 10 0 0 0 0 0 0 2000 20 0 0 0 0 0 0\n",
        );
        machine.write("proc/sys/kernel/hostname", "made-up\n");
        machine.write(
            "proc/sys/kernel/random/boot_id",
            format!("{:032x}\n", fastrand::u128(..)),
        );
        machine.set_ticks(1, |_| 0);
        machine
    }

    /// The directory to give to `--root`.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    fn prepared(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Replaces a file in one step, so that a running daemon never sees half of it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let draft = self.root().join("draft");
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.prepared(path)).unwrap();
    }

    /// Writes a shell script that can be run.
    pub fn write_program(&self, path: &str, script: &str) {
        // A child writes it: a descriptor of ours could leak into another test's fork, and make it "busy".
        let mut install = Command::new("sh");
        install
            .args(["-c", "cat > \"$0\"; chmod +x \"$0\""])
            .arg(self.prepared(path));
        crate::finish_with_input(&mut install, format!("#!/bin/sh\n{script}\n")).success();
    }

    /// The text of a file, which is empty if there is none.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_default()
    }

    /// Removes a file.
    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root().join(path)).unwrap();
    }

    /// Replaces a file with one that blocks its reader for ever.
    pub fn block(&self, path: &str) {
        let draft = self.root().join("draft");
        mkfifoat(CWD, &draft, Mode::from_raw_mode(0o644)).unwrap();
        fs::rename(draft, self.prepared(path)).unwrap();
    }

    /// The writing end of a blocked file, if a read waits there.
    fn awaited(&self, path: &str) -> Option<fs::File> {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        open(self.root().join(path), flags, Mode::empty())
            .ok()
            .map(Into::into)
    }

    /// Gives `content` to the read that a blocked file holds, if there is one. The next one blocks again.
    pub fn release(&self, path: &str, content: &str) {
        if let Some(mut pipe) = self.awaited(path) {
            self.block(path);
            pipe.write_all(content.as_bytes()).unwrap();
        }
    }

    /// Gives `content` to the read that a blocked file holds, and to all later ones.
    pub fn unblock(&self, path: &str, content: &str) {
        let mut pipe = crate::wait_for("a read", || self.awaited(path));
        self.write(path, content);
        pipe.write_all(content.as_bytes()).unwrap();
    }

    /// Adds a process that sleeps.
    pub fn add_process(&self, pid: u32, uid: u32, name: &str) {
        self.write(
            &format!("proc/{pid}/stat"),
            format!("{pid} ({name}) S 1 0 0 0 0 0 0 0 0 0 5 6 0 0 20 0 1 0 77 0 256\n"),
        );
        self.write(
            &format!("proc/{pid}/status"),
            format!("Name:\t{name:?}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"),
        );
        self.write(
            &format!("proc/{pid}/cmdline"),
            format!("{name}\0--secret\0"),
        );
    }

    /// Writes /proc/stat as it is after `seconds`, if each CPU has been busy for `percent` of the time.
    pub fn set_ticks(&self, seconds: u64, percent: impl Fn(u32) -> u64) {
        let row = |cpu| {
            format!(
                "cpu{cpu} {} 0 0 {} 0 0 0 0 0 0\n",
                seconds * percent(cpu),
                seconds * (100 - percent(cpu))
            )
        };
        self.write(
            "proc/stat",
            (0..self.cpus).map(row).collect::<String>() + "ctxt 1000\nbtime 1700000000\n",
        );
    }
}

/// What `nvidia-smi -q -x` says of the cards `GPU-0`, `GPU-1`, ... if each has so many compute processes. They
/// have 24 GiB, of which each process takes 8.
pub fn nvidia_document(processes: &[usize]) -> String {
    let card = |(number, count): (usize, &usize)| {
        format!(
            "<gpu><product_name>Test GPU</product_name><uuid>GPU-{number}</uuid>
             <fb_memory_usage><total>24576 MiB</total><free>{} MiB</free></fb_memory_usage>
             <utilization><gpu_util>0 %</gpu_util></utilization><processes>{}</processes></gpu>",
            24576 - 8192 * count,
            "<process_info><type>C</type></process_info>".repeat(*count)
        )
    };
    format!(
        "<nvidia_smi_log>{}</nvidia_smi_log>",
        processes.iter().enumerate().map(card).collect::<String>()
    )
}
