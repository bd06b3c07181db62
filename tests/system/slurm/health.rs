//! Drains that the health check and the doctor make and lift.

use rollcall_testbed::{
    SlurmPlan, SlurmSite, TestHost, assert_contains, finish_with_input, wait_until,
};

use super::start_daemons_with;
use crate::common::{ROLLCALL, in_project};

/// A check that fails while /run/broken exists, and once if /run/glitch does.
const CHECK: &str = r#"
    [[plugin]]
    name = "scratch"
    kind = "check"
    every = "1s"
    command = ["/bin/sh", "-c", """
        if [ -e /run/broken ] || rm /run/glitch 2>/dev/null; then
            echo "it's \\"full\\""
            exit 2
        fi"""]"#;

/// Puts [`CHECK`] where `rollcall health` finds it. This machine may have no /etc/rollcall, so an
/// overlay lets the node alone make one.
fn install_check(node: &TestHost) {
    let script = "
        mkdir /run/etc-upper /run/etc-work
        cp -r /etc/hosts /etc/passwd /etc/nsswitch.conf /etc/slurm /run/etc-upper
        mount -t overlay none /etc -o lowerdir=/etc,upperdir=/run/etc-upper,workdir=/run/etc-work
        install -D -m 644 /dev/stdin /etc/rollcall/rollcalld.toml";
    finish_with_input(node.command("sh").args(["-ec", script]), CHECK).success();
}

/// Such as `drain rollcall: ...`, or `idle none`.
fn state_of(site: &SlurmSite, node: &str) -> String {
    let state = site
        .as_admin(&format!("sinfo -h -n {node} -o '%t %E'"))
        .success();
    // After a drain is lifted, Slurm marks the node as silent until it has asked it.
    state.trim().replacen('*', "", 1)
}

fn health_drains_and_resumes_only_its_own(is_newer: bool) {
    let plan = SlurmPlan {
        is_newer,
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    let [n1, n2] = [site.node(1), site.node(2)];
    install_check(n1);
    install_check(n2);
    let health = "rollcall health --slurm";
    let after = |node: &TestHost, change: &str| node.shell(&format!("{change}; {health}"));
    site.as_admin("scontrol update NodeName=n2 State=DRAIN Reason='new fan'")
        .success();

    assert_eq!(after(n1, "true").success(), "healthy\n");
    assert_contains(
        &after(n1, "touch /run/glitch").success(),
        "and not in others",
    );
    assert_eq!(state_of(&site, "n1"), "idle none");

    let broken = after(n1, "touch /run/broken");
    assert_contains(&broken.stdout, "drained n1 in Slurm");
    broken.failure(1);
    let drained = "drain rollcall: failed_check: check scratch failed: it's 'full'";
    assert_eq!(state_of(&site, "n1"), drained);
    after(n1, "rm /run/broken; touch /run/glitch").success();
    assert_eq!(state_of(&site, "n1"), drained);
    assert_eq!(
        after(n1, "true").success(),
        "healthy\nresumed n1 in Slurm\n"
    );
    // The newer Slurm keeps the old reason, which must not pass for a drain.
    assert!(state_of(&site, "n1").starts_with("idle "));
    assert_contains(&after(n1, "touch /run/broken").stdout, "drained n1");

    assert_contains(&after(n2, "touch /run/broken").stdout, "left as it is");
    assert_contains(&after(n2, "rm /run/broken").success(), "(new fan)");
    assert_eq!(state_of(&site, "n2"), "drain new fan");
}

#[test]
fn health_drains_and_resumes_only_its_own_under_debians_slurm() {
    health_drains_and_resumes_only_its_own(false);
}

#[test]
fn health_drains_and_resumes_only_its_own_under_a_newer_slurm() {
    health_drains_and_resumes_only_its_own(true);
}

#[test]
fn slurm_runs_the_packaged_script_as_its_epilog_and_its_health_check() {
    let script = in_project("packaging/client/slurm-health");
    let config = format!(
        "Epilog={0}\nHealthCheckProgram={0}\nHealthCheckInterval=10\n\
         HealthCheckNodeState=ANY",
        script.display()
    );
    let plan = SlurmPlan {
        config: &config,
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    install_check(site.node(1));

    site.as_admin("srun -w n1 touch /run/broken").success();
    wait_until("the drain", || {
        state_of(&site, "n1").starts_with("drain rollcall: failed_check")
    });
    site.node(1).shell("rm /run/broken").success();
    wait_until("the resumption", || state_of(&site, "n1") == "idle none");
}

#[test]
fn the_doctor_drains_and_resumes_only_its_own() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    start_daemons_with(&site, CHECK);
    let commands = || {
        let doctor = "HOME=/run rollcall doctor --slurm --format scontrol || true";
        site.as_admin(doctor).success()
    };
    let set_checks = |change: &str, unready: usize| {
        for number in 1..=3 {
            site.node(number).shell(change).success();
        }
        wait_until("the checks", || {
            let status = site
                .as_admin("rollcall status -w 'n[1-3]' --format csv")
                .success();
            status.matches(",unready,").count() == unready
        });
    };
    let others_drains = "
        scontrol update NodeName=n2 State=DRAIN Reason='new fan'
        scontrol update NodeName=n3 State=DRAIN Reason='rollcall: gpu_fault: by the health check'";
    site.as_admin(others_drains).success();

    set_checks("touch /run/broken", 3);
    let drain = commands();
    let expected =
        "scontrol update NodeName='n1' State=DRAIN Reason='rollcall: doctor: failed_check'\n";
    assert_eq!(drain, expected);
    site.as_admin(&drain).success();
    assert_eq!(commands(), "");

    // Without Slurm's commands the doctor knows of no drain, so each of its own asks first.
    let blind = "HOME=/run PATH=/usr/local/bin rollcall doctor -w 'n[1-3]' --format scontrol | sh";
    assert_contains(&site.as_admin(blind).stderr, "is not on the PATH");
    assert_eq!(state_of(&site, "n2"), "drain new fan");

    // On the node, the doctor knows it as `localhost`, and Slurm does not.
    set_checks("rm /run/broken", 0);
    assert_contains(
        &site.node(1).shell("rollcall health --slurm").success(),
        "left as it is",
    );
    let resume = "scontrol update NodeName='n1' State=UNDRAIN\n";
    let on_the_node = site
        .node(1)
        .shell("HOME=/run rollcall doctor -w localhost --format scontrol");
    assert_eq!(on_the_node.success(), resume);
    assert_eq!(commands(), resume);
    site.as_admin(resume).success();
    assert_eq!(state_of(&site, "n1"), "idle none");
}

#[test]
fn a_lost_card_and_less_than_slurm_expects_drain_a_node_until_it_is_accepted() {
    let nodes = "NodeName=DEFAULT CPUs=8 RealMemory=8000 Gres=gpu:4\n\
                 NodeName=n[1-2]\n\
                 NodeName=n3 RealMemory=32000";
    let plan = SlurmPlan {
        nodes: Some(nodes),
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    let health = |number| site.node(number).shell("rollcall health --slurm");

    assert_contains(
        &health(3).stdout,
        "(16384 MiB), where slurm.conf expects 32000 MiB",
    );
    assert_contains(&state_of(&site, "n3"), "drain rollcall: missing_memory");

    health(1).success();
    site.node(1).shell("rm /run/dev/gpu3").success();
    let lost = health(1).stdout;
    assert_contains(&lost, "hardware_changed: 3 GPUs, where it had 4");
    assert_contains(&lost, "missing_gpus: 3 GPUs, where slurm.conf expects 4");

    health(2).success();
    site.node(2).give_memory(12);
    health(2).failure(1);
    let drained = "drain rollcall: hardware_changed: 12 GiB of memory, where it had 16 GiB";
    assert_eq!(state_of(&site, "n2"), drained);
    let accepted = site.node(2).shell("rollcall health --accept-hardware");
    assert_eq!(
        accepted.success(),
        "accepted: 12 GiB of memory, where it had 16 GiB\n"
    );
    assert_contains(&health(2).success(), "resumed n2");
}

#[test]
fn a_dead_driver_drains_a_node_and_cards_of_an_unknown_vendor_do_not() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    let after = |number, change: &str| {
        let script = format!("{change}; rollcall health --slurm");
        site.node(number).shell(&script)
    };

    assert_contains(&after(1, "touch /run/dev/dead").stdout, "drained n1");
    let drained = "drain rollcall: missing_gpus: no GPU answers, where slurm.conf expects 4";
    assert_eq!(state_of(&site, "n1"), drained);
    assert_contains(&after(1, "rm /run/dev/dead").success(), "resumed n1");

    let unseen = after(2, "rm /usr/local/bin/nvidia-smi").success();
    assert_contains(&unseen, "no GPU is seen, where slurm.conf expects 4");
    assert_eq!(state_of(&site, "n2"), "idle none");

    start_daemons_with(&site, "");
    site.as_admin("scontrol update NodeName=n2 State=DRAIN Reason='rollcall: doctor: gpu_fault'")
        .success();
    let commands = site.as_admin("HOME=/run rollcall doctor -w n2 --format scontrol || true");
    assert_eq!(commands.success(), "");
}
