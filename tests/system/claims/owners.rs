//! No user can end, change or forge another's claim.

use rollcall_testbed::assert_contains;
use serde_json::Value;

use super::fixtures::{GpuLab, Job, Reporter};

/// Starts ana's job on one card of n1.
fn start_anas_job(site: &GpuLab) -> Job<'_> {
    let run = format!("run {} --gpus 1 --mem 1G", site.flags_for("n1"));
    Job::start(site, site.ana(), &run, "")
}

/// The claim that n1 reports for `user`, without its age.
#[track_caller]
fn claim_of(site: &GpuLab, user: &str) -> Value {
    let mut claims = site.claims_on(site.ben(), "n1");
    claims.retain(|claim| claim["user"] == user);
    assert_eq!(claims.len(), 1, "{claims:?}");
    claims[0]["age_s"].take();
    claims.remove(0)
}

#[test]
fn a_release_ends_no_running_jobs_claim_and_says_so() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let job = start_anas_job(&site);
    let claim = claim_of(&site, "ana");
    let id = claim["id"].as_str().unwrap();
    let release = format!("rollcall claims {} --release", site.flags_for("n1"));

    let by_ben = site.ben().shell(&format!("{release} {id}"));
    assert_ne!(by_ben.code, Some(0), "{by_ben:?}");
    assert_contains(&by_ben.stderr, "ana");
    site.ben().shell(&format!("{release} mine")).success();
    let by_ana = site.ana().shell(&format!("{release} {id}"));
    assert_contains(&by_ana.stderr, "job");

    assert_eq!(claim_of(&site, "ana"), claim);
    site.assert_cards_are_taken("n1");
    job.finish();
}

#[test]
fn sockets_that_ben_names_with_anas_id_are_his_and_leave_her_claim_whole() {
    let site = GpuLab::new(Reporter::Ssh, 1, 1);
    let job = start_anas_job(&site);
    let claim = claim_of(&site, "ana");
    let id = claim["id"].as_str().unwrap();

    // As parts of her claim, these would empty it, make it pending, and take it out of the report.
    let mut holders = Vec::new();
    for fields in ["cores=0&bytes=0&name=other", "pending=1", "undecided=1"] {
        let name = format!("rollcall/1/{id}/{fields}");
        holders.push(site.publish(site.ben(), "n1", &[name]));
        assert_eq!(claim_of(&site, "ana"), claim, "{fields}");
        if holders.len() == 1 {
            assert_eq!(claim_of(&site, "ben")["name"], "other");
        }
    }
    site.assert_cards_are_taken("n1");

    for holder in &mut holders {
        holder.send("\n");
        holder.finish().success();
    }
    assert_eq!(claim_of(&site, "ana"), claim);
    job.finish();
}
