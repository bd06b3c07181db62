//! `-L`.

use rollcall_testbed::{assert_contains, wait_until};

use super::fixtures::Desk;

const SERVE: &str = "python3 -m http.server --bind 127.0.0.1";

#[test]
fn a_web_server_on_the_node_answers_here_and_only_on_loopback() {
    let desk = Desk::new(1);
    let sum = desk
        .shell("head -c 5M /dev/urandom >big; cksum <big")
        .success();
    let run = format!(
        "exec rollcall run --sync -L 9000:8888 -- sh -c '{}; exec {SERVE} 8888'",
        desk.gate()
    );
    let mut job = desk.start(&run);
    job.wait_for_log("localhost:9000 leads to port 8888 on n1");
    assert_ne!(desk.shell("curl -s localhost:9000").code, Some(0));
    job.wait_for_log("port 8888 on n1 cannot be reached: connection refused");

    desk.open_gate();
    wait_until("the server", || {
        desk.shell("curl -s localhost:9000").code == Some(0)
    });
    let downloads =
        "for host in 127.0.0.1 '[::1]' localhost; do curl -s $host:9000/big | cksum & done; wait";
    assert_eq!(desk.shell(downloads).success(), sum.repeat(3));
    // Netcat ends its direction before the answer comes.
    let half_closed = desk.shell("printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -N localhost 9000");
    assert_contains(&half_closed.success(), "200 OK");
    assert_ne!(desk.shell("nc -z head 9000").code, Some(0));

    let taken_here = desk.shell("rollcall run -L 9000 true").failure(125);
    assert_contains(
        &taken_here,
        "port 9000 is taken on this machine; -L OTHER:9000",
    );
    let taken_there = desk.shell("rollcall run -L 8888 true").failure(126);
    assert_contains(
        &taken_there,
        "on n1: never started: port 8888 is taken there",
    );

    desk.head().shell("pkill -u ana -x rollcall").success();
    job.finish().failure(143);
}

#[test]
fn a_job_on_this_machine_gets_the_port_itself() {
    let desk = Desk::new(1);
    let run = format!("unset ROLLCALL_HOSTS; exec rollcall run -L 8888 -- {SERVE} 8888");
    let mut job = desk.start(&run);
    wait_until("the server", || {
        job.assert_alive();
        desk.shell("curl -sf localhost:8888").code == Some(0)
    });
}
