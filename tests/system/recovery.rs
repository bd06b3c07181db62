//! What happens to a job when one of its hosts is cut off while it runs.

use rollcall_testbed::{Finished, Lab, TestNetwork, assert_contains, wait_until};

use crate::common::{ROLLCALL, RUN, rank_outcomes};

const FLAGS: &str = "-w 'ssh://n[1-4]' --timeout 8s --per-node 1 \
                     --link-grace 2s --grace 1s --checkpoint-signal USR1";
/// The job sums all saved lines, so an item that two attempts have both done changes its result.
const JOB: &str = "./checkpoint.sh 90";
const RESULT: &str = "the sum is 247065\n";

/// A lab of four hosts that already hold the program, with the job's script in place.
fn lab() -> Lab {
    // How far a job shrinks depends on the cores that are free.
    let lab = Lab::on(TestNetwork::idle(4), ROLLCALL);
    lab.write(
        "checkpoint.sh",
        include_str!("../../examples/checkpoint.sh"),
    );
    let head = &lab.network.head;
    head.shell("chmod 755 work/checkpoint.sh").success();
    lab.shell("rollcall status -w 'ssh://n[1-4]'").success();
    lab
}

/// The hosts on which ranks have started, in the order in which the ranks said so.
fn started_hosts(output: &str) -> Vec<&str> {
    output
        .lines()
        .filter_map(|line| line.split_once(" starts on "))
        .map(|(_rank, host)| host)
        .collect()
}

/// Which host is cut off.
#[derive(Clone, Copy)]
enum Cut {
    /// One of the three that run a rank.
    HostOfTheJob,
    /// The fourth.
    SpareHost,
}

/// A job during which a host was cut off.
struct Interrupted {
    lost_host: String,
    ended: Finished,
}

/// Starts a job of three ranks, cuts off a host once all run, and waits until nothing of the job is
/// left on any host.
fn interrupt(lab: &Lab, script: &str, cut: Cut) -> Interrupted {
    let mut job = lab.start(script);
    wait_until("the ranks", || {
        started_hosts(&job.stdout()).len() == 3 || !job.is_alive()
    });
    let output = job.stdout();
    let used = started_hosts(&output);
    let victim = lab.network.hosts.iter().find(|host| match cut {
        Cut::HostOfTheJob => used.contains(&host.name.as_str()),
        Cut::SpareHost => !used.contains(&host.name.as_str()),
    });
    let victim = victim.unwrap_or_else(|| panic!("{}", job.stderr()));
    victim.cut_link();

    let ended = job.finish();
    wait_until("every process to end", || lab.processes().is_empty());
    Interrupted {
        lost_host: victim.name.clone(),
        ended,
    }
}

/// Asserts that the job started again with this many ranks, none of them on the lost host, and that
/// it reached the right result.
#[track_caller]
fn assert_recovered(job: Interrupted, ranks: usize) {
    let Interrupted { lost_host, ended } = job;
    let started = started_hosts(&ended.stdout);
    assert_eq!(started.len(), 3 + ranks, "{ended:#?}");
    let second_attempt = &started[3..];
    assert!(!second_attempt.contains(&lost_host.as_str()), "{ended:#?}");
    assert_contains(&ended.stderr, &format!("{lost_host}: node lost: silent"));
    assert_right_result(ended);
}

#[track_caller]
fn assert_right_result(ended: Finished) {
    let output = ended.success();
    assert!(output.ends_with(RESULT), "{output}");
}

#[test]
fn abort_lets_all_ranks_save_and_a_later_run_gets_the_right_result() {
    let lab = lab();
    let script = format!("{RUN} {FLAGS} -n 3 {JOB}");
    let Interrupted { lost_host, ended } = interrupt(&lab, &script, Cut::HostOfTheJob);
    ended.failure(125);
    assert!(rank_outcomes(&lab).contains(&format!("{lost_host} node_lost 125")));
    let checkpoints = lab.shell("find . -name 'saved.*' -size +0 | wc -l");
    assert_eq!(checkpoints.success(), "3\n");

    let later_run = format!("{RUN} {FLAGS} -x {lost_host} -n 3 {JOB}");
    assert_right_result(lab.shell(&later_run));
}

#[test]
fn shrink_starts_again_without_the_lost_nodes_ranks() {
    let script = format!("{RUN} {FLAGS} -n 3 --on-node-failure shrink {JOB}");
    assert_recovered(interrupt(&lab(), &script, Cut::HostOfTheJob), 2);
}

#[test]
fn replace_starts_again_at_full_size() {
    let script = format!("{RUN} {FLAGS} -n 2..3 --on-node-failure replace {JOB}");
    assert_recovered(interrupt(&lab(), &script, Cut::HostOfTheJob), 3);
}

#[test]
fn a_job_that_may_not_shrink_further_stops_with_the_reason() {
    let script = format!("{RUN} {FLAGS} -x n4 -n 3..4 --on-node-failure shrink {JOB}");
    let ended = interrupt(&lab(), &script, Cut::HostOfTheJob).ended;
    assert_contains(&ended.failure(125), "cannot start again: 3 ranks can");
}

#[test]
fn losing_a_host_outside_the_map_changes_nothing() {
    let script = format!("{RUN} {FLAGS} -n 3 --on-node-failure replace {JOB}");
    let ended = interrupt(&lab(), &script, Cut::SpareHost).ended;
    assert_eq!(started_hosts(&ended.stdout).len(), 3, "{ended:#?}");
    for message in ended.stderr.lines() {
        assert_contains(message, "speeds are unmeasured");
    }
    assert_right_result(ended);
}

#[test]
fn ranks_outlive_a_short_cut() {
    let lab = lab();
    let job = "
        echo up
        until [ -e cut ]; do sleep 0.1; done
        sleep 3
        touch late
        echo done";
    let mut run = lab.start(&format!("{RUN} -w ssh://n1 sh -c '{job}'"));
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
    // The first attempt holds a lock until it is killed. The second fails if that is still held.
    let job = r#"
        trap "" USR1 TERM
        flock -n lock sh -c "touch up; [ $ROLLCALL_ATTEMPT = 2 ] || sleep 600""#;
    let flags = FLAGS.replace("--link-grace 2s", "--link-grace 8s");
    let mut run = lab.start(&format!("{RUN} {flags} --retries 1 sh -c '{job}'"));
    wait_until("the rank", || lab.read("up").is_some());

    let mut hosts = lab.network.hosts.iter();
    let host_of_rank = hosts.find(|host| host.shell("pgrep flock").code == Some(0));
    host_of_rank.unwrap().cut_link();
    lab.network.head.shell("pkill -9 -u ana -x ssh").success();
    let ended = run.finish();
    assert_contains(&ended.stderr, "when the old ranks must be gone");
    ended.success();
}

#[test]
fn alloc_recovers_an_mpirun_job_and_leaves_no_rank_on_the_lost_node() {
    let alloc = format!("rollcall alloc --oversubscribe {FLAGS} -n 3");
    let mpirun = "mpirun.openmpi --mca plm_rsh_no_tree_spawn 1 --mca routed direct";
    for (policy, ranks) in [("replace", 3), ("shrink", 2)] {
        let script = format!("{alloc} --on-node-failure {policy} -- {mpirun} {JOB}");
        assert_recovered(interrupt(&lab(), &script, Cut::HostOfTheJob), ranks);
    }
}
