//! The claims of `alloc`, whose command runs on the caller's machine.

use std::time::{Duration, Instant};

use rollcall_testbed::{assert_contains, wait_until};

use super::fixtures::{Gate, GpuLab, Job, Reporter};
use crate::common::{ROLLCALL, prepend_ssh_config};

#[test]
fn alloc_claims_on_the_nodes_that_let_it_in_and_in_the_store_alone_for_the_others() {
    let site = GpuLab::new(Reporter::Daemon, 2, 1);
    // Nothing listens on this port.
    prepend_ssh_config(&site.lab, "Host n2\nPort 23\nHost *\n");

    let alloc = format!("alloc {} -n 2 --gpus 1", site.flags_for("n[1-2]"));
    let job = Job::start(&site, site.ana(), &alloc, "");
    site.assert_cards_are_taken("n1");
    let refusal = site.try_for_card(site.ana(), "n2").failure(125);
    assert_contains(&refusal, "0 of 1 GPU free");
    assert!(site.claims_on(site.ben(), "n2").is_empty());

    let messages = job.caller.stderr();
    let mut about_n2 = messages.lines().filter(|line| line.contains("n2"));
    assert!(about_n2.any(|line| line.contains("store")), "{messages}");
    job.finish();
    site.try_for_card(site.ben(), "n1").success();
}

#[test]
fn after_kill_9_of_alloc_its_command_is_stopped_and_its_card_and_folder_are_freed() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let alloc = format!("alloc {} --gpus 1", site.flags_for("n1"));
    let job = Job::start(&site, site.ana(), &alloc, "has-child");
    site.assert_cards_are_taken("n1");

    let command_id = job.first_rank().process_id;
    let print_hostfile = format!(r"grep -zoP '^ROLLCALL_HOSTFILE=\K.*' /proc/{command_id}/environ");
    let hostfile = site.ana().shell(&print_hostfile).success();
    let (folder, _) = hostfile.rsplit_once('/').unwrap();
    let folder_exists = || site.ana().shell(&format!("test -d '{folder}'")).code == Some(0);
    assert!(folder_exists());

    job.signal_caller("KILL");
    site.assert_card_is_freed("n1");
    wait_until("the folder to go", || !folder_exists());
    wait_until("every process to end", || site.lab.processes().is_empty());
}

#[test]
fn after_kill_9_of_alloc_a_command_that_ignores_term_keeps_its_card() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let alloc = format!("alloc {} --gpus 1 --grace 10m", site.flags_for("n1"));
    let mut job = Job::start(&site, site.ana(), &alloc, "ignores-signals");

    job.signal_caller("KILL");
    job.caller.finish();
    site.assert_cards_are_taken("n1");
    assert!(site.is_card_in_use("n1"));

    job.gate.open();
    site.assert_card_is_freed("n1");
}

/// With a policy, an agent watches the job on each node. Without one, the agents only hold claims.
const POLICIES: [&str; 2] = ["", "--on-node-failure abort"];

#[test]
fn a_stop_keeps_the_card_until_the_command_has_ended() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    for policy in POLICIES {
        let flags = site.flags_for("n1");
        let alloc = format!("alloc {flags} --gpus 1 --grace 10m {policy}");
        let mut job = Job::start(&site, site.ana(), &alloc, "ignores-signals");

        job.signal_caller("TERM");
        site.assert_cards_are_taken("n1");
        job.gate.open();
        job.caller.finish();
        site.assert_card_is_freed("n1");
    }
}

#[test]
fn a_suspended_alloc_keeps_its_card_past_the_link_grace() {
    const LINK_GRACE: Duration = Duration::from_secs(4);
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    for policy in POLICIES {
        let flags = site.flags_for("n1");
        let grace_s = LINK_GRACE.as_secs();
        let alloc = format!("alloc {flags} --gpus 1 --link-grace {grace_s}s {policy}");
        let job = Job::start(&site, site.ana(), &alloc, "");

        job.signal_caller("TSTP");
        let suspended_at = Instant::now();
        while suspended_at.elapsed() < 2 * LINK_GRACE {
            site.assert_cards_are_taken("n1");
        }
        job.signal_caller("CONT");
        site.assert_cards_are_taken("n1");
        job.finish();
    }
}

#[test]
fn after_kill_9_of_alloc_a_command_that_has_set_its_title_keeps_its_card_and_is_stopped() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    site.lab.furnish_homes(site.host("n1"), ROLLCALL);
    let ana = site.ana().on(site.host("n1"));
    for policy in POLICIES {
        let alloc = format!("alloc --timeout 60s --gpus 1 --grace 10m {policy}");
        let job = Job::start(&site, ana, &alloc, "sets-title ignores-signals");
        job.wait_for_title();
        job.signal_caller("KILL");
        site.assert_cards_are_taken("n1");
        job.gate.open();
        site.assert_card_is_freed("n1");

        let job = Job::start(&site, ana, &alloc, "sets-title");
        job.wait_for_title();
        job.signal_caller("KILL");
        site.assert_card_is_freed("n1");
    }
}

#[test]
fn a_process_that_the_command_leaves_on_the_node_keeps_the_card_and_is_named() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    site.lab.furnish_homes(site.host("n1"), ROLLCALL);
    let ana = site.ana().on(site.host("n1"));
    for policy in POLICIES {
        let gate = Gate::closed(&site.lab);
        let alloc = ana.shell(&format!(
            "rollcall alloc --timeout 60s --gpus 1 {policy} -- bash rank.sh {} leaves-child",
            gate.name
        ));
        assert_contains(&alloc.stderr, "keeps the claim on this machine");
        alloc.success();

        site.assert_cards_are_taken("n1");
        gate.open();
        site.assert_card_is_freed("n1");
    }
}
