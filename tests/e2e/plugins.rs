//! Checks and probes, sound and unsound.

use rollcall_schemas::model::{Check, Document};
use rollcall_testbed::{
    Daemon, Finished, Machine, Running, SIGHUP, SIGTERM, finish, finish_with_input, is_alive,
    wait_for, wait_until,
};

use crate::fixtures::client::{LONG_TIMEOUT, rollcall, rollcall_command};
use crate::fixtures::daemon::{
    CONFIG, capability_of, document_once, plugin_table, rollcalld, rollcalld_under,
    rollcalld_with_config, status_of,
};
use crate::fixtures::text::{assert_contains, assert_lacks, parse_json};

fn check_table(name: &str, script: &str, options: &str) -> String {
    plugin_table(name, "check", script, options)
}

fn probe_table(name: &str, script: &str, options: &str) -> String {
    plugin_table(name, "probe", script, options)
}

/// What `rollcalld --once` reports with this config.
fn document_with_config(machine: &Machine, config: &str) -> Document {
    document_once(rollcalld_with_config(machine, config))
}

/// A check's state and reason, such as `warning: low`.
fn verdict(check: &Check) -> String {
    let reason = check.reason.as_deref().unwrap_or_default();
    format!("{}: {reason}", check.state.unwrap())
}

/// Whether each process that a plug-in has noted in the file `pids` is still there.
fn noted_processes_live(machine: &Machine) -> Vec<bool> {
    machine.read("pids").lines().map(is_alive).collect()
}

#[test]
fn a_check_answers_as_nagios_plugins_and_nhc_do() {
    let machine = Machine::new(1);
    let as_nhc = "warning_fails = true";
    let cases = [
        (
            "echo 'DISK OK | /=5MB;;'; echo more",
            "",
            "ok: DISK OK",
            true,
        ),
        ("echo low; exit 1", "", "warning: low", true),
        (
            "echo 'ERROR: nhc' >&2; exit 1",
            as_nhc,
            "failed: ERROR: nhc",
            false,
        ),
        ("exit 2", "", "failed: it exited with code 2", false),
        ("exit 3", "", "unknown: it exited with code 3", false),
    ];
    for (script, options, expected_verdict, is_ready) in cases {
        let config = check_table("c", script, options);
        let status = document_with_config(&machine, &config).status.unwrap();
        assert_eq!(verdict(&status.checks[0]), expected_verdict);
        assert_eq!(status.ready, Some(is_ready), "{script}");
    }
}

#[test]
fn each_way_to_misbehave_has_its_own_reason_and_leaves_no_process() {
    let machine = Machine::new(1);
    let missing = "[[plugin]]\nname = 'missing'\nkind = 'probe'\ncommand = ['/no/such/program']\n";
    let endless = "sleep 600 & echo $! >> pids; while :; do echo a=1; sleep 0.1; done";
    let tables = [
        missing.to_owned(),
        probe_table("crashes", "kill -SEGV $$", ""),
        probe_table("hangs", endless, "timeout = '2s'"),
        probe_table("floods", "yes a=1", ""),
        probe_table("forks", "sleep 600 & echo $! >> pids; echo kept=yes", ""),
        probe_table("babbles", "printf 'a\\033[2J\\377\\n'", ""),
        probe_table("fails", "echo lost=yes; echo 'no licence' >&2; exit 4", ""),
    ];
    let capability = document_with_config(&machine, &tables.concat())
        .capability
        .unwrap();

    let reasons: Vec<_> = capability
        .unavailable
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        reasons,
        [
            "missing: cannot start /no/such/program: there is no such program",
            "crashes: it crashed: killed by SIGSEGV (11)",
            "hangs: it did not finish within 2s",
            "floods: it printed more than the limit of 1 MiB",
            "forks: it left a process behind, which held its output open",
            "babbles: line 1 is not NAME=VALUE [UNIT]: 'a\u{fffd}[2J\u{fffd}'",
            "fails: it exited with code 4: no licence",
        ]
    );
    let labels: Vec<_> = capability
        .labels
        .iter()
        .filter_map(|label| label.name.as_deref())
        .collect();
    assert_eq!(labels, ["kept"]);
    wait_until("the grandchildren to end", || {
        !noted_processes_live(&machine).contains(&true)
    });
}

#[test]
fn a_reply_says_pending_and_the_collector_asks_again() {
    let machine = Machine::new(1);
    let waits_for_go = "echo $$ >> pids; until [ -e go ]; do sleep 0.05; done";
    let config = check_table("slow", waits_for_go, "every = '100ms'\ntimeout = '60s'");
    let daemon = Daemon::start(&mut rollcalld_with_config(&machine, &config));
    wait_until("the first run, unasked", || {
        !machine.read("pids").is_empty()
    });

    for _ in 0..20 {
        let reply = daemon.ask("send status\n");
        assert!(reply.is_pending(false));
        assert_eq!(reply.status.unwrap().ready, Some(false));
    }
    assert_eq!(machine.read("pids").lines().count(), 1, "never two copies");

    let address = daemon.address.to_string();
    let impatient = rollcall(&["status", "-w", &address, "--timeout=3s"]).success();
    assert_contains(&impatient, "check slow unknown: it has not answered yet");

    let flags = ["status", "--format=json", "-w", &address, LONG_TIMEOUT];
    let mut patient = Running::start(rollcall_command().args(flags));
    machine.write("go", "");
    let status = parse_json(&patient.finish().success());
    assert_eq!(status["nodes"][0]["state"], "up");
}

#[test]
fn a_label_is_published_only_while_its_claim_holds() {
    let machine = Machine::new(1);
    let tables = [
        probe_table("j", "test -e jvm", "label = 'java'\nevery = '100ms'"),
        probe_table("p", "echo power=310 W", ""),
    ];
    let daemon = Daemon::start(&mut rollcalld_with_config(&machine, &tables.concat()));
    let settled = wait_for("the probes", || {
        let reply = daemon.ask("send\n");
        (!reply.is_pending(false)).then_some(reply)
    });
    assert_eq!(capability_of(&daemon).labels, []);
    assert_eq!(settled.availability.unwrap().readings[0].value, Some(310.0));

    let first_revision = settled.status.unwrap().revision;
    machine.write("jvm", "");
    wait_until("a new revision", || {
        status_of(&daemon).revision != first_revision
    });
    assert_eq!(capability_of(&daemon).labels.len(), 1);

    machine.remove("jvm");
    wait_until("the label to go", || {
        capability_of(&daemon).labels.is_empty()
    });
}

fn endless_check(name: &str) -> String {
    check_table(name, "sleep 600 & echo $! >> pids; wait", "timeout = '1h'")
}

#[test]
fn a_reload_or_sigterm_ends_a_run() {
    let machine = Machine::new(1);
    let mut daemon = Daemon::start(&mut rollcalld_with_config(
        &machine,
        &endless_check("first"),
    ));
    wait_until("the first", || noted_processes_live(&machine) == [true]);

    machine.write("config", endless_check("second"));
    daemon.process.signal(SIGHUP);
    wait_until("the second alone", || {
        noted_processes_live(&machine) == [false, true]
    });

    daemon.process.signal(SIGTERM);
    daemon.process.finish().success();
    wait_until("none", || noted_processes_live(&machine) == [false, false]);
}

fn replies_over_stdio(config: &str, commands: &str) -> String {
    let machine = Machine::new(1);
    let mut daemon = rollcalld_with_config(&machine, config);
    finish_with_input(daemon.arg("--stdio"), commands).success()
}

#[test]
fn over_stdio_a_check_runs_only_when_status_is_asked_for() {
    let config = check_table("c", "sleep 9", "");
    assert_lacks(&replies_over_stdio(&config, "send time\n"), "pending");
    let reply = replies_over_stdio(&config, "send status\n");
    assert_contains(&reply, r#"source="c" code="pending""#);
}

#[test]
fn the_drop_in_folder_takes_programs_and_tables_and_skips_leftovers() {
    let machine = Machine::new(1);
    for name in [
        "a.check.sh",
        "a.check.sh~",
        "a.check.dpkg-old",
        "b.check.off",
    ] {
        machine.write_program(&format!("d/{name}"), "echo fine");
    }
    machine.write("d/README", "notes");
    // The table is saved as on Windows.
    let table = check_table("b", "true", "").replace('\n', "\r\n");
    machine.write("d/b.toml", format!("\u{feff}{table}"));

    let config = format!("plugin_dir = '{}/d'", machine.root().display());
    let status = document_with_config(&machine, &config).status.unwrap();
    let verdicts: Vec<_> = status.checks.iter().map(verdict).collect();
    assert_eq!(verdicts, ["ok: fine", "ok: "]);

    machine.write_program("d/nameless", "");
    let message = finish(rollcalld_with_config(&machine, &config).arg("--once")).failure(2);
    assert_contains(&message, "d/nameless: its name must say its kind");
}

#[test]
fn a_bad_table_is_named_with_its_line() {
    let machine = Machine::new(1);
    let command_as_text = "[[plugin]]\nname = 'a'\nkind = 'check'\ncommand = 'df -h'";
    let cases = [
        (
            plugin_table("a", "test", "", ""),
            "line 3: 'test' is no kind of plug-in",
        ),
        (
            check_table("a", "", "evry = '1s'"),
            "line 5: unknown key 'evry'; did you mean 'every'?",
        ),
        (
            check_table("a", "", "").repeat(2),
            "line 6: the name 'a' is taken",
        ),
        (
            command_as_text.to_owned(),
            "line 1: the plug-in a: no shell reads its command",
        ),
    ];
    for (config, hint) in cases {
        let mut daemon = rollcalld_with_config(&machine, &config);
        assert_contains(&finish(daemon.arg("--check-config")).failure(2), hint);
    }
}

#[test]
fn a_config_that_came_with_another_machines_files_runs_nothing() {
    let machine = Machine::new(1);
    machine.write(CONFIG, check_table("c", "true", ""));
    let document = document_once(rollcalld_under(machine.root()));
    assert_eq!(document.status.unwrap().checks, []);
}

fn try_plugin(name_or_file: &str) -> Finished {
    finish(rollcalld().args(["--try-plugin", name_or_file]))
}

/// What the daemon understands of a file in `plugins/examples`.
fn try_example(name: &str) -> String {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../plugins/examples");
    try_plugin(&format!("{examples}/{name}")).success()
}

#[test]
fn a_trial_shows_what_was_understood() {
    let check = r#"<check name="scratch" state="ok" reason="/tmp is writable"/>"#;
    assert_contains(&try_example("scratch.check"), check);
    assert_contains(&try_example("sha256.benchmark"), "unit=\"MiB/s\"");
    assert_lacks(&try_example("java.probe"), "unavailable");
    assert_lacks(&try_example("ecc.probe"), "unavailable");

    let message = try_plugin("nothing").failure(2);
    assert_contains(&message, "neither a file nor one of the plug-ins");

    let machine = Machine::new(1);
    let mut daemon = rollcalld_with_config(&machine, &probe_table("p", "echo what", ""));
    let message = finish(daemon.args(["--try-plugin", "p"])).failure(1);
    assert_contains(&message, "p: line 1 is not NAME=VALUE");
}
