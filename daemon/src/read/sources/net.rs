//! /proc/net/dev.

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
            // A name may hold a colon, and a large counter may follow the last one without a space.
            let Some(colon) = memchr::memrchr(b':', line) else {
                continue;
            };
            let mut words = words(&line[colon + 1..]);
            let counters: [_; 12] = std::array::from_fn(|_| words.next().and_then(number));
            let link = interfaces.item();
            set_text(&mut link.name, line[..colon].trim_ascii());
            [
                link.rx_bytes,
                link.rx_packets,
                link.rx_errors,
                link.rx_dropped,
                ..,
            ] = counters;
            [
                ..,
                link.tx_bytes,
                link.tx_packets,
                link.tx_errors,
                link.tx_dropped,
            ] = counters;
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
        let text = "Inter-| Receive\n face |bytes\neth1:0:9876543210 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16\n lo: 1 x\n";
        let net = Tree::new(&[("proc/net/dev", text)])
            .read::<Reader>()
            .unwrap();
        let [alias, lo] = &net.interfaces[..] else {
            panic!("{net:?}")
        };
        assert_eq!(alias.name.as_deref(), Some("eth1:0"));
        assert_eq!(
            (alias.rx_bytes, alias.rx_dropped),
            (Some(9_876_543_210), Some(4))
        );
        assert_eq!((alias.tx_bytes, alias.tx_dropped), (Some(9), Some(12)));
        assert_eq!(
            (lo.rx_bytes, lo.rx_packets, lo.tx_bytes),
            (Some(1), None, None)
        );
    }
}
