//! How much of ZFS's cache can be given back. The kernel leaves it out of MemAvailable.

use rollcall_schemas::Section;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, words};
use crate::read::source::{Needs, ReadRequest, Source};

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// Bytes; `None` without ZFS.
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
        let table = files
            .reread("proc/spl/kstat/zfs/arcstats")
            .unwrap_or_default();
        let value = |name: &[u8]| {
            lines(table)
                .map(words)
                .find_map(|mut row| (row.next()? == name).then(|| number(row.nth(1)?))?)
        };
        *reclaimable = value(b"size")
            .zip(value(b"c_min"))
            .map(|(size, least)| size.saturating_sub(least));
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
    fn the_cache_shrinks_to_its_minimum() {
        let table = "name type data\nc_min 4 100\nsize 4 900\nl2_size 4 5\n";
        assert_eq!(
            Tree::new(&[("proc/spl/kstat/zfs/arcstats", table)])
                .read::<Reader>()
                .unwrap(),
            Some(800)
        );
        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), None);
    }
}
