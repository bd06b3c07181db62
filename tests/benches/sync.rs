//! Times the copy of 10,000 files and 200 MB to four test hosts, in turns with rsync.
//!
//! Both use open ssh connections with the same settings. Rollcall's time is that of a whole job,
//! which also surveys the hosts, claims them and runs `true`. It needs root, and the Debian packages
//! of the system tests.

use std::fs;

use rollcall_testbed::{Figure, Lab, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");
const ROUNDS: usize = 5;
const EDITS_PER_ROUND: usize = 3;
/// The number of files of each size. They hold random bytes.
const FILES: [(usize, usize); 3] = [(9_900, 5_000), (95, 530_000), (5, 20_030_000)];

struct Copier {
    name: &'static str,
    command: &'static str,
    first_ms: Figure,
    after_edit_ms: Figure,
}

impl Copier {
    fn new(name: &'static str, command: &'static str) -> Self {
        Self {
            name,
            command,
            first_ms: Figure::default(),
            after_edit_ms: Figure::default(),
        }
    }

    fn time_ms(&self, lab: &Lab) -> f64 {
        lab.time_ms(&format!("cd project && {}", self.command))
    }

    fn measure_a_round(&mut self, lab: &Lab) {
        let network = &lab.network;
        for host in network.hosts.iter().chain([&network.head]) {
            host.shell("rm -rf /run/ana/copy /run/ana/.local/state/rollcall/spool")
                .success();
        }
        self.first_ms.push(self.time_ms(lab));
        for _ in 0..EDITS_PER_ROUND {
            lab.shell("echo edit >>project/0/0").success();
            self.after_edit_ms.push(self.time_ms(lab));
        }
    }
}

fn start_lab() -> Lab {
    let lab = Lab::new(4, ROLLCALL);
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = FILES
        .into_iter()
        .flat_map(|(count, bytes)| std::iter::repeat_n(bytes, count));
    for (number, bytes) in sizes.enumerate() {
        let folder = lab.work.join(format!("project/{}", number % 200));
        fs::create_dir_all(&folder).unwrap();
        let mut content = vec![0; bytes];
        random.fill(&mut content);
        fs::write(folder.join(number.to_string()), content).unwrap();
    }
    lab.network
        .head
        .shell("chown -R ana work/project")
        .success();

    let open_connections = "
        cat ../ssh_config >~/sharing
        printf '%s\\n' 'ControlMaster auto' 'ControlPersist 30m' 'ControlPath ~/shared-%C' >>~/sharing
        for host in n1 n2 n3 n4; do ssh -F ~/sharing $host true; done
        rollcall status --timeout 60s -w 'ssh://n[1-4]'";
    lab.shell(open_connections).success();
    for host in &lab.network.hosts {
        host.start_server(&format!("exec '{ROLLCALLD}' {}", TestNetwork::DAEMON_FLAGS));
    }
    lab
}

fn main() {
    let lab = start_lab();
    let mut copiers = [
        Copier::new(
            "`rsync -a`, four at once",
            "(echo n1 n2 n3 n4 | xargs -n 1 | xargs -P 4 -I @ rsync -a -e 'ssh -F /run/ana/sharing' . @:copy)",
        ),
        Copier::new(
            "`rollcall run --sync`, nothing installed",
            "rollcall run --sync -n 4 --per-node 1 --oversubscribe -w 'ssh://n[1-4]' true",
        ),
        Copier::new(
            "`rollcall run --sync`, with daemons",
            "rollcall run --sync -n 4 --per-node 1 --oversubscribe -w 'n[1-4]' true",
        ),
    ];
    // The copiers take turns, since the machine's speed drifts.
    for _ in 0..ROUNDS {
        for copier in &mut copiers {
            copier.measure_a_round(&lab);
        }
    }

    println!("| Copier | First, ms | Against rsync | After one edit, ms | Against rsync |");
    println!("|---|---|---|---|---|");
    let [rsync, ..] = &copiers;
    for copier in &copiers {
        let first_ratio = copier.first_ms.median() / rsync.first_ms.median();
        let edit_ratio = copier.after_edit_ms.median() / rsync.after_edit_ms.median();
        println!(
            "| {} | {} | {first_ratio:.2} | {} | {edit_ratio:.2} |",
            copier.name, copier.first_ms, copier.after_edit_ms
        );
    }
}
