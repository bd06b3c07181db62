//! `rollcall run` through a real sshd.

use rollcall_testbed::{Lab, Running, assert_contains, wait_until};

use crate::common::{ROLLCALL, RUN, prepend_ssh_config, rank_outcomes, start_cluster_daemons};

const CTRL_C: &str = "\x03";

#[test]
fn the_directory_the_environment_and_input_carry_over_and_ranks_can_meet() {
    let lab = Lab::new(3, ROLLCALL);
    // The `python` of this virtual environment runs its argument as a shell script.
    let setup = r#"
        mkdir -p real venv/bin
        ln -s real link
        echo 'sh -c "$1"' >venv/bin/python
        chmod +x venv/bin/python
        export VIRTUAL_ENV=$PWD/venv PATH=$PWD/venv/bin:$PATH
        export LD_LIBRARY_PATH=/l NCCL_A=1 SECRET=2
        umask 027
        cd link"#;
    let job = "
        echo $RANK $(hostname) $ROLLCALL_NODES ${PWD##*/} ${VIRTUAL_ENV##*/} \
            $LD_LIBRARY_PATH $NCCL_A$SECRET $(umask) $(cat)
        if [ $RANK = 0 ]; then
            nc -l $MASTER_PORT
        else
            until echo met | nc -N $MASTER_ADDR $MASTER_PORT; do sleep 0.1; done
        fi";
    let script = format!(
        "{setup}
         echo input |
             {RUN} -w 'ssh://n[1-3]' -x n2 -n 2 --per-node 1 -e 'NCCL_*' python '{job}' |
             sort"
    );
    assert_eq!(
        lab.shell(&script).success(),
        "0 n1 n[1,3] link venv /l 1 0027 input\n\
         1 n3 n[1,3] link venv /l 1 0027\n\
         met\n"
    );

    let excluded = &lab.network.hosts[1];
    excluded.shell("test ! -e /run/ana/.cache").success();
}

#[test]
fn a_student_gets_a_free_gpu_with_enough_memory() {
    let lab = Lab::new(2, ROLLCALL);
    lab.network.hosts[0].give_gpus(&[1, 1]);
    lab.network.hosts[1].give_gpus(&[1, 0, 0]);
    let run = format!("{RUN} -w 'ssh://n[1-2]' --gpus 1 --gpu-mem 20G -n 2");
    let job = "sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'";

    let own_gpus = lab.shell(&format!("{run} -- {job} | sort"));
    assert_eq!(own_gpus.success(), "n2 GPU-1\nn2 GPU-2\n");
    let node_gpus = lab.shell(&format!("{run} --node-gpus -- {job} | sort"));
    assert_eq!(node_gpus.success(), "n2 GPU-1,GPU-2\n".repeat(2));
}

/// Runs a job that fails on both hosts. Asserts the exit code, each rank's outcome, and that the
/// user is told in one line.
#[track_caller]
fn assert_job_fails(lab: &Lab, job: &str, code: i32, outcome: &str) {
    let run = format!("{RUN} -w 'ssh://n[1-2]' -n 2 --per-node 1 --keep-going --retries 1 {job}");
    let messages = lab.shell(&run).failure(code);
    let expected = [format!("n1 {outcome}"), format!("n2 {outcome}")];
    assert_eq!(rank_outcomes(lab), expected, "{job}");

    let errors = messages
        .lines()
        .filter(|line| !line.contains("copying") && !line.contains("speeds are unmeasured"));
    assert_eq!(errors.count(), 1, "{messages}");
}

#[test]
fn an_exit_code_is_never_taken_for_one_of_sshs_or_the_shells() {
    let lab = Lab::new(2, ROLLCALL);
    assert_job_fails(&lab, "sh -c 'exit 127'", 127, "exited 127");
    assert_job_fails(&lab, "sh -c 'exit 255'", 255, "exited 255");
    assert_job_fails(&lab, "sh -c 'kill -9 $$'", 137, "signalled 137");
    assert_job_fails(&lab, "mistyped", 127, "not_launched no_program");
    assert_job_fails(&lab, "/etc/passwd", 126, "not_launched no_permission");

    let in_closed_directory = "--chdir /root true";
    assert_job_fails(&lab, in_closed_directory, 126, "not_launched no_permission");
    let in_head_directory = "--chdir /run/ana/bin true";
    assert_job_fails(&lab, in_head_directory, 126, "not_launched no_directory");
}

#[test]
fn a_node_that_cannot_start_its_rank_holds_all_back_and_is_left_out_of_the_retry() {
    let lab = Lab::new(5, ROLLCALL);
    start_cluster_daemons(&lab.network);
    // All five daemons say that their nodes are up, but only n1 and n5 can run `touch`.
    let hosts = &lab.network.hosts;
    hosts[1].shell("pkill sshd").success();
    lab.set_shell(2, "/usr/sbin/nologin");
    hosts[3]
        .shell("mount --bind /dev/null /usr/bin/touch")
        .success();

    check_that_no_rank_starts_unless_all_can(&lab);
    check_that_a_refused_login_is_a_lost_node(&lab);
    check_that_the_retry_uses_the_sound_nodes(&lab);
}

fn check_that_no_rank_starts_unless_all_can(lab: &Lab) {
    let ended = lab.shell(&format!("{RUN} -w 'n[1-4]' -n 4 --per-node 1 touch ran"));
    assert!(matches!(ended.code, Some(125 | 127)), "{ended:?}");
    let expected = [
        "n1 cancelled null",
        "n2 not_launched unreachable",
        "n3 not_launched login_refused",
        "n4 not_launched no_program",
    ];
    assert_eq!(rank_outcomes(lab), expected);
    assert_eq!(lab.read("ran"), None);
}

fn check_that_a_refused_login_is_a_lost_node(lab: &Lab) {
    lab.shell(&format!("{RUN} -w n3 true")).failure(125);
    assert_contains(&lab.read("report").unwrap(), r#""code": "node_lost""#);
}

fn check_that_the_retry_uses_the_sound_nodes(lab: &Lab) {
    let run = format!("{RUN} -w 'n[1-5]' -n 5 --per-node 1 --on-node-failure shrink touch ran");
    lab.shell(&run).success();
    for outcome in rank_outcomes(lab) {
        assert!(
            outcome == "n1 exited 0" || outcome == "n5 exited 0",
            "{outcome}"
        );
    }
    assert!(lab.read("ran").is_some());
    assert_contains(&lab.read("report").unwrap(), r#""attempts": 2"#);
}

/// Starts four endless ranks from a terminal. Each has a child in a session of its own.
fn start_endless_job(lab: &Lab) -> Running {
    // The backslash keeps `$RANK` from the shell that starts `script`.
    let job = r"sh -c 'setsid sleep 600 & touch up.\$RANK; exec yes'";
    let flags = "-w 'ssh://n[1-2]' -n 4 --per-node 2 --link-grace 2s --grace 1s";
    let script = format!(r#"script -qec "{RUN} {flags} {job} >/dev/null" /dev/null"#);
    let terminal = lab.start(&script);
    wait_until("the ranks", || {
        (0..4).all(|rank| lab.read(&format!("up.{rank}")).is_some())
    });
    terminal
}

#[track_caller]
fn assert_job_ends_and_leaves_nothing(lab: &Lab, mut terminal: Running, code: i32) {
    terminal.finish().failure(code);
    wait_until("every process to end", || lab.processes().is_empty());
    lab.shell("rm up.*").success();
}

#[test]
fn no_process_is_left_after_ctrl_c_or_kill_9_or_a_partition() {
    let lab = Lab::new(2, ROLLCALL);
    let mut terminal = start_endless_job(&lab);
    terminal.send(CTRL_C);
    assert_job_ends_and_leaves_nothing(&lab, terminal, 130);

    let terminal = start_endless_job(&lab);
    let head = &lab.network.head;
    head.shell("pkill -9 -u ana -x rollcall").success();
    assert_job_ends_and_leaves_nothing(&lab, terminal, 137);

    let terminal = start_endless_job(&lab);
    lab.network.hosts[1].cut_link();
    assert_job_ends_and_leaves_nothing(&lab, terminal, 125);
    let expected = [
        "n1 cancelled null",
        "n1 cancelled null",
        "n2 node_lost 125",
        "n2 node_lost 125",
    ];
    assert_eq!(rank_outcomes(&lab), expected);
}

#[test]
fn a_login_that_sshd_drops_for_its_max_startups_is_tried_again() {
    let lab = Lab::new(1, ROLLCALL);
    // While a hundred connections have not logged in, sshd drops every new one.
    let hold_a_hundred_connections = "
        ulimit -n 4096
        for i in $(seq 2000); do
            exec {fd}<>/dev/tcp/n1/22
            read -r line <&$fd
            [[ $line = SSH* ]] && ((++n == 100)) && break
        done
        echo full $n
        read -r _";
    let mut crowd = lab.start(hold_a_hundred_connections);
    wait_until("sshd to be full", || crowd.stdout() == "full 100\n");

    // This ssh adds one byte to the file `tries` each time that it runs.
    let write_counting_ssh = r#"
        printf '#!/bin/sh\necho >>tries; exec ssh "$@"' >counted
        chmod +x counted"#;
    lab.shell(write_counting_ssh).success();
    let script = format!("ROLLCALL_SSH=./counted {RUN} -w ssh://n1 --timeout 60s hostname");
    let mut run = lab.start(&script);
    wait_until("some tries", || {
        lab.read("tries").is_some_and(|tries| tries.len() > 6)
    });

    crowd.send("\n");
    assert_eq!(run.finish().success(), "n1\n");
}

#[test]
fn ctrl_c_ends_a_shells_loop() {
    let lab = Lab::new(0, ROLLCALL);
    let two_runs = format!("for i in 1 2; do {RUN} -- sh -c 'echo >>ran; exec sleep 600'; done");
    let script = format!(r#"SHELL=/bin/bash script -qec "{two_runs}" /dev/null"#);
    let mut terminal = lab.start(&script);
    wait_until("the rank", || lab.read("ran").is_some());

    terminal.send(CTRL_C);
    terminal.finish().failure(130);
    assert_eq!(lab.read("ran").unwrap(), "\n");
}

/// Starts a job on n1 that runs until a file of this name appears.
fn start_job_until(lab: &Lab, file: &str) -> Running {
    let script = format!(
        "echo up
         until [ -e {file} ]; do sleep 0.1; done"
    );
    let job = lab.start(&format!("{RUN} -w ssh://n1 sh -c '{script}'"));
    wait_until("the rank", || job.stdout() == "up\n");
    job
}

#[test]
fn a_jobs_end_spares_another_on_a_connection_that_the_users_config_shares() {
    let lab = Lab::new(1, ROLLCALL);
    prepend_ssh_config(&lab, "ControlMaster auto\nControlPath ~/own\n");
    let mut first = start_job_until(&lab, "first");
    let mut second = start_job_until(&lab, "second");

    lab.shell("touch first").success();
    first.finish().success();
    lab.shell("touch second").success();
    second.finish().success();
}

#[test]
fn a_job_takes_one_ssh_session_on_each_node_from_its_survey_to_its_end() {
    let lab = Lab::new(2, ROLLCALL);
    // Sshd runs `~/.ssh/rc` at the start of each session.
    for host in &lab.network.hosts {
        let count_sessions = "mkdir ~/.ssh; echo 'echo session >>~/sessions' >~/.ssh/rc";
        lab.ana().on(host).shell(count_sessions).success();
    }

    // The first of these also copies the program.
    for command in ["run", "run", "alloc"] {
        let flags = "-w 'ssh://n[1-2]' -n 2 --per-node 1 --oversubscribe";
        lab.shell(&format!("rollcall {command} {flags} -- true"))
            .success();
        for host in &lab.network.hosts {
            let sessions = lab.ana().on(host).shell("cat ~/sessions; rm ~/sessions");
            assert_eq!(sessions.success(), "session\n", "{command}");
        }
    }
}
