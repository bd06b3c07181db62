//! `--detach`, `jobs`, `logs` and `stop`.

use rollcall_testbed::{assert_contains, wait_until};

use super::fixtures::{Desk, SPOOL, job_in};
use crate::common::{ROLLCALL, sorted_lines};

#[test]
fn a_job_on_one_node_outlives_its_callers_machine_and_is_found_from_another() {
    let desk = Desk::new(3);
    let lab = &desk.site.lab;
    let [laptop, other] = ["n2", "n3"].map(|name| {
        lab.furnish_homes(desk.host(name), ROLLCALL);
        lab.ana().on(desk.host(name))
    });
    let run = format!(
        "echo data >input
         rollcall run -w ssh://n1 --sync --fetch out --detach --name train --gpus 2 --link-grace 1s -- \
             sh -c 'echo $CUDA_VISIBLE_DEVICES; {}; cp input out; echo done >&2; exit 7'",
        desk.gate()
    );
    let started = laptop.shell(&desk.in_project(&run));
    assert_contains(&started.stderr, "has started on n1, which keeps it");
    let id = started.success().trim().to_owned();
    desk.host("n2").cut_link();
    desk.host("n2")
        .shell("pkill -KILL -u ana || true")
        .success();

    let at_other =
        |script: &str| other.shell(&desk.in_project(&format!("ROLLCALL_HOSTS=ssh://n1 {script}")));
    let job = job_in(&at_other("rollcall jobs --format json").success(), "train").unwrap();
    assert_eq!(
        [&job["id"], &job["user"], &job["state"]],
        [&*id, "ana", "running"]
    );
    assert_eq!(job["nodes"], serde_json::json!(["n1"]));
    assert_eq!(at_other("rollcall logs train").success(), "GPU-0,GPU-1\n");
    // Ben asks for longer than the link's grace, after which a job with a caller would be gone.
    let rival = lab
        .ben()
        .shell("rollcall run -w ssh://n1 --gpus 1 --wait 4s true");
    assert_contains(&rival.failure(125), "held by ana");

    let mut following = other.start(&format!("rollcall logs -w ssh://n1 --follow {id}"));
    wait_until("the first line", || !following.stdout().is_empty());
    desk.open_gate();
    let followed = following.finish();
    assert_contains(&followed.stderr, "has ended with exit code 7");
    assert!(followed.success().starts_with("GPU-0,GPU-1\ndone\n"));
    assert_eq!(
        at_other("rollcall fetch train && cat out").success(),
        "data\n"
    );
    lab.ben()
        .shell("rollcall run -w ssh://n1 --gpus 2 true")
        .success();
}

#[test]
fn the_node_keeps_the_time_limit_and_only_the_owner_reads_or_stops_a_job() {
    let desk = Desk::new(1);
    let run = "rollcall run --detach --chdir /";
    desk.shell(&format!("{run} --name timed --time-limit 1s sleep 600"))
        .success();
    desk.shell(&format!(
        "{run} --name long sh -c 'echo secret; exec sleep 600'"
    ))
    .success();
    assert_eq!(desk.await_job("timed", "ended")["exit_code"], 124);

    let ben = desk.site.lab.ben();
    for command in ["logs", "stop"] {
        let refusal = ben
            .shell(&format!("rollcall {command} -w ssh://n1 long"))
            .failure(1);
        assert_contains(&refusal, "no job of yours");
    }
    let listing = ben.on(desk.host("n1")).shell(&format!("ls {SPOOL}"));
    assert_contains(&listing.failure(2), "Permission denied");

    assert_contains(
        &desk.shell("rollcall forget long").failure(1),
        "is not over",
    );
    assert_contains(
        &desk.shell("rollcall stop long").stderr,
        "has ended with exit code 143",
    );
    wait_until("all processes to end", || {
        desk.site.lab.processes().is_empty()
    });
}

#[test]
fn a_job_that_cannot_start_says_so_at_once_and_leaves_no_record() {
    let desk = Desk::new(2);
    for (flags, code, cause) in [
        (
            "--chdir / nothing",
            127,
            ": never started: nothing: no such program",
        ),
        (
            "--chdir / -n 2 --per-node 1 nothing",
            127,
            "no such program",
        ),
        ("--gpus 3 true", 125, "can never"),
        ("--pty true", 125, "cannot be used with"),
    ] {
        let refused = desk.shell(&format!("rollcall run --detach {flags}"));
        assert_eq!(refused.stdout, "");
        assert_contains(&refused.failure(code), cause);
    }
    assert_eq!(desk.shell("rollcall jobs").success(), "no detached job\n");
}

#[test]
fn a_job_that_waits_is_kept_here_until_its_node_takes_it_over() {
    let desk = Desk::new(1);
    let run = "rollcall run --detach --chdir / --gpus 2 --wait 5m --name";
    desk.shell(&format!("{run} first sh -c '{}'", desk.gate()))
        .success();
    for name in ["second", "unwanted"] {
        let waiting = desk.shell(&format!("{run} {name} hostname"));
        assert_contains(
            &waiting.stderr,
            "waits; this machine, head, keeps it and must stay up",
        );
        desk.await_job(name, "waiting");
    }
    desk.shell("rollcall stop unwanted").success();

    let mut following = desk.start("exec rollcall logs --follow second");
    desk.open_gate();
    assert!(following.finish().success().ends_with("n1\n"));
    assert_eq!(desk.await_job("second", "ended")["kept_by"], "n1");
}

#[test]
fn a_job_of_several_nodes_and_a_sweep_are_kept_by_a_process_that_outlives_the_terminal() {
    let desk = Desk::new(2);
    let flags = format!(
        "--detach --sync --fetch out -- sh -c '{}; hostname | tee out'",
        desk.gate()
    );
    let script = format!(
        "rollcall run --name ranks -n 2 --per-node 1 {flags}
         seq 3 | rollcall each --name sweep {flags}
         kill -HUP 0"
    );
    desk.site.lab.write("terminal.sh", script);
    let news = desk.shell("setsid -w bash $work/terminal.sh").stderr;
    assert_contains(
        &news,
        "has started on n[1-2]; this machine, head, keeps it and must stay up",
    );
    desk.await_job("ranks", "running");
    desk.await_job("sweep", "running");

    desk.open_gate();
    for name in ["ranks", "sweep"] {
        assert_eq!(desk.await_job(name, "ended")["exit_code"], 0);
        desk.shell(&format!("rollcall fetch {name}")).success();
    }
    assert_eq!(
        sorted_lines(&desk.shell("rollcall logs ranks").success())[..2],
        ["n1", "n2"]
    );
    assert_contains(
        &desk.shell("rollcall logs sweep").success(),
        "3 tasks succeeded",
    );
    let folders = desk
        .shell("ls -d rollcall-results/*/*/out | cut -d/ -f3")
        .success();
    assert_eq!(
        sorted_lines(&folders),
        ["n1", "n2", "task-1", "task-2", "task-3"]
    );
}

#[test]
fn after_a_reboot_or_a_kill_of_its_keeper_a_job_is_lost() {
    let desk = Desk::new(1);
    let node = desk.host("n1");
    desk.shell("rollcall run --detach --chdir / --name job sleep 600")
        .success();

    // The keeper's process id is still taken then, as it may be by any process after a reboot.
    let boot_id = "/proc/sys/kernel/random/boot_id";
    let reboot =
        format!("cat /proc/sys/kernel/random/uuid >/run/boot; mount --bind /run/boot {boot_id}");
    node.shell(&reboot).success();
    desk.await_job("job", "lost");
    assert_contains(&desk.shell("rollcall stop job").stderr, "is lost");
    node.shell(&format!("umount {boot_id}")).success();
    desk.await_job("job", "running");

    node.shell("pkill -KILL -u ana -f 'agent [k]eeper'")
        .success();
    assert!(desk.await_job("job", "lost")["exit_code"].is_null());
    wait_until("all processes to end", || {
        desk.site.lab.processes().is_empty()
    });
}

#[test]
fn a_full_disk_costs_a_part_of_the_log_and_neither_the_job_nor_its_exit_code() {
    let desk = Desk::new(1);
    desk.limit_spool(desk.host("n1"), "256k");
    let job = format!("{}; yes | head -c 5M && exit 9", desk.gate());
    desk.shell(&format!(
        "rollcall run --detach --chdir / --name loud sh -c '{job}'"
    ))
    .success();
    desk.open_gate();

    assert_eq!(desk.await_job("loud", "ended")["exit_code"], 9);
    let log = desk.shell("rollcall logs loud");
    assert_contains(
        &log.stderr,
        "MiB of its output could not be written to its log",
    );
    assert!(log.success().starts_with("y\ny\n"));
}

#[test]
fn with_shared_homes_only_the_keepers_machine_tells_whether_a_job_runs() {
    let desk = Desk::new(2);
    let share = format!(
        "export XDG_STATE_HOME={}/state",
        desk.site.lab.work.display()
    );
    for name in ["n1", "n2"] {
        desk.host(name)
            .shell(&format!("echo '{share}' >/run/ana/.bashrc"))
            .success();
    }
    let shell = |script: &str| desk.shell(&format!("{share}; {script}"));
    shell("rollcall run -w ssh://n2 --detach --sync --name job sh -c 'touch out; exec sleep 600'")
        .success();

    let listing = shell("rollcall jobs --format json").success();
    assert_eq!(listing.matches("\"state\"").count(), 1);
    assert_eq!(job_in(&listing, "job").unwrap()["state"], "running");

    let without_keeper = shell("rollcall jobs --format json -x n2");
    assert_contains(
        &without_keeper.stderr,
        "jobs on n2 may be missing: it keeps job",
    );
    assert_eq!(job_in(&without_keeper.success(), "job"), None);
    assert_contains(
        &shell("rollcall stop -x n2 job").failure(1),
        "is kept by n2",
    );
    assert_eq!(
        shell("rollcall stop job && rollcall fetch job && ls").success(),
        "out\n"
    );
}

#[test]
fn a_name_is_not_taken_for_an_older_job_while_a_node_does_not_answer() {
    let desk = Desk::new(2);
    let run = "rollcall run --detach --name night --chdir /run/ana --fetch log";
    desk.shell(&format!("{run} -w ssh://n1 touch log"))
        .success();
    desk.await_job("night", "ended");
    desk.shell(&format!("{run} -w ssh://n2 sleep 600"))
        .success();
    assert_contains(
        &desk.shell("rollcall fetch --overwrite night").failure(1),
        "wait for its end",
    );

    desk.host("n2").cut_link();
    let doubt = "may have a newer job of this name";
    for command in ["stop", "forget"] {
        assert_contains(
            &desk
                .shell(&format!("rollcall {command} --timeout 5s night"))
                .failure(1),
            doubt,
        );
    }
    assert_contains(
        &desk.shell("rollcall fetch --timeout 5s night").stderr,
        doubt,
    );
}

#[test]
fn a_keeper_holds_no_pipe_or_lock_of_the_shell_that_has_started_it() {
    let desk = Desk::new(2);
    let script =
        "flock lock sh -c 'id=$(rollcall run --detach --chdir / -n 2 --per-node 1 sleep 600 3>&1)'
        flock lock true";
    desk.shell(script).success();
}
