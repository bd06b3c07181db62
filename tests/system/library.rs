//! The packaged C library, the wheel and the Rust examples, used as their users would.

use std::path::Path;
use std::process::Command;

use rollcall_testbed::{
    Behaviour, Fleet, Served, SimulatedNode, assert_contains, finish_long_work,
};

use crate::common::{ROLLCALL, ROLLCALLD, cluster, in_project, packages};

/// An idle node of 4 cores and 2 GPUs, whose cores have this speed.
fn idle_node(speed: u32) -> SimulatedNode {
    SimulatedNode::answering(&format!(
        "<status ready='true' boot_id='b' revision='1'/>
         <capability>
           <cpu model='Test CPU' cores='4'/>
           <memory total_bytes='8000'/>
           <gpu uuid='a{speed}' index='0' model='Model A' memory_bytes='9'/>
           <gpu uuid='b{speed}' index='1' model='Model B' memory_bytes='9'/>
           <benchmark name='flops.core' value='{speed}'/>
         </capability>
         <availability>
           <cpu free_cores='4'/>
           <memory available_bytes='6000'/>
           <gpu uuid='a{speed}' free_bytes='9' processes='0'/>
           <gpu uuid='b{speed}' free_bytes='9' processes='0'/>
         </availability>"
    ))
}

/// A slow node, one that is three times as fast, and one that is down.
fn fleet() -> Fleet {
    let down = SimulatedNode::that(Behaviour::Refuse);
    Fleet::start([idle_node(10), idle_node(30), down])
}

/// A script that unpacks the C library, and builds a C file against it as `program`.
fn build_script(compiler: &str, source: &str) -> String {
    let packages = packages();
    let source = in_project(source).display().to_string();
    format!(
        "tar -xf {packages}/librollcall-*.tar.gz --strip-components=1
         flags=$(PKG_CONFIG_PATH=$PWD/lib/pkgconfig pkg-config --cflags --libs rollcall)
         {compiler} -std=c99 -Wall -Wextra -pedantic -Werror -g {source} -o program \
             $flags -Wl,-rpath,$PWD/lib"
    )
}

/// Runs a script that must succeed in an empty directory, and returns its output. `$NODES` holds
/// the fleet's two sound nodes, and `$DOWN` holds the third.
#[track_caller]
fn run_script(script: &str, fleet: &Fleet) -> String {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(&directory);
    command.env("ROLLCALL_STATE_DIR", directory.path().join("state"));
    command.env("NODES", format!("{} {}", fleet.host(0), fleet.host(1)));
    command.env("DOWN", fleet.host(2));
    finish_long_work(&mut command).success()
}

#[test]
fn the_c_interface_is_clean_under_valgrind() {
    let build = build_script("gcc", "bindings/c/tests/interface.c");
    // The program must name the library by its soname, and the library must export nothing foreign.
    let script = format!(
        r#"{build}
           readelf -d program | grep -F '[librollcall.so.0]'
           [ -z "$(nm -D --defined-only lib/librollcall.so | grep -v ' rollcall_')" ]
           valgrind --quiet --error-exitcode=9 --leak-check=full ./program $NODES $DOWN"#
    );
    let output = run_script(&script, &fleet());
    let version_line = concat!(env!("CARGO_PKG_VERSION"), "\n");
    assert!(output.ends_with(version_line), "{output}");
}

#[test]
fn a_program_that_reads_this_machines_claims_runs_under_valgrind() {
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--tool=none", ROLLCALLD, "--once"]);
    let reply = finish_long_work(&mut command).success();
    assert!(reply.contains("claims_age_ms="), "{reply}");
}

#[test]
fn the_mpi_example_spawns_workers_where_that_helps_and_else_works_alone() {
    let network = cluster(2);
    let head = &network.head;
    network.start_sshd();
    let build = build_script("mpicc.openmpi", "bindings/c/examples/spawn.c");
    head.shell(&build).success();
    let mpirun = network.mpirun();
    let compute_pi = |hosts: &str, steps: u64| {
        let script = format!(
            "ROLLCALL_STATE_DIR=state ROLLCALL_HOSTS={hosts} {mpirun} -np 1 ./program {steps}"
        );
        head.shell(&script).success()
    };

    assert_eq!(compute_pi("n1,n2", 1000), "pi = 3.141593, alone\n");
    let output = compute_pi("n1:1,n2:1", 3_000_000_000);
    assert_contains(&output, "n1 did");
    assert_contains(&output, "n2 did");
    assert_contains(&output, "pi = 3.141593, with 2 workers");

    let claims_left = head.shell("find state -name '*.json'").success();
    assert_eq!(claims_left, "");
}

#[test]
fn the_wheel_passes_its_tests_in_a_fresh_environment() {
    let packages = packages();
    let binding = in_project("bindings/python").display().to_string();
    let script = format!(
        r#"python3 -m venv env
           ln -s '{ROLLCALL}' env/bin
           PATH=$PWD/env/bin:$PATH
           env/bin/pip install --quiet --no-index {packages}/*.whl
           env/bin/python {binding}/tests/test_rollcall.py
           env/bin/python {binding}/examples/share_out.py "$NODES""#
    );
    let output = run_script(&script, &fleet());
    assert!(
        output.ends_with("gets 750 tasks for 4 workers\n"),
        "{output}"
    );
}

#[test]
fn the_rust_examples_run() {
    let fleet = fleet();
    let examples = Path::new(ROLLCALL).with_file_name("examples");
    let all_of_the_fast_node = format!("{} slots=4\n", fleet.name(1));
    for (example, node_count) in [("claim", 2), ("scheduler", 1)] {
        let script = format!("{} \"$NODES\"", examples.join(example).display());
        let hostfile = run_script(&script, &fleet);
        assert!(hostfile.ends_with(&all_of_the_fast_node), "{hostfile}");
        assert_eq!(hostfile.lines().count(), node_count, "{hostfile}");
    }
}

/// Tries to claim four ranks from no node, then from the fast node, and then from both.
const CLAIM_FROM_A_GROWING_SET: &str = r#"
import os
import rollcall

def try_to_claim(cluster):
    try:
        print(cluster.claim(np=4).placement.ranks)
    except rollcall.NoFit as refusal:
        print([node.code for node in refusal.rejected])

cluster = rollcall.Cluster("")
try_to_claim(cluster)
for host in reversed(os.environ["NODES"].split()):
    cluster.add_hosts(host)
    try_to_claim(cluster)
"#;

#[test]
fn a_node_set_selects_among_the_nodes_of_the_usual_service_and_keeps_to_its_drains() {
    let fleet = fleet();
    let state = tempfile::tempdir().unwrap();
    let socket = state.path().join("socket").display().to_string();
    let mut serve = Command::new(ROLLCALL);
    serve.args(["serve", "-w", &fleet.hosts(), "--socket", &socket]);
    serve.arg("--state-dir").arg(state.path());
    let service = Served::start(&mut serve);
    service.await_states(&["up", "up", "down"]);

    let fast_node = fleet.name(1);
    let packages = packages();
    let script = format!(
        "export ROLLCALL_FROM=unix:{socket}
         {ROLLCALL} drain {fast_node} --reason fans
         python3 -m zipfile -e {packages}/*.whl .
         python3 -c '{CLAIM_FROM_A_GROWING_SET}'"
    );
    let output = run_script(&script, &fleet);
    assert!(output.ends_with("[]\n['drained']\n4\n"), "{output}");
}
