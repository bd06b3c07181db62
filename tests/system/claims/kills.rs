//! After kill -9 of any part of a job, its card stays claimed exactly as long as the job has a
//! process.

use rollcall_testbed::wait_until;

use super::fixtures::{GpuLab, Job, Reporter};

/// A part of a job that can be killed.
#[derive(Debug, Clone, Copy)]
enum Victim {
    Caller,
    Agent,
    /// The agent, and the shell that would stop the ranks in its place.
    AgentAndGuard,
    Rank,
}

/// Starts ana's job on the only card. Its grace is so long that Rollcall never kills a rank.
fn start_job<'a>(site: &'a GpuLab, habits: &str) -> Job<'a> {
    let run = format!("run {} --gpus 1 --grace 10m", site.flags_for("n1"));
    Job::start(site, site.ana(), &run, habits)
}

fn kill(site: &GpuLab, job: &Job<'_>, victim: Victim) {
    let rank = job.first_rank();
    match victim {
        Victim::Caller => job.signal_caller("KILL"),
        Victim::Agent => job.signal_on_node("KILL", rank.agent_id),
        Victim::Rank => job.signal_on_node("KILL", rank.process_id),
        Victim::AgentAndGuard => {
            // The agent is stopped first, so that neither learns of the other's end.
            job.signal_on_node("STOP", rank.agent_id);
            let find_guard = format!("pgrep -P {} -x sh", rank.agent_id);
            let guard_id = site.host("n1").shell(&find_guard).success();
            job.signal_on_node("KILL", guard_id.trim().parse().unwrap());
            job.signal_on_node("KILL", rank.agent_id);
        }
    }
}

/// Kills a part of a job that has a process which outlives that, until the test lets it end.
fn check_that_the_claim_lasts_as_long_as_the_job(site: &GpuLab, victim: Victim, habits: &str) {
    println!("killing the {victim:?} of a job that {habits}");
    let mut job = start_job(site, habits);
    kill(site, &job, victim);
    match victim {
        // Once the caller has gone, so has all that it does about the kill.
        Victim::Caller | Victim::Agent | Victim::AgentAndGuard => {
            assert_ne!(job.caller.finish().code, Some(0));
        }
        // The caller waits for the rank's child.
        Victim::Rank => {}
    }
    site.assert_cards_are_taken("n1");
    assert!(site.is_card_in_use("n1"));

    job.gate.open();
    site.assert_card_is_freed("n1");
    wait_until("every process to end", || site.lab.processes().is_empty());
}

#[test]
fn a_claim_lasts_as_long_as_a_rank_that_ignores_term() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    for victim in [Victim::Caller, Victim::Agent, Victim::AgentAndGuard] {
        check_that_the_claim_lasts_as_long_as_the_job(&site, victim, "ignores-signals");
    }
}

#[test]
fn a_claim_lasts_as_long_as_a_child_that_has_closed_its_descriptors() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let habits = "ignores-signals closes-sockets has-child";
    for victim in [Victim::Rank, Victim::Caller, Victim::Agent] {
        check_that_the_claim_lasts_as_long_as_the_job(&site, victim, habits);
    }
}

#[test]
fn after_kill_9_of_the_agent_a_child_in_another_session_that_has_set_its_title_is_stopped() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let job = start_job(&site, "closes-sockets has-child-with-title");
    kill(&site, &job, Victim::Agent);
    site.assert_card_is_freed("n1");
}

#[test]
fn a_kill_frees_the_card_of_a_job_that_ends_on_term_whoever_reports_the_node() {
    for reporter in [
        Reporter::Ssh,
        Reporter::Daemon,
        Reporter::DaemonWithoutClaims,
    ] {
        let site = GpuLab::new(reporter, 1, 1);
        // The caller comes last, since it leaves its record in ana's store.
        for victim in [Victim::Agent, Victim::Rank, Victim::Caller] {
            println!("killing the {victim:?}, with {reporter:?}");
            let job = start_job(&site, "has-child");
            site.assert_cards_are_taken("n1");
            kill(&site, &job, victim);
            site.assert_card_is_freed("n1");
        }
    }
}
