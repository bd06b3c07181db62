//! How much of ZFS's cache, the ARC, can be given back. The kernel leaves it out of `MemAvailable`.

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, words};
use crate::read::source::{Needs, ReadRequest, Source};

const PATH: &str = "proc/spl/kstat/zfs/arcstats";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// The bytes that the cache can give back, or `None` on a node without ZFS.
    type Value = Option<u64>;
    const NAME: &'static str = "zfs";
    const NEEDED_BY: Needs = &[(&[Section::Availability], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        reclaimable: &mut Option<u64>,
    ) -> Result<(), ReadError> {
        *reclaimable = files.reread(PATH).ok().and_then(reclaimable_bytes);
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

fn reclaimable_bytes(table: &[u8]) -> Option<u64> {
    let size_bytes = statistic(table, b"size")?;
    let minimum_bytes = statistic(table, b"c_min")?;
    Some(size_bytes.saturating_sub(minimum_bytes))
}

/// The value in the row of this name. A row holds a name, a type and a value.
fn statistic(table: &[u8], name: &[u8]) -> Option<u64> {
    for mut row in lines(table).map(words) {
        if row.next() == Some(name) {
            return row.nth(1).and_then(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn the_cache_shrinks_to_its_minimum() {
        let table = "name type data\nc_min 4 100\nsize 4 900\nl2_size 4 5\n";
        let tree = Tree::new(&[(PATH, table)]);
        assert_eq!(tree.read::<Reader>().unwrap(), Some(800));
        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), None);
    }
}
