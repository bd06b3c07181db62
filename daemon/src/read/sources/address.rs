//! The node's first IPv4 address beyond loopback, from the routing table, so that it works under `--root`.

use std::net::{IpAddr, Ipv4Addr};

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::lines;
use crate::read::source::{Needs, ReadRequest, Source};

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Option<IpAddr>;
    const NAME: &'static str = "address";
    const NEEDED_BY: Needs = &[(&[Section::Identity], max_age::SLOW)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        address: &mut Option<IpAddr>,
    ) -> Result<(), ReadError> {
        let mut leaf: Option<Ipv4Addr> = None;
        *address = lines(files.read("proc/net/fib_trie")?)
            .map(<[u8]>::trim_ascii)
            .find_map(|line| {
                if let Some(text) = line.strip_prefix(b"|-- ") {
                    leaf = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
                }
                leaf.filter(|leaf| {
                    line == b"/32 host LOCAL" && !leaf.is_loopback() && !leaf.is_link_local()
                })
                .map(IpAddr::V4)
            });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn only_a_local_address_beyond_loopback_counts() {
        let trie = "Main:\n  |-- 127.0.0.1\n     /32 host LOCAL\n  |-- 192.0.2.0\n     /24 link UNICAST\n  \
                    |-- 192.0.2.11\n     /32 host LOCAL\n";
        let address = Tree::new(&[("proc/net/fib_trie", trie)])
            .read::<Reader>()
            .unwrap();
        assert_eq!(address, Some([192, 0, 2, 11].into()));
    }
}
