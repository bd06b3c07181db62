//! `--sync`, and the variables of the user's config.

use rollcall_testbed::{assert_contains, wait_until};

use super::fixtures::{Desk, SPOOL};
use crate::common::sorted_lines;

#[test]
fn a_job_without_its_directory_is_told_of_sync_and_then_runs_in_a_copy_on_each_node() {
    let desk = Desk::new(2);
    let make = r#"mkdir sub; printf '#!/bin/sh\ncat "../a b" "../$(printf "\\377")"\n' >sub/show
        chmod +x sub/show; echo -n one >'a b'; ln -s 'a b' $'\377'"#;
    desk.shell(make).success();

    let refusal = desk.shell("rollcall run -- sub/show").failure(126);
    assert_contains(
        &refusal,
        "no such directory: /run/ana/project; --sync copies yours",
    );
    let run = "rollcall run --sync --chdir sub -n 2 --per-node 1 -- ./show";
    assert_eq!(
        sorted_lines(&desk.shell(run).success()),
        ["oneone", "oneone"]
    );

    let again =
        desk.shell("echo -n two >'a b'; rollcall run --sync --explain -w ssh://n1 -- cat 'a b'");
    assert_contains(&again.stderr, "copying 1 file (3 B) to n1");
    assert_eq!(again.success(), "two");
}

#[test]
fn a_job_that_waits_and_one_that_runs_keep_the_files_that_they_were_given() {
    let desk = Desk::new(1);
    let run = "rollcall run --sync --gpus 2 --wait 5m -- sh -c";
    let gate = desk.gate();
    let mut first = desk.start(&format!(
        "echo 1 >a; {run} 'echo started >&2; {gate}; cat a'"
    ));
    first.wait_for_log("started");
    let mut second = desk.start(&format!("echo 2 >a; {run} 'cat a'"));
    second.wait_for_log("waiting");
    assert_eq!(
        desk.shell("echo 3 >a; rollcall run --sync cat a").success(),
        "3\n"
    );

    desk.open_gate();
    assert_eq!(first.finish().success(), "1\n");
    assert_eq!(second.finish().success(), "2\n");
}

#[test]
fn a_full_disk_on_one_node_or_here_starts_no_rank_and_leaves_no_part_of_a_tree() {
    let desk = Desk::new(2);
    desk.shell("head -c 3M /dev/urandom >big").success();
    let run = "rollcall run --sync -n 2 --per-node 1 -- touch $work/started";
    let count_files = format!("find {SPOOL} -type f | wc -l");

    desk.limit_spool(desk.host("n2"), "1m");
    let refusal = desk.shell(run).failure(126);
    assert_contains(
        &refusal,
        "rank 1 on n2: never started: its snapshot cannot be made",
    );
    assert_contains(&refusal, "big: no space left on device");
    assert_eq!(desk.host("n2").shell(&count_files).success(), "0\n");

    desk.limit_spool(desk.head(), "1m");
    assert_contains(
        &desk.shell(run).failure(125),
        "big: no space left on device",
    );
    assert_eq!(desk.head().shell(&count_files).success(), "0\n");
    assert_eq!(desk.site.lab.read("started"), None);
}

#[test]
fn a_sync_that_is_cut_starts_nothing_and_the_next_one_is_whole() {
    let desk = Desk::new(1);
    let node = desk.host("n1");
    let sum = desk
        .shell("head -c 20M /dev/urandom >big; cksum big")
        .success();
    let slow_down = "tc qdisc add dev to-n1 root tbf rate 2mbit burst 32k latency 1s";
    desk.head().shell(slow_down).success();

    let mut cut = desk.start("rollcall run --sync --link-grace 2s -- touch $work/started");
    let find_big = format!("find {SPOOL} -name big -size +0 || true");
    wait_until("a part of the file", || {
        !node.shell(&find_big).success().is_empty()
    });
    node.cut_link();
    assert_contains(
        &cut.finish().failure(125),
        "never started: its snapshot cannot be made: silent",
    );
    wait_until("the part to go", || {
        node.shell(&find_big).success().is_empty()
    });
    assert_eq!(desk.site.lab.read("started"), None);

    node.heal_link();
    desk.head()
        .shell("tc qdisc del dev to-n1 root; pkill -u ana -x ssh")
        .success();
    assert_eq!(desk.shell("rollcall run --sync cksum big").success(), sum);
}

#[test]
fn every_job_gets_the_variables_of_the_config_unless_a_flag_says_otherwise() {
    let desk = Desk::new(1);
    let configure = |entries: &str| {
        let script = format!(
            "mkdir -p ~/.config/rollcall; echo 'env = {entries}' >~/.config/rollcall/config.toml"
        );
        desk.shell(&script).success();
    };
    configure(r#"["A", "B=config", "C=config", "NCCL_*", "UNSET"]"#);
    for command in ["run", "each"] {
        let script = format!(
            "echo value | A=1 NCCL_X=2 D=3 rollcall {command} --chdir / -e C=flag -- \
             sh -c 'echo $A $B $C $NCCL_X $D ${{UNSET-none}}'"
        );
        assert!(
            desk.shell(&script)
                .success()
                .ends_with("1 config flag 2 none\n")
        );
    }
    configure(r#"["A B"]"#);
    assert_contains(
        &desk.shell("rollcall run true").failure(125),
        "env: expected NAME",
    );
}
