//! What a new user meets: messages that say what to type, and lists that can be read back.

use std::path::Path;
use std::process::Command;

use rollcall_testbed::{Finished, Fleet, Machine, SimulatedNode, finish, finish_with_input};
use serde_json::Value;

use crate::fixtures::client::{LONG_TIMEOUT, ROLLCALL, rollcall, rollcall_command, rollcall_on};
use crate::fixtures::daemon::daemon_on;
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::text::{assert_contains, assert_lacks, items, parse_json, string};

const USER_CONFIG: &str = ".config/rollcall/config.toml";

/// `rollcall` for a user with this home, who works there. `line` is split at its spaces.
fn at_home(home: &Machine, line: &str) -> Command {
    let mut command = rollcall_command();
    command
        .current_dir(home.root())
        .env("HOME", home.root())
        .args(line.split(' '));
    command
}

/// How each node of `rollcall status FLAGS` is asked. None of them needs to answer.
fn ways(home: &Machine, flags: &str) -> Vec<String> {
    let output = finish(&mut at_home(home, &format!("status --format json {flags}")));
    let way = |node: &Value| match node["ssh"].as_str() {
        Some(entry) => entry.to_owned(),
        None => format!("{}:{}", string(&node["name"]), node["port"]),
    };
    items(&parse_json(&output.success())["nodes"])
        .iter()
        .map(way)
        .collect()
}

#[test]
fn a_bare_name_is_asked_as_the_config_asks_it() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0)]);
    let home = Machine::new(1);
    let config = format!(
        "hosts = ['ssh://ana@n[1-4]:2222', '{}']\n[groups]\ngpu = 'ssh://g[1-2]'\nodd = 'n1,n3'",
        fleet.host(0)
    );
    home.write(USER_CONFIG, config);
    home.write("hostfile", "n4 slots=2\n");

    assert_eq!(ways(&home, "-w N2,g1"), ["ssh://ana@N2:2222", "ssh://g1"]);
    assert_eq!(
        ways(&home, "-w @odd!n1 -f hostfile"),
        ["ssh://ana@n3:2222", "ssh://ana@n4:2222"]
    );
    assert_eq!(ways(&home, "-w ssh://n2"), ["ssh://n2"]);
    assert_eq!(
        ways(&home, &format!("-w {}", fleet.name(0))),
        [fleet.host(0)]
    );
}

#[test]
fn a_group_does_not_change_how_the_configs_hosts_are_asked() {
    let home = Machine::new(1);
    home.write(
        USER_CONFIG,
        "hosts = '127.0.0.9'\n[groups]\nlogins = 'ssh://127.0.0.9'",
    );
    assert_eq!(ways(&home, "--timeout=1s"), ["127.0.0.9:7887"]);
    assert_eq!(ways(&home, "-w 127.0.0.9"), ["127.0.0.9:7887"]);
}

#[test]
fn a_fault_in_the_configs_hosts_is_told_when_a_name_or_a_group_may_depend_on_them() {
    let home = Machine::new(1);
    home.write(USER_CONFIG, "hostfile = '~/gone'");
    let told = |set: &str| finish(&mut at_home(&home, &format!("status -w {set}"))).stderr;
    assert_contains(&told("127.0.0.9"), "gone: No such file");
    assert_contains(&told("@gpu"), "gone: No such file");
    assert_lacks(&told("tcp://127.0.0.9"), "gone");
}

#[test]
fn the_configs_inventory_gives_groups_logins_and_addresses() {
    let home = Machine::new(1);
    home.write(USER_CONFIG, "hostfile = '~/inventory'");
    let inventory = "[gpu]\ng1 ansible_host=192.0.2.1\n[cpu]\nn1\n[all:vars]\nansible_user=bo\n";
    home.write("inventory", inventory);
    assert_eq!(ways(&home, "-w @gpu"), ["ssh://bo@192.0.2.1"]);
    assert_eq!(ways(&home, "-w n1"), ["ssh://bo@n1"]);
    assert_eq!(ways(&home, "-f inventory -w @cpu"), ["ssh://bo@n1"]);
}

#[test]
fn a_slurm_conf_is_followed_into_its_includes_and_its_nodes_to_their_addresses() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0)]);
    let home = Machine::new(1);
    let host = fleet.host(0);
    let (address, port) = host.rsplit_once(':').unwrap();
    home.write(USER_CONFIG, format!("hosts = 'n1:{port}'"));
    home.write("slurm/slurm.conf", "ClusterName=lab\nInclude nodes.conf\n");
    home.write(
        "slurm/nodes.conf",
        format!("NodeName=n1 NodeAddr={address} Features=big\n"),
    );
    let map = format!("map -f slurm/slurm.conf --label big --format list {LONG_TIMEOUT}");
    let listed = finish(&mut at_home(&home, &map)).success();
    assert_eq!(listed, format!("{address}\n"));
    let for_slurm = map.replace("--format list", "--format nodeset");
    assert_eq!(finish(&mut at_home(&home, &for_slurm)).success(), "n1\n");

    // The address is kept in a report that is read back.
    let status = format!("status -f slurm/slurm.conf --format json {LONG_TIMEOUT}");
    home.write("report", finish(&mut at_home(&home, &status)).success());
    let again = format!("map -f report --format mpich {LONG_TIMEOUT}");
    assert_eq!(
        finish(&mut at_home(&home, &again)).success(),
        format!("{address}:1\n")
    );

    home.write("slurm/nodes.conf", "Include slurm.conf\n");
    let refusal = finish(&mut at_home(&home, &map)).failure(2);
    assert_contains(&refusal, "more than the limit of 100 files are included");
}

#[test]
fn every_list_of_hosts_that_is_written_can_be_read() {
    let fleet = Fleet::start(vec![SimulatedNode::up(2, 2.0); 3]);
    let home = Machine::new(1);
    home.write(USER_CONFIG, format!("hosts = '{}'", fleet.hosts()));
    let run = |line: &str, input: &str| {
        let mut command = at_home(&home, &format!("{line} {LONG_TIMEOUT}"));
        finish_with_input(&mut command, input).success()
    };
    let expected = run("map --all-cpus --format mpich", "");

    let of_map = "openmpi mpich list nodeset rankfile parallel pvm json xml".split(' ');
    let of_map = of_map.map(|format| format!("map --all-cpus --format {format}"));
    let of_status = ["json", "xml", "csv"].map(|format| format!("status --format {format}"));
    for writer in of_map.chain(of_status) {
        let list = run(&writer, "");
        assert_eq!(
            run("map --all-cpus --format mpich -f -", &list),
            expected,
            "{writer}"
        );
    }
}

#[test]
fn the_colon_of_gnu_parallel_is_this_machine_and_needs_no_daemon() {
    let mut command = rollcall_command();
    command.args([
        "map",
        "-n3",
        "--oversubscribe",
        "--format=parallel",
        "-f-",
        LONG_TIMEOUT,
    ]);
    assert_eq!(finish_with_input(&mut command, "3/:\n").success(), "3/:\n");
}

#[test]
fn a_config_that_never_answers_holds_no_command() {
    let fleet = Fleet::start(vec![SimulatedNode::up(8, 8.0)]);
    let home = Machine::new(1);
    home.block(USER_CONFIG);

    let refusal = finish(&mut at_home(&home, "status")).failure(1);
    assert_contains(&refusal, "config.toml: it does not answer");
    let named = finish(&mut at_home(&home, &format!("doctor -w {}", fleet.host(0))));
    assert_contains(&named.stderr, "going on without it");
    // The config may name the store of claims, so nothing is placed without it.
    let refusal = finish(&mut at_home(&home, &format!("map -w {}", fleet.host(0)))).failure(1);
    assert_contains(&refusal, "config.toml: it does not answer");
}

/// Runs `rollcall run` on this machine, with these words after it as a shell splits them.
fn run_through_shell(words: &str, state: &Path) -> Finished {
    let mut command = Command::new("sh");
    command
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .env("ROLLCALL_STATE_DIR", state)
        .args(["-c", &format!("'{ROLLCALL}' run --oversubscribe {words}")]);
    finish(&mut command)
}

#[test]
fn a_command_for_a_shell_is_answered_with_one_that_works() {
    let state = tempfile::tempdir().unwrap();
    for typed in [
        r#"-- "echo 1""#,
        "-- FOO=1 printenv FOO",
        "-- 'echo 0 | tr 0 1'",
    ] {
        let refusal = run_through_shell(typed, state.path()).failure(127);
        let (_, advised) = refusal.split_once("write: ").unwrap();
        assert_eq!(
            run_through_shell(advised, state.path()).success(),
            "1\n",
            "{advised}"
        );
    }
}

#[test]
fn an_undefined_function_is_bad_usage() {
    for flag in ["--where", "--rank"] {
        let refusal = rollcall(&["map", flag, "capability.cpu.flags.includes('avx2')"]).failure(2);
        assert_contains(&refusal, "unknown function 'includes'");
    }
}

#[test]
fn an_mtu_is_shown_as_its_number() {
    let machine = Machine::new(1);
    machine.write("sys/class/net/eth0/mtu", "1500\n");
    let daemon = daemon_on(&machine);
    let shown = rollcall_on(&daemon.address.to_string(), "show").success();
    assert_contains(&shown, "mtu=1500");
    assert_lacks(&shown, "1.4KiB");
}
