//! `--fetch`, and the results that jobs leave on their nodes.

use rollcall_testbed::{assert_contains, text_between};

use super::fixtures::{Desk, SPOOL};

#[test]
fn the_results_of_a_failed_job_come_back_and_replace_nothing_unasked() {
    let desk = Desk::new(1);
    let run = |flags: &str, script: &str| {
        desk.shell(&format!(
            "rollcall run --sync --fetch out {flags} -- sh -c 'mkdir -p out; {script}'"
        ))
    };
    assert_contains(
        &run("", "echo 1 >out/a; exit 3").failure(3),
        "fetched 1 file (2 B)",
    );

    let conflict = run("--report $work/report", "echo 2 >out/a").failure(125);
    assert_contains(
        &conflict,
        "out/a differs here and is left as it is; the job's is in out/a.",
    );
    assert_contains(&desk.site.lab.read("report").unwrap(), r#""code": "fetch""#);
    assert_eq!(desk.shell("cat out/a out/a.*").success(), "1\n2\n");

    run("--overwrite", "echo 3 >out/a").success();
    assert_eq!(desk.shell("cat out/a").success(), "3\n");
    assert_contains(
        &run("", "true").stderr,
        "the job has written nothing at out",
    );
}

#[test]
fn the_results_of_several_nodes_or_tasks_are_kept_apart() {
    let desk = Desk::new(2);
    let show = "cd rollcall-results/*/; grep -r . | sort; rm -r ~/project/rollcall-results";
    for flags in ["--sync", "--chdir /run/ana"] {
        let run =
            format!("rollcall run {flags} --fetch out -n 2 --per-node 1 -- sh -c 'hostname >out'");
        assert_eq!(
            desk.shell(&format!("{run}; {show}")).success(),
            "n1/out:n1\nn2/out:n2\n"
        );
    }

    let sweep =
        "seq 12 | rollcall each --sync --fetch out -j 5 -- sh -c 'mkdir out && echo {} >out/a'";
    let mut expected: Vec<_> = (1..=12)
        .map(|task| format!("task-{task}/out/a:{task}\n"))
        .collect();
    expected.sort();
    assert_eq!(
        desk.shell(&format!("{sweep} && {show}")).success(),
        expected.concat()
    );
}

#[test]
fn results_that_find_no_room_here_stay_on_the_node_until_the_printed_command_fetches_them() {
    let desk = Desk::new(1);
    let mount = "mount -t tmpfs -o size=1m,uid=4242 tmpfs /run/ana/project";
    desk.head().shell(mount).success();
    let run = "rollcall run --sync --fetch big -- sh -c 'head -c 3M /dev/zero >big'";
    let failure = desk.shell(run).failure(125);
    assert_contains(
        &failure,
        "on this machine: /run/ana/project/big: no space left on device",
    );
    assert_eq!(desk.shell("ls -A").success(), "");

    desk.head()
        .shell("mount -o remount,size=9m /run/ana/project")
        .success();
    desk.shell("rollcall run --sync true").success();
    assert_contains(
        &desk.shell("rollcall jobs").success(),
        "has left 1 file (3 MiB) on n1: big",
    );
    let command = text_between(&failure, "`", "`").unwrap();
    assert_eq!(
        desk.shell(&format!("{command} && wc -c <big")).success(),
        "3145728\n"
    );
}

#[test]
fn a_job_names_what_it_leaves_and_forget_removes_that() {
    let desk = Desk::new(1);
    let news = desk
        .shell("rollcall run --sync --name try touch model")
        .stderr;
    assert_contains(&news, "the job leaves 1 file (0 B) on n1: model");
    desk.shell("rollcall forget try").success();
    assert_eq!(
        desk.host("n1")
            .shell(&format!("ls {SPOOL}/snapshots"))
            .success(),
        ""
    );
    assert_contains(
        &desk.shell("rollcall fetch try").failure(1),
        "no job of yours has the name",
    );
}

#[test]
fn a_directory_that_a_job_has_closed_blocks_neither_a_later_job_nor_a_sweep_nor_its_removal() {
    let desk = Desk::new(1);
    let script = "
        set -e
        rollcall run --sync sh -c 'mkdir -p ro/e; chmod 555 ro .'
        rollcall run --sync --name closed sh -c 'mkdir -p a/b; touch a/b/c; chmod 0 a/b a'
        rollcall forget closed
        rollcall each --sync --fetch out -j 1 sh -c 'mkdir out; touch out/a; chmod 555 out' ::: 1 2
        ls rollcall-results/*";
    assert_eq!(desk.shell(script).success(), "task-1\ntask-2\n");
    assert_eq!(
        desk.host("n1")
            .shell(&format!("ls {SPOOL}/snapshots | wc -l"))
            .success(),
        "1\n"
    );
}

#[test]
fn a_shell_whose_input_ends_is_left_and_a_file_that_was_edited_in_it_is_named() {
    let desk = Desk::new(1);
    let news = desk.shell("echo 1 >notes; echo 'sleep 0.5; echo 2 >notes' | rollcall shell --sync");
    assert_contains(&news.stderr, "the job leaves 1 file (2 B) on n1: notes");
    let refusal = desk
        .shell("rollcall run --sync --chdir nowhere true")
        .failure(125);
    assert_contains(
        &refusal,
        "--chdir nowhere: no such directory is among the files that are copied",
    );
}
