//! Checks and probes, sound and unsound.

use rollcall_schemas::model::{Check, Document};
use rollcall_testbed::{
    Daemon, Machine, SIGHUP, SIGTERM, finish, finish_with_input, is_alive, wait_for, wait_until,
};

use crate::{json, patiently, plugin, rollcall, rollcalld, with_config};

fn once(machine: &Machine, config: &str) -> Document {
    Document::from_xml(
        finish(with_config(machine, config).arg("--once"))
            .success()
            .as_bytes(),
    )
    .unwrap()
}

fn verdict(check: &Check) -> String {
    format!(
        "{}: {}",
        check.state.unwrap(),
        check.reason.as_deref().unwrap_or_default()
    )
}

#[test]
fn a_check_answers_as_nagios_plugins_and_nhc_do() {
    let machine = Machine::new(1);
    for (script, options, expected, is_ready) in [
        (
            "echo 'DISK OK | /=5MB;;'; echo more",
            "",
            "ok: DISK OK",
            true,
        ),
        ("echo low; exit 1", "", "warning: low", true),
        (
            "echo 'ERROR: nhc' >&2; exit 1",
            "warning_fails = true",
            "failed: ERROR: nhc",
            false,
        ),
        ("exit 2", "", "failed: it exited with code 2", false),
        ("exit 3", "", "unknown: it exited with code 3", false),
    ] {
        let status = once(&machine, &plugin("c", "check", script, options))
            .status
            .unwrap();
        assert_eq!(
            (&*verdict(&status.checks[0]), status.ready),
            (expected, Some(is_ready))
        );
    }
}

#[test]
fn each_way_to_misbehave_has_its_own_reason_and_leaves_no_process() {
    let machine = Machine::new(1);
    let config = [
        "[[plugin]]\nname = 'missing'\nkind = 'probe'\ncommand = ['/no/such/program']\n".into(),
        plugin("crashes", "probe", "kill -SEGV $$", ""),
        plugin(
            "hangs",
            "probe",
            "sleep 600 & echo $! >> pids; while :; do echo a=1; sleep 0.1; done",
            "timeout = '2s'",
        ),
        plugin("floods", "probe", "yes a=1", ""),
        plugin(
            "forks",
            "probe",
            "sleep 600 & echo $! >> pids; echo kept=yes",
            "",
        ),
        plugin("babbles", "probe", "printf 'a\\033[2J\\377\\n'", ""),
        plugin(
            "fails",
            "probe",
            "echo lost=yes; echo 'no licence' >&2; exit 4",
            "",
        ),
    ];
    let capability = once(&machine, &config.concat()).capability.unwrap();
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
    assert_eq!(
        capability
            .labels
            .iter()
            .filter_map(|label| label.name.as_deref())
            .collect::<Vec<_>>(),
        ["kept"]
    );
    wait_until("the grandchildren to end", || {
        !machine.read("pids").lines().any(is_alive)
    });
}

#[test]
fn a_reply_says_pending_and_the_collector_asks_again() {
    let machine = Machine::new(1);
    let slow = plugin(
        "slow",
        "check",
        "echo $$ >> pids; until [ -e go ]; do sleep 0.05; done",
        "every = '100ms'\ntimeout = '60s'",
    );
    let daemon = Daemon::start(&mut with_config(&machine, &slow));
    wait_until("the first run, unasked", || {
        !machine.read("pids").is_empty()
    });
    for _ in 0..20 {
        let reply = daemon.ask("send status\n");
        assert!(reply.is_pending(false) && reply.status.unwrap().ready == Some(false));
    }
    assert_eq!(machine.read("pids").lines().count(), 1, "never two copies");
    let address = daemon.address.to_string();
    assert!(
        rollcall(&["status", "-w", &address, "--timeout=3s"])
            .success()
            .contains("check slow unknown: it has not answered yet")
    );
    std::thread::scope(|threads| {
        let status = threads
            .spawn(|| rollcall(&[&["status", "--format=json"], &patiently(&address)[..]].concat()));
        machine.write("go", "");
        assert_eq!(
            json(&status.join().unwrap().success())["nodes"][0]["state"],
            "up"
        );
    });
}

#[test]
fn a_label_is_published_only_while_its_claim_holds() {
    let machine = Machine::new(1);
    let config = plugin(
        "j",
        "probe",
        "test -e jvm",
        "label = 'java'\nevery = '100ms'",
    ) + &plugin("p", "probe", "echo power=310 W", "");
    let daemon = Daemon::start(&mut with_config(&machine, &config));
    let labels = || {
        daemon
            .ask("send capability\n")
            .capability
            .unwrap()
            .labels
            .len()
    };
    let settled = wait_for("the probes", || {
        Some(daemon.ask("send\n")).filter(|reply| !reply.is_pending(false))
    });
    assert_eq!(
        (labels(), settled.availability.unwrap().readings[0].value),
        (0, Some(310.0))
    );
    machine.write("jvm", "");
    wait_until("a new revision", || {
        daemon.ask("send status\n").status.unwrap().revision
            != settled.status.as_ref().unwrap().revision
    });
    assert_eq!(labels(), 1);
    machine.remove("jvm");
    wait_until("the label to go", || labels() == 0);
}

#[test]
fn a_reload_or_sigterm_ends_a_run() {
    let machine = Machine::new(1);
    let config = |name| {
        plugin(
            name,
            "check",
            "sleep 600 & echo $! >> pids; wait",
            "timeout = '1h'",
        )
    };
    let mut daemon = Daemon::start(&mut with_config(&machine, &config("first")));
    let living = || {
        machine
            .read("pids")
            .lines()
            .map(is_alive)
            .collect::<Vec<_>>()
    };
    wait_until("the first", || living() == [true]);
    machine.write("config", config("second"));
    daemon.process.signal(SIGHUP);
    wait_until("the second alone", || living() == [false, true]);
    daemon.process.signal(SIGTERM);
    daemon.process.finish().success();
    wait_until("none", || living() == [false, false]);
}

#[test]
fn over_stdio_a_check_runs_only_when_status_is_asked_for() {
    let machine = Machine::new(1);
    let ask = |commands| {
        finish_with_input(
            with_config(&machine, &plugin("c", "check", "sleep 9", "")).arg("--stdio"),
            commands,
        )
        .success()
    };
    assert!(
        !ask("send time\n").contains("pending")
            && ask("send status\n").contains("source=\"c\" code=\"pending\"")
    );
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
    machine.write(
        "d/b.toml",
        format!(
            "\u{feff}{}",
            plugin("b", "check", "true", "").replace('\n', "\r\n")
        ),
    );
    let config = format!("plugin_dir = '{}/d'", machine.root().display());
    assert_eq!(
        once(&machine, &config)
            .status
            .unwrap()
            .checks
            .iter()
            .map(verdict)
            .collect::<Vec<_>>(),
        ["ok: fine", "ok: "]
    );
    machine.write_program("d/nameless", "");
    assert!(
        finish(with_config(&machine, &config).arg("--once"))
            .failure(2)
            .contains("d/nameless: its name must say its kind")
    );
}

#[test]
fn a_bad_table_is_named_with_its_line() {
    let machine = Machine::new(1);
    for (config, hint) in [
        (
            plugin("a", "test", "", ""),
            "line 3: 'test' is no kind of plug-in",
        ),
        (
            plugin("a", "check", "", "evry = '1s'"),
            "line 5: unknown key 'evry'; did you mean 'every'?",
        ),
        (
            plugin("a", "check", "", "").repeat(2),
            "line 6: the name 'a' is taken",
        ),
        (
            "[[plugin]]\nname = 'a'\nkind = 'check'\ncommand = 'df -h'".into(),
            "line 1: the plug-in a: no shell reads its command",
        ),
    ] {
        let message = finish(with_config(&machine, &config).arg("--check-config")).failure(2);
        assert!(message.contains(hint), "{message}");
    }
}

#[test]
fn a_config_that_came_with_another_machines_files_runs_nothing() {
    let machine = Machine::new(1);
    machine.write(crate::CONFIG, plugin("c", "check", "true", ""));
    assert_eq!(crate::once(machine.root()).status.unwrap().checks, []);
}

#[test]
fn a_trial_shows_what_was_understood() {
    let example = |name: &str| format!("{}/../plugins/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    let tried = |name: &str| finish(rollcalld().args(["--try-plugin", name]));
    assert!(
        tried(&example("scratch.check"))
            .success()
            .contains("<check name=\"scratch\" state=\"ok\" reason=\"/tmp is writable\"/>")
    );
    assert!(
        tried(&example("sha256.benchmark"))
            .success()
            .contains("unit=\"MiB/s\"")
    );
    ["java.probe", "ecc.probe"]
        .into_iter()
        .for_each(|name| assert!(!tried(&example(name)).success().contains("unavailable")));
    assert!(
        tried("nothing")
            .failure(2)
            .contains("neither a file nor one of the plug-ins")
    );
    let machine = Machine::new(1);
    let failure = finish(
        with_config(&machine, &plugin("p", "probe", "echo what", "")).args(["--try-plugin", "p"]),
    )
    .failure(1);
    assert!(failure.contains("p: line 1 is not NAME=VALUE"));
}
