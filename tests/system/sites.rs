//! Hosts as they really are: with several networks, a jump host, limits on users, a home that hangs,
//! a sandbox, and no measured speeds.

use rollcall_testbed::{Lab, TestHost, TestNetwork, assert_contains, text_between};

use crate::common::{
    ROLLCALL, RUN, ask, prepend_ssh_config, start_cluster_daemons, start_cluster_daemons_with,
};

/// Gives `host` another interface, which leads nowhere.
fn add_interface(host: &TestHost, name: &str, address: &str) {
    let script = format!(
        "ip link add {name} type bridge
         ip addr add {address} dev {name}
         ip link set {name} up"
    );
    host.shell(&script).success();
}

#[test]
fn ranks_meet_at_an_address_that_the_other_nodes_reach() {
    let lab = Lab::new(2, ROLLCALL);
    let [n1, n2] = &lab.network.hosts[..] else {
        unreachable!()
    };
    for host in [n1, n2] {
        add_interface(host, "docker0", "172.17.0.1/16");
    }
    start_cluster_daemons(&lab.network);
    let identity = ask(n1, "localhost", "identity").system.unwrap().identity;
    assert_eq!(identity.unwrap().hostip.as_deref(), Some("192.0.2.11"));

    // The caller's node also has a way out, which the other node does not share.
    add_interface(n1, "wan", "10.1.0.1/24");
    n1.shell("ip route add default via 10.1.0.254").success();
    lab.furnish_homes(n1, ROLLCALL);
    let ana = lab.ana().on(n1);
    let request = "-w local://n1,ssh://n2 -n 2 --per-node 1";
    let job = "
        if [ $RANK = 0 ]; then
            nc -l $MASTER_PORT
        else
            until echo $MASTER_ADDR | nc -N $MASTER_ADDR $MASTER_PORT; do sleep 0.1; done
        fi";
    assert_eq!(
        ana.shell(&format!("{RUN} {request} sh -c '{job}'"))
            .success(),
        "192.0.2.11\n"
    );

    add_interface(n1, "ib0", "198.51.100.1/24");
    add_interface(n2, "ib0", "198.51.100.2/24");
    let map = format!("rollcall map --oversubscribe --format list {request}");
    assert_eq!(
        ana.shell(&format!("{map} --addresses")).success(),
        "192.0.2.11\n192.0.2.12\n"
    );
    for network in ["ib0", "198.51.100.0/24"] {
        let named = ana.shell(&format!("{map} --network {network}"));
        assert_eq!(named.success(), "198.51.100.1\n198.51.100.2\n");
    }
}

#[test]
fn open_mpi_starts_on_a_node_that_is_listed_by_its_ipv6_address() {
    let network = TestNetwork::new(1);
    let add_address = "ip addr add 2001:db8::10/64 dev lan nodad";
    network.head.shell(add_address).success();
    let add_address = "ip addr add 2001:db8::11/64 dev eth0 nodad";
    network.hosts[0].shell(add_address).success();
    start_cluster_daemons_with(&network, "--allow 2001:db8::/64");
    network.start_sshd();

    let script = format!(
        "'{ROLLCALL}' map -w 2001:db8::11 --oversubscribe >hostfile
         {} --hostfile hostfile hostname",
        network.mpirun()
    );
    let job = network.head.shell(&script);
    assert_contains(&job.stderr, "2001:db8::11 is written as 192.0.2.11");
    assert_eq!(job.success(), "n1\n");
}

#[test]
fn a_job_runs_on_the_machine_whose_daemon_was_asked_whatever_its_name_resolves_to() {
    let lab = Lab::new(2, ROLLCALL);
    start_cluster_daemons(&lab.network);
    lab.shell("echo n1 ansible_host=n2 >~/inventory").success();

    let job = lab.shell(&format!("{RUN} -f ~/inventory hostname"));
    assert_eq!(job.success(), "n2\n");
    let hostfile = lab.shell("rollcall map --oversubscribe -f ~/inventory");
    assert_eq!(hostfile.success(), "n2 slots=1\n");
}

#[test]
fn a_jump_host_is_never_given_more_logins_than_it_takes() {
    let lab = Lab::new(2, ROLLCALL);
    // This sshd has the default limit of ten logins at once, but drops every one past it.
    let jump_host = "exec /usr/sbin/sshd -D -f sshd_config -p 2222 -o MaxStartups=10 -E /dev/stderr \
                     2> >(tee jump.log >&2)";
    let mut sshd = lab.network.hosts[0].command("bash");
    lab.network.hosts[0].start(sshd.args(["-c", jump_host]), "Server listening");
    prepend_ssh_config(
        &lab,
        "Host behind*\n HostName n2\n ProxyJump n1:2222\nHost *\n",
    );

    let status = "rollcall status -w 'ssh://behind[1-32]' --timeout 100s --format json";
    let nodes = lab.shell(status).success();
    assert_contains(&nodes, "behind32");
    assert!(
        !nodes.contains("\"down\"") && !nodes.contains("\"unknown\""),
        "{nodes}"
    );
    let log = std::fs::read_to_string(lab.network.directory().join("jump.log")).unwrap();
    assert!(log.matches("Accepted publickey").count() >= 32, "{log}");
    assert!(!log.contains("MaxStartups"), "{log}");
}

#[test]
fn a_daemon_tells_each_user_their_own_limit_and_names_nobody() {
    let lab = Lab::on(TestNetwork::with_idle_cores(1, 8), ROLLCALL);
    // The daemon seems to be a unit of systemd, ana is logged in, and ben is not.
    let cgroups = "
        cd /sys/fs/cgroup
        mkdir -p user.slice/user-4242.slice /run/systemd/system/user-.slice.d
        printf '[Slice]\nCPUQuota=200%%\nMemoryMax=1G\n' >/run/systemd/system/user-.slice.d/a.conf
        cd user.slice/user-4242.slice
        echo 400000 100000 >cpu.max
        echo usage_usec 7 >cpu.stat
        echo 3221225472 >memory.high
        echo 1073741824 >memory.current
        mkdir -p /run/root/proc/self
        cd /run/root
        echo 0::/system.slice/rollcalld.service >proc/self/cgroup
        ln -s /sys /etc /run .
        ln -s /proc/stat /proc/meminfo /proc/sys /proc/net proc";
    lab.network.hosts[0].shell(cgroups).success();
    lab.network.hosts[0].give_memory(64);
    start_cluster_daemons_with(&lab.network, "--root /run/root");

    let map = "rollcall map -w n1 --all-cpus";
    assert_eq!(lab.ana().shell(map).success(), "n1 slots=4\n");
    assert_eq!(lab.ben().shell(map).success(), "n1 slots=2\n");
    assert_eq!(
        lab.ana().shell(&format!("{map} --mem 1G")).success(),
        "n1 slots=2\n"
    );
    let refusal = lab.ben().shell(&format!("{map} --mem 2G")).failure(4);
    assert_contains(&refusal, "limits the user to 1 GiB of memory, 2 GiB asked");

    let reply = ask(&lab.network.head, "n1", "availability");
    let limits = &reply.availability.unwrap().user_limits;
    assert_eq!(limits.len(), 2);
    assert!(limits.iter().all(|limit| limit.user.is_none()));

    // Ana's job is idle, and its claim counts against her limit but not against ben's.
    let mut job = lab.start("rollcall run -w n1 --cores 3 sh -c 'echo started >&2; sleep 600'");
    job.wait_for_log("started");
    assert_eq!(lab.ana().shell(map).success(), "n1 slots=1\n");
    assert_eq!(lab.ben().shell(map).success(), "n1 slots=2\n");
}

#[test]
fn every_command_ends_although_the_home_hangs() {
    let lab = Lab::on(TestNetwork::idle(1), ROLLCALL);
    start_cluster_daemons(&lab.network);
    let head = &lab.network.head;
    head.stall_a_mount();

    let run = |arguments: &str| lab.shell(&format!("HOME=/run/stalled rollcall {arguments}"));
    assert_contains(&run("status -w n1").stdout, "drains cannot be read");
    assert_contains(&run("status -w tls://n1").stdout, "/rollcall/tls");
    let own_speeds = run("doctor -w local://head --format json");
    assert_contains(
        &own_speeds.stdout,
        "benchmarks-head.json: it does not answer",
    );
    for arguments in [
        "status",
        "show n1",
        "doctor -w ssh://n1",
        "map -w n1",
        "run -w n1 true",
        "drain n1 --reason fan",
        "claims",
        "bench",
        "bench --here integer --force",
        "status -w n1 -f /run/stalled/hosts",
    ] {
        let finished = run(arguments);
        assert_contains(&finished.stderr, "/run/stalled/");
    }
    head.resume_the_mount();
}

#[test]
fn the_hint_to_measure_comes_once_and_works_as_printed_for_nodes_with_daemons() {
    let lab = Lab::on(TestNetwork::idle(2), ROLLCALL);
    start_cluster_daemons(&lab.network);
    let configure = "
        mkdir -p ~/.config/rollcall
        echo \"hosts = 'n[1-2]'\" >~/.config/rollcall/config.toml";
    lab.shell(configure).success();

    let first = lab.shell("rollcall map");
    let advised = text_between(&first.stderr, "`", "`").unwrap();
    assert_eq!(advised, "rollcall bench");
    assert_eq!(lab.shell("rollcall map").stderr, "");

    // The whole suite would take minutes without optimisation.
    let bench = lab.shell(&format!("{advised} flops --force"));
    assert_contains(
        &bench.stderr,
        "n[1-2]: stored there, in /run/ana/.local/state/rollcall",
    );
    bench.success();
    let map = "rollcall map -w 'n[1-2]' --format json";
    assert_contains(&lab.shell(map).success(), "\"unmeasured\": false");
    assert_contains(&lab.ben().shell(map).success(), "\"unmeasured\": true");

    let here = lab.shell("rollcall bench integer --force --here");
    assert_contains(&here.stderr, "benchmarks-head.json");
    let in_health_check = lab.shell("SLURMD_NODENAME=head rollcall bench integer --force");
    assert_contains(&in_health_check.stderr, "benchmarks-head.json");
}

#[test]
fn under_gvisor_a_job_runs_once_it_may_oversubscribe() {
    let network = TestNetwork::new(0);
    let in_sandbox = |arguments: &str| {
        network.head.shell(&format!(
            "runsc --network=none --ignore-cgroups do \
                 env ROLLCALL_STATE_DIR=/tmp/state '{ROLLCALL}' run --timeout 60s --chdir / {arguments}"
        ))
    };
    let refusal = in_sandbox("true").failure(125);
    assert_contains(&refusal, "the load cannot be known; --oversubscribe");
    let job = in_sandbox("--oversubscribe -n 2 echo ran");
    assert_eq!(job.success(), "ran\nran\n");
}
