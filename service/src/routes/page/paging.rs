//! Searches and sorts the rows of a table, and cuts out the page that is shown.

use std::cmp::Ordering;

use rollcall_client::api::Refusal;
use rollcall_client::overview::{Search, Word};
use rollcall_support::text::{excerpt, natural_order};
use serde::Serialize;

use super::parameters::Parameters;

const ROWS_PER_PAGE: usize = 50;
const MAX_SEARCH_WORDS: usize = 12;

/// A row of a table. It is cheap to make, since most rows are never shown.
pub(super) trait Row {
    /// What the page is told of a row.
    type Shown: Serialize;

    /// The columns by which the table can be sorted.
    const COLUMNS: &'static [&'static str];

    fn has(&self, word: &Word) -> bool;

    /// The row's value in one of [`Row::COLUMNS`], if that is known.
    fn sort_key(&self, column: &str) -> Option<SortKey<'_>>;

    fn show(&self) -> Self::Shown;
}

#[derive(Clone, Copy)]
pub(super) enum SortKey<'a> {
    Number(f64),
    Text(&'a str),
}

impl SortKey<'_> {
    /// The keys of one column are all of one kind.
    fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Number(one), Self::Number(other)) => one.total_cmp(&other),
            (Self::Text(one), Self::Text(other)) if one != other => natural_order(one, other),
            _ => Ordering::Equal,
        }
    }
}

/// Which rows of a table the viewer wants.
pub(super) struct Selection {
    search: String,
    /// Without a column, the rows stay in the order of the host list.
    column: Option<String>,
    is_descending: bool,
    /// It counts from 1.
    page: usize,
}

/// The rows that are shown at once.
#[derive(Serialize)]
pub(super) struct Page<Shown> {
    rows: Vec<Shown>,
    /// How many rows the search has found, and how many of them come before this page.
    found: usize,
    skipped: usize,
    page: usize,
}

impl Selection {
    /// Reads `search`, `page` and `sort`. That is a column, with a `-` before it for a falling order.
    pub(super) fn read(parameters: &Parameters) -> Result<Self, Refusal> {
        let search = parameters.get("search").unwrap_or_default();
        if search.split_whitespace().count() > MAX_SEARCH_WORDS {
            let message = format!("a search has at most {MAX_SEARCH_WORDS} words");
            return Err(Refusal::usage(message));
        }
        let sort = parameters.get("sort");
        let page = parameters.get("page").and_then(|text| text.parse().ok());
        Ok(Self {
            search: search.to_owned(),
            column: sort.map(|sort| sort.trim_start_matches('-').to_owned()),
            is_descending: sort.is_some_and(|sort| sort.starts_with('-')),
            page: page.unwrap_or(1),
        })
    }

    /// The wanted page of `rows`, or else their last.
    pub(super) fn page_of<R: Row>(
        &self,
        rows: impl Iterator<Item = R>,
    ) -> Result<Page<R::Shown>, Refusal> {
        let search = Search::new(&self.search);
        let found: Vec<R> = rows
            .filter(|row| search.finds(|word| row.has(word)))
            .collect();

        let page_count = found.len().div_ceil(ROWS_PER_PAGE).max(1);
        let page = self.page.clamp(1, page_count);
        let skipped = (page - 1) * ROWS_PER_PAGE;
        let end = found.len().min(skipped + ROWS_PER_PAGE);

        let leading = match &self.column {
            Some(column) => self.leading_indices(&found, column, end)?,
            None => (0..end).collect(),
        };
        let shown = leading[skipped..].iter().map(|index| found[*index].show());
        Ok(Page {
            rows: shown.collect(),
            found: found.len(),
            skipped,
            page,
        })
    }

    /// The indices of the first `count` of `rows` by `column`. What is unknown comes last in either
    /// direction, and equal rows keep their order.
    fn leading_indices<R: Row>(
        &self,
        rows: &[R],
        column: &str,
        count: usize,
    ) -> Result<Vec<usize>, Refusal> {
        if !R::COLUMNS.contains(&column) {
            let message = format!("this table has no column '{}'", excerpt(column, 60));
            return Err(Refusal::usage(message));
        }
        let keys: Vec<_> = rows.iter().map(|row| row.sort_key(column)).collect();
        let compare = |one: &usize, other: &usize| {
            let order = match (keys[*one], keys[*other]) {
                (Some(one), Some(other)) if self.is_descending => other.compare(one),
                (Some(one), Some(other)) => one.compare(other),
                (one, other) => one.is_none().cmp(&other.is_none()),
            };
            order.then(one.cmp(other))
        };

        let mut indices: Vec<usize> = (0..rows.len()).collect();
        // The rows behind the page need no order among themselves.
        if count < indices.len() {
            indices.select_nth_unstable_by(count, compare);
            indices.truncate(count);
        }
        indices.sort_unstable_by(compare);
        Ok(indices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row's value is its number, unless that is a multiple of ten.
    struct Numbered(u32);

    impl Row for Numbered {
        type Shown = u32;
        const COLUMNS: &'static [&'static str] = &["value"];

        fn has(&self, word: &Word) -> bool {
            word.is_in([Some(&*self.0.to_string())])
        }

        fn sort_key(&self, _column: &str) -> Option<SortKey<'_>> {
            (!self.0.is_multiple_of(10)).then_some(SortKey::Number(self.0.into()))
        }

        fn show(&self) -> u32 {
            self.0
        }
    }

    fn select(pairs: &[(&str, &str)]) -> Result<Page<u32>, Refusal> {
        let owned = pairs
            .iter()
            .map(|(key, value)| ((*key).into(), (*value).into()));
        Selection::read(&Parameters(owned.collect()))?.page_of((1..=60).map(Numbered))
    }

    #[test]
    fn the_order_runs_on_across_pages_and_the_unknown_come_last() {
        let first = select(&[("sort", "-value")]).unwrap();
        assert_eq!((first.rows[0], first.rows[49]), (59, 5));
        let last = select(&[("sort", "-value"), ("page", "99")]).unwrap();
        assert_eq!(last.rows, [4, 3, 2, 1, 10, 20, 30, 40, 50, 60]);
        assert_eq!((last.page, last.skipped, last.found), (2, 50, 60));
    }

    #[test]
    fn a_search_may_find_nothing_and_a_wrong_selection_is_refused() {
        assert_eq!(select(&[("search", "5 1")]).unwrap().rows, [15, 51]);
        assert_eq!(
            select(&[("search", "x"), ("sort", "value")]).unwrap().found,
            0
        );
        assert!(select(&[("sort", "other")]).is_err());
        assert!(select(&[("search", &"a ".repeat(13))]).is_err());
    }
}
