//! A node that is cut off keeps its claims for as long as their jobs run there.

use rollcall_testbed::{Finished, assert_contains, wait_until};

use super::fixtures::{GpuLab, Job, Rank, Reporter};
use crate::common::ROLLCALL;

/// A lab with one card, on a node at whose keyboard ben can sit.
fn lab_with_one_card() -> GpuLab {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    site.lab.furnish_homes(site.host("n1"), ROLLCALL);
    site
}

/// Ben tries for the card on the node itself, which takes no network.
fn try_on_the_node(site: &GpuLab) -> Finished {
    let ben = site.ben().on(site.host("n1"));
    ben.shell("rollcall run --timeout 60s --gpus 1 -- bash rank.sh /dev/null")
}

#[test]
fn a_job_keeps_its_card_through_a_short_partition() {
    let site = lab_with_one_card();
    let run = format!("run {} --gpus 1", site.flags_for("n1"));
    let job = Job::start(&site, site.ana(), &run, "");

    site.host("n1").cut_link();
    assert_contains(&try_on_the_node(&site).failure(125), "held by ana");
    site.host("n1").heal_link();

    site.assert_cards_are_taken("n1");
    job.finish();
    site.assert_card_is_freed("n1");
}

#[test]
fn a_node_that_is_cut_off_frees_the_card_when_it_has_stopped_the_job() {
    let site = lab_with_one_card();
    let run = format!("run {} --gpus 1 --link-grace 2s", site.flags_for("n1"));
    let mut job = Job::start(&site, site.ana(), &run, "");

    site.host("n1").cut_link();
    // The rank would fail with 99 if it got the card too early.
    let ben = site.ben().on(site.host("n1"));
    ben.shell("rollcall run --wait 50s --gpus 1 -- bash rank.sh /dev/null")
        .success();
    assert_contains(&job.caller.finish().failure(125), "node lost");
}

#[test]
fn a_rank_that_outlives_a_partition_keeps_its_card_although_its_caller_has_given_up() {
    let site = lab_with_one_card();
    let flags = site.flags_for("n1");
    let run = format!("run {flags} --gpus 1 --link-grace 2s --grace 10m");
    let mut job = Job::start(&site, site.ana(), &run, "ignores-signals");

    site.host("n1").cut_link();
    assert_contains(&job.caller.finish().failure(125), "node lost");
    assert_contains(&try_on_the_node(&site).failure(125), "held by ana");
    site.host("n1").heal_link();

    site.assert_cards_are_taken("n1");
    assert!(site.is_card_in_use("n1"));
    job.gate.open();
    site.assert_card_is_freed("n1");
}

#[test]
fn recovery_keeps_the_surviving_node_from_callers_that_wait_for_it() {
    let site = GpuLab::new(Reporter::Ssh, 2, 1);
    let run = format!(
        "run {} -n 2 --gpus 1 --on-node-failure shrink --link-grace 4s --grace 1s",
        site.flags_for("n[1-2]")
    );
    let mut job = Job::start(&site, site.ana(), &run, "");
    job.wait_for_ranks(2);

    // Ben meets the claim on the node, and ana meets it in her store too.
    let wait_for_survivor = format!(
        "rollcall run {} --gpus 1 --wait 5m -- bash rank.sh /dev/null",
        site.flags_for("n1")
    );
    let mut waiters = [site.ben(), site.ana()].map(|user| user.start(&wait_for_survivor));
    for waiter in &mut waiters {
        waiter.wait_for_log("waiting");
    }

    site.host("n2").cut_link();
    let ranks = job.wait_for_ranks(3);
    assert_eq!(ranks[2].node, "n1");
    wait_until("the first attempt's claim to go", || {
        site.claims_on(site.ben(), "n1").len() == 1
    });
    for waiter in &waiters {
        assert!(Rank::all_of(waiter).is_empty(), "{}", job.caller.stderr());
    }

    job.finish();
    for waiter in &mut waiters {
        waiter.finish().success();
    }
}
