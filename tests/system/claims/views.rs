//! Every way of looking at a node shows and counts the claims of all its users, each once.

use rollcall_testbed::{assert_contains, wait_until};
use serde_json::{Value, json};

use super::fixtures::{GpuLab, Job, Reporter};
use crate::common::{netcat, start_service};

const GIB: u64 = 1 << 30;

/// Starts ana's job, which takes 3 of 8 cores, 2 of 8 GiB and 1 of 4 cards.
fn start_anas_job<'a>(site: &'a GpuLab, node_flags: &str) -> Job<'a> {
    let run = format!("run {node_flags} --cores 3 --mem 2G --gpus 1");
    Job::start(site, site.ana(), &run, "")
}

/// Asserts that the commands, with these flags for the nodes, count ana's job once. Ana has it in
/// her store too, and ben does not.
fn check_that_both_users_count_the_job_once(site: &GpuLab, job: &Job<'_>, node_flags: &str) {
    for user in [site.ben(), site.ana()] {
        println!("asking as {}, with {node_flags}", user.name());
        let ask = |words: &str| user.shell(&format!("rollcall {words} {node_flags}"));
        let ask_for_json = |words: &str| -> Value {
            let answer = ask(&format!("{words} --format json")).success();
            serde_json::from_str(&answer).unwrap()
        };

        // A daemon or a service may need a moment for its next sample.
        wait_until("the node's report", || {
            let claims = &ask_for_json("status")["nodes"][0]["availability"]["claims"];
            claims[0].is_object() && claims[0]["pending"].is_null()
        });
        let claimed = &ask_for_json("status")["nodes"][0]["claimed"];
        assert_eq!(claimed["cores"], 3, "{claimed}");
        assert_eq!(claimed["bytes"], 2 * GIB, "{claimed}");
        assert_eq!(
            claimed["gpus"],
            json!([job.first_rank().cards]),
            "{claimed}"
        );
        let totals = "free: 5.0 of 8 cores, 6 GiB of 8 GiB, 3 of 4 GPUs";
        assert_contains(&ask("status").success(), totals);

        assert_eq!(ask("map --all-cpus").success(), "n1 slots=5\n");
        assert_eq!(ask("map --all-cpus --mem 3G").success(), "n1 slots=2\n");
        assert_eq!(ask("map --all-cpus --gpus 1").success(), "n1 slots=3\n");

        let table = ask("claims").success();
        let rows = table.lines().filter(|row| row.contains(" job end "));
        assert_eq!(rows.count(), 1, "{table}");
    }
}

#[test]
fn over_ssh_each_command_counts_a_job_once() {
    let site = GpuLab::new(Reporter::Ssh, 1, 4);
    let node_flags = site.flags_for("n1");
    let job = start_anas_job(&site, &node_flags);
    check_that_both_users_count_the_job_once(&site, &job, &node_flags);

    let claim = &site.claims_on(site.ben(), "n1")[0];
    assert_eq!(claim["user"], "ana");
    assert_eq!(claim["name"], "bash");
    job.finish();
    assert!(site.claims_on(site.ben(), "n1").is_empty());
}

#[test]
fn through_a_daemon_each_command_counts_a_job_once_and_netcat_shows_it() {
    let site = GpuLab::new(Reporter::Daemon, 1, 4);
    let node_flags = site.flags_for("n1");
    let job = start_anas_job(&site, &node_flags);
    check_that_both_users_count_the_job_once(&site, &job, &node_flags);

    let reply = netcat(&site.lab.network.head, "n1", "send availability\n");
    assert_eq!(reply.matches("<claim ").count(), 1, "{reply}");
    assert_contains(&reply, &format!("gpus=\"{}\"", job.first_rank().cards));
    job.finish();
}

#[test]
fn the_service_counts_a_job_once_whether_or_not_it_has_placed_it() {
    const FROM_SERVICE: &str = "--from unix:/run/rollcall.sock";
    let site = GpuLab::new(Reporter::Daemon, 1, 4);
    start_service(&site.lab.network, "-w n1 --socket /run/rollcall.sock");
    let wait_for_free_node = || {
        wait_until("the service to see a free node", || {
            let status = site.ben().shell(&format!("rollcall status {FROM_SERVICE}"));
            status.stdout.contains("4 of 4 GPUs")
        });
    };

    for placed_with in [&site.flags_for("n1"), FROM_SERVICE] {
        wait_for_free_node();
        let job = start_anas_job(&site, placed_with);
        check_that_both_users_count_the_job_once(&site, &job, FROM_SERVICE);
        job.finish();
    }
}

#[test]
fn a_daemon_that_reports_no_claims_gives_no_card_twice() {
    let site = GpuLab::new(Reporter::DaemonWithoutClaims, 1, 2);
    let run = format!("run {} --gpus 1", site.flags_for("n1"));
    let anas_job = Job::start(&site, site.ana(), &run, "");
    let availability = &site.status(site.ben(), "n1")["availability"];
    assert!(availability["claims_age_ms"].is_null(), "{availability}");

    let bens_job = Job::start(&site, site.ben(), &run, "");
    assert_ne!(anas_job.first_rank().cards, bens_job.first_rank().cards);
    site.assert_cards_are_taken("n1");
    anas_job.finish();
    bens_job.finish();
}
