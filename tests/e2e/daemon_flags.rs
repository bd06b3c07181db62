//! Where the daemon listens, whom it lets in, and what it says to bad flags.

use std::net::TcpStream;

use rollcall_testbed::{Daemon, Peer, finish, wait_for};

use crate::fixtures::daemon::{rollcalld, whole_reply};
use crate::fixtures::text::{assert_contains, assert_lacks};

#[test]
fn listening_beyond_loopback_needs_an_allow_list() {
    // The address is refused before it is bound, and this machine does not have it.
    let message = finish(rollcalld().args(["--listen", "192.0.2.1:7887"])).failure(2);
    assert_contains(&message, "192.0.2.1:7887 needs an allow list: add --allow");
}

#[test]
fn a_client_outside_the_allow_list_learns_only_that() {
    let closed = Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]));
    let reply = whole_reply(&closed, "sendall\n");
    let reason = "127.0.0.1 is not in the daemon's allow list, which holds for loopback too";
    assert_contains(&reply, &format!("<error code=\"denied\">{reason}</error>"));
    assert_eq!(reply.matches("<xmlsysd").count(), 1);
    assert_lacks(&reply, "<system");

    let open =
        Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24", "--allow", "127.0.0.0/8"]));
    assert!(open.ask("send time\n").system.is_some());
}

#[test]
fn every_listed_address_is_served() {
    // `Daemon::start` adds an address of its own.
    let daemon = Daemon::start(rollcalld().args(["--listen", "127.0.0.2:0"]));
    let second_address = wait_for("the second address", || {
        let log = daemon.process.stderr();
        let (address, _) = log.split("listening on ").nth(2)?.split_once('\n')?;
        Some(address.to_owned())
    });

    let first = daemon.connect();
    let second = Peer::new(TcpStream::connect(second_address).unwrap());
    for mut peer in [first, second] {
        assert!(peer.send("send time\n").document().system.is_some());
    }
}

#[test]
fn an_address_in_use_is_named() {
    let first = Daemon::start(&mut rollcalld());
    let address = first.address.to_string();
    let message = finish(rollcalld().args(["--listen", &address])).failure(1);
    assert_contains(
        &message,
        &format!("cannot listen on {address}: Address already in use"),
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
        assert_contains(&message, hint);
    }
}
