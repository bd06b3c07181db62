//! A host is cut off in mid-job.

use rollcall_testbed::{Finished, Lab, TestNetwork, wait_until};

use crate::ROLLCALL;
use crate::launch::{RUN, outcomes};

const FLAGS: &str = "-w 'ssh://n[1-4]' --timeout 8s --per-node 1 --link-grace 2s --grace 1s --checkpoint-signal USR1";
/// It sums each saved line, so an item that two attempts have both done would show.
const JOB: &str = "./checkpoint.sh 90";
const RESULT: &str = "the sum is 247065\n";

fn lab() -> Lab {
    // How far a job shrinks depends on the cores that are free.
    let lab = Lab::on(TestNetwork::idle(4), ROLLCALL);
    std::fs::write(
        lab.work.join("checkpoint.sh"),
        include_str!("../../examples/checkpoint.sh"),
    )
    .unwrap();
    lab.network
        .head
        .shell("chmod 755 work/checkpoint.sh")
        .success();
    lab.shell("rollcall status -w 'ssh://n[1-4]'").success();
    lab
}

/// The hosts that ranks have said they start on, in the order of time.
fn starts(output: &str) -> Vec<&str> {
    output
        .lines()
        .filter_map(|line| Some(line.split_once(" starts on ")?.1))
        .collect()
}

/// Cuts off a host of the job's three, or else the fourth. Gives its name, and how the job ended.
fn cut_in_mid_job(lab: &Lab, script: &str, is_in_map: bool) -> (String, Finished) {
    let mut job = lab.start(script);
    wait_until("the ranks", || {
        starts(&job.stdout()).len() == 3 || !job.is_alive()
    });
    let output = job.stdout();
    let victim = lab
        .network
        .hosts
        .iter()
        .find(|host| starts(&output).contains(&&*host.name) == is_in_map);
    let victim = victim.unwrap_or_else(|| panic!("{}", job.stderr()));
    victim.cut_link();
    let ended = job.finish();
    wait_until("every process to end", || lab.processes().is_empty());
    (victim.name.clone(), ended)
}

#[track_caller]
fn assert_recovered((lost, ended): (String, Finished), ranks: usize) {
    let starts = starts(&ended.stdout);
    assert!(
        starts.len() == 3 + ranks && !starts[3..].contains(&&*lost),
        "{ended:#?}"
    );
    assert!(
        ended.stderr.contains(&format!("{lost}: node lost: silent")),
        "{ended:#?}"
    );
    assert!(ended.success().ends_with(RESULT));
}

#[test]
fn abort_lets_all_ranks_save_and_a_later_run_gets_the_right_result() {
    let lab = lab();
    let (lost, ended) = cut_in_mid_job(&lab, &format!("{RUN} {FLAGS} -n 3 {JOB}"), true);
    ended.failure(125);
    assert!(outcomes(&lab).contains(&format!("{lost} node_lost 125")));
    assert_eq!(
        lab.shell("find . -name 'saved.*' -size +0 | wc -l")
            .success(),
        "3\n"
    );
    assert!(
        lab.shell(&format!("{RUN} {FLAGS} -x {lost} -n 3 {JOB}"))
            .success()
            .ends_with(RESULT)
    );
}

#[test]
fn shrink_starts_again_without_the_lost_nodes_ranks() {
    assert_recovered(
        cut_in_mid_job(
            &lab(),
            &format!("{RUN} {FLAGS} -n 3 --on-node-failure shrink {JOB}"),
            true,
        ),
        2,
    );
}

#[test]
fn replace_starts_again_at_full_size() {
    assert_recovered(
        cut_in_mid_job(
            &lab(),
            &format!("{RUN} {FLAGS} -n 2..3 --on-node-failure replace {JOB}"),
            true,
        ),
        3,
    );
}

#[test]
fn a_job_that_may_not_shrink_further_stops_with_the_reason() {
    let script = format!("{RUN} {FLAGS} -x n4 -n 3..4 --on-node-failure shrink {JOB}");
    assert!(
        cut_in_mid_job(&lab(), &script, true)
            .1
            .failure(125)
            .contains("cannot start again: 3 ranks can")
    );
}

#[test]
fn losing_a_host_outside_the_map_changes_nothing() {
    let (_, ended) = cut_in_mid_job(
        &lab(),
        &format!("{RUN} {FLAGS} -n 3 --on-node-failure replace {JOB}"),
        false,
    );
    let news: Vec<_> = ended
        .stderr
        .lines()
        .filter(|line| !line.contains("speeds are unmeasured"))
        .collect();
    assert_eq!((starts(&ended.stdout).len(), news), (3, vec![]));
    assert!(ended.success().ends_with(RESULT));
}

#[test]
fn ranks_outlive_a_short_cut() {
    let lab = lab();
    let job =
        "sh -c 'echo up; until [ -e cut ]; do sleep 0.1; done; sleep 3; touch late; echo done'";
    let mut run = lab.start(&format!("{RUN} -w ssh://n1 {job}"));
    wait_until("the rank", || run.stdout() == "up\n");
    lab.network.hosts[0].cut_link();
    lab.shell("touch cut").success();
    wait_until("the rank to go on", || lab.read("late").is_some());
    lab.network.hosts[0].heal_link();
    assert_eq!(run.finish().success(), "up\ndone\n");
}

#[test]
fn a_replacement_waits_for_ranks_that_ignore_every_signal_even_if_their_link_closed_at_once() {
    let lab = lab();
    let job = "sh -c 'trap \"\" USR1 TERM; flock -n lock sh -c \"touch up; [ $ROLLCALL_ATTEMPT = 2 ] || sleep 600\"'";
    let mut run = lab.start(
        &format!("{RUN} {FLAGS} --retries 1 {job}").replace("--link-grace 2s", "--link-grace 8s"),
    );
    wait_until("the rank", || lab.read("up").is_some());
    let is_running = |host: &&rollcall_testbed::TestHost| host.shell("pgrep flock").code == Some(0);
    lab.network
        .hosts
        .iter()
        .find(is_running)
        .unwrap()
        .cut_link();
    lab.network.head.shell("pkill -9 -u ana -x ssh").success();
    let ended = run.finish();
    assert!(
        ended.stderr.contains("when the old ranks must be gone"),
        "{ended:#?}"
    );
    ended.success();
}

#[test]
fn alloc_recovers_an_mpirun_job_and_leaves_no_rank_on_the_lost_node() {
    for (policy, ranks) in [("replace", 3), ("shrink", 2)] {
        let alloc =
            format!("rollcall alloc --oversubscribe {FLAGS} -n 3 --on-node-failure {policy}");
        let mpirun = "mpirun.openmpi --mca plm_rsh_no_tree_spawn 1 --mca routed direct";
        assert_recovered(
            cut_in_mid_job(&lab(), &format!("{alloc} -- {mpirun} {JOB}"), true),
            ranks,
        );
    }
}
