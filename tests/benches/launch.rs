//! Times the start of `true` on eight test hosts through ssh, in turns with pdsh and mpirun.
//!
//! It needs root, and the Debian packages of the system tests.

use rollcall_testbed::{Figure, Lab, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");
const ROUNDS: usize = 5;
const WARM_RUNS_PER_ROUND: usize = 3;

/// One way to start the job, and its times.
struct Launcher {
    name: &'static str,
    command: &'static str,
    /// The runs that must log in to each host.
    cold_ms: Figure,
    /// The runs that find an open ssh connection to each host.
    warm_ms: Figure,
}

impl Launcher {
    fn new(name: &'static str, command: &'static str) -> Self {
        Self {
            name,
            command,
            cold_ms: Figure::default(),
            warm_ms: Figure::default(),
        }
    }

    fn measure_a_round(&mut self, lab: &Lab) {
        let close_ssh_connections = "
            pkill -u ana -x ssh || true
            while pgrep -u ana -r S,R -x ssh; do sleep 0.1; done";
        lab.network.head.shell(close_ssh_connections).success();
        self.cold_ms.push(lab.time_ms(self.command));
        for _ in 0..WARM_RUNS_PER_ROUND {
            self.warm_ms.push(lab.time_ms(self.command));
        }
    }

    fn print_row(&self, pdsh: &Launcher) {
        let cold_ratio = self.cold_ms.median() / pdsh.cold_ms.median();
        let warm_ratio = self.warm_ms.median() / pdsh.warm_ms.median();
        println!(
            "| {} | {} | {cold_ratio:.2} | {} | {warm_ratio:.2} |",
            self.name, self.cold_ms, self.warm_ms
        );
    }
}

fn start_lab() -> Lab {
    let lab = Lab::new(8, ROLLCALL);
    // With this config, pdsh and mpirun keep their ssh connections open, as Rollcall does.
    let write_sharing_config = "
        cat ../ssh_config >~/sharing
        echo 'ControlMaster auto' >>~/sharing
        echo 'ControlPersist 5m' >>~/sharing
        echo 'ControlPath ~/shared-%C' >>~/sharing";
    lab.shell(write_sharing_config).success();
    for host in &lab.network.hosts {
        host.start_server(&format!("exec '{ROLLCALLD}' {}", TestNetwork::DAEMON_FLAGS));
    }
    lab
}

fn main() {
    let lab = start_lab();
    let mut launchers = [
        Launcher::new(
            "`rollcall run`, nothing installed",
            "rollcall run -n 8 --per-node 1 --oversubscribe -w 'ssh://n[1-8]' true",
        ),
        Launcher::new(
            "`rollcall run`, with daemons",
            "rollcall run -n 8 --per-node 1 --oversubscribe -w 'n[1-8]' true",
        ),
        Launcher::new(
            "pdsh",
            "PDSH_SSH_ARGS_APPEND='-F /run/ana/sharing' pdsh -S -R ssh -w 'n[1-8]' true",
        ),
        Launcher::new(
            "Open MPI's mpirun",
            "mpirun.openmpi --mca plm_rsh_args '-F /run/ana/sharing' \
             -H n1,n2,n3,n4,n5,n6,n7,n8 true",
        ),
    ];
    let [nothing_installed, ..] = &launchers;
    let first_ms = lab.time_ms(nothing_installed.command);
    println!("The first run, which copies the program to each host, took {first_ms:.0} ms.");

    // The launchers take turns, since the machine's speed drifts.
    for _ in 0..ROUNDS {
        for launcher in &mut launchers {
            launcher.measure_a_round(&lab);
        }
    }

    println!();
    println!("| Launcher | Cold, ms | Against pdsh | Warm, ms | Against pdsh |");
    println!("|---|---|---|---|---|");
    let pdsh = launchers.iter().find(|it| it.name == "pdsh").unwrap();
    for launcher in &launchers {
        launcher.print_row(pdsh);
    }
}
