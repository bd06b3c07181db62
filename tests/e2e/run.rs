//! `rollcall run` on this machine: what ranks get, their input and output, and how they end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rollcall_testbed::{Finished, Running, finish, finish_with_input, wait_until};
use serde_json::{Value, json};

use crate::fixtures::job_directory::JobDirectory;
use crate::fixtures::text::{assert_contains, assert_ends_with, assert_starts_with, sorted_lines};

#[test]
fn arguments_arrive_byte_for_byte_and_a_lone_ranks_output_is_untouched() {
    let directory = JobDirectory::new();
    let arguments: [&[u8]; 5] = [b"", b"a b", b"$(x) '\"\\ *\n", b"\xff\xfe", b"--report"];
    let output = directory
        .command("run", "")
        .args(["printf", "%s|"])
        .args(arguments.map(OsStr::from_bytes))
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"|a b|$(x) '\"\\ *\n|\xff\xfe|--report|");
    assert_eq!(output.stderr, b"");
    assert_eq!(directory.outcomes(), ["exited 0"]);
}

#[test]
fn each_rank_knows_its_place_and_the_claim_lasts_as_long_as_the_job() {
    let directory = JobDirectory::new();
    let script = "claims=$(ls claims | grep -c claim-)
        echo $ROLLCALL_RANK/$ROLLCALL_SIZE $RANK/$WORLD_SIZE $ROLLCALL_LOCAL_RANK $LOCAL_RANK \
             $ROLLCALL_SHARE $ROLLCALL_ATTEMPT $MASTER_ADDR $A $claims
        test $MASTER_PORT -gt 1023";
    let output = finish(&mut directory.job("-n 2 --tag-output -e A=b=c", script)).success();
    assert_eq!(
        sorted_lines(&output),
        [
            "[0] 0/2 0/2 0 0 0.5 1 127.0.0.1 b=c 1",
            "[1] 1/2 1/2 1 1 0.5 1 127.0.0.1 b=c 1"
        ]
    );
    let left_in_the_store = finish(&mut directory.shell("ls claims")).success();
    assert_eq!(left_in_the_store, "lock\nlock.fcntl\n");
}

fn count_lines(text: &str, wanted: &str) -> usize {
    text.lines().filter(|line| *line == wanted).count()
}

#[test]
fn lines_stay_whole_however_they_are_written_and_read() {
    // Each long line is written in several pieces, and the last line has no end.
    let script = "for i in $(seq 40); do
            head -c 30000 /dev/zero | tr '\\0' $RANK; echo $RANK
            echo e$RANK >&2
        done
        printf end";
    let directory = JobDirectory::new();
    let mut shell = directory.shell("run -n 4 -- sh -c \"$0\" 2>&1 | cat");
    let output = finish(shell.arg(script)).success();

    for rank in ["0", "1", "2", "3"] {
        assert_eq!(count_lines(&output, &rank.repeat(30_001)), 40);
        assert_eq!(count_lines(&output, &format!("e{rank}")), 40);
    }
    assert_eq!(count_lines(&output, "end"), 4);
    assert_eq!(output.lines().count(), 324);
}

/// A job that prints the size of its input, and succeeds only in its second attempt.
const COUNT_INPUT_TWICE: &str = "wc -c; test $ROLLCALL_ATTEMPT = 2 || exit 75";

#[test]
fn input_goes_to_rank_0_alone_and_a_file_is_read_again_by_a_retry() {
    let directory = JobDirectory::new();
    let input = vec![b'x'; 3_000_000];

    let mut two_ranks = directory.job("-n 2 --tag-output", "wc -c");
    let output = finish_with_input(&mut two_ranks, &input).success();
    assert_eq!(sorted_lines(&output), ["[0] 3000000", "[1] 0"]);

    let mut two_attempts = directory.job("--retry-on 75", COUNT_INPUT_TWICE);
    let output = finish_with_input(&mut two_attempts, &input).success();
    assert_eq!(output, "3000000\n3000000\n");

    let mut endless_input = directory.shell("yes | run -- head -1; true");
    assert_eq!(finish(&mut endless_input).success(), "y\n");
}

/// Runs a user's script in a directory of its own.
fn run_in_shell(script: &str) -> Finished {
    let directory = JobDirectory::new();
    finish(&mut directory.shell(script))
}

#[test]
fn a_reader_that_has_had_enough_ends_the_job_quietly_and_a_full_disk_does_not() {
    let cut_short = run_in_shell("run -n 2 --retry-on any -- yes | head -1");
    assert_eq!(cut_short.code, Some(141));
    assert_eq!(cut_short.stdout, "y\n");
    assert_eq!(cut_short.stderr, "");

    // The first job ends by itself, the second by SIGPIPE, and the third with a code of its own.
    let jobs = ["echo hello", "yes", "sh -c 'trap \"\" PIPE; yes; exit 120'"];
    for job in jobs {
        let message = run_in_shell(&format!("run -- {job} >/dev/full")).failure(1);
        assert_contains(&message, "output could not be written: No space left");
    }
}

#[test]
fn a_job_that_ran_keeps_its_exit_code_even_one_of_ours() {
    for code in [1, 125, 127, 255] {
        let directory = JobDirectory::new();
        let mut job = directory.job("--retries 2", &format!("exit {code}"));
        let message = finish(&mut job).failure(code);
        assert_ends_with(&message, &format!(": ran and exited with code {code}\n"));
        assert_eq!(directory.outcomes(), [format!("exited {code}")]);
        assert_eq!(directory.report()["attempts"], 1);
        assert_eq!(directory.report()["error"], Value::Null);
    }
}

#[test]
fn the_first_rank_to_fail_gives_the_code_and_stops_the_rest_unless_they_may_go_on() {
    let directory = JobDirectory::new();
    let rank_1_crashes = "test $RANK != 1 || kill -SEGV $$; sleep 600";
    let message = finish(&mut directory.job("-n 3", rank_1_crashes)).failure(139);
    assert_eq!(
        directory.outcomes(),
        ["cancelled null", "signalled 139", "cancelled null"]
    );
    assert_contains(&message, "killed by SIGSEGV\nrollcall: ranks 0,2 on ");
    assert_ends_with(&message, "since rank 1 failed\n");

    let fail_in_turn = "if [ $RANK = 0 ]; then echo $$ >first; exit 3; fi
        until [ -s first ] && ! kill -0 $(cat first); do sleep 0.05; done
        exit 4";
    finish(&mut directory.job("-n 2 --keep-going", fail_in_turn)).failure(3);
    assert_eq!(directory.outcomes(), ["exited 3", "exited 4"]);
}

#[test]
fn what_never_started_says_why_in_one_line_and_is_not_retried() {
    let directory = JobDirectory::new();
    let make_programs = r"echo >closed
        printf '#!/no/python\n' >script
        printf '\177ELF\0' >alien
        chmod +x script alien";
    finish(&mut directory.shell(make_programs)).success();

    let cases = [
        ("", "mistyped", 127, "no_program"),
        ("", "./closed", 126, "no_permission"),
        ("", "./script", 126, "bad_interpreter"),
        ("", "./alien", 126, "bad_interpreter"),
        ("--chdir nowhere", "true", 126, "no_directory"),
    ];
    for (more_flags, program, code, cause) in cases {
        let flags = format!("-n 3 --retries 2 --retry-on any --keep-going {more_flags}");
        let message = finish(directory.command("run", &flags).arg(program)).failure(code);
        assert_starts_with(&message, "rollcall: ranks 0-2 on ");
        assert_eq!(message.lines().count(), 1, "{message}");
        assert_eq!(
            directory.outcomes(),
            vec![format!("not_launched {code}"); 3]
        );
        assert_eq!(directory.report()["ranks"][2]["cause"], cause);
    }
}

#[test]
fn ranks_for_which_no_descriptor_is_left_never_started() {
    let directory = JobDirectory::new();
    let mut shell = directory.shell("ulimit -n 100; run -n 90 --report report -- sleep 600");
    let message = finish(&mut shell).failure(126);
    assert_contains(
        &message,
        "never started: sleep: out of resources: too many open files",
    );
    assert_eq!(directory.outcomes()[0], "cancelled null");
}

#[test]
fn a_failure_of_ours_exits_125_and_the_report_says_which() {
    let directory = JobDirectory::new();
    let cases = [
        ("--no-such-flag", "usage"),
        ("--mem 9P", "never"),
        ("-e UNSET", "usage"),
        ("-w 127.0.0.1:1024", "not_now"),
    ];
    for (flags, code) in cases {
        finish(&mut directory.job(flags, "true")).failure(125);
        let report = directory.report();
        assert_eq!(report["error"]["code"], code, "{flags}");
        assert_eq!(report["ranks"], json!([]), "{flags}");
    }

    // A job whose report cannot be written is not started.
    finish(&mut directory.shell("run --report no/such -- touch ran")).failure(125);
    assert!(!directory.path("ran").exists());
}

#[test]
fn a_jobs_own_failure_is_retried_as_often_as_asked() {
    let directory = JobDirectory::new();
    let mut job = directory.job(
        "--retry-on any --retries 1",
        "echo $ROLLCALL_ATTEMPT; exit 9",
    );
    let finished = finish(&mut job);
    assert_eq!(finished.code, Some(9));
    assert_eq!(finished.stdout, "1\n2\n");
    assert_eq!(directory.report()["attempts"], 2);
}

fn retry_with_piped_input(bytes: u32) -> Finished {
    let job = format!("run --retry-on 75 -- sh -c '{COUNT_INPUT_TWICE}'");
    run_in_shell(&format!("head -c {bytes} /dev/zero | {job}"))
}

#[test]
fn a_retry_reads_a_pipe_from_its_start_or_does_not_happen() {
    assert_eq!(
        retry_with_piped_input(1_000_000).success(),
        "1000000\n1000000\n"
    );
    let message = retry_with_piped_input(70_000_000).failure(75);
    assert_contains(&message, "what it has read from a pipe is gone");
}

#[test]
fn a_renewal_that_fails_is_told_once_and_the_job_goes_on() {
    let directory = JobDirectory::new();
    let script = "mv claims away; until [ -e told ]; do sleep 0.1; done";
    let mut command = directory.job("", script);
    let mut job = Running::start(command.env("ROLLCALL_CLAIMS_DIR", directory.path("claims")));
    wait_until("the warning", || job.stderr().contains("cannot be renewed"));

    finish(&mut directory.shell("mv away claims; touch told")).success();
    let finished = job.finish();
    assert_eq!(finished.code, Some(0));
    assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
    assert_contains(&finished.stderr, "does not exist");
}
