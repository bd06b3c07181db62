//! The traffic counters of each network interface, from /proc/net/dev.

use rollcall_schemas::Section;
use rollcall_schemas::model::Net;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{Refill, lines, number, set_text, words};
use crate::read::source::{Needs, ReadRequest, Source};

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Net;
    const NAME: &'static str = "net";
    const NEEDED_BY: Needs = &[(&[Section::Net, Section::Availability], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;
    const HAS_RATES: bool = true;

    fn read(&mut self, files: &mut Files, _: &ReadRequest, net: &mut Net) -> Result<(), ReadError> {
        let mut interfaces = Refill::new(&mut net.interfaces);
        for line in lines(files.reread("proc/net/dev")?) {
            // A name may hold a colon, and a large counter may follow the last colon without a
            // space. The two lines of headings have no colon.
            let Some(colon) = memchr::memrchr(b':', line) else {
                continue;
            };
            let mut words = words(&line[colon + 1..]);
            let counters: [_; 12] = std::array::from_fn(|_| words.next().and_then(number));

            let interface = interfaces.next_item();
            set_text(&mut interface.name, line[..colon].trim_ascii());
            interface.rx_bytes = counters[0];
            interface.rx_packets = counters[1];
            interface.rx_errors = counters[2];
            interface.rx_dropped = counters[3];
            // The columns between are fifo, frame, compressed and multicast.
            interface.tx_bytes = counters[8];
            interface.tx_packets = counters[9];
            interface.tx_errors = counters[10];
            interface.tx_dropped = counters[11];
        }
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn a_name_ends_at_the_last_colon() {
        let text = "\
Inter-| Receive
 face |bytes
eth1:0:9876543210 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16
 lo: 1 x
";
        let tree = Tree::new(&[("proc/net/dev", text)]);
        let net = tree.read::<Reader>().unwrap();
        let [alias, loopback] = &net.interfaces[..] else {
            panic!("{net:?}")
        };

        assert_eq!(alias.name.as_deref(), Some("eth1:0"));
        assert_eq!(alias.rx_bytes, Some(9_876_543_210));
        assert_eq!(alias.rx_dropped, Some(4));
        assert_eq!(alias.tx_bytes, Some(9));
        assert_eq!(alias.tx_dropped, Some(12));

        assert_eq!(loopback.rx_bytes, Some(1));
        assert_eq!(loopback.rx_packets, None);
        assert_eq!(loopback.tx_bytes, None);
    }
}
