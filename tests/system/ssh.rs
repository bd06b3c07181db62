//! The ssh transport, and bringing the program along.

use rollcall_testbed::{Lab, wait_until};

use crate::ROLLCALL;

/// Each node's state and reason.
fn states(lab: &Lab, prefix: &str, hosts: &str) -> Vec<String> {
    let status = lab
        .shell(&format!(
            "{prefix} rollcall status --format json -w '{hosts}'"
        ))
        .success();
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let line = |node: &serde_json::Value| {
        format!(
            "{} {}",
            node["state"].as_str().unwrap(),
            node["reason"].as_str().unwrap_or_default()
        )
    };
    status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[track_caller]
fn assert_starts(states: &[String], starts: &[&str]) {
    assert!(
        states.len() == starts.len()
            && states
                .iter()
                .zip(starts)
                .all(|(state, start)| state.starts_with(start)),
        "{states:#?}"
    );
}

#[test]
fn status_map_and_run_work_from_nothing_and_the_second_call_copies_nothing_and_logs_in_nowhere() {
    let lab = Lab::new(3, ROLLCALL);
    let first = lab.shell("rollcall status -w 'ssh://n[1-2],ssh://ana@n3:22'");
    assert_eq!(
        first.stderr.matches(":/run/ana/.cache/rollcall").count(),
        3,
        "{first:?}"
    );
    assert!(first.success().contains("3 nodes: 3 up"));

    // No new login could succeed now.
    lab.network.head.shell("mv user_key.pub away").success();
    let hosts = "-w 'ssh://n[1-2],ssh://ana@n3:22' -n 3 --per-node 1 --oversubscribe";
    for (command, expected) in [
        ("map --format list", "n1\nn2\nn3\n"),
        ("run", "n1\nn2\nn3\n"),
    ] {
        let job = if command == "run" { "hostname" } else { "" };
        let second = lab.shell(&format!("rollcall {command} {hosts} {job} | sort"));
        let notice = "rollcall: speeds are unmeasured on some or all of n[1-3]; `rollcall bench -w` measures them\n";
        assert_eq!((&*second.stdout, &*second.stderr), (expected, notice));
    }
    assert!(
        lab.shell("rollcall doctor -w 'ssh://n[1-2]' --format json")
            .stdout
            .contains("findings")
    );
    wait_until("the agents to end", || lab.processes().is_empty());
}

#[test]
fn any_login_shell_will_do_whatever_it_prints() {
    let lab = Lab::new(4, ROLLCALL);
    let noise = "printf 'Content-Length: 5\\n\\nhi \\377'; echo warning >/dev/stderr; sh -c 'sleep 0.1; printf late; sleep 1; echo later' &";
    for (place, (shell, file)) in [
        ("bash", ".bashrc"),
        ("zsh", ".zshenv"),
        ("fish", ".config/fish/config.fish"),
        ("tcsh", ".cshrc"),
    ]
    .into_iter()
    .enumerate()
    {
        lab.set_shell(place, &format!("/usr/bin/{shell}"));
        std::fs::write(
            lab.work.join("noise"),
            format!("touch {}/{shell}\n{noise}\n", lab.work.display()),
        )
        .unwrap();
        lab.network.hosts[place]
            .shell(&format!(
                "install -D work/noise /run/ana/{file}; chown -R ana /run/ana"
            ))
            .success();
    }
    let job = r#"sh -c 'sleep 1.5; printf "%s\n" "$1"' - "it's "'$HOME!\ *'"#;
    let output = lab
        .shell(&format!(
            "rollcall run -w 'ssh://n[1-4]' -n 4 --per-node 1 --oversubscribe -- {job}"
        ))
        .success();
    assert_eq!(output, "it's $HOME!\\ *\n".repeat(4));
    assert!(
        ["bash", "zsh", "fish", "tcsh"]
            .iter()
            .all(|shell| lab.read(shell).is_some())
    );
}

#[test]
fn a_shared_home_gets_one_copy_from_many_callers_and_a_damaged_one_is_replaced() {
    let lab = Lab::new(3, ROLLCALL);
    lab.network.head.shell("install -d -o ana home").success();
    lab.network
        .hosts
        .iter()
        .for_each(|host| _ = host.shell("mount --bind home /run/ana").success());
    let many = lab.shell("for i in 1 2 3 4; do rollcall status -w 'ssh://n[1-3]' & done; wait");
    assert_eq!(
        (
            many.stdout.matches("3 up").count(),
            many.stderr.lines().count()
        ),
        (4, 1),
        "{many:?}"
    );
    let expected = lab
        .shell("echo rollcall-$(sha256sum <~/bin/rollcall | cut -c-64)")
        .success();
    assert_eq!(lab.shell("ls ../home/.cache/rollcall").success(), expected);

    wait_until("the agents to end", || lab.processes().is_empty());
    lab.shell("truncate -s 100000 ../home/.cache/rollcall/*")
        .success();
    assert_starts(&states(&lab, "", "ssh://n[1-3]"), &["up"; 3]);
    lab.shell("cmp ~/bin/rollcall ../home/.cache/rollcall/*")
        .success();
}

#[test]
fn a_node_that_cannot_take_the_copy_says_what_to_do() {
    let lab = Lab::new(4, ROLLCALL);
    let hosts = &lab.network.hosts;
    hosts[0]
        .shell("mount -t tmpfs -o size=1m,uid=4242 tmpfs /run/ana; install -d -o ana /run/other")
        .success();
    hosts[1]
        .shell("mount -t tmpfs -o noexec,uid=4242 tmpfs /run/ana; install -d -o ana /run/other")
        .success();
    hosts[2].shell("printf '#!/bin/sh\\necho Linux s390x' >/run/uname; chmod 755 /run/uname; mount --bind /run/uname /usr/bin/uname").success();
    hosts[3].shell("install -d -m 777 /run/other").success();
    assert_starts(
        &states(&lab, "ROLLCALL_NO_COPY=1", "ssh://n4"),
        &["unknown it has no Rollcall that fits, and copying is forbidden"],
    );
    assert!(
        lab.shell("rollcall status --no-copy -w ssh://n4")
            .success()
            .contains("copying is forbidden")
    );
    hosts[3].shell("test ! -e /run/ana/.cache").success();
    let expected = [
        "unknown Rollcall cannot be copied to its cache: no space left on device; make room, or set ROLLCALL_REMOTE_CACHE",
        "unknown programs may not run from its cache (noexec); set ROLLCALL_REMOTE_CACHE",
        "unknown it is s390x, and this program is for",
    ];
    assert_starts(&states(&lab, "", "ssh://n[1-3]"), &expected);
    assert_eq!(
        hosts[0].shell("ls -A /run/ana/.cache/rollcall").success(),
        ""
    );
    let elsewhere = states(&lab, "ROLLCALL_REMOTE_CACHE=/run/other", "ssh://n[1-2,4]");
    assert_starts(
        &elsewhere,
        &[
            "up",
            "up",
            "unknown Rollcall cannot be copied to its cache: it belongs to another user",
        ],
    );

    // The loader refuses it as it would refuse a build from a later distribution.
    lab.shell("sed 's/GLIBC_2\\.34/GLIBC_9.34/' ~/bin/rollcall >later")
        .success();
    let older = states(&lab, "ROLLCALL_BINARY=later", "ssh://n4");
    assert_starts(
        &older,
        &["unknown its glibc is older than this program's; use the static build"],
    );
    lab.shell("ssh n4 'install -D /dev/stdin .local/bin/rollcall' <~/bin/rollcall")
        .success();
    assert_starts(&states(&lab, "ROLLCALL_NO_COPY=1", "ssh://n4"), &["up"]);
}

#[test]
fn a_login_that_would_ask_fails_with_its_reason_even_on_a_terminal() {
    let lab = Lab::new(6, ROLLCALL);
    let config = "Host n1\n UserKnownHostsFile /run/ana/none\nHost n2\n UserKnownHostsFile /run/ana/wrong\n\
                  Host n3\n PubkeyAuthentication no\nHost n5\n Port 23\nHost *\n BatchMode no\n";
    lab.shell(&format!("echo \"* $(cat ../user_key.pub)\" >~/wrong; (echo '{config}'; cat ../ssh_config) >~/new; mv ~/new ~/.ssh/config")).success();
    lab.set_shell(3, "/usr/sbin/nologin");
    lab.network.hosts[5].cut_link();
    let expected = [
        "unknown login refused by our ssh: its host key is not known",
        "unknown login refused by our ssh: its host key has changed",
        "down login refused: no key was accepted",
        "down login refused: This account is currently not available",
        "down unreachable by ssh: connection refused",
        "down unreachable by ssh: connection timed out",
        "unknown the name does not resolve",
    ];
    assert_starts(&states(&lab, "", "ssh://n[1-7]"), &expected);
    let on_a_terminal = lab
        .shell("script -qec \"rollcall status -w 'ssh://n[1,3]'\" /dev/null")
        .success();
    assert!(
        on_a_terminal.contains("1 down") && !on_a_terminal.contains("password:"),
        "{on_a_terminal}"
    );
    lab.shell("test ! -e ~/none").success();
    assert_starts(
        &states(&lab, "ROLLCALL_SSH=/no/ssh", "ssh://n1"),
        &["unknown cannot run /no/ssh: no such file"],
    );
}

#[test]
fn a_connection_of_the_users_own_is_used_and_a_dead_one_of_ours_is_left() {
    let lab = Lab::new(2, ROLLCALL);
    lab.shell("(printf 'Host n1\\n ControlPath ~/own\\nHost *\\n'; cat ../ssh_config) >~/new; mv ~/new ~/.ssh/config; ssh -fNM n1").success();
    assert_starts(&states(&lab, "", "ssh://n2"), &["up"]);
    lab.network.hosts[1]
        .shell("pkill -STOP -u ana sshd")
        .success();
    assert_starts(&states(&lab, "", "ssh://n2"), &["up"]);
    lab.network.head.shell("rm user_key.pub").success();
    assert_starts(&states(&lab, "", "ssh://n1"), &["up"]);
}

#[test]
fn a_check_on_the_node_is_waited_for_and_a_bad_config_is_quoted() {
    let lab = Lab::new(2, ROLLCALL);
    let check = "[[plugin]]\nname = \"disk\"\nkind = \"check\"\ncommand = [\"sh\", \"-c\", \"sleep 2; echo full; exit 2\"]";
    for (host, config) in lab.network.hosts.iter().zip([check, "nonsense"]) {
        let overlay = "mkdir -p /run/up/rollcall /run/work; mount -t overlay -o lowerdir=/etc,upperdir=/run/up,workdir=/run/work none /etc";
        let name = &host.name;
        host.shell(&format!(
            "{overlay}; mount --bind passwd.{name} /etc/passwd; echo '{config}' >/etc/rollcall/rollcalld.toml"
        ))
        .success();
    }
    let states = states(&lab, "", "ssh://n[1-2]");
    assert!(
        states[0].starts_with("unready")
            && states[0].contains("full")
            && states[1].contains("rollcalld.toml"),
        "{states:?}"
    );
}

#[test]
fn bench_measures_the_nodes_and_stores_the_results_on_them() {
    let lab = Lab::new(2, ROLLCALL);
    let measured = lab.shell("rollcall bench integer --force -w 'ssh://n[1-3]'");
    assert!(
        measured.stdout.contains("n2  integer.core")
            && measured.stderr.contains("n[1-2]: stored there"),
        "{measured:?}"
    );
    assert!(
        measured
            .failure(1)
            .contains("n3: the name does not resolve")
    );
    lab.network.hosts[1]
        .shell("test -s /run/ana/.local/state/rollcall/benchmarks-n2.json")
        .success();
    assert_eq!(
        lab.shell("rollcall status -w 'ssh://n[1-2]' --format xml | grep -c '\"integer.core\"'")
            .success(),
        "2\n"
    );
}

#[test]
fn a_live_view_follows_a_node_through_ssh() {
    use rollcall_client::model::NodeState;
    use rollcall_client::{LiveView, Options, Ssh};

    let lab = Lab::new(1, ROLLCALL);
    let enter = lab.network.head.command("ssh");
    let words: Vec<_> = enter
        .get_args()
        .map(|word| word.to_string_lossy())
        .collect();
    let ssh = Ssh::default()
        .command(&format!(
            "nsenter {} -F ssh_config -S none",
            words.join(" ")
        ))
        .program(ROLLCALL);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let view = runtime.block_on(async { LiveView::new(Options::default().ssh(ssh)) });
    view.add("ssh://ana@n1".parse().unwrap());
    let await_state = |state| wait_until("the state", || view.cluster().nodes[0].state == state);
    await_state(NodeState::Up);
    lab.network.hosts[0].cut_link();
    await_state(NodeState::Late);
    lab.network.hosts[0].heal_link();
    await_state(NodeState::Up);
    drop(view);
    wait_until("the agent to end", || lab.processes().is_empty());
}
