//! The ssh transport, and how it brings the program along to a node.

use rollcall_client::model::NodeState;
use rollcall_client::{LiveView, Options, Ssh};
use rollcall_testbed::{Lab, TestHost, assert_contains, wait_until};
use serde_json::Value;

use crate::common::{ROLLCALL, prepend_ssh_config};

/// Runs `rollcall status` on `hosts`, and returns each node's state and reason. `variables` are
/// assignments for its environment, as the shell takes them before a command.
pub fn states(lab: &Lab, variables: &str, hosts: &str) -> Vec<String> {
    let script = format!("{variables} rollcall status --format json -w '{hosts}'");
    let status: Value = serde_json::from_str(&lab.shell(&script).success()).unwrap();
    let mut states = Vec::new();
    for node in status["nodes"].as_array().unwrap() {
        let state = node["state"].as_str().unwrap();
        let reason = node["reason"].as_str().unwrap_or_default();
        states.push(format!("{state} {reason}"));
    }
    states
}

/// Asserts that there is one state for each prefix, and that it starts with that prefix.
#[track_caller]
pub fn assert_states(states: &[String], prefixes: &[&str]) {
    assert_eq!(states.len(), prefixes.len(), "{states:#?}");
    for (state, prefix) in states.iter().zip(prefixes) {
        assert!(state.starts_with(prefix), "{states:#?}");
    }
}

#[test]
fn status_map_and_run_work_from_nothing_and_the_second_call_copies_nothing_and_logs_in_nowhere() {
    let lab = Lab::new(3, ROLLCALL);
    let hosts = "-w 'ssh://n[1-2],ssh://ana@n3:22'";
    let first = lab.shell(&format!("rollcall status {hosts}"));
    let copies = first.stderr.matches(":/run/ana/.cache/rollcall").count();
    assert_eq!(copies, 3, "{first:?}");
    assert_contains(&first.success(), "3 nodes: 3 up");

    // Without the authorised key, no new login can succeed.
    lab.network.head.shell("mv user_key.pub away").success();
    let request = format!("{hosts} -n 3 --per-node 1 --oversubscribe");
    let only_notice = "rollcall: speeds are unmeasured on some or all of n[1-3]; \
                       `rollcall bench -w 'ssh://n[1-2],ssh://ana@n3:22'` measures them\n";
    for (script, notice) in [
        (
            format!("rollcall map --format list {request} | sort"),
            only_notice,
        ),
        (format!("rollcall run {request} hostname | sort"), ""),
    ] {
        let later = lab.shell(&script);
        assert_eq!(later.stderr, notice, "{script}");
        assert_eq!(later.stdout, "n1\nn2\nn3\n", "{script}");
    }
    let doctor = lab.shell("rollcall doctor -w 'ssh://n[1-2]' --format json");
    assert_contains(&doctor.stdout, "findings");
    wait_until("the agents to end", || lab.processes().is_empty());
}

/// Gives ana this shell on a host, with a start-up file that leaves a file named after the shell.
/// It also prints a false reply, a byte that is not UTF-8, a warning, and more text later on.
fn set_noisy_shell(lab: &Lab, index: usize, shell: &str, startup_file: &str) {
    lab.set_shell(index, &format!("/usr/bin/{shell}"));
    let work = lab.work.display();
    let noise = format!(
        r"touch {work}/{shell}
          printf 'Content-Length: 5\n\nhi \377'
          echo warning >/dev/stderr
          sh -c 'sleep 0.1; printf late; sleep 1; echo later' &"
    );
    lab.write("noise", noise + "\n");
    let install = format!(
        "install -D work/noise /run/ana/{startup_file}
         chown -R ana /run/ana"
    );
    lab.network.hosts[index].shell(&install).success();
}

#[test]
fn any_login_shell_will_do_whatever_it_prints() {
    let lab = Lab::new(4, ROLLCALL);
    set_noisy_shell(&lab, 0, "bash", ".bashrc");
    set_noisy_shell(&lab, 1, "zsh", ".zshenv");
    set_noisy_shell(&lab, 2, "fish", ".config/fish/config.fish");
    set_noisy_shell(&lab, 3, "tcsh", ".cshrc");

    // The job outlasts the noise, and prints an argument that each shell would quote differently.
    let job = r#"sh -c 'sleep 1.5; printf "%s\n" "$1"' - "it's "'$HOME!\ *'"#;
    let run = format!("rollcall run -w 'ssh://n[1-4]' -n 4 --per-node 1 --oversubscribe -- {job}");
    assert_eq!(lab.shell(&run).success(), "it's $HOME!\\ *\n".repeat(4));
    for shell in ["bash", "zsh", "fish", "tcsh"] {
        assert!(lab.read(shell).is_some(), "{shell} made no noise");
    }
}

#[test]
fn a_shared_home_gets_one_copy_from_many_callers_and_a_damaged_one_is_replaced() {
    let lab = Lab::new(3, ROLLCALL);
    lab.network.head.shell("install -d -o ana home").success();
    for host in &lab.network.hosts {
        host.shell("mount --bind home /run/ana").success();
    }
    let four_callers = "
        for i in 1 2 3 4; do
            rollcall status -w 'ssh://n[1-3]' &
        done
        wait";
    let callers = lab.shell(four_callers);
    assert_eq!(callers.stdout.matches("3 up").count(), 4, "{callers:?}");
    // Each copy is announced in a line.
    assert_eq!(callers.stderr.lines().count(), 1, "{callers:?}");
    let name_of_copy = lab.shell("echo rollcall-$(sha256sum <~/bin/rollcall | cut -c-64)");
    let cache = lab.shell("ls ../home/.cache/rollcall");
    assert_eq!(cache.success(), name_of_copy.success());

    wait_until("the agents to end", || lab.processes().is_empty());
    lab.shell("truncate -s 100000 ../home/.cache/rollcall/*")
        .success();
    assert_states(&states(&lab, "", "ssh://n[1-3]"), &["up"; 3]);
    lab.shell("cmp ~/bin/rollcall ../home/.cache/rollcall/*")
        .success();
}

/// Mounts ana's home with this option, and gives her `/run/other` as a sound place for a cache.
fn restrict_home(host: &TestHost, mount_option: &str) {
    let script = format!(
        "mount -t tmpfs -o {mount_option},uid=4242 tmpfs /run/ana
         install -d -o ana /run/other"
    );
    host.shell(&script).success();
}

#[test]
fn a_node_that_cannot_take_the_copy_says_what_to_do() {
    let lab = Lab::new(4, ROLLCALL);
    let hosts = &lab.network.hosts;
    restrict_home(&hosts[0], "size=1m");
    restrict_home(&hosts[1], "noexec");
    let feign_another_architecture = r"
        printf '#!/bin/sh\necho Linux s390x' >/run/uname
        chmod 755 /run/uname
        mount --bind /run/uname /usr/bin/uname";
    hosts[2].shell(feign_another_architecture).success();
    hosts[3].shell("install -d -m 777 /run/other").success();

    check_that_copying_can_be_forbidden(&lab);
    check_that_each_obstacle_is_named(&lab);
    check_another_cache(&lab);
    check_a_program_that_needs_a_later_glibc(&lab);
    check_that_an_installed_program_needs_no_copy(&lab);
}

fn check_that_copying_can_be_forbidden(lab: &Lab) {
    assert_states(
        &states(lab, "ROLLCALL_NO_COPY=1", "ssh://n4"),
        &["unknown it has no Rollcall that fits, and copying is forbidden"],
    );
    let status = lab.shell("rollcall status --no-copy -w ssh://n4").success();
    assert_contains(&status, "copying is forbidden");
    let n4 = &lab.network.hosts[3];
    n4.shell("test ! -e /run/ana/.cache").success();
}

fn check_that_each_obstacle_is_named(lab: &Lab) {
    let expected = [
        "unknown Rollcall cannot be copied to its cache: no space left on device; \
         make room, or set ROLLCALL_REMOTE_CACHE",
        "unknown programs may not run from its cache (noexec); set ROLLCALL_REMOTE_CACHE",
        "unknown it is s390x, and this program is for",
    ];
    assert_states(&states(lab, "", "ssh://n[1-3]"), &expected);
    let left_on_the_full_disk = lab.network.hosts[0].shell("ls -A /run/ana/.cache/rollcall");
    assert_eq!(left_on_the_full_disk.success(), "");
}

fn check_another_cache(lab: &Lab) {
    let states = states(lab, "ROLLCALL_REMOTE_CACHE=/run/other", "ssh://n[1-2,4]");
    let foreign = "unknown Rollcall cannot be copied to its cache: it belongs to another user";
    assert_states(&states, &["up", "up", foreign]);
}

fn check_a_program_that_needs_a_later_glibc(lab: &Lab) {
    // The loader refuses this copy as it would refuse a build from a later distribution.
    let make_copy = r"sed 's/GLIBC_2\.34/GLIBC_9.34/' ~/bin/rollcall >later";
    lab.shell(make_copy).success();
    assert_states(
        &states(lab, "ROLLCALL_BINARY=later", "ssh://n4"),
        &["unknown its glibc is older than this program's; use the static build"],
    );
}

fn check_that_an_installed_program_needs_no_copy(lab: &Lab) {
    let install = "ssh n4 'install -D /dev/stdin .local/bin/rollcall' <~/bin/rollcall";
    lab.shell(install).success();
    assert_states(&states(lab, "ROLLCALL_NO_COPY=1", "ssh://n4"), &["up"]);
}

#[test]
fn a_login_that_would_ask_fails_with_its_reason_even_on_a_terminal() {
    let lab = Lab::new(6, ROLLCALL);
    let write_wrong_host_key = r#"echo "* $(cat ../user_key.pub)" >~/wrong"#;
    lab.shell(write_wrong_host_key).success();
    prepend_ssh_config(
        &lab,
        "Host n1
           UserKnownHostsFile /run/ana/none
         Host n2
           UserKnownHostsFile /run/ana/wrong
         Host n3
           PubkeyAuthentication no
         Host n5
           Port 23
         Host *
           BatchMode no\n",
    );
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
    assert_states(&states(&lab, "", "ssh://n[1-7]"), &expected);

    let on_a_terminal = r#"script -qec "rollcall status -w 'ssh://n[1,3]'" /dev/null"#;
    let screen = lab.shell(on_a_terminal).success();
    assert_contains(&screen, "1 down");
    assert!(!screen.contains("password:"), "{screen}");
    // The unknown host key has not been accepted and stored.
    lab.shell("test ! -e ~/none").success();

    assert_states(
        &states(&lab, "ROLLCALL_SSH=/no/ssh", "ssh://n1"),
        &["unknown cannot run /no/ssh: no such file"],
    );
}

#[test]
fn a_connection_of_the_users_own_is_used_and_a_dead_one_of_ours_is_left() {
    let lab = Lab::new(2, ROLLCALL);
    prepend_ssh_config(&lab, "Host n1\n ControlPath ~/own\nHost *\n");
    lab.shell("ssh -fNM n1").success();

    assert_states(&states(&lab, "", "ssh://n2"), &["up"]);
    let freeze_our_connection = "pkill -STOP -u ana sshd";
    lab.network.hosts[1].shell(freeze_our_connection).success();
    assert_states(&states(&lab, "", "ssh://n2"), &["up"]);

    // Without the authorised key, only the user's open connection reaches n1.
    lab.network.head.shell("rm user_key.pub").success();
    assert_states(&states(&lab, "", "ssh://n1"), &["up"]);
}

/// Gives one host an /etc/rollcall/rollcalld.toml, and leaves this machine's /etc as it is.
fn install_daemon_config(host: &TestHost, config: &str) {
    let name = &host.name;
    // The overlay hides the lab's /etc/passwd, which is therefore mounted again.
    let script = format!(
        "mkdir -p /run/up/rollcall /run/work
         mount -t overlay -o lowerdir=/etc,upperdir=/run/up,workdir=/run/work none /etc
         mount --bind passwd.{name} /etc/passwd
         echo '{config}' >/etc/rollcall/rollcalld.toml"
    );
    host.shell(&script).success();
}

#[test]
fn a_check_on_the_node_is_waited_for_and_a_bad_config_is_quoted() {
    let lab = Lab::new(2, ROLLCALL);
    let slow_failing_check = r#"
        [[plugin]]
        name = "disk"
        kind = "check"
        command = ["sh", "-c", "sleep 2; echo full; exit 2"]"#;
    install_daemon_config(&lab.network.hosts[0], slow_failing_check);
    install_daemon_config(&lab.network.hosts[1], "nonsense");

    let states = states(&lab, "", "ssh://n[1-2]");
    assert!(states[0].starts_with("unready"), "{states:?}");
    assert_contains(&states[0], "full");
    assert_contains(&states[1], "rollcalld.toml");
}

#[test]
fn bench_measures_the_nodes_and_stores_the_results_on_them() {
    let lab = Lab::new(2, ROLLCALL);
    let bench = lab.shell("rollcall bench integer --force -w 'ssh://n[1-3]'");
    assert!(bench.stdout.contains("n2  integer.core"), "{bench:?}");
    assert_contains(&bench.stderr, "n[1-2]: stored there");
    assert_contains(&bench.failure(1), "n3: the name does not resolve");

    let is_stored = "test -s /run/ana/.local/state/rollcall/benchmarks-n2.json";
    lab.network.hosts[1].shell(is_stored).success();
    let count = r#"rollcall status -w 'ssh://n[1-2]' --format xml | grep -c '"integer.core"'"#;
    assert_eq!(lab.shell(count).success(), "2\n");
}

/// The command line for an ssh that runs on the head, since this process cannot reach the hosts.
fn ssh_on_head(lab: &Lab) -> String {
    let nsenter = lab.network.head.command("ssh");
    let arguments: Vec<_> = nsenter.get_args().map(|it| it.to_string_lossy()).collect();
    format!("nsenter {} -F ssh_config -S none", arguments.join(" "))
}

#[test]
fn a_live_view_follows_a_node_through_ssh() {
    let lab = Lab::new(1, ROLLCALL);
    let ssh = Ssh::default().command(&ssh_on_head(&lab)).program(ROLLCALL);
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
