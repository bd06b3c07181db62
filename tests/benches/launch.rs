//! Starts `true` on eight test hosts through ssh, in turns with pdsh and mpirun. It needs root, and the packages of the
//! system tests.

use rollcall_testbed::{Figure, Lab, TestNetwork};

const RUN: &str = "rollcall run -n 8 --per-node 1 --oversubscribe";

fn main() {
    let lab = Lab::new(8, env!("CARGO_BIN_EXE_rollcall"));
    lab.shell("(cat ../ssh_config; printf 'ControlMaster auto\\nControlPersist 5m\\nControlPath ~/shared-%%C\\n') >~/sharing").success();
    for host in &lab.network.hosts {
        let flags = [
            "-d",
            "7887",
            "--no-benchmarks",
            "--allow",
            TestNetwork::CIDR,
        ];
        host.start(
            host.command(env!("CARGO_BIN_EXE_rollcalld")).args(flags),
            "listening on",
        );
    }
    let launchers = [
        ("`rollcall run`, nothing installed", format!("{RUN} -w 'ssh://n[1-8]' true")),
        ("`rollcall run`, with daemons", format!("{RUN} -w 'n[1-8]' true")),
        ("pdsh", "PDSH_SSH_ARGS_APPEND='-F /run/ana/sharing' pdsh -S -R ssh -w 'n[1-8]' true".into()),
        (
            "Open MPI's mpirun",
            "mpirun.openmpi --mca plm_rsh_args '-F /run/ana/sharing' -H n1,n2,n3,n4,n5,n6,n7,n8 true".into(),
        ),
    ];
    let time = |command: &str| {
        let timed = format!(
            "from=${{EPOCHREALTIME/.}}; {command} </dev/null && echo $((${{EPOCHREALTIME/.}} - from))"
        );
        lab.shell(&timed).success().trim().parse::<f64>().unwrap() / 1000.0
    };
    println!(
        "The first run, which copies the program to each host, took {:.0} ms.\n",
        time(&launchers[0].1)
    );
    let (mut cold, mut warm) = (
        vec![Figure::default(); launchers.len()],
        vec![Figure::default(); launchers.len()],
    );
    for _ in 0..5 {
        for (place, (_, command)) in launchers.iter().enumerate() {
            lab.network
                .head
                .shell("pkill -u ana -x ssh || true; while pgrep -u ana -r S,R -x ssh; do sleep 0.1; done")
                .success();
            cold[place].0.push(time(command));
            warm[place].0.extend((0..3).map(|_| time(command)));
        }
    }
    println!(
        "| Launcher | Cold, ms | Against pdsh | Warm, ms | Against pdsh |\n|---|---|---|---|---|"
    );
    for (place, (name, _)) in launchers.iter().enumerate() {
        let cells = |all: &[Figure]| {
            format!(
                "{} | {:.2}",
                all[place],
                all[place].median() / all[2].median()
            )
        };
        println!("| {name} | {} | {} |", cells(&cold), cells(&warm));
    }
}
