//! The node's first IPv4 address that other nodes could reach.
//!
//! It comes from the routing table and not from a system call, so that it works under `--root`. The
//! procfs crate cannot serve here: it reads /proc/net/route, which leaves out local addresses, and
//! has no parser for /proc/net/fib_trie.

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
        let trie = files.read("proc/net/fib_trie")?;
        *address = first_own_address(trie).map(IpAddr::V4);
        Ok(())
    }
}

/// The first address of this machine that is neither loopback nor link-local.
///
/// Each leaf of the trie is a line with an address, and then a line for each route to it:
///
/// ```text
/// |-- 192.0.2.11
///    /32 host LOCAL
/// ```
fn first_own_address(trie: &[u8]) -> Option<Ipv4Addr> {
    let mut leaf: Option<Ipv4Addr> = None;
    for line in lines(trie).map(<[u8]>::trim_ascii) {
        if let Some(address) = line.strip_prefix(b"|-- ") {
            leaf = String::from_utf8_lossy(address).parse().ok();
        } else if line == b"/32 host LOCAL"
            && let Some(address) = leaf
            && !address.is_loopback()
            && !address.is_link_local()
        {
            return Some(address);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn only_a_local_address_beyond_loopback_counts() {
        let trie = "Main:
  |-- 127.0.0.1
     /32 host LOCAL
  |-- 192.0.2.0
     /24 link UNICAST
  |-- 192.0.2.11
     /32 host LOCAL
";
        let tree = Tree::new(&[("proc/net/fib_trie", trie)]);
        let address = tree.read::<Reader>().unwrap();
        assert_eq!(address, Some([192, 0, 2, 11].into()));
    }
}
