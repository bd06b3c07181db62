//! Sweeps in a lab: two users, made-up cards, and nodes that are cut off or broken.

use std::collections::BTreeSet;

use rollcall_testbed::{Lab, Running, TestNetwork, assert_contains, wait_until};
use serde_json::Value;

use crate::claims::fixtures::{Gate, GpuLab, Job, Reporter};
use crate::common::{ROLLCALL, sorted_lines};

/// A task that holds its cards for as many seconds as its first argument says. It fails with 99 if
/// any other process has one of them. It waits while a file `hold.NODE` exists.
const USE_CARDS: &str = r#"
    umask 0
    for card in ${CUDA_VISIBLE_DEVICES//,/ }; do
        exec {lock}>>"card.$ROLLCALL_NODE.$card"
        flock -n "$lock" || exit 99
    done
    while [ -e "hold.$ROLLCALL_NODE" ]; do sleep 0.1; done
    sleep "$1""#;

fn journal(lab: &Lab) -> Vec<Value> {
    let text = lab.read("logs/tasks.jsonl").unwrap_or_default();
    let whole_lines = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole_lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The numbers of the tasks that have succeeded on `node`, or with an empty name on any node.
fn successes(lab: &Lab, node: &str) -> Vec<u64> {
    let mut lines = journal(lab);
    lines.retain(|line| line["code"] == 0 && (node.is_empty() || line["node"] == node));
    let mut numbers: Vec<u64> = lines
        .iter()
        .map(|line| line["task"].as_u64().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}

/// Starts ana's sweep of tasks that each hold a card for `seconds`. `list` prints its values.
fn start_sweep(site: &GpuLab, flags: &str, list: &str, seconds: f64) -> Running {
    site.lab.write("use-cards.sh", USE_CARDS);
    site.lab.start(&format!(
        "{list} | rollcall each {flags} --gpus 1 --logs logs -- bash use-cards.sh {seconds}"
    ))
}

/// Prints values until the file `enough` exists.
const UNTIL_ENOUGH: &str = "(while [ ! -e enough ]; do echo x; sleep 0.02; done)";

fn interrupt(site: &GpuLab, mut sweep: Running) {
    site.lab
        .shell("touch enough; pkill -TERM -f '^rollcall each'")
        .success();
    sweep.finish();
    assert!(journal(&site.lab).iter().all(|line| line["code"] != 99));
}

#[test]
fn two_hundred_tasks_each_succeed_once_while_a_node_is_cut_off_and_returns() {
    let site = GpuLab::new(Reporter::Ssh, 2, 2);
    let lab = &site.lab;
    let flags = "-w 'ssh://n[1-2]' --link-grace 4s --grace 1s";
    let mut sweep = start_sweep(&site, flags, "seq 200", 0.2);
    wait_until("work on n2", || successes(lab, "n2").len() >= 5);

    site.host("n2").cut_link();
    sweep.wait_for_log("on n2: node lost");
    let before_return = successes(lab, "n2").len();
    // This leaves tasks for the node that returns, however long that takes.
    lab.write("hold.n1", "");
    site.host("n2").heal_link();
    wait_until("more work on n2", || {
        successes(lab, "n2").len() > before_return
    });
    std::fs::remove_file(lab.work.join("hold.n1")).unwrap();

    assert_contains(&sweep.finish().stderr, "200 tasks succeeded");
    assert_eq!(successes(lab, ""), Vec::from_iter(1..=200));
    for line in journal(lab).iter().filter(|line| line["code"] != 0) {
        assert_eq!(
            (&line["outcome"], &line["node"]),
            (&"node_lost".into(), &"n2".into())
        );
    }
    wait_until("every process to end", || lab.processes().is_empty());
}

#[test]
fn the_next_card_that_comes_free_goes_to_a_user_who_waits() {
    for reporter in [Reporter::Ssh, Reporter::Daemon] {
        let site = GpuLab::new(reporter, 1, 2);
        let lab = &site.lab;
        let gates = [Gate::closed(lab), Gate::closed(lab), Gate::closed(lab)];
        let names = gates.each_ref().map(|gate| &*gate.name).join(" ");
        let flags = format!("{} --gpus 1", site.flags_for("n1"));
        let mut sweep = lab.start(&format!("rollcall each {flags} bash rank.sh ::: {names}"));
        wait_until("two tasks", || sweep.stdout().lines().count() == 2);
        assert_eq!(site.claims_on(site.ben(), "n1").len(), 2);

        let mut waiting = site.ben().start(&format!(
            "rollcall run {flags} --wait 10m bash rank.sh /dev/null"
        ));
        let find_mark = "grep rollcall-waits /proc/net/unix";
        wait_until("ben's mark", || {
            site.host("n1").shell(find_mark).code == Some(0)
        });
        // The sweep's agent goes by its last look at the marks for 100 ms.
        std::thread::sleep(std::time::Duration::from_millis(100));
        // The third task would keep the card for ever.
        gates[1].open();
        waiting.finish().success();

        wait_until("the third task", || sweep.stdout().lines().count() == 3);
        gates[0].open();
        gates[2].open();
        sweep.finish().success();
    }
}

#[test]
fn a_sweep_is_not_asked_for_room_that_would_not_be_enough() {
    let site = GpuLab::new(Reporter::Ssh, 1, 2);
    let flags = site.flags_for("n1");
    let job = Job::start(&site, site.ben(), &format!("run {flags} --gpus 1"), "");
    let sweep = start_sweep(&site, &flags, UNTIL_ENOUGH, 0.1);
    wait_until("the sweep", || !journal(&site.lab).is_empty());

    let watch_for_mark = "while :; do grep rollcall-waits /proc/net/unix; sleep 0.05; done";
    let watcher = site.ben().on(site.host("n1")).start(watch_for_mark);
    site.ben()
        .shell(&format!("rollcall run {flags} --gpus 2 --wait 4s true"))
        .failure(125);
    assert_eq!(watcher.stdout(), "");

    // The card that the other job leaves is used, and then both are asked for.
    job.finish();
    wait_until("two claims", || site.claims_on(site.ben(), "n1").len() == 2);
    let both_cards = format!("rollcall run {flags} --gpus 2 --wait 50s bash rank.sh /dev/null");
    site.ben().shell(&both_cards).success();
    interrupt(&site, sweep);
}

#[test]
fn two_sweeps_take_turns_on_one_card_even_if_its_daemon_tells_of_no_claims() {
    for reporter in [Reporter::Ssh, Reporter::DaemonWithoutClaims] {
        let site = GpuLab::new(reporter, 1, 1);
        let flags = site.flags_for("n1");
        let sweep = start_sweep(&site, &flags, UNTIL_ENOUGH, 0.1);
        wait_until("the sweep", || !journal(&site.lab).is_empty());
        let second = format!("rollcall each {flags} --gpus 1 bash use-cards.sh ::: 0.1 0.1 0.1");
        site.ben().shell(&second).success();
        let count = journal(&site.lab).len();
        wait_until("the first sweep", || journal(&site.lab).len() > count + 1);
        interrupt(&site, sweep);
    }
}

#[test]
fn a_node_or_a_card_that_fails_every_task_is_set_aside_and_costs_none() {
    let site = GpuLab::new(Reporter::Ssh, 2, 2);
    for (request, culprit, named) in [
        ("--cores 4", "n2.", "set aside: n2\n"),
        ("--gpus 1", "n1.GPU-1", "set aside: n1 (GPU-1)\n"),
    ] {
        let task = format!("[ $ROLLCALL_NODE.$CUDA_VISIBLE_DEVICES != {culprit} ] && sleep 0.2");
        let flags = site.flags_for("n[1-2]");
        let script = format!(
            "rm -rf logs; seq 40 | rollcall each {flags} {request} --logs logs sh -c '{task}'"
        );
        let ended = site.lab.shell(&script);
        assert_contains(&ended.stderr, named);
        ended.success();
        assert_eq!(successes(&site.lab, ""), Vec::from_iter(1..=40));
        assert!(journal(&site.lab).len() <= 50);
    }
}

#[test]
fn tasks_that_fail_everywhere_blame_no_node_and_a_node_without_the_program_gets_none() {
    let lab = Lab::on(TestNetwork::with_idle_cores(3, 1), ROLLCALL);
    for host in &lab.network.hosts[..2] {
        host.shell("ln -s /bin/sh /run/only-here").success();
    }
    let each = "seq 30 | rollcall each -w 'ssh://n[1-3]' --timeout 60s --logs logs";
    let summary = lab
        .shell(&format!(
            "{each} /run/only-here -c 'sleep 0.1; [ $0 -lt 9 -o $0 -gt 22 ]'"
        ))
        .failure(1);
    assert_contains(&summary, "n3 is set aside: /run/only-here: no such program");
    assert_contains(&summary, "set aside: n3\n");
    assert_contains(&summary, "failed: tasks 9-22\n");
    assert_eq!(journal(&lab).len(), 30);
}

#[test]
fn tasks_share_cards_as_far_as_asked_and_stay_off_a_node_that_is_drained() {
    let site = GpuLab::new(Reporter::Ssh, 2, 1);
    let lab = &site.lab;
    let gate = Gate::closed(lab);
    let flags = site.flags_for("n[1-2]");
    let task = format!("echo $ROLLCALL_NODE; flock -s {} true", gate.name);
    let mut sweep = lab.start(&format!(
        "{UNTIL_ENOUGH} | rollcall each {flags} --gpu-mem 1G --per-gpu 2 sh -c '{task}; sleep 0.2'"
    ));
    wait_until("four tasks", || sweep.stdout().lines().count() >= 4);
    let nodes = sweep.stdout().replace(['[', ']'], "");
    let nodes: Vec<&str> = nodes.lines().map(|line| &line[2..]).collect();
    assert_eq!(sorted_lines(&nodes.join("\n")), ["n1", "n1", "n2", "n2"]);

    lab.shell("rollcall drain ssh://n2 --reason fan").success();
    gate.open();
    wait_until("n2 to be left", || {
        site.claims_on(site.ana(), "n2").is_empty()
    });
    let seen = sweep.stdout().lines().count();
    wait_until("more tasks", || sweep.stdout().lines().count() > seen + 20);
    let output = sweep.stdout();
    let later_nodes: BTreeSet<_> = output
        .lines()
        .skip(seen)
        .filter_map(|line| line.split(' ').nth(1))
        .collect();
    assert_eq!(later_nodes, BTreeSet::from(["n1"]));
    sweep.assert_alive();
    interrupt(&site, sweep);
}

#[test]
fn a_sweep_moves_to_a_faster_node_that_comes_free() {
    let lab = Lab::on(TestNetwork::with_idle_cores(2, 1), ROLLCALL);
    for (host, speed) in lab.network.hosts.iter().zip([10, 30]) {
        let config = format!(
            "[[plugin]]\nname = 'speed'\nkind = 'benchmark'\ncommand = ['echo', 'flops.core={speed} GFLOP/s']"
        );
        host.shell(&format!("echo \"{config}\" >/run/speed.toml"))
            .success();
    }
    let flags = "-w 'ssh://n[1-2]' --timeout 60s";
    lab.shell(&format!(
        "rollcall bench {flags} --config /run/speed.toml --plugin speed --force"
    ))
    .success();

    let gate = Gate::closed(&lab);
    let occupy = format!(
        "rollcall run -w ssh://n2 --timeout 60s sh -c 'echo started >&2; flock -s {} true'",
        gate.name
    );
    let mut job = lab.ben().start(&occupy);
    job.wait_for_log("started");
    let mut sweep = lab.start(&format!(
        "yes 0.1 | rollcall each {flags} -j1 --logs logs sleep"
    ));
    wait_until("the slow node", || !successes(&lab, "n1").is_empty());
    gate.open();
    wait_until("the fast node", || successes(&lab, "n2").len() > 30);
    assert!(successes(&lab, "n1").last() < successes(&lab, "n2").first());
    sweep.assert_alive();
}

#[test]
fn a_terminal_shows_a_bar_below_the_output_and_keeps_none_of_it() {
    let lab = Lab::on(TestNetwork::idle(0), ROLLCALL);
    let gate = Gate::closed(&lab);
    let task = format!(
        "echo hello $0; [ $0 != 4 ] || flock -s {} true; [ $0 != 2 ]",
        gate.name
    );
    lab.write(
        "sweep.sh",
        format!("rollcall each -j1 sh -c '{task}' ::: 1 2 3 4 5; sleep 600"),
    );
    let _server = lab.start("tmux -S ~/tmux new-session -d -x 100 -y 24 sh sweep.sh; sleep 600");
    let screen = || lab.shell("tmux -S ~/tmux capture-pane -p").stdout;

    let bar = "[4] hello 4\n[############--------] 1 running, 2 done, 1 failed of 5; ";
    wait_until("the bar", || screen().contains(bar));
    assert_contains(&screen(), "s left");
    gate.open();
    wait_until("the summary", || screen().contains("to run again"));
    assert_contains(
        &screen(),
        "[4] hello 4\n[5] hello 5\nrollcall: 4 tasks succeeded, 1 failed",
    );
    assert!(!screen().contains("running"));
}

#[test]
fn bad_values_do_not_slow_a_sweep_whose_only_other_card_is_taken() {
    let site = GpuLab::new(Reporter::Ssh, 1, 2);
    let flags = format!("{} --gpus 1", site.flags_for("n1"));
    let job = Job::start(&site, site.ben(), &format!("run {flags}"), "");
    let summary = site
        .lab
        .shell(&format!("seq 40 | rollcall each {flags} test 30 -lt"))
        .failure(1);
    assert_contains(&summary, "10 tasks succeeded, 30 failed");
    job.finish();
}
