//! Sets of small numbers, such as CPUs, in the kernel's list format.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::xml::Value;
#[cfg(test)]
use crate::xml::description::ValueType;

/// A set of ids, written as `0-3,8,10-11`.
///
/// ```
/// use rollcall_schemas::IdSet;
///
/// assert_eq!(IdSet::from_iter([8, 0, 1, 2]).to_string(), "0-2,8");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct IdSet {
    /// The runs are ascending, and no two of them overlap or touch.
    runs: Vec<Run>,
}

/// The ids from `first` to `last`, both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Run {
    first: u32,
    last: u32,
}

impl Run {
    fn of_one(id: u32) -> Self {
        Self {
            first: id,
            last: id,
        }
    }

    /// Reads `8` or `0-3`.
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = first.parse().ok()?;
        let last = last.parse().ok()?;
        (first <= last && last <= IdSet::MAX_ID).then_some(Self { first, last })
    }
}

impl IdSet {
    /// The largest id that [`IdSet::parse`] takes. Linux numbers at most 8,192 CPUs.
    pub const MAX_ID: u32 = 65_535;

    /// Reads the kernel's list format, or returns `None` if the text is anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let mut runs = Vec::new();
        for part in text.split(',').map(str::trim) {
            if !part.is_empty() {
                runs.push(Run::parse(part)?);
            }
        }
        Some(Self::from_runs(runs))
    }

    /// Sorts the runs, and merges those that overlap or touch.
    fn from_runs(mut runs: Vec<Run>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let touches = next.first <= kept.last.saturating_add(1);
            if touches {
                kept.last = kept.last.max(next.last);
            }
            touches
        });
        Self { runs }
    }

    /// Adds `id`. This is cheapest when ids come in ascending order.
    pub fn insert(&mut self, id: u32) {
        match self.runs.last_mut() {
            Some(run) if run.last.checked_add(1) == Some(id) => run.last = id,
            Some(run) if id <= run.last => {
                self.runs.push(Run::of_one(id));
                *self = Self::from_runs(std::mem::take(&mut self.runs));
            }
            _ => self.runs.push(Run::of_one(id)),
        }
    }

    /// Empties the set and keeps its memory.
    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Whether `id` is in the set.
    pub fn contains(&self, id: u32) -> bool {
        let runs_below = self.runs.partition_point(|run| run.last < id);
        self.runs.get(runs_below).is_some_and(|run| run.first <= id)
    }

    /// The ids, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| run.first..=run.last)
    }

    /// How many ids the set has.
    pub fn len(&self) -> usize {
        self.runs
            .iter()
            .map(|run| (run.last - run.first) as usize + 1)
            .sum()
    }

    /// Whether the set has no ids.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_runs(ids.into_iter().map(Run::of_one).collect())
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.pad(&String::from_utf8_lossy(&text))
    }
}

impl Serialize for IdSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for IdSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("expected a list of ids such as 0-3,8"))
    }
}

impl Value for IdSet {
    #[cfg(test)]
    const TYPE: ValueType = ValueType::Ids;

    fn write(&self, out: &mut Vec<u8>) {
        for (index, Run { first, last }) in self.runs.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            first.write(out);
            if last > first {
                out.push(b'-');
                last.write(out);
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_unordered_lists_are_merged() {
        let set = IdSet::parse("8-9,0-3,2-4,6\n").unwrap();
        assert_eq!(set.to_string(), "0-4,6,8-9");
        assert_eq!(set.len(), 8);
        assert_eq!(
            (0..11).filter(|&id| !set.contains(id)).collect::<Vec<_>>(),
            [5, 7, 10]
        );
    }

    #[test]
    fn inserting_in_any_order_gives_one_set() {
        let mut set = IdSet::default();
        for id in [4, 5, 1, 9, 3, 5, 2] {
            set.insert(id);
        }
        assert_eq!(set.to_string(), "1-5,9");
    }

    #[test]
    fn nonsense_and_huge_ranges_are_refused() {
        for text in ["3-1", "a", "1-", "0-4000000000", "-1"] {
            assert_eq!(IdSet::parse(text), None, "{text}");
        }
        assert!(IdSet::parse("\n").unwrap().is_empty());
    }
}
