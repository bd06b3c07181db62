//! Claims, drains, `--wait` and `alloc`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rollcall_testbed::{Finished, Fleet, Running, SIGTERM, SimulatedNode, finish, wait_until};
use serde_json::Value;

use crate::fixtures::client::{LONG_TIMEOUT, rollcall_command};
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_lacks, items, parse_json, string,
};

/// Simulated nodes, and the store of claims that their users share.
struct Lab {
    fleet: Fleet,
    store: tempfile::TempDir,
}

/// A node with 8 idle cores and 4 idle GPUs, whose UUIDs have its number.
fn idle_node(number: usize) -> SimulatedNode {
    let gpus: String = (0..4)
        .map(|gpu| format!("<gpu uuid='GPU-{number}-{gpu}' processes='0'/>"))
        .collect();
    SimulatedNode::answering(&format!(
        "<status ready='true'/>
         <capability><cpu cores='8'/>{gpus}</capability>
         <availability><cpu free_cores='8'/>{gpus}</availability>"
    ))
}

impl Lab {
    fn new(nodes: usize) -> Self {
        Self {
            fleet: Fleet::start((0..nodes).map(idle_node)),
            store: tempfile::tempdir().unwrap(),
        }
    }

    /// `rollcall` in the lab. `line` is split at its spaces.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let subcommand = words.next().unwrap();
        let mut command = rollcall_command();
        command
            .env("ROLLCALL_STATE_DIR", self.store.path())
            .env("ROLLCALL_HOSTS", self.fleet.hosts())
            .env("PATH", SYSTEM_PATH)
            .arg(subcommand);
        // `claims` asks no node, so it has no timeout.
        if subcommand != "claims" {
            command.arg(LONG_TIMEOUT);
        }
        command.args(words);
        command
    }

    fn run(&self, line: &str) -> Finished {
        finish(&mut self.command(line))
    }

    fn claims(&self) -> Vec<Value> {
        let listing = parse_json(&self.run("claims --format json").success());
        items(&listing["claims"]).to_vec()
    }
}

/// How many different things the nodes have in their lists under `key`, all together.
fn count_distinct(nodes: &[Value], key: &str) -> usize {
    let mut distinct = BTreeSet::new();
    for node in nodes {
        for id in items(&node[key]) {
            distinct.insert(format!("{} {id}", node["name"]));
        }
    }
    distinct.len()
}

#[test]
fn twenty_callers_at_once_get_different_cores_and_gpus() {
    let lab = Lab::new(5);
    let line = "map --cores 2 --gpus 1 --claim 1h --format json";
    let callers: Vec<_> = (0..21)
        .map(|_| Running::start(&mut lab.command(line)))
        .collect();

    let mut granted = Vec::new();
    let mut refusals = Vec::new();
    for mut caller in callers {
        let finished = caller.finish();
        match finished.code {
            Some(0) => granted.push(parse_json(&finished.stdout)["nodes"][0].take()),
            code => refusals.push(code),
        }
    }
    assert_eq!(granted.len(), 20);
    assert_eq!(refusals, [Some(3)]);
    assert_eq!(count_distinct(&granted, "gpus"), 20);
    assert_eq!(count_distinct(&granted, "core_ids"), 40);
}

#[test]
fn a_plain_map_respects_claims_and_makes_none_and_a_claim_can_be_released_or_expire() {
    let lab = Lab::new(1);
    lab.run("map -n 8").success();
    assert_eq!(fs::read_dir(lab.store.path()).unwrap().count(), 0);

    lab.run("map -n 6 --claim 1h").success();
    let refusal = lab.run("map -n 3 --cores 3").failure(4);
    assert_contains(&refusal, "2 of 8 cores free (6 claimed)");
    assert_contains(&lab.run("status").success(), "claimed: 6 cores");

    let release = format!("claims --release {}", string(&lab.claims()[0]["id"]));
    lab.run(&release).success();

    lab.run("map -n 8 --claim 500ms").success();
    wait_until("the claim to expire", || lab.claims().is_empty());
    lab.run("map -n 8").success();

    let message = lab.run("claims --release 0123").failure(2);
    assert_contains(&message, "no claim '0123'");
}

#[test]
fn wait_waits_only_for_what_can_fit() {
    let lab = Lab::new(1);
    lab.run("map -n 8 --claim 1h").success();
    assert_lacks(&lab.run("map --gpus 10 --wait 1h").failure(4), "waiting");
    assert_contains(&lab.run("map --wait 1s").failure(3), "cannot be placed now");

    let mut waiting = Running::start(&mut lab.command("map -n 8 --wait 1h"));
    wait_until("a word of progress", || {
        waiting
            .stderr()
            .contains("there is room for 0; waiting up to")
    });
    lab.run("claims --release mine").success();
    assert_ends_with(&waiting.finish().success(), " slots=8\n");
}

#[test]
fn a_drain_holds_until_each_node_is_resumed() {
    let lab = Lab::new(3);
    let [first, second, third] = [0, 1, 2].map(|index| lab.fleet.host(index));
    lab.fleet
        .change(2, |node| node.hostname = Some("localhost".into()));

    lab.run(&format!("drain --reason fan {first} {third}"))
        .success();
    let usable = lab.run("map --all-nodes --format list").success();
    assert_eq!(usable, lab.fleet.name(1) + "\n");
    assert_contains(&lab.run("status --format csv").success(), ",drained,fan,");
    assert_contains(&lab.run("claims").success(), ": fan\n");

    let needless = lab.run(&format!("resume {second}"));
    assert_contains(&needless.stderr, "was not drained");

    lab.run(&format!("resume {third}")).success();
    assert_eq!(lab.run("map --all-nodes").success().lines().count(), 2);
}

#[test]
fn alloc_holds_the_claim_while_the_command_runs_and_passes_signals_on() {
    let lab = Lab::new(1);
    let script = "trap 'kill $!; exit 7' TERM
        cat {hostfile} $HYDRA_HOST_FILE
        echo {np} $CUDA_VISIBLE_DEVICES
        sleep 600 & echo ready; wait";
    let mut job = Running::start(lab.command("alloc -n 2 --gpus 1 -- sh -c").arg(script));
    wait_until("the job", || job.stdout().contains("ready"));

    let node = lab.fleet.name(0);
    let expected = format!("{node} slots=2\n{node}:2\n2 GPU-0-0,GPU-0-1\nready\n");
    assert_eq!(job.stdout(), expected);
    assert_eq!(lab.claims()[0]["nodes"][0]["cores"], 2);

    job.signal(SIGTERM);
    job.finish().failure(7);
    assert_eq!(lab.claims().len(), 0);
}

#[test]
fn the_exit_code_of_alloc_says_whose_fault_it_was() {
    let lab = Lab::new(1);
    let cases = [
        ("alloc -- true", 0),
        ("alloc -n 99 -- true", 125),
        ("alloc --mem 8 -- true", 125),
        ("alloc -- /", 126),
        ("alloc -- no-such-program", 127),
    ];
    for (line, code) in cases {
        assert_eq!(lab.run(line).code, Some(code), "{line}");
    }
    finish(lab.command("alloc -- sh -c").arg("kill -9 $$")).failure(137);
    assert_eq!(lab.claims().len(), 0);
}
