//! Slurm's word beside the nodes' own, on the command line and in the service.

use rollcall_testbed::{Running, SlurmPlan, SlurmSite, assert_contains, wait_until};
use serde_json::Value;

use super::start_daemons;
use crate::common::{ROLLCALL, in_project, start_service};

/// Starts a job of ana's that sleeps, and returns its id.
fn start_job(site: &SlurmSite, flags: &str) -> String {
    let sbatch = format!("sbatch --parsable {flags} --wrap 'sleep 600'");
    let id = site.lab.shell(&sbatch).success().trim().to_owned();
    let state = format!("squeue -h -j {id} -o %T");
    wait_until("the job", || site.as_admin(&state).stdout == "RUNNING\n");
    id
}

/// Makes `sinfo` and `squeue` on the head log each call, and fail while /run/outage exists.
fn wrap_slurms_commands(site: &SlurmSite) {
    let wrapper = r#"#!/bin/sh
        echo "${0##*/}" >>/run/calls
        [ ! -e /run/outage ] && exec "/usr/bin/${0##*/}" "$@""#;
    site.lab.network.write("wrapper", wrapper);
    let install = "install wrapper /usr/local/bin/sinfo; install wrapper /usr/local/bin/squeue";
    site.as_admin(install).success();
}

/// A line for each finding: its node, its kind and its message.
fn findings_in(json: &str) -> Vec<String> {
    let reply: Value = serde_json::from_str(json).unwrap();
    let findings = reply["findings"].as_array().unwrap().iter();
    let lines = findings.map(|finding| {
        assert!(finding["since_unix_s"].is_u64(), "{finding}");
        format!(
            "{} {}: {}",
            finding["node"], finding["kind"], finding["message"]
        )
        .replace('"', "")
    });
    lines.collect()
}

fn slurms_state_shows_and_binds_a_map(is_newer: bool) {
    let nodes = "NodeName=n[1-3] CPUs=8 RealMemory=16000 Gres=gpu:4\n\
                 NodeName=asleep NodeAddr=192.0.2.99 CPUs=8 State=CLOUD";
    let plan = SlurmPlan {
        is_newer,
        nodes: Some(nodes),
        config: "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=9999\n\
                 PrivateData=cloud\nPartitionName=second Nodes=n[1-2]",
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    start_daemons(&site);
    let job = start_job(&site, "-w n1 -n 6 --gres=gpu:1 -J $'odd|name\\n9|root'");
    site.as_admin("scontrol update NodeName=n2 State=DRAIN Reason='new fan'")
        .success();
    let as_ben = |arguments: &str| {
        let script = format!("SINFO_PARTITION=second SQUEUE_USERS=ben rollcall {arguments}");
        site.lab.ben().shell(&script)
    };

    let expected = format!(
        "name,state,reason,slurm_state,slurm_reason,slurm_cpus,slurm_gpus,usable_cores,free_cores,\
         available_bytes,free_gpus,slurm_jobs\n\
         asleep,drained,Slurm has it powered down,idle~,,0,,,,,,\n\
         n1,up,,mixed,,6,1,8,8,17179869184,4,{job} (ana)\n\
         n2,drained,Slurm has it drained (root: new fan),drained,new fan,0,0,8,8,17179869184,4,\n\
         n3,up,,idle,,0,0,8,8,17179869184,4,\n"
    );
    assert_eq!(as_ben("status --slurm --format csv").success(), expected);
    assert_contains(
        &as_ben("doctor --slurm").success(),
        "4 nodes: nothing found",
    );
    assert_eq!(
        as_ben("map --slurm --all-cpus --format mpich").success(),
        "n1:2\nn3:8\n"
    );
    assert_eq!(
        as_ben("map --slurm -n 1..9 --gpus 1 --format mpich").success(),
        "n3:4\n"
    );

    // A drain keeps only new jobs off a node.
    let in_job = "salloc -Q -w n3 sh -c 'touch started; until [ -e drained ]; do sleep 0.1; done
        rollcall map --slurm'";
    let mut draining = site.lab.start(in_job);
    wait_until("the job", || site.lab.read("started").is_some());
    site.as_admin("scontrol update NodeName=n3 State=DRAIN Reason=soon")
        .success();
    site.lab.write("drained", "");
    assert_eq!(draining.finish().success(), "n3 slots=1\n");
}

#[test]
fn slurms_state_shows_and_binds_a_map_under_debians_slurm() {
    slurms_state_shows_and_binds_a_map(false);
}

#[test]
fn slurms_state_shows_and_binds_a_map_under_a_newer_slurm() {
    slurms_state_shows_and_binds_a_map(true);
}

#[test]
fn a_stray_process_and_an_idle_allocation_are_named_and_a_busy_job_is_not() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    start_daemons(&site);
    let stray = "exec nice -n -10 setpriv --reuid=ben sh -c 'while :; do :; done'";
    let _stray = Running::start(site.node(1).command("sh").args(["-c", stray]));
    site.set_busy_cpus(1, 1);
    let idle = start_job(&site, "-w n2 -n 4 --gres=gpu:2");
    // The honest job keeps its card at work, and needs one of its cores for that.
    start_job(&site, "-w n3 --exclusive --gres=gpu:4");
    site.node(3)
        .shell("cd /run/dev; touch busy0 busy1 busy2 busy3")
        .success();

    let doctor = |flags: &str| {
        let found = site.as_admin(&format!(
            "HOME=/run rollcall doctor --slurm --format json {flags}"
        ));
        findings_in(&found.stdout)
    };
    let findings = doctor("");
    assert_eq!(findings.len(), 1, "{findings:?}");
    assert_contains(
        &findings[0],
        "n1 stray_load: Slurm has it idle, but it has 1.0 busy cores: sh, process ",
    );
    assert_contains(&findings[0], " of ben");

    site.set_busy_cpus(1, 0);
    let findings = doctor("--idle-after 1s");
    assert_eq!(findings.len(), 1, "{findings:?}");
    assert_contains(
        &findings[0],
        &format!("n2 idle_allocation: job {idle} (ana) has run for "),
    );
    assert_contains(
        &findings[0],
        "uses 0.0 of its 4 cores and has no process on 2 of its 2 GPUs",
    );
}

#[test]
fn a_job_is_not_blamed_for_a_private_neighbour_or_for_being_suspended() {
    let plan = SlurmPlan {
        config: "PrivateData=jobs",
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    start_daemons(&site);
    let bens_job = "sbatch -Q -w n1 -n 7 --gres=gpu:3 --wrap 'sleep 600'";
    site.lab.ben().shell(bens_job).success();
    let honest = start_job(&site, "-w n1 -n 1 --gres=gpu:1");
    site.node(1).shell("touch /run/dev/busy3").success();
    let suspended = start_job(&site, "-w n2 -n 8 --gres=gpu:1");
    site.node(2).shell("touch /run/dev/busy0").success();
    site.as_admin(&format!("sleep 1; scontrol suspend {suspended}"))
        .success();

    let doctor = site.lab.shell("rollcall doctor --slurm --idle-after 1s");
    assert_contains(&doctor.success(), "3 nodes: nothing found");
    let status = site.lab.shell("rollcall status --slurm").success();
    assert_contains(&status, &format!("{honest} (ana), not all are listed"));
    assert_contains(&status, &format!("{suspended} (ana) suspended"));
    site.lab
        .shell("rollcall map --slurm -w n2 --gpus 1")
        .failure(3);
}

#[test]
fn the_service_follows_slurm_through_an_outage_and_its_findings_reach_prometheus() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    let network = &site.lab.network;
    start_daemons(&site);
    wrap_slurms_commands(&site);
    site.as_admin("touch /run/outage").success();
    let get = |path: &str| {
        site.as_admin(&format!("curl -s 127.0.0.1:7888{path}"))
            .success()
    };
    let wait_for_metric = |line: &str| wait_until(line, || get("/metrics").contains(line));

    let without_slurm = site.as_admin("rollcall status --slurm -w 'n[1-3]'");
    assert_contains(&without_slurm.stderr, "Slurm does not answer: s");
    assert_contains(&without_slurm.success(), "3 nodes: 3 up");
    assert_contains(
        &site.as_admin("rollcall status --slurm").failure(1),
        "-w names some",
    );

    let listen = "--listen 0.0.0.0:7888 --allow 192.0.2.0/24,127.0.0.1";
    start_service(network, &format!("--slurm --slurm-interval 1s {listen}"));
    wait_for_metric("rollcall_service_slurm_ok 0");
    site.as_admin("rm /run/outage; scontrol update NodeName=n2 State=DRAIN Reason=fan")
        .success();
    wait_for_metric(r#"rollcall_cluster_node_state{node="n2",state="drained"} 1"#);

    let events = Running::start(
        network
            .head
            .command("curl")
            .args(["-sN", "127.0.0.1:7888/v1/events"]),
    );
    wait_until("the first event", || events.stdout().contains("event: all"));
    site.set_busy_cpus(1, 2);
    wait_until("the finding's event", || {
        events.stdout().contains(r#""kind":"stray_load""#)
    });
    wait_for_metric(
        r#"rollcall_cluster_node_finding{node="n1",kind="stray_load",suspect="false"} 1"#,
    );
    let stray = ["n1 stray_load: Slurm has it idle, but it has 2.0 busy cores"];
    wait_until("the finding", || {
        findings_in(&get("/v1/findings")).len() == 1
    });
    let from_service = "HOME=/run rollcall doctor --from http://127.0.0.1:7888 --format json";
    wait_until("the doctor", || {
        findings_in(&site.as_admin(from_service).stdout) == stray
    });

    // A stranger learns of a job, and not whose it is.
    start_job(&site, "-w n3 -J secret");
    wait_until("the job", || get("/v1/nodes/n3").contains("secret"));
    let from_afar = site
        .node(1)
        .shell("curl -s 192.0.2.10:7888/v1/nodes/n3")
        .success();
    assert!(
        from_afar.contains("run_s")
            && !from_afar.contains("secret")
            && !from_afar.contains("\"ana\"")
    );

    site.as_admin("touch /run/outage").success();
    wait_for_metric("rollcall_service_slurm_ok 0");
    let map = "rollcall map --from http://127.0.0.1:7888 -w n2";
    assert_contains(
        &site.as_admin(map).failure(3),
        "Slurm has it drained (root: fan)",
    );

    // Every series that an alert rule reads is one that the service has.
    let metrics = get("/metrics");
    let rules = std::fs::read_to_string(in_project("packaging/monitoring/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("rollcall_")) {
        assert_contains(&metrics, &format!("\n{name}"));
    }
    let promtool = format!(
        "curl -s 127.0.0.1:7888/metrics | promtool check metrics
         promtool test rules '{}'",
        in_project("packaging/monitoring/alerts-test.yml").display()
    );
    site.as_admin(&promtool).success();
}

#[test]
fn slurm_is_asked_twice_for_the_whole_cluster_and_never_for_a_request() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    start_daemons(&site);
    wrap_slurms_commands(&site);
    let calls = || site.as_admin("sort /run/calls; rm /run/calls").success();

    site.as_admin("rollcall status --slurm --timeout 60s")
        .success();
    assert_eq!(calls(), "sinfo\nsqueue\n");
    start_service(&site.lab.network, "--slurm --slurm-interval 1h");
    let requests =
        "for path in v1/nodes v1/findings metrics; do curl -fs 127.0.0.1:7888/$path; done";
    assert_contains(&site.as_admin(requests).success(), "slurm_state");
    assert_eq!(calls(), "sinfo\nsqueue\n");
}
