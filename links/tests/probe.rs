//! The two ends of a test, on loopback.

use std::net::{IpAddr, SocketAddr, TcpStream};

use rollcall_links::Transfer;
use rollcall_links::probe::{Receiver, send};

const TOKEN: [u8; 16] = [7; 16];

#[test]
fn a_receiver_serves_only_its_partner_with_the_token_and_only_while_it_exists() {
    let [own, partner, stranger] = [1, 2, 3].map(|host| IpAddr::from([127, 0, 0, host]));
    let receiver = Receiver::start(SocketAddr::new(own, 0), partner, TOKEN).unwrap();
    let address = SocketAddr::new(own, receiver.port());

    assert!(matches!(
        send(stranger, address, TOKEN),
        Ok(Transfer::Blocked(_))
    ));
    assert!(matches!(
        send(partner, address, [8; 16]),
        Ok(Transfer::Blocked(_))
    ));
    let transfer = send(partner, address, TOKEN).unwrap();
    let figures = transfer.figures().unwrap();
    assert!(figures.bytes_per_s > 0.0 && figures.latency_us > 0.0 && !figures.is_black_hole);

    drop(receiver);
    assert!(TcpStream::connect(address).is_err());
}
