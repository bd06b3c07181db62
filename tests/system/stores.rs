//! A store that two ordinary users share.

use rollcall_testbed::{Account, Finished, Lab, assert_contains, text_between};

use crate::common::ROLLCALL;

/// A map onto the caller's own machine, which fits however busy that is.
const MAP: &str = "rollcall map --oversubscribe";

fn lab_with_store() -> Lab {
    let lab = Lab::new(0, ROLLCALL);
    let make_store = "install -d -m 1777 work/store";
    lab.network.head.shell(make_store).success();
    lab
}

/// Runs a script of a user whose `ROLLCALL_CLAIMS_DIR` is the shared store.
fn shell(user: Account<'_>, script: &str) -> Finished {
    user.shell(&format!("export ROLLCALL_CLAIMS_DIR=$PWD/store; {script}"))
}

fn claim(user: Account<'_>) -> String {
    let map = shell(user, &format!("umask 077; {MAP} --claim 1h"));
    let id = text_between(&map.stderr, "--release ", "`");
    id.unwrap_or_else(|| panic!("{map:#?}")).to_owned()
}

#[test]
fn a_claim_that_is_closed_to_another_user_stops_that_users_maps() {
    let lab = lab_with_store();
    let id = claim(lab.ana());
    claim(lab.ben());
    shell(lab.ana(), &format!("chmod 600 store/claim-{id}.json")).success();

    let cause = format!("/store/claim-{id}.json: Permission denied");
    assert_contains(&shell(lab.ben(), MAP).failure(1), &cause);
    let listing = shell(lab.ben(), "rollcall claims");
    assert_contains(&listing.stderr, &cause);
    assert_contains(&listing.stdout, "1 claim and");

    let release = format!("rollcall claims --release {id}");
    let refusal = shell(lab.ben(), &release).failure(1);
    assert_contains(&refusal, "it belongs to the user ana");
    shell(lab.ana(), &release).success();
    claim(lab.ben());
}

#[test]
fn a_users_own_store_that_is_closed_does_not_pass_for_empty() {
    let lab = Lab::new(0, ROLLCALL);
    lab.shell(&format!("{MAP} --claim 1h")).success();
    lab.shell("chmod 0 ~/.local/state/rollcall/claims")
        .success();
    assert_contains(&lab.shell(MAP).failure(1), "claims: Permission denied");
}

#[test]
fn the_expired_claims_of_another_user_cost_no_look_up_of_that_user() {
    let lab = lab_with_store();
    let count_look_ups = || {
        let trace = format!("strace -f -o trace -e trace=open,openat {MAP} --claim 1h");
        shell(lab.ben(), &trace).success();
        lab.read("trace").unwrap().matches("/etc/passwd").count()
    };
    let id = claim(lab.ana());
    let without_expired_claims = count_look_ups();

    let expire = format!(
        "for n in $(seq 100); do cp store/claim-{id}.json store/claim-old$n.json; done
         touch -d yesterday store/claim-old*"
    );
    shell(lab.ana(), &expire).success();
    assert_eq!(count_look_ups(), without_expired_claims);
}

#[test]
fn no_user_can_confirm_the_claim_of_another() {
    let lab = lab_with_store();
    let id = claim(lab.ana());
    let name = &lab.network.head.name;
    let confirm = format!(
        r#"echo '{{"version": 1, "on_nodes": ["{name}"]}}' >store/confirmed-{id}.json
           rollcall claims --format json
           rm store/confirmed-{id}.json"#
    );
    let is_confirmed_by = |user| shell(user, &confirm).success().contains("on_node_for_s");
    assert!(!is_confirmed_by(lab.ben()));
    assert!(is_confirmed_by(lab.ana()));
}

#[test]
fn a_shared_store_leaves_each_user_their_own_speeds() {
    let lab = lab_with_store();
    for user in [lab.ana(), lab.ben()] {
        shell(user, "rollcall bench flops --force --runs 2").success();
        shell(user, "ls ~/.local/state/rollcall/*.json").success();
    }
    assert_eq!(lab.shell("ls -A store").success(), "");
}
