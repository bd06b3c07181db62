//! The packaged C library and the wheel, used as their users would.

use std::process::Command;

use rollcall_testbed::{
    Behaviour, Finished, Fleet, Served, SimulatedNode, TestNetwork, finish_long_work,
};

use crate::{cluster, in_project, packages};

/// Two idle nodes of 4 cores and 2 GPUs, one three times as fast as the other; and one that is down.
fn fleet() -> Fleet {
    let node = |speed| {
        let gpus = |rest| format!("<gpu uuid='a{speed}' {rest}/><gpu uuid='b{speed}' {rest}/>");
        SimulatedNode::answering(&format!(
            "<status ready='true' boot_id='b' revision='1'/>
             <capability><cpu model='Test CPU' cores='4'/><memory total_bytes='8000'/>{}
               <benchmark name='flops.core' value='{speed}'/></capability>
             <availability><cpu free_cores='4'/><memory available_bytes='6000'/>{}</availability>",
            gpus("memory_bytes='9'"),
            gpus("free_bytes='9' processes='0'"),
        ))
    };
    Fleet::start([node(10), node(30), SimulatedNode::that(Behaviour::Refuse)])
}

/// Unpacks the library, and builds a C file against it as `program`.
fn build(compiler: &str, source: &str) -> String {
    format!(
        "tar -xf {}/librollcall-*.tar.gz --strip-components=1
         flags=$(PKG_CONFIG_PATH=$PWD/lib/pkgconfig pkg-config --cflags --libs rollcall)
         {compiler} -std=c99 -Wall -Wextra -pedantic -Werror -g {} -o program $flags -Wl,-rpath,$PWD/lib",
        packages(),
        in_project(source).display()
    )
}

fn shell(script: &str, fleet: &Fleet) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(&directory)
        .env("ROLLCALL_STATE_DIR", directory.path().join("state"));
    finish_long_work(
        command
            .env("NODES", format!("{} {}", fleet.host(0), fleet.host(1)))
            .env("DOWN", fleet.host(2)),
    )
}

#[test]
fn the_c_interface_is_clean_under_valgrind() {
    let script = format!(
        "{}; readelf -d program | grep -F '[librollcall.so.0]'; [ -z \"$(nm -D --defined-only lib/librollcall.so | grep -v ' rollcall_')\" ]
         valgrind --quiet --error-exitcode=9 --leak-check=full ./program $NODES $DOWN",
        build("gcc", "bindings/c/tests/interface.c")
    );
    assert!(
        shell(&script, &fleet())
            .success()
            .ends_with(concat!(env!("CARGO_PKG_VERSION"), "\n"))
    );
}

#[test]
fn the_mpi_example_spawns_workers_where_that_helps_and_else_works_alone() {
    let network: TestNetwork = cluster(2);
    let ssh = network.start_sshd();
    network
        .head
        .shell(&build("mpicc.openmpi", "bindings/c/examples/spawn.c"))
        .success();
    let pi = |hosts: &str, steps: u64| {
        let mpirun = format!(
            "mpirun.openmpi --allow-run-as-root --mca btl tcp,self --mca plm_rsh_args '-F {}'",
            ssh.display()
        );
        network
            .head
            .shell(&format!(
                "ROLLCALL_STATE_DIR=state ROLLCALL_HOSTS={hosts} {mpirun} -np 1 ./program {steps}"
            ))
            .success()
    };
    assert_eq!(pi("n1,n2", 1000), "pi = 3.141593, alone\n");
    let output = pi("n1:1,n2:1", 3_000_000_000);
    assert!(
        ["n1 did", "n2 did", "pi = 3.141593, with 2 workers"]
            .iter()
            .all(|line| output.contains(line)),
        "{output}"
    );
    assert_eq!(
        network.head.shell("find state -name '*.json'").success(),
        ""
    );
}

#[test]
fn the_wheel_passes_its_tests_in_a_fresh_environment() {
    let python = in_project("bindings/python").display().to_string();
    let script = format!(
        "python3 -m venv env; env/bin/pip install --quiet --no-index {}/*.whl; env/bin/python {python}/tests/test_rollcall.py
         env/bin/python {python}/examples/share_out.py \"$NODES\"",
        packages()
    );
    assert!(
        shell(&script, &fleet())
            .success()
            .ends_with("gets 750 tasks for 4 workers\n")
    );
}

#[test]
fn the_rust_examples_run() {
    let fleet = fleet();
    for (example, ranks) in [("claim", 8), ("scheduler", 4)] {
        let program = std::path::Path::new(crate::ROLLCALL)
            .with_file_name("examples")
            .join(example);
        let hostfile = shell(&format!("{} \"$NODES\"", program.display()), &fleet).success();
        assert!(
            hostfile.ends_with(&format!("{} slots=4\n", fleet.name(1)))
                && hostfile.lines().count() == ranks / 4
        );
    }
}

#[test]
fn a_node_set_selects_among_the_nodes_of_the_usual_service_and_keeps_to_its_drains() {
    let (fleet, state) = (fleet(), tempfile::tempdir().unwrap());
    let (socket, mut serve) = (state.path().join("socket"), Command::new(crate::ROLLCALL));
    serve
        .args(["serve", "-w", &fleet.hosts(), "--state-dir"])
        .arg(state.path())
        .arg("--socket")
        .arg(&socket);
    let service = Served::start(&mut serve);
    service.await_states(&["up", "up", "down"]);
    let script = format!(
        "export ROLLCALL_FROM=unix:{}; {} drain {} --reason fans; python3 -m zipfile -e {}/*.whl .; python3 -c '
import os, rollcall
cluster = rollcall.Cluster(\"\")
for host in [None, *reversed(os.environ[\"NODES\"].split())]:
    host and cluster.add_hosts(host)
    try: print(cluster.claim(np=4).placement.ranks)
    except rollcall.NoFit as refusal: print([node.code for node in refusal.rejected])'",
        socket.display(),
        crate::ROLLCALL,
        fleet.name(1),
        packages()
    );
    let output = shell(&script, &fleet).success();
    assert!(output.ends_with("[]\n['drained']\n4\n"), "{output}");
}
