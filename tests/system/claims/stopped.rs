//! A holder that is stopped or hangs keeps what it has, and holds nobody else up.

use rollcall_testbed::assert_contains;

use super::fixtures::{GpuLab, Job, Reporter};

#[test]
fn a_stopped_caller_and_agent_keep_their_card_and_block_nobodys_turn() {
    let site = GpuLab::new(Reporter::Ssh, 1, 2);
    let run = format!("run {} --gpus 1 --link-grace 10m", site.flags_for("n1"));
    let job = Job::start(&site, site.ana(), &run, "");
    let rank = job.first_rank();

    let check_that_only_the_other_card_is_free = || {
        let claims = site.claims_on(site.ben(), "n1");
        assert_eq!(claims.len(), 1, "{claims:?}");
        assert_eq!(claims[0]["user"], "ana");
        site.try_for_card(site.ana(), "n1").success();

        let other_job = Job::start(&site, site.ben(), &run, "");
        assert_ne!(other_job.first_rank().cards, rank.cards);
        site.assert_cards_are_taken("n1");
        other_job.finish();
    };
    job.signal_caller("STOP");
    check_that_only_the_other_card_is_free();
    job.signal_on_node("STOP", rank.agent_id);
    check_that_only_the_other_card_is_free();

    job.signal_on_node("CONT", rank.agent_id);
    job.signal_caller("CONT");
    job.finish();
}

#[test]
fn an_agent_that_hangs_in_the_middle_of_its_bid_costs_only_the_card_that_it_bid_for() {
    let site = GpuLab::new(Reporter::Ssh, 1, 2);
    // Its ticket is the last of all, so that any other bidder would wait for it to give way.
    let names = [
        "at=0&cores=1&gpu=GPU-0".to_owned(),
        format!("pending={}", u64::MAX),
        "undecided=1".to_owned(),
    ];
    let names = names.map(|fields| format!("rollcall/1/hung/{fields}"));
    let _hung_agent = site.publish(site.ana(), "n1", &names);

    let run = format!("run {} --gpus 1", site.flags_for("n1"));
    let job = Job::start(&site, site.ben(), &run, "");
    assert_eq!(job.first_rank().cards, "GPU-1");
    let refusal = site.try_for_card(site.ben(), "n1").failure(125);
    assert_contains(&refusal, "0 of 2 GPUs free");
    job.finish();
}
