//! Claims, drains, `--wait` and `alloc`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rollcall_testbed::{Finished, Fleet, Running, SIGTERM, SimulatedNode, finish, wait_until};
use serde_json::Value;

use crate::{json, rollcall_command};

struct Lab {
    fleet: Fleet,
    state: tempfile::TempDir,
}

impl Lab {
    /// Nodes of 8 idle cores and 4 idle GPUs.
    fn new(nodes: usize) -> Self {
        let node = |n| {
            let gpus: String = (0..4)
                .map(|gpu| format!("<gpu uuid='GPU-{n}-{gpu}' processes='0'/>"))
                .collect();
            SimulatedNode::answering(&format!(
                "<status ready='true'/><capability><cpu cores='8'/>{gpus}</capability><availability><cpu free_cores='8'/>{gpus}</availability>"
            ))
        };
        Self {
            fleet: Fleet::start((0..nodes).map(node)),
            state: tempfile::tempdir().unwrap(),
        }
    }

    fn command(&self, args: &str) -> Command {
        let (mut command, (name, rest)) = (
            rollcall_command(),
            args.split_once(' ').unwrap_or((args, "")),
        );
        command
            .env("ROLLCALL_STATE_DIR", self.state.path())
            .env("ROLLCALL_HOSTS", self.fleet.hosts())
            .env("PATH", "/usr/bin:/bin")
            .arg(name);
        command
            .args((name != "claims").then_some("--timeout=60s"))
            .args(rest.split_whitespace());
        command
    }

    fn run(&self, args: &str) -> Finished {
        finish(&mut self.command(args))
    }

    fn claims(&self) -> Vec<Value> {
        json(&self.run("claims --format json").success())["claims"]
            .as_array()
            .unwrap()
            .clone()
    }
}

#[test]
fn twenty_callers_at_once_get_different_cores_and_gpus() {
    let lab = Lab::new(5);
    let mut callers: Vec<_> = (0..21)
        .map(|_| {
            Running::start(&mut lab.command("map --cores 2 --gpus 1 --claim 1h --format json"))
        })
        .collect();
    let (placed, refused): (Vec<_>, Vec<_>) = callers
        .iter_mut()
        .map(Running::finish)
        .partition(|caller| caller.code == Some(0));
    assert_eq!((placed.len(), refused[0].code), (20, Some(3)));
    let nodes: Vec<_> = placed
        .iter()
        .map(|caller| json(&caller.stdout)["nodes"][0].clone())
        .collect();
    let distinct = |key: &str| {
        let of = |node: &Value| {
            node[key]
                .as_array()
                .unwrap()
                .iter()
                .map(|id| format!("{} {id}", node["name"]))
                .collect::<Vec<_>>()
        };
        nodes.iter().flat_map(of).collect::<BTreeSet<_>>().len()
    };
    assert_eq!([distinct("gpus"), distinct("core_ids")], [20, 40]);
}

#[test]
fn a_plain_map_respects_claims_and_makes_none_and_a_claim_can_be_released_or_expire() {
    let lab = Lab::new(1);
    lab.run("map -n 8").success();
    assert_eq!(fs::read_dir(lab.state.path()).unwrap().count(), 0);
    lab.run("map -n 6 --claim 1h").success();
    assert!(
        lab.run("map -n 3 --cores 3")
            .failure(4)
            .contains("2 of 8 cores free (6 claimed)")
            && lab.run("status").success().contains("claimed: 6 cores")
    );
    lab.run(&format!(
        "claims --release {}",
        lab.claims()[0]["id"].as_str().unwrap()
    ))
    .success();
    lab.run("map -n 8 --claim 500ms").success();
    wait_until("the claim to expire", || lab.claims().is_empty());
    lab.run("map -n 8").success();
    assert!(
        lab.run("claims --release 0123")
            .failure(2)
            .contains("no claim '0123'")
    );
}

#[test]
fn wait_waits_only_for_what_can_fit() {
    let lab = Lab::new(1);
    lab.run("map -n 8 --claim 1h").success();
    assert!(
        !lab.run("map --gpus 10 --wait 1h")
            .failure(4)
            .contains("waiting")
    );
    assert!(
        lab.run("map --wait 1s")
            .failure(3)
            .contains("cannot be placed now")
    );
    let mut waiting = Running::start(&mut lab.command("map -n 8 --wait 1h"));
    wait_until("a word of progress", || {
        waiting
            .stderr()
            .contains("there is room for 0; waiting up to")
    });
    lab.run("claims --release mine").success();
    assert!(waiting.finish().success().ends_with(" slots=8\n"));
}

#[test]
fn a_drain_holds_until_each_node_is_resumed() {
    let lab = Lab::new(3);
    lab.fleet
        .change(2, |node| node.hostname = Some("localhost".into()));
    lab.run(&format!(
        "drain --reason fan {} {}",
        lab.fleet.host(0),
        lab.fleet.host(2)
    ))
    .success();
    assert_eq!(
        lab.run("map --all-nodes --format list").success(),
        lab.fleet.name(1) + "\n"
    );
    assert!(
        lab.run("status --format csv")
            .success()
            .contains(",drained,fan,")
            && lab.run("claims").success().contains(": fan\n")
    );
    assert!(
        lab.run(&format!("resume {}", lab.fleet.host(1)))
            .stderr
            .contains("was not drained")
    );
    lab.run(&format!("resume {}", lab.fleet.host(2))).success();
    assert_eq!(lab.run("map --all-nodes").success().lines().count(), 2);
}

#[test]
fn what_another_user_plants_in_the_store_harms_nothing() {
    let lab = Lab::new(1);
    let (state, home) = (lab.state.path(), tempfile::tempdir().unwrap());
    let thesis = home.path().join("thesis");
    fs::write(&thesis, "precious").unwrap();
    std::os::unix::fs::symlink(&thesis, state.join("claim-link.json")).unwrap();
    fs::write(state.join("claim-half.json"), "{\"version\":1,").unwrap();
    fs::write(state.join("drain-new.json"), "{\"version\":2}").unwrap();
    finish(Command::new("mkfifo").arg(state.join("claim-pipe.json"))).success();
    assert!(
        lab.run("map --claim 1h")
            .stderr
            .contains("drain-new.json: it is in version 2")
    );
    let listing = lab.run("claims");
    assert!(
        listing.stderr.matches("ignored: ").count() == 4
            && listing.stderr.contains("version 2")
            && listing.stdout.contains("1 claim and")
    );

    fs::remove_file(state.join("lock")).unwrap();
    std::os::unix::fs::symlink(&thesis, state.join("lock")).unwrap();
    assert!(lab.run("map --claim 1h").failure(1).contains("/lock: "));
    assert_eq!(fs::read_to_string(thesis).unwrap(), "precious");
}

#[test]
fn alloc_holds_the_claim_while_the_command_runs_and_passes_signals_on() {
    let lab = Lab::new(1);
    let script = "trap 'kill $!; exit 7' TERM; cat {hostfile} $HYDRA_HOST_FILE; echo {np} $CUDA_VISIBLE_DEVICES; sleep 600 & echo ready; wait";
    let mut job = Running::start(lab.command("alloc -n 2 --gpus 1 -- sh -c").arg(script));
    wait_until("the job", || job.stdout().contains("ready"));
    assert_eq!(
        job.stdout(),
        format!(
            "{0} slots=2\n{0}:2\n2 GPU-0-0,GPU-0-1\nready\n",
            lab.fleet.name(0)
        )
    );
    assert_eq!(lab.claims()[0]["nodes"][0]["cores"], 2);
    job.signal(SIGTERM);
    job.finish().failure(7);
    assert_eq!(lab.claims().len(), 0);
}

#[test]
fn the_exit_code_of_alloc_says_whose_fault_it_was() {
    let lab = Lab::new(1);
    for (args, code) in [
        ("-- true", 0),
        ("-n 99 -- true", 125),
        ("--mem 8 -- true", 125),
        ("-- /", 126),
        ("-- no-such-program", 127),
    ] {
        assert_eq!(lab.run(&format!("alloc {args}")).code, Some(code), "{args}");
    }
    finish(lab.command("alloc -- sh -c").arg("kill -9 $$")).failure(137);
    assert_eq!(lab.claims().len(), 0);
}
