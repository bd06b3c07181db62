//! The debs, rpms and static programs, most of them under a real systemd as process 1.

use std::path::Path;
use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{BootedHost, TestNetwork, assert_contains, finish, finish_long_work};

use crate::common::{in_project, packages, parse_document};

/// A command that prints all of the daemon's sections, and fails if there is no reply.
const ASK_DAEMON: &str = r"printf 'sendall\nquit\n' | nc 127.0.0.1 7887 | tail -n +3 | grep .";
/// A command that prints the process id of the daemon.
const SHOW_PID: &str = "systemctl show -P MainPID rollcalld";
/// A command that takes a signal's name. It does not use `kill`, since the main process of a
/// stopped unit is 0, which would mean the test's own process group.
const SIGNAL_DAEMON: &str = "systemctl kill rollcalld --kill-whom=main --signal";
/// A command that names the node `edited`. It also turns off the daemon's own benchmarks, which
/// would wait for an idle machine.
const EDIT_CONFIG: &str = "sed -i \
    -e 's/^#name = .n01./name = \"edited\"/' \
    -e 's/^#benchmarks/benchmarks/' \
    /etc/rollcall/rollcalld.toml";
/// An assignment that makes the `rollcall` after it ask the packaged service.
const FROM_SERVICE: &str = "ROLLCALL_FROM=unix:/run/rollcall/socket";

/// Boots a fresh Debian that has the packages in /mnt. `prepare` may first change its files.
fn boot_prepared(prepare: impl FnOnce(&Path)) -> BootedHost {
    BootedHost::boot(&in_project("target/debian-root"), &packages(), prepare)
}

fn boot() -> BootedHost {
    boot_prepared(|_root| {})
}

/// Runs a bash script that must succeed on this machine, in an empty directory, and returns its
/// output. `$PACKAGES` is the directory of the packages.
#[track_caller]
fn run_script(script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(&directory);
    command.env("PACKAGES", packages());
    finish_long_work(&mut command).success()
}

#[track_caller]
fn assert_daemon_runs_as_its_own_user(host: &BootedHost) {
    let user = host.shell(&format!("ps -o user= -p $({SHOW_PID})"));
    assert_eq!(user.success(), "rollcall\n");
}

#[test]
fn the_debs_are_installed_upgraded_and_purged() {
    let host = boot();
    check_that_installing_starts_only_the_daemon(&host);
    edit_the_config_and_store_a_benchmark(&host);
    let pid = check_that_a_killed_daemon_is_restarted(&host);
    check_that_the_daemon_survives_a_bad_reload(&host);
    start_the_service_and_drain_the_node(&host);

    upgrade(&host);
    assert_ne!(host.shell(SHOW_PID).success(), pid);
    check_that_config_results_and_drain_are_kept(&host);

    check_that_installing_leaves_a_disabled_daemon_off(&host);
    check_that_removing_keeps_config_and_results(&host);
    check_that_purging_leaves_nothing(&host);
}

fn check_that_installing_starts_only_the_daemon(host: &BootedHost) {
    let install = "
        dpkg -i /mnt/*.deb
        systemctl is-active rollcalld
        systemctl is-enabled rollcalld";
    host.shell(install).success();
    let service = host.shell("systemctl is-active rollcall-serve");
    assert_eq!(service.stdout, "inactive\n");
    assert_daemon_runs_as_its_own_user(host);
}

fn edit_the_config_and_store_a_benchmark(host: &BootedHost) {
    let script = format!(
        "{EDIT_CONFIG}
         systemctl reload rollcalld
         rollcall bench flops --force"
    );
    host.shell(&script).success();
    host.await_success(&format!("{ASK_DAEMON} | grep '>edited<'"));
}

/// Returns the process id of the new daemon.
fn check_that_a_killed_daemon_is_restarted(host: &BootedHost) -> String {
    let old_pid = host.shell(SHOW_PID).success();
    host.shell(&format!("{SIGNAL_DAEMON} KILL")).success();
    let new_pid = host.await_success(&format!(
        "{ASK_DAEMON} >/dev/null
         {SHOW_PID}"
    ));
    assert_ne!(old_pid, new_pid);
    new_pid
}

fn check_that_the_daemon_survives_a_bad_reload(host: &BootedHost) {
    let reload_with_a_typo = "
        cd /etc/rollcall
        cp rollcalld.toml /root
        echo 'alow = 1' >>rollcalld.toml
        systemctl reload rollcalld";
    let message = host.shell(reload_with_a_typo).failure(1);
    assert_contains(&message, "rollcalld.service failed");

    let restore = "
        mv /root/rollcalld.toml /etc/rollcall
        systemctl is-active rollcalld";
    host.shell(restore).success();
}

fn start_the_service_and_drain_the_node(host: &BootedHost) {
    let start = r#"
        echo 'hosts = "127.0.0.1"' >>/etc/rollcall/config.toml
        systemctl enable --now rollcall-serve"#;
    host.shell(start).success();
    let drain = format!("{FROM_SERVICE} rollcall drain edited --reason 'for the test'");
    host.await_success(&drain);
}

/// Repacks the debs in /root as a later release whose example configs differ, and installs those.
fn upgrade(host: &BootedHost) {
    let script = "
        for deb in /mnt/rollcall*.deb; do
            rm -rf /tmp/d
            dpkg-deb -R $deb /tmp/d
            sed -i 's/^Version.*/&0/' /tmp/d/DEBIAN/control
            sed -i '1i # More.' /tmp/d/etc/rollcall/*.toml
            dpkg-deb -z0 -b /tmp/d /root
        done
        dpkg -i --force-confold /root/*.deb";
    host.shell(script).success();
}

fn check_that_config_results_and_drain_are_kept(host: &BootedHost) {
    let xml = host.shell(ASK_DAEMON).success();
    assert_contains(&xml, ">edited<");
    assert_contains(&xml, r#"name="flops.core""#);
    let claims = host.shell(&format!("{FROM_SERVICE} rollcall claims"));
    assert_contains(&claims.success(), "for the test");
}

fn check_that_installing_leaves_a_disabled_daemon_off(host: &BootedHost) {
    let script = "
        systemctl disable --now rollcalld
        dpkg -i /root/rollcall-node*.deb
        ! systemctl is-active rollcalld";
    host.shell(script).success();
}

fn check_that_removing_keeps_config_and_results(host: &BootedHost) {
    let script = "
        systemctl enable --now rollcalld
        dpkg -r rollcall-node
        ls /etc/rollcall/rollcalld.toml /var/lib/rollcall/*.json";
    host.shell(script).success();
}

fn check_that_purging_leaves_nothing(host: &BootedHost) {
    let purge = "dpkg -P rollcall rollcall-node librollcall-dev librollcall0";
    host.shell(purge).success();
    assert_eq!(host.shell("pgrep -a rollcall").stdout, "");
    let files = host.shell("find /etc /usr /var/lib -name '*rollcall*'");
    assert_eq!(files.success(), "");
}

/// What a daemon says of a mount, without the figures that change.
#[derive(Debug, PartialEq)]
struct MountFacts {
    path: String,
    fstype: Option<String>,
    read_only: Option<bool>,
    total_bytes: Option<u64>,
}

fn mount_facts(document: &Document) -> Vec<MountFacts> {
    let table = document.proc.as_ref().unwrap().mounts.as_ref().unwrap();
    let facts = table.mounts.iter().map(|mount| MountFacts {
        path: mount.path.clone().unwrap(),
        fstype: mount.fstype.clone(),
        read_only: mount.read_only,
        total_bytes: mount.total_bytes,
    });
    facts.collect()
}

/// The user of the process `sleep`, which a daemon must be able to see.
fn user_of_sleep(document: &Document) -> Option<&str> {
    let pids = document.proc.as_ref().unwrap().pids.as_ref().unwrap();
    let sleep = pids
        .processes
        .iter()
        .find(|it| it.name.as_deref() == Some("sleep"));
    sleep.unwrap().user.as_deref()
}

#[track_caller]
fn assert_same_hardware(left: &Document, right: &Document) {
    let left = left.capability.as_ref().unwrap();
    let right = right.capability.as_ref().unwrap();
    assert_eq!(left.memory, right.memory);
    assert_eq!(left.links, right.links);

    let left_cpu = left.cpu.as_ref().unwrap();
    let right_cpu = right.cpu.as_ref().unwrap();
    assert_eq!(left_cpu.cores, right_cpu.cores);
    assert_eq!(left_cpu.usable_cores, right_cpu.usable_cores);
}

#[test]
fn in_its_sandbox_the_daemon_sees_what_one_run_by_hand_does() {
    let host = boot();
    let install = format!(
        "mount -t tmpfs -o size=9m tmpfs /home
         mount -t tmpfs -o size=7m,ro tmpfs /opt
         dpkg -i /mnt/rollcall-node*.deb
         {EDIT_CONFIG}"
    );
    host.shell(&install).success();
    assert_contains(&host.shell("id -nG rollcall").success(), "video");

    // With this check, the node is ready only if a plug-in can write in /tmp but not in /var/tmp.
    let add_check = r"
        mkdir /etc/rollcall/plugins.d
        cd /etc/rollcall/plugins.d
        printf '#!/bin/sh\ntouch /tmp/written && ! touch /var/tmp/x\n' >tmp.check
        chmod +x tmp.check";
    host.shell(add_check).success();
    let restart_and_then_change_the_node = "
        systemctl restart rollcalld
        mount -t tmpfs -o size=5m tmpfs /srv
        systemd-run --uid=nobody sleep 999";
    host.shell(restart_and_then_change_the_node).success();

    let ask_if_ready = format!(
        r#"xml=$({ASK_DAEMON})
           echo "$xml" | grep -q 'ready=.true'
           echo "$xml""#
    );
    let packaged = parse_document(&host.await_success(&ask_if_ready));
    let by_hand = parse_document(&host.shell("rollcalld --once").success());
    let home = MountFacts {
        path: "/home".into(),
        fstype: Some("tmpfs".into()),
        read_only: Some(false),
        total_bytes: Some(9 << 20),
    };
    assert!(mount_facts(&by_hand).contains(&home));
    assert_eq!(mount_facts(&packaged), mount_facts(&by_hand));
    assert_eq!(user_of_sleep(&packaged), user_of_sleep(&by_hand));
    assert_same_hardware(&packaged, &by_hand);

    let rate_the_sandbox = "systemd-analyze security --threshold=20 rollcalld";
    host.shell(rate_the_sandbox).success();
}

#[test]
fn in_its_sandbox_the_daemon_reports_another_users_claim_with_the_users_name() {
    let host = boot();
    let install_and_claim = "
        dpkg -i /mnt/rollcall-node*.deb
        systemd-run --unit=job --uid=nobody nc -klU '@rollcall/1/a1/cores=1&name=solver'";
    host.shell(install_and_claim).success();
    assert_daemon_runs_as_its_own_user(&host);

    let claim = r#"<claim id="a1" user="nobody" name="solver" cores="1""#;
    host.await_success(&format!("{ASK_DAEMON} | grep -F '{claim}'"));

    host.shell("systemctl stop job").success();
    let availability = parse_document(&host.shell(ASK_DAEMON).success())
        .availability
        .unwrap();
    assert!(availability.claims_age_ms.is_some());
    assert_eq!(availability.claims, []);
}

#[test]
fn a_socket_starts_it_and_the_watchdog_ends_it_only_when_it_hangs() {
    let host = boot();
    let install_with_a_short_watchdog = r"
        overrides=/etc/systemd/system/rollcalld.service.d
        mkdir $overrides
        printf '[Service]\nWatchdogSec=2\nWatchdogSignal=KILL' >$overrides/a.conf
        dpkg -i /mnt/rollcall-node*.deb";
    host.shell(install_with_a_short_watchdog).success();
    let switch_to_the_socket = format!(
        "{EDIT_CONFIG}
         systemctl disable --now rollcalld
         systemctl enable --now rollcalld.socket"
    );
    host.shell(&switch_to_the_socket).success();
    host.shell("pgrep rollcalld").failure(1);
    host.shell(ASK_DAEMON).success();

    // A sound daemon feeds the watchdog for longer than its limit, and is not restarted.
    let show_last_ping = "systemctl show -P WatchdogTimestampMonotonic rollcalld";
    for _ in 0..4 {
        let last_ping = host.shell(show_last_ping).success();
        host.await_success(&format!("[ $({show_last_ping}) != {} ]", last_ping.trim()));
    }
    let restarts = host.shell("systemctl show -P NRestarts rollcalld");
    assert_eq!(restarts.success(), "0\n");

    host.shell(&format!("{SIGNAL_DAEMON} STOP")).success();
    host.await_success("journalctl -u rollcalld | grep 'Watchdog timeout'");
    host.await_success(ASK_DAEMON);
}

#[test]
fn the_rpms_are_installed_in_a_scratch_root_and_run_there() {
    let host = boot_prepared(|root| {
        // Dependencies are ignored, since Debian's own packages are not in rpm's database.
        let root = root.display();
        run_script(&format!("rpm --root {root} --nodeps -i $PACKAGES/*.rpm"));
    });
    host.await_success("rollcall status -w 127.0.0.1 | grep '1 up'");
    assert_daemon_runs_as_its_own_user(&host);

    let list_needs_beyond_the_system_libraries = r"
        rpm -qp --requires $PACKAGES/*.rpm | sort -u >needs
        rpm -qp --provides $PACKAGES/*.rpm | cut -d' ' -f1 >has
        grep -vFf has needs | grep -vE '^(rpmlib|rtld|ld-linux|lib(c|m|gcc_s)\.so)'";
    let needs = run_script(list_needs_beyond_the_system_libraries);
    assert_eq!(needs, "/bin/sh\n/usr/bin/systemd-sysusers\n");
    let configs = run_script("rpm -qp --configfiles $PACKAGES/rollcall-node*.rpm");
    assert_contains(&configs, "rollcalld.toml");
}

#[test]
fn the_linters_find_no_error() {
    run_script("lintian --fail-on error $PACKAGES/*.deb");
    let config = in_project("packaging/rpmlint.toml").display().to_string();
    run_script(&format!("rpmlint --config {config} $PACKAGES/*.rpm"));
}

#[test]
fn the_man_pages_and_completions_work() {
    let script = "
        dpkg -x $PACKAGES/rollcall_*.deb .
        dpkg -x $PACKAGES/rollcall-node_*.deb .

        man -M usr/share/man rollcalld rollcall-map rollcall-bench |
            grep -oE -- '--(tls|per-node|if-idle)' |
            sort -u
        man -M usr/share/man 8 rollcall-bench | grep -qF NAME=VALUE
        test -x usr/share/doc/rollcall-node/examples/ecc.probe

        . usr/share/bash-completion/completions/rollcall
        COMP_WORDS=(rollcall map --pol)
        COMP_CWORD=2
        _rollcall rollcall --pol map
        echo ${COMPREPLY[@]}
        zsh -n usr/share/zsh/vendor-completions/_rollcall
        fish -n usr/share/fish/vendor_completions.d/rollcall.fish";
    let output = run_script(script);
    assert_eq!(output, "--if-idle\n--per-node\n--tls\n--policy\n");
}

#[test]
fn the_static_programs_work_where_there_is_no_library() {
    let script = "
        tar -xf $PACKAGES/rollcall-static-*.tar.gz --strip-components=1
        mkdir proc
        unshare --mount --net --root=. --mount-proc /bin/rollcall status
        unshare --mount --net --root=. --mount-proc /bin/rollcalld --once";
    let output = run_script(script);
    assert_contains(&output, "1 up");
    assert_contains(&output, "<status ");
}

#[test]
fn under_xinetd_a_burst_of_300_clients_is_served() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    let packages = packages();
    let example = in_project("packaging/node/xinetd.conf")
        .display()
        .to_string();
    let unpack_and_adapt_the_example = format!(
        "dpkg -x {packages}/rollcall-node_*.deb /run
         sed -e 's|/usr/bin/rollcalld|/run/usr/bin/rollcalld|' \
             -e 's|= rollcall$|= nobody|' {example} >xinetd.conf"
    );
    host.shell(&unpack_and_adapt_the_example).success();
    let xinetd = "
        xinetd -dontfork -f xinetd.conf &
        until nc -z 127.0.0.1 7887; do sleep 0.1; done
        echo up >&2
        wait";
    host.start_script(xinetd, "up");

    let burst = r"
        for _ in $(seq 300); do
            exec {fd}<>/dev/tcp/127.0.0.1/7887
            fds+=($fd)
        done
        for fd in ${fds[@]}; do
            printf 'send uptime\nquit\n' >&$fd
        done
        for fd in ${fds[@]}; do
            cat <&$fd
        done";
    let replies = finish(host.command("bash").args(["-ec", burst])).success();
    assert_eq!(replies.matches("<uptime").count(), 300);
}

#[test]
fn an_rpm_keeps_an_edited_config_through_an_upgrade_and_is_erased() {
    let debian = in_project("target/debian-root").display().to_string();
    let script = format!(
        r#"cp -aT {debian} root
           rpm="rpm --root $PWD/root --nodeps"
           $rpm -i $PACKAGES/rollcall-node*.rpm
           echo '# Edited.' >>root/etc/rollcall/rollcalld.toml

           $rpm -U --replacepkgs $PACKAGES/rollcall-node*.rpm
           tail -1 root/etc/rollcall/rollcalld.toml
           ls root/etc/systemd/system/*.wants | grep rollcall

           $rpm -e rollcall-node
           find root/etc root/usr ! -type d -name '*rollcall*'"#
    );
    assert_eq!(
        run_script(&script),
        "# Edited.\n\
         rollcalld.service\n\
         root/etc/rollcall/rollcalld.toml.rpmsave\n"
    );
}
