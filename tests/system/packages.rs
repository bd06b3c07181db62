//! The debs and rpms, under systemd as process 1.

use std::path::Path;
use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{BootedHost, TestNetwork, finish, finish_long_work};

use crate::{in_project, packages};

const ASK: &str = "printf 'sendall\\nquit\\n' | nc 127.0.0.1 7887 | tail -n +3 | grep .";
const MAIN: &str = "$(systemctl show -P MainPID rollcalld)";
/// Not `kill`: the main process of a stopped unit is 0, which would be the test's own process group.
const SIGNAL: &str = "systemctl kill rollcalld --kill-whom=main --signal";
/// The daemon's own benchmarks would wait for an idle machine.
const EDIT: &str = "sed -i 's/^#name = .n01./name = \"edited\"/; s/^#benchmarks/benchmarks/' /etc/rollcall/rollcalld.toml";

fn boot(prepare: impl FnOnce(&Path)) -> BootedHost {
    BootedHost::boot(&in_project("target/debian-root"), &packages(), prepare)
}

fn document(xml: &str) -> Document {
    Document::from_xml(xml.as_bytes()).unwrap()
}

fn shell(script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    finish_long_work(
        Command::new("bash")
            .args(["-ec", script])
            .env("PACKAGES", packages())
            .current_dir(&directory),
    )
    .success()
}

#[test]
fn the_debs_are_installed_upgraded_and_purged() {
    let host = boot(|_| {});
    host.shell("dpkg -i /mnt/*.deb; systemctl is-active rollcalld; systemctl is-enabled rollcalld")
        .success();
    assert_eq!(
        host.shell("systemctl is-active rollcall-serve").stdout,
        "inactive\n"
    );
    assert_eq!(
        host.shell(&format!("ps -o user= -p {MAIN}")).success(),
        "rollcall\n"
    );
    host.shell(&format!(
        "{EDIT}; systemctl reload rollcalld; rollcall bench flops --force"
    ))
    .success();
    host.await_success(&format!("{ASK} | grep '>edited<'"));

    let first = host.shell(&format!("echo {MAIN}; {SIGNAL} KILL")).success();
    let second = host.await_success(&format!("{ASK} >/dev/null; echo {MAIN}"));
    assert_ne!(first, second);
    let wrong = "cd /etc/rollcall; cp rollcalld.toml /root; echo 'alow = 1' >>rollcalld.toml";
    assert!(
        host.shell(&format!("{wrong}; systemctl reload rollcalld"))
            .failure(1)
            .contains("rollcalld.service failed")
    );
    host.shell("mv /root/rollcalld.toml /etc/rollcall; systemctl is-active rollcalld")
        .success();

    host.shell(
        "echo 'hosts = \"127.0.0.1\"' >>/etc/rollcall/config.toml; systemctl enable --now rollcall-serve",
    )
    .success();
    let from = "ROLLCALL_FROM=unix:/run/rollcall/socket; export ROLLCALL_FROM";
    host.await_success(&format!(
        "{from}; rollcall drain edited --reason 'for the test'"
    ));
    // The next release, whose example config differs.
    let repack = "for deb in /mnt/rollcall*.deb; do rm -rf /tmp/d; dpkg-deb -R $deb /tmp/d; sed -i 's/^Version.*/&0/' /tmp/d/DEBIAN/control
        sed -i '1i # More.' /tmp/d/etc/rollcall/*.toml; dpkg-deb -z0 -b /tmp/d /root; done";
    host.shell(&format!("{repack}; dpkg -i --force-confold /root/*.deb"))
        .success();
    assert_ne!(host.shell(&format!("echo {MAIN}")).success(), second);
    let upgraded = host.shell(ASK).success();
    assert!(
        upgraded.contains(">edited<") && upgraded.contains("name=\"flops.core\""),
        "{upgraded}"
    );
    assert!(
        host.shell(&format!("{from}; rollcall claims"))
            .success()
            .contains("for the test")
    );

    host.shell("systemctl disable --now rollcalld; dpkg -i /root/rollcall-node*.deb; ! systemctl is-active rollcalld").success();
    host.shell("systemctl enable --now rollcalld; dpkg -r rollcall-node; ls /etc/rollcall/rollcalld.toml /var/lib/rollcall/*.json").success();
    host.shell("dpkg -P rollcall rollcall-node librollcall-dev librollcall0")
        .success();
    assert_eq!(host.shell("pgrep -a rollcall").stdout, "");
    assert_eq!(
        host.shell("find /etc /usr /var/lib -name '*rollcall*'")
            .success(),
        ""
    );
}

#[test]
fn in_its_sandbox_the_daemon_sees_what_one_run_by_hand_does() {
    let host = boot(|_| {});
    let mount = "mount -t tmpfs -o size=9m tmpfs /home; mount -t tmpfs -o size=7m,ro tmpfs /opt";
    host.shell(&format!("{mount}; dpkg -i /mnt/rollcall-node*.deb; {EDIT}"))
        .success();
    assert!(host.shell("id -nG rollcall").success().contains("video"));
    let check = "printf '#!/bin/sh\\ntouch /tmp/written && ! touch /var/tmp/x\\n' >/etc/rollcall/plugins.d/tmp.check";
    host.shell(&format!(
        "mkdir /etc/rollcall/plugins.d; {check}; chmod +x /etc/rollcall/plugins.d/*"
    ))
    .success();
    host.shell("systemctl restart rollcalld; mount -t tmpfs -o size=5m tmpfs /srv; systemd-run --uid=nobody sleep 999").success();
    let packaged = document(&host.await_success(&format!(
        "xml=$({ASK}); echo \"$xml\" | grep -q 'ready=.true'; echo \"$xml\""
    )));
    let by_hand = document(&host.shell("rollcalld --once").success());
    let seen = |document: Document| {
        let (node, proc) = (document.capability.unwrap(), document.proc.unwrap());
        let mounts = proc.mounts.unwrap();
        let mounts = mounts.mounts.iter().map(|it| {
            (
                it.path.clone().unwrap(),
                it.fstype.clone(),
                it.read_only,
                it.total_bytes,
            )
        });
        let processes = proc.pids.unwrap();
        let sleeper = processes
            .processes
            .iter()
            .find(|it| it.name.as_deref() == Some("sleep"))
            .unwrap()
            .user
            .clone();
        let cpu = node.cpu.as_ref().unwrap();
        (
            mounts.collect::<Vec<_>>(),
            cpu.cores,
            cpu.usable_cores,
            node.memory.clone(),
            node.links.clone(),
            sleeper,
        )
    };
    let by_hand = seen(by_hand);
    assert!(by_hand.0.contains(&(
        "/home".into(),
        Some("tmpfs".into()),
        Some(false),
        Some(9 << 20)
    )));
    assert_eq!(seen(packaged), by_hand);
    host.shell("systemd-analyze security --threshold=20 rollcalld")
        .success();
}

#[test]
fn a_socket_starts_it_and_the_watchdog_ends_it_only_when_it_hangs() {
    let host = boot(|_| {});
    let shorter = "mkdir /etc/systemd/system/rollcalld.service.d; printf '[Service]\\nWatchdogSec=2\\nWatchdogSignal=KILL' >$_/a.conf";
    host.shell(&format!(
        "bash -ec \"{}\"; dpkg -i /mnt/rollcall-node*.deb",
        shorter.replace('$', "\\$")
    ))
    .success();
    host.shell(&format!(
        "{EDIT}; systemctl disable --now rollcalld; systemctl enable --now rollcalld.socket"
    ))
    .success();
    host.shell("pgrep rollcalld").failure(1);
    host.shell(ASK).success();
    let pinged = "systemctl show -P WatchdogTimestampMonotonic rollcalld";
    for _ in 0..4 {
        let last = host.shell(pinged).success();
        host.await_success(&format!("[ $({pinged}) != {} ]", last.trim()));
    }
    assert_eq!(
        host.shell(&format!(
            "systemctl show -P NRestarts rollcalld; {SIGNAL} STOP"
        ))
        .success(),
        "0\n"
    );
    host.await_success("journalctl -u rollcalld | grep 'Watchdog timeout'");
    host.await_success(ASK);
}

#[test]
fn the_rpms_are_installed_in_a_scratch_root_and_run_there() {
    // Debian's own packages are not in rpm's database.
    let host = boot(|root| {
        _ = shell(&format!(
            "rpm --root {} --nodeps -i $PACKAGES/*.rpm",
            root.display()
        ))
    });
    host.await_success("rollcall status -w 127.0.0.1 | grep '1 up'");
    assert_eq!(
        host.shell(&format!("ps -o user= -p {MAIN}")).success(),
        "rollcall\n"
    );
    let needs = shell("rpm -qp --requires $PACKAGES/*.rpm | sort -u >needs; rpm -qp --provides $PACKAGES/*.rpm | cut -d' ' -f1 >has
        grep -vFf has needs | grep -vE '^(rpmlib|rtld|ld-linux|lib(c|m|gcc_s)\\.so)'");
    assert_eq!(needs, "/bin/sh\n/usr/bin/systemd-sysusers\n");
    assert!(shell("rpm -qp --configfiles $PACKAGES/rollcall-node*.rpm").contains("rollcalld.toml"));
}

#[test]
fn the_linters_find_no_error() {
    shell("lintian --fail-on error $PACKAGES/*.deb");
    shell(&format!(
        "rpmlint --config {} $PACKAGES/*.rpm",
        in_project("packaging/rpmlint.toml").display()
    ));
}

#[test]
fn the_man_pages_and_completions_work() {
    let script = "dpkg -x $PACKAGES/rollcall_*.deb .; dpkg -x $PACKAGES/rollcall-node_*.deb .
        man -M usr/share/man rollcalld rollcall-map rollcall-bench | grep -oE -- '--(tls|per-node|if-idle)' | sort -u
        man -M usr/share/man 8 rollcall-bench | grep -qF NAME=VALUE; test -x usr/share/doc/rollcall-node/examples/ecc.probe
        . usr/share/bash-completion/completions/rollcall
        COMP_WORDS=(rollcall map --pol) COMP_CWORD=2; _rollcall rollcall --pol map; echo ${COMPREPLY[@]}
        zsh -n usr/share/zsh/vendor-completions/_rollcall; fish -n usr/share/fish/vendor_completions.d/rollcall.fish";
    assert_eq!(shell(script), "--if-idle\n--per-node\n--tls\n--policy\n");
}

#[test]
fn the_static_programs_work_where_there_is_no_library() {
    let script = "tar -xf $PACKAGES/rollcall-static-*.tar.gz --strip-components=1; mkdir proc
        for program in 'rollcall status' 'rollcalld --once'; do unshare --mount --net --root=. --mount-proc /bin/$program; done";
    let output = shell(script);
    assert!(
        output.contains("1 up") && output.contains("<status "),
        "{output}"
    );
}

#[test]
fn under_xinetd_a_burst_of_300_clients_is_served() {
    let network = TestNetwork::new(0);
    let example = in_project("packaging/node/xinetd.conf");
    let adapt = "s|/usr/bin/rollcalld|/run/usr/bin/rollcalld|; s|= rollcall$|= nobody|";
    let script = format!(
        "dpkg -x {}/rollcall-node_*.deb /run; sed '{adapt}' {} >xinetd.conf",
        packages(),
        example.display()
    );
    network.head.shell(&script).success();
    network.head.start(network.head.command("sh").args(["-c", "xinetd -dontfork -f xinetd.conf & until nc -z 127.0.0.1 7887; do sleep 0.1; done; echo up >&2; wait"]), "up");
    let burst = "for _ in $(seq 300); do exec {fd}<>/dev/tcp/127.0.0.1/7887; fds+=($fd); done
        for fd in ${fds[@]}; do printf 'send uptime\\nquit\\n' >&$fd; done; for fd in ${fds[@]}; do cat <&$fd; done";
    assert_eq!(
        finish(network.head.command("bash").args(["-ec", burst]))
            .success()
            .matches("<uptime")
            .count(),
        300
    );
}

#[test]
fn an_rpm_keeps_an_edited_config_through_an_upgrade_and_is_erased() {
    let script = format!(
        "cp -aT {} root; rpm=\"rpm --root $PWD/root --nodeps\"; $rpm -i $PACKAGES/rollcall-node*.rpm
         echo '# Edited.' >>root/etc/rollcall/rollcalld.toml; $rpm -U --replacepkgs $PACKAGES/rollcall-node*.rpm
         tail -1 root/etc/rollcall/rollcalld.toml; ls root/etc/systemd/system/*.wants | grep rollcall
         $rpm -e rollcall-node; find root/etc root/usr ! -type d -name '*rollcall*'",
        in_project("target/debian-root").display()
    );
    assert_eq!(
        shell(&script),
        "# Edited.\nrollcalld.service\nroot/etc/rollcall/rollcalld.toml.rpmsave\n"
    );
}
