//! Where the daemon listens, whom it lets in, and what it says to bad flags.

use std::net::TcpStream;

use rollcall_testbed::{Daemon, Peer, finish, wait_for};

use crate::rollcalld;

#[test]
fn listening_beyond_loopback_needs_an_allow_list() {
    // The address is refused before it is bound, and this machine does not have it.
    let message = finish(rollcalld().args(["--listen", "192.0.2.1:7887"])).failure(2);
    assert!(
        message.contains("192.0.2.1:7887 needs an allow list: add --allow"),
        "{message}"
    );
}

#[test]
fn a_client_outside_the_allow_list_learns_only_that() {
    let reply = Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]))
        .connect()
        .send("sendall\n")
        .rest();
    assert!(
        reply.contains("<error code=\"denied\">127.0.0.1 is not in the daemon's allow list, which holds for loopback too</error>"),
        "{reply}"
    );
    assert_eq!(
        (reply.matches("<xmlsysd").count(), reply.contains("<system")),
        (1, false)
    );

    let daemon =
        Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24", "--allow", "127.0.0.0/8"]));
    assert!(daemon.ask("send time\n").system.is_some());
}

#[test]
fn every_listed_address_is_served() {
    let daemon = Daemon::start(rollcalld().args(["--listen", "127.0.0.2:0"]));
    let second = wait_for("the second address", || {
        daemon
            .process
            .stderr()
            .split("listening on ")
            .nth(2)?
            .strip_suffix('\n')
            .map(str::to_owned)
    });
    for mut peer in [
        daemon.connect(),
        Peer::new(TcpStream::connect(second).unwrap()),
    ] {
        assert!(peer.send("send time\n").document().system.is_some());
    }
}

#[test]
fn an_address_in_use_is_named() {
    let first = Daemon::start(&mut rollcalld());
    let message = finish(rollcalld().args(["--listen", &first.address.to_string()])).failure(1);
    assert!(
        message.contains(&format!(
            "cannot listen on {}: Address already in use",
            first.address
        )),
        "{message}"
    );
}

#[test]
fn a_bad_flag_says_what_is_valid() {
    let cases = [
        ("--frobnicate", "the flags are: --listen --allow"),
        ("--listen=7887", "such as 0.0.0.0:7887"),
        ("--allow=lab", "a network such as 192.0.2.0/24, or 'any'"),
        ("--root=/no/such/place", "No such file or directory"),
    ];
    for (flag, hint) in cases {
        let message = finish(rollcalld().arg(flag)).failure(2);
        assert!(message.contains(hint), "{message}");
    }
}
