//! A sweep whose tasks really load this machine's cores.

use rollcall_testbed::{Lab, wait_until};

use crate::common::ROLLCALL;

#[test]
fn a_waiting_job_gets_the_cores_although_the_tasks_use_more_than_they_claim() {
    let lab = Lab::new(0, ROLLCALL);
    let task =
        "touch started; for cpu in $(seq $(nproc)); do timeout 1 yes >/dev/null & done; wait";
    let mut sweep = lab.start(&format!("yes | rollcall each -j1 sh -c '{task}'"));
    wait_until("the sweep", || lab.read("started").is_some());

    // It needs one core more than the sweep's claim leaves.
    let job = "
        cores=$(rollcall status --format json | grep -m1 usable_cores | tr -dc 0-9)
        rollcall run --cores $cores --wait 55s true";
    lab.ben().shell(job).success();
    sweep.assert_alive();
}
