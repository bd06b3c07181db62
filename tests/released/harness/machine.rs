//! The site's made-up machine, which today's daemon reads as the release's did.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use rollcall_testbed::{Daemon, wait_until};

use super::site::Site;

const TICK: Duration = Duration::from_millis(10);

/// While it exists, the machine's CPUs count idle time. A core whose counters stand is taken.
pub struct Machine<'a> {
    site: &'a Site,
    _keeps_ticking: Sender<()>,
}

fn write_stat(root: &Path, idle_ticks: u64) -> std::io::Result<()> {
    let mut stat = format!("cpu 8 16 24 {} 40 48 56 64 0 0\n", 8 * idle_ticks);
    for cpu in 0..8 {
        stat += &format!("cpu{cpu} 1 2 3 {idle_ticks} 5 6 7 8 0 0\n");
    }
    stat += "intr 900\nctxt 1000\nbtime 1700000000\n";
    stat += "processes 4242\nprocs_running 1\nprocs_blocked 2\n";
    fs::write(root.join("draft"), stat)?;
    fs::rename(root.join("draft"), root.join("proc/stat"))
}

/// Where a node's daemon keeps its history. The file is named for the host that the daemon runs on.
pub fn history_file(node: &str) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    format!("history/{node}/benchmarks-{host}.json")
}

impl<'a> Machine<'a> {
    /// Unpacks the machine into the site's `machine`.
    pub fn new(site: &'a Site) -> Self {
        let files: BTreeMap<String, String> =
            serde_json::from_str(&site.read("machine.json")).unwrap();
        for (name, content) in files {
            site.write(&format!("machine/{name}"), content);
        }
        let root = site.path("machine");
        write_stat(&root, 100).unwrap();

        let (keeps_ticking, dropped) = mpsc::channel();
        thread::spawn(move || {
            let mut idle_ticks = 100;
            while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                idle_ticks += 1;
                // The site may be in the middle of being removed.
                let _ = write_stat(&root, idle_ticks);
            }
        });
        Self {
            site,
            _keeps_ticking: keeps_ticking,
        }
    }

    /// Gives a node the history that the release wrote, dated `age` ago since results expire.
    pub fn restore_history(&self, node: &str, age: Duration) {
        let unix_s = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - age).as_secs();
        let recorded = self
            .site
            .release
            .text(&format!("recorded/history/{node}.json"));
        let mut history = String::new();
        for line in recorded.lines() {
            match line.split_once("\"last_unix_s\": ") {
                Some((indent, rest)) => {
                    let end = if rest.ends_with(',') { "," } else { "" };
                    history += &format!("{indent}\"last_unix_s\": {unix_s}.0{end}\n");
                }
                None => history += &format!("{line}\n"),
            }
        }
        self.site.write(&history_file(node), history);
    }

    /// Starts today's daemon with a node's config, and waits until its plug-ins have answered.
    pub fn start_daemon(&self, node: &str, flags: &[&str]) -> Daemon {
        let mut command = self.site.command("rollcalld");
        command.args(["--root", "machine", "--config", &format!("{node}.toml")]);
        let daemon = Daemon::start(command.args(flags));
        wait_until("the plug-ins", || !daemon.ask("sendall\n").is_pending(true));
        daemon
    }
}
