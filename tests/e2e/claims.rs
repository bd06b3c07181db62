//! Claims and drains in a store, `--wait`, `--scheduler` beside other callers, and `alloc`.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use rollcall_testbed::{Behaviour, Running, SIGTERM, Served, finish, free_port, wait_until};
use serde_json::Value;

use crate::fixtures::lab::Lab;
use crate::fixtures::served_fleet::ServedFleet;
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_lacks, items, parse_json, string,
};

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
fn nothing_is_granted_while_the_store_cannot_be_read_and_wait_outlasts_that() {
    let lab = Lab::new(1);
    let damaged = lab.store.path().join("claim-half.json");
    fs::write(&damaged, "{\"version\":1,").unwrap();

    let lines = ["map", "map --claim 1h", "map --claim 1h --scheduler false"];
    for line in lines {
        assert_contains(&lab.run(line).failure(1), "claim-half.json: ");
    }
    assert_contains(&lab.run("map --wait 600ms").failure(1), "waiting up to");
    assert_contains(&lab.run("claims").stderr, "nothing is granted");

    let mut waiting = Running::start(&mut lab.command("map --claim 1h --wait 1h"));
    waiting.wait_for_log("waiting up to");
    assert_contains(&waiting.stderr(), "claim-half.json: ");
    fs::remove_file(damaged).unwrap();
    waiting.finish().success();
}

#[test]
fn wait_outlasts_a_node_that_is_down() {
    let lab = Lab::new(1);
    lab.fleet
        .change(0, |node| node.behaviour = Behaviour::HangUp);
    let mut waiting = Running::start(&mut lab.command("map --gpus 1 --wait 1h"));
    waiting.wait_for_log("waiting up to");
    lab.fleet
        .change(0, |node| node.behaviour = Behaviour::Answer);
    waiting.finish().success();
}

#[test]
fn wait_outlasts_a_service_that_is_down() {
    let lab = Lab::new(1);
    let address = format!("127.0.0.1:{}", free_port());
    let line = format!("map --wait 1h --from http://{address}");
    let mut waiting = Running::start(&mut lab.command(&line));
    waiting.wait_for_log("running there?; waiting up to");

    let _service = Served::start(&mut lab.command(&format!("serve --listen {address}")));
    assert_ends_with(&waiting.finish().success(), " slots=1\n");
}

#[test]
fn wait_ends_at_once_for_what_cannot_pass() {
    let site = ServedFleet::idle(1);
    let wrong_token = site.run("token-of-nobody-0", "map --claim 1h --wait 1h");
    assert_lacks(&wrong_token.failure(1), "waiting");

    let lab = Lab::new(1);
    let failed_scheduler = lab.run("map --scheduler false --wait 1h");
    assert_lacks(&failed_scheduler.failure(1), "waiting");
}

/// A scheduler that gives one rank to the first node on offer. It makes the file `asked` in the
/// current directory, and answers once the file `go` is there.
const PATIENT_SCHEDULER: &str = r#"
    name=$(grep -o '"name": *"[^"]*"' | head -n 1)
    echo >> asked
    until [ -e go ]; do sleep 0.01; done
    echo "{\"nodes\": [{$name, \"slots\": 1}]}"
"#;

/// Claims with `line` and that scheduler, and runs `meanwhile` while the scheduler chooses. Returns
/// the node that was granted, and how often the scheduler was asked.
fn claim_by_scheduler(lab: &Lab, line: &str, meanwhile: &str) -> (Value, usize) {
    let directory = tempfile::tempdir().unwrap();
    let asked = directory.path().join("asked");
    let mut command = lab.command(line);
    command
        .args(["--claim", "1h", "--format", "json"])
        .args(["--scheduler", PATIENT_SCHEDULER])
        .current_dir(&directory);
    let mut caller = Running::start(&mut command);
    wait_until("the scheduler", || asked.exists());

    lab.run(meanwhile).success();
    fs::write(directory.path().join("go"), "").unwrap();
    let granted = parse_json(&caller.finish().success())["nodes"][0].take();
    (granted, fs::read_to_string(asked).unwrap().len())
}

#[test]
fn a_scheduler_holds_no_other_caller_up_and_chooses_again_if_its_node_was_taken() {
    let lab = Lab::new(2);
    let take_first_node = format!("map -n 8 --claim 1h -w {}", lab.fleet.host(0));
    let (granted, times_asked) = claim_by_scheduler(&lab, "map", &take_first_node);
    assert_eq!(granted["name"], lab.fleet.name(1));
    assert_eq!(times_asked, 2);
}

#[test]
fn a_schedulers_choice_gets_other_cards_and_cores_than_a_claim_that_came_between() {
    let lab = Lab::new(1);
    let (granted, times_asked) =
        claim_by_scheduler(&lab, "map --gpus 1", "map --gpus 1 --claim 1h");
    assert_eq!(granted["gpus"][0], "GPU-0-1");
    assert_eq!(granted["core_ids"][0], 1);
    assert_eq!(times_asked, 1);
}

/// Gives a node the host name `twin`, and this boot id.
fn boot_twin(lab: &Lab, index: usize, boot_id: &str) {
    lab.fleet.change(index, |node| {
        node.hostname = Some("twin".into());
        let status = Arc::make_mut(node.answers.status.as_mut().unwrap());
        status.boot_id = Some(boot_id.into());
    });
}

#[test]
fn machines_of_one_host_name_share_neither_claims_nor_drains() {
    let lab = Lab::new(2);
    boot_twin(&lab, 0, "first");
    boot_twin(&lab, 1, "second");
    let [first, second] = [0, 1].map(|index| lab.fleet.host(index));

    lab.run(&format!("map -n 8 --claim 1h -w {first}"))
        .success();
    lab.run(&format!("map -n 8 -w {second}")).success();
    assert_eq!(
        lab.run("map -n 8 --format list").success().lines().next(),
        Some(&*lab.fleet.name(1))
    );
    lab.run("claims --release mine").success();

    lab.run(&format!("drain --reason fan {first}")).success();
    assert_contains(
        &lab.run(&format!("resume {second}")).stderr,
        "was not drained",
    );
    boot_twin(&lab, 0, "after a reboot");
    let usable = lab.run("map --all-nodes --format list").success();
    assert_eq!(usable, lab.fleet.name(1) + "\n");

    lab.run(&format!("resume {first}")).success();
    lab.run("map -n 16").success();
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
