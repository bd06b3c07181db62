//! Times an MPI job of 16 ranks on eight test hosts, in turns with MPICH's mpiexec. Then it times the
//! exchange of keys among 1,000 simulated ranks.
//!
//! It needs root, and all that the system tests install.

use rollcall_testbed::{Figure, Lab, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");
const ROUNDS: usize = 15;
const ROUNDS_OF_KEYS: usize = 3;

/// Where `tests/install-mpis` puts MPICH 5.
const MPICH: &str = "/opt/rollcall-tests/mpich5";
const USE_TCP: &str = "export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp";

const RUN: &str = "rollcall run -e 'MPIR_*' -e 'FI_*' -n 16 --per-node 2 --oversubscribe";

struct Launcher {
    name: &'static str,
    /// What is done before the clock starts.
    before: &'static str,
    command: &'static str,
}

/// A daemon that nobody has asked for 1.5 s first measures its CPUs for 200 ms.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "MPICH's mpiexec",
        before: "true",
        command: "$mpich/bin/mpiexec -hosts n1,n2,n3,n4,n5,n6,n7,n8 -ppn 2 -n 16",
    },
    Launcher {
        name: "`rollcall run`, daemons that are watched",
        before: "rollcall status -w 'n[1-8]'; sleep 0.3",
        command: "run -w 'n[1-8]'",
    },
    Launcher {
        name: "`rollcall run`, daemons that were idle",
        before: "sleep 1.5",
        command: "run -w 'n[1-8]'",
    },
    Launcher {
        name: "`rollcall run`, nothing installed",
        before: "true",
        command: "run -w 'ssh://n[1-8]'",
    },
];

fn start_lab() -> Lab {
    let lab = Lab::new(8, ROLLCALL);
    lab.write("hello.c", include_str!("../system/hello.c"));
    lab.write("pmi_rank.c", include_str!("pmi_rank.c"));
    // With this config, all launchers use the same open connections.
    let prepare = "
        gcc -o hello hello.c -I$mpich/include -L$mpich/lib -lmpi -Wl,-rpath,$mpich/lib
        gcc -O2 -o pmi_rank pmi_rank.c
        printf '%s\\n' 'ControlMaster auto' 'ControlPersist 30m' 'ControlPath ~/shared-%C' |
            cat - ../ssh_config >~/sharing
        mv ~/sharing ~/.ssh/config
        rollcall status --timeout 60s -w 'ssh://n[1-8]'";
    lab.shell(&format!("mpich={MPICH}{prepare}")).success();
    for host in &lab.network.hosts {
        host.shell("mount -t tmpfs tmpfs /dev/shm").success();
        host.start_server(&format!("exec '{ROLLCALLD}' {}", TestNetwork::DAEMON_FLAGS));
    }
    lab
}

fn compare_launchers(lab: &Lab) {
    let mut times_ms = LAUNCHERS.map(|_| Figure::default());
    // The launchers take turns, since the machine's speed drifts.
    for _ in 0..ROUNDS {
        for (
            Launcher {
                before, command, ..
            },
            time_ms,
        ) in LAUNCHERS.iter().zip(&mut times_ms)
        {
            lab.shell(before).success();
            let job = format!(
                r#"mpich={MPICH}; {USE_TCP}; run() {{ {RUN} "$@"; }}
                   test $({command} ./hello | grep -c sum=120) = 16"#
            );
            time_ms.push(lab.time_ms(&job));
        }
    }
    println!("| Launcher | ms | Against mpiexec |");
    println!("|---|---|---|");
    for (Launcher { name, .. }, time_ms) in LAUNCHERS.iter().zip(&times_ms) {
        println!(
            "| {name} | {time_ms} | {:.2} |",
            time_ms.median() / times_ms[0].median()
        );
    }
}

fn exchange_keys(lab: &Lab) {
    println!("| Keys | Exchange, ms | An agent's CPU, ms | The same for each key, µs |");
    println!("|---|---|---|---|");
    for keys_per_rank in [1, 4, 16, 64] {
        let mut time_ms = Figure::default();
        let mut cpu_ms = Figure::default();
        for _ in 0..ROUNDS_OF_KEYS {
            let run = format!(
                "rollcall run -n 1000 --per-node 125 --oversubscribe -w 'n[1-8]' ./pmi_rank {keys_per_rank}"
            );
            for line in lab.shell(&run).success().lines() {
                let (time_us, cpu_us) = line.split_once(' ').unwrap();
                time_ms.push(time_us.parse::<f64>().unwrap() / 1000.0);
                cpu_ms.push(cpu_us.parse::<f64>().unwrap() / 1000.0);
            }
        }
        let keys = keys_per_rank * 1000;
        let per_key_us = cpu_ms.median() * 1000.0 / f64::from(keys);
        println!("| {keys} | {time_ms} | {cpu_ms} | {per_key_us:.1} |");
    }
}

fn main() {
    let lab = start_lab();
    compare_launchers(&lab);
    println!();
    exchange_keys(&lab);
}
