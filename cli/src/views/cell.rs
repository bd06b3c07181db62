//! One value of a view: for people, for programs, and in order.

use std::cmp::Ordering;

use rollcall_client::Bytes;
use rollcall_support::text::printable;

pub enum Cell {
    Text(String),
    Count(u64),
    /// With the decimals to show.
    Real(f64, usize),
    /// From 0 to 1.
    Share(f64),
    Bytes(u64),
    BytesPerSecond(u64),
    Seconds(u64),
    /// What is free, of how much, and the two for people.
    Bar(f64, f64, String),
}

impl Cell {
    pub fn for_people(&self) -> String {
        match self {
            Self::Text(text) => printable(text).into_owned(),
            Self::Bar(.., text) => text.clone(),
            Self::Count(count) => count.to_string(),
            Self::Real(number, decimals) => format!("{number:.decimals$}"),
            Self::Share(share) => format!("{:.0}%", share * 100.0),
            Self::Bytes(bytes) => Bytes(*bytes).to_string(),
            Self::BytesPerSecond(bytes) => format!("{}/s", Bytes(*bytes)),
            Self::Seconds(seconds @ ..60) => format!("{seconds}s"),
            Self::Seconds(seconds @ ..3600) => format!("{}m{:02}s", seconds / 60, seconds % 60),
            Self::Seconds(seconds @ ..86_400) => {
                format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60)
            }
            Self::Seconds(seconds) => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
        }
    }

    /// In plain units; and text that neither a terminal nor a spreadsheet acts on.
    pub fn for_csv(&self) -> String {
        match self {
            Self::Text(text) => {
                let text = printable(text);
                if text.trim_start().starts_with(['=', '+', '-', '@']) {
                    format!("'{text}")
                } else {
                    text.into_owned()
                }
            }
            Self::Real(number, _) | Self::Share(number) | Self::Bar(number, ..) => {
                number.to_string()
            }
            Self::Count(whole)
            | Self::Bytes(whole)
            | Self::BytesPerSecond(whole)
            | Self::Seconds(whole) => whole.to_string(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Text(_) => 0.0,
            Self::Real(number, _) | Self::Share(number) | Self::Bar(number, ..) => *number,
            Self::Count(whole)
            | Self::Bytes(whole)
            | Self::BytesPerSecond(whole)
            | Self::Seconds(whole) => *whole as f64,
        }
    }

    pub(super) fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => runs(a).cmp(runs(b)),
            _ => other.number().total_cmp(&self.number()),
        }
    }
}

/// Runs of digits compare by length first, which puts `n2` before `n10`.
fn runs(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                usize::MAX
            },
            run,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_by_their_numbers() {
        let mut names = ["n10", "gpu1", "n2", "n2b"].map(|name| Cell::Text(name.into()));
        names.sort_by(Cell::order);
        assert_eq!(
            names.map(|name| name.for_people()),
            ["gpu1", "n2", "n2b", "n10"]
        );
    }

    #[test]
    fn times_have_two_units() {
        assert_eq!(
            [59, 61, 3_660, 90_000].map(|s| Cell::Seconds(s).for_people()),
            ["59s", "1m01s", "1h01m", "1d01h"]
        );
    }
}
