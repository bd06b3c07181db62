//! `rollcall run` through a real sshd.

use rollcall_testbed::{Lab, nvidia_document, wait_until};

use crate::{ROLLCALL, start_daemon};

/// The hosts share this machine's cores, and may find none free.
pub const RUN: &str = "rollcall run --oversubscribe --report report";

/// Each rank's node, outcome, and cause or code.
pub fn outcomes(lab: &Lab) -> Vec<String> {
    let report: serde_json::Value = serde_json::from_str(&lab.read("report").unwrap()).unwrap();
    let line = |rank: &serde_json::Value| {
        format!(
            "{} {} {}",
            rank["node"],
            rank["outcome"],
            rank.get("cause").unwrap_or(&rank["code"])
        )
        .replace('"', "")
    };
    report["ranks"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn the_directory_the_environment_and_input_carry_over_and_ranks_can_meet() {
    let lab = Lab::new(3, ROLLCALL);
    let set_up = "mkdir -p real venv/bin; ln -s real link; echo 'sh -c \"$1\"' >venv/bin/python; chmod +x venv/bin/python
                  export VIRTUAL_ENV=$PWD/venv PATH=$PWD/venv/bin:$PATH LD_LIBRARY_PATH=/l NCCL_A=1 SECRET=2; umask 027; cd link";
    let job = "echo $RANK $(hostname) $ROLLCALL_NODES ${PWD##*/} ${VIRTUAL_ENV##*/} $LD_LIBRARY_PATH $NCCL_A$SECRET $(umask) $(cat)
               if [ $RANK = 0 ]; then nc -l $MASTER_PORT; else until echo met | nc -N $MASTER_ADDR $MASTER_PORT; do sleep 0.1; done; fi";
    let output = lab.shell(&format!(
        "{set_up}; echo input | {RUN} -w 'ssh://n[1-3]' -x n2 -n 2 --per-node 1 -e 'NCCL_*' python '{job}' | sort"
    ));
    assert_eq!(
        output.success(),
        "0 n1 n[1,3] link venv /l 1 0027 input\n1 n3 n[1,3] link venv /l 1 0027\nmet\n"
    );
    lab.network.hosts[1]
        .shell("test ! -e /run/ana/.cache")
        .success();
}

#[test]
fn a_student_gets_a_free_gpu_with_enough_memory() {
    let lab = Lab::new(2, ROLLCALL);
    for (host, cards) in lab.network.hosts.iter().zip([&[1, 1][..], &[1, 0, 0]]) {
        std::fs::write(lab.work.join(&host.name), nvidia_document(cards)).unwrap();
        let tool = format!("#!/bin/sh\ncat {}/{}", lab.work.display(), host.name);
        host.shell(&format!("mount -t tmpfs tmpfs /usr/local/bin; echo '{tool}' | install /dev/stdin /usr/local/bin/nvidia-smi")).success();
    }
    let run = |flags| {
        let job = "sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'";
        lab.shell(&format!(
            "{RUN} -w 'ssh://n[1-2]' --gpus 1 --gpu-mem 20G -n 2 {flags} -- {job} | sort"
        ))
        .success()
    };
    assert_eq!(run(""), "n2 GPU-1\nn2 GPU-2\n");
    assert_eq!(run("--node-gpus"), "n2 GPU-1,GPU-2\n".repeat(2));
}

#[test]
fn an_exit_code_is_never_taken_for_one_of_sshs_or_the_shells() {
    let lab = Lab::new(2, ROLLCALL);
    for (job, code, outcome) in [
        ("sh -c 'exit 127'", 127, "exited 127"),
        ("sh -c 'exit 255'", 255, "exited 255"),
        ("sh -c 'kill -9 $$'", 137, "signalled 137"),
        ("mistyped", 127, "not_launched no_program"),
        ("/etc/passwd", 126, "not_launched no_permission"),
        ("--chdir /root true", 126, "not_launched no_permission"),
        (
            "--chdir /run/ana/bin true",
            126,
            "not_launched no_directory",
        ),
    ] {
        let said = lab
            .shell(&format!(
                "{RUN} -w 'ssh://n[1-2]' -n 2 --per-node 1 --keep-going --retries 1 {job}"
            ))
            .failure(code);
        assert_eq!(
            outcomes(&lab),
            [format!("n1 {outcome}"), format!("n2 {outcome}")],
            "{job}"
        );
        let is_notice =
            |line: &&str| line.contains("copying") || line.contains("speeds are unmeasured");
        assert_eq!(
            said.lines().filter(|line| !is_notice(line)).count(),
            1,
            "{said}"
        );
    }
}

#[test]
fn a_node_that_cannot_start_its_rank_holds_all_back_and_is_left_out_of_the_retry() {
    let lab = Lab::new(5, ROLLCALL);
    let hosts = &lab.network.hosts;
    hosts
        .iter()
        .for_each(|host| start_daemon(&lab.network, host));
    hosts[1].shell("pkill sshd").success();
    lab.set_shell(2, "/usr/sbin/nologin");
    hosts[3]
        .shell("mount --bind /dev/null /usr/bin/touch")
        .success();
    lab.shell(&format!("{RUN} -w 'n[1-4]' -n 4 --per-node 1 touch ran"))
        .code
        .filter(|code| [125, 127].contains(code))
        .unwrap();
    let expected = [
        "n1 cancelled null",
        "n2 not_launched unreachable",
        "n3 not_launched login_refused",
        "n4 not_launched no_program",
    ];
    assert_eq!(
        (outcomes(&lab), lab.read("ran")),
        (expected.map(String::from).into(), None)
    );
    lab.shell(&format!("{RUN} -w n3 true")).failure(125);
    assert!(
        lab.read("report")
            .unwrap()
            .contains("\"code\": \"node_lost\"")
    );

    lab.shell(&format!(
        "{RUN} -w 'n[1-5]' -n 5 --per-node 1 --on-node-failure shrink touch ran"
    ))
    .success();
    let outcomes = outcomes(&lab);
    assert!(
        outcomes
            .iter()
            .all(|it| ["n1 exited 0", "n5 exited 0"].contains(&&**it)),
        "{outcomes:?}"
    );
    assert!(lab.read("ran").is_some() && lab.read("report").unwrap().contains("\"attempts\": 2"));
}

#[test]
fn no_process_is_left_after_ctrl_c_or_kill_9_or_a_partition() {
    let lab = Lab::new(2, ROLLCALL);
    for ending in ["ctrl-c", "kill", "partition"] {
        let job = "sh -c 'setsid sleep 600 & touch up.$RANK; exec yes'";
        let run = format!(
            "{RUN} -w 'ssh://n[1-2]' -n 4 --per-node 2 --link-grace 2s --grace 1s {job} >/dev/null"
        );
        let mut terminal = lab.start(&format!(
            "script -qec \"{}\" /dev/null",
            run.replace('$', "\\$")
        ));
        wait_until("the ranks", || {
            (0..4).all(|rank| lab.read(&format!("up.{rank}")).is_some())
        });
        let code = match ending {
            "ctrl-c" => {
                terminal.send("\x03");
                130
            }
            "kill" => {
                lab.network
                    .head
                    .shell("pkill -9 -u ana -x rollcall")
                    .success();
                137
            }
            _ => {
                lab.network.hosts[1].cut_link();
                125
            }
        };
        terminal.finish().failure(code);
        wait_until("every process to end", || lab.processes().is_empty());
        lab.shell("rm up.*").success();
    }
    assert_eq!(
        outcomes(&lab),
        [
            "n1 cancelled null",
            "n1 cancelled null",
            "n2 node_lost 125",
            "n2 node_lost 125"
        ]
    );
}

#[test]
fn a_login_that_sshd_drops_for_its_max_startups_is_tried_again() {
    let lab = Lab::new(1, ROLLCALL);
    // With a hundred that have not logged in, sshd drops every new connection.
    let crowd = "for i in $(seq 2000); do exec {fd}<>/dev/tcp/n1/22; read -r line <&$fd; [[ $line = SSH* ]] && ((++n == 100)) && break; done";
    let mut others = lab.start(&format!("ulimit -n 4096; {crowd}; echo full $n; read -r _"));
    wait_until("sshd to be full", || others.stdout() == "full 100\n");
    lab.shell("printf '#!/bin/sh\\necho >>tries; exec ssh \"$@\"' >counted; chmod +x counted")
        .success();
    let mut run = lab.start(&format!(
        "ROLLCALL_SSH=./counted {RUN} -w ssh://n1 --timeout 60s hostname"
    ));
    wait_until("some tries", || {
        lab.read("tries").is_some_and(|tries| tries.len() > 6)
    });
    others.send("\n");
    assert_eq!(run.finish().success(), "n1\n");
}

#[test]
fn ctrl_c_ends_a_shells_loop() {
    let lab = Lab::new(0, ROLLCALL);
    let mut terminal = lab.start(
        &format!(
            "script -qec \"for i in 1 2; do {RUN} -- sh -c 'echo >>ran; exec sleep 600'; done\" /dev/null"
        )
        .replace("script", "SHELL=/bin/bash script"),
    );
    wait_until("the rank", || lab.read("ran").is_some());
    terminal.send("\x03");
    terminal.finish().failure(130);
    assert_eq!(lab.read("ran").unwrap(), "\n");
}

#[test]
fn a_jobs_end_spares_another_on_a_connection_that_the_users_config_shares() {
    let lab = Lab::new(1, ROLLCALL);
    lab.shell("(printf 'ControlMaster auto\\nControlPath ~/own\\n'; cat ../ssh_config) >~/new; mv ~/new ~/.ssh/config").success();
    let start = |name: &str| {
        let job = lab.start(&format!(
            "{RUN} -w ssh://n1 sh -c 'echo up; until [ -e {name} ]; do sleep 0.1; done'"
        ));
        wait_until("the rank", || job.stdout() == "up\n");
        job
    };
    for (name, mut job) in ["first", "second"].map(|name| (name, start(name))) {
        lab.shell(&format!("touch {name}")).success();
        job.finish().success();
    }
}
