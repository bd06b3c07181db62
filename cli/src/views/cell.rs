//! One value of a view: how it reads for people and in CSV, and how it sorts.

use std::cmp::Ordering;

use rollcall_client::Bytes;
use rollcall_client::links::bit_rate;
use rollcall_support::text::{natural_order, printable};

const MINUTE_S: u64 = 60;
const HOUR_S: u64 = 60 * MINUTE_S;
const DAY_S: u64 = 24 * HOUR_S;

pub enum Cell {
    Text(String),
    Count(u64),
    /// A number, and how many decimals people see of it.
    Real(f64, usize),
    /// A fraction from 0 to 1, which people see in percent.
    Share(f64),
    Bytes(u64),
    BytesPerSecond(u64),
    /// Bytes a second, which people see in bits.
    BitRate(u64),
    Seconds(u64),
    /// An amount that is free out of a total. `label` gives both for people, as in `3/8`.
    Bar {
        free: f64,
        total: f64,
        label: String,
    },
}

impl Cell {
    /// The value with a unit that suits its size.
    pub fn for_people(&self) -> String {
        match self {
            Self::Text(text) => printable(text).into_owned(),
            Self::Bar { label, .. } => label.clone(),
            Self::Count(count) => count.to_string(),
            Self::Real(number, decimals) => format!("{number:.decimals$}"),
            Self::Share(share) => format!("{:.0}%", share * 100.0),
            Self::Bytes(bytes) => Bytes(*bytes).to_string(),
            Self::BytesPerSecond(bytes) => format!("{}/s", Bytes(*bytes)),
            Self::BitRate(bytes) => bit_rate(*bytes as f64),
            Self::Seconds(seconds) => in_two_units(*seconds),
        }
    }

    /// A number in its plain unit, or text that neither a terminal nor a spreadsheet acts on.
    pub fn for_csv(&self) -> String {
        match self {
            Self::Text(text) => {
                let text = printable(text);
                let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
                if looks_like_formula {
                    format!("'{text}")
                } else {
                    text.into_owned()
                }
            }
            Self::Real(number, _) | Self::Share(number) | Self::Bar { free: number, .. } => {
                number.to_string()
            }
            Self::Count(whole)
            | Self::Bytes(whole)
            | Self::BytesPerSecond(whole)
            | Self::BitRate(whole)
            | Self::Seconds(whole) => whole.to_string(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Text(_) => 0.0,
            Self::Real(number, _) | Self::Share(number) | Self::Bar { free: number, .. } => *number,
            Self::Count(whole)
            | Self::Bytes(whole)
            | Self::BytesPerSecond(whole)
            | Self::BitRate(whole)
            | Self::Seconds(whole) => *whole as f64,
        }
    }

    /// Numbers go from the largest, and text from A.
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => natural_order(a, b),
            _ => other.number().total_cmp(&self.number()),
        }
    }
}

/// Sorts rows by their cells: numbers from the largest, and text from A. Rows whose cell is unknown
/// come last, also in `reverse`.
pub fn sort<T>(rows: &mut Vec<T>, cell_of: impl Fn(&T) -> Option<Cell>, reverse: bool) {
    // Each cell is made once, and not for each comparison.
    let mut keyed: Vec<_> = rows.drain(..).map(|row| (cell_of(&row), row)).collect();
    keyed.sort_by(|(a, _), (b, _)| match (a, b) {
        (Some(a), Some(b)) if reverse => b.order(a),
        (Some(a), Some(b)) => a.order(b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => Ordering::Equal,
    });
    rows.extend(keyed.into_iter().map(|(_, row)| row));
}

/// A time in its two largest units, as in `1h05m`.
fn in_two_units(seconds: u64) -> String {
    match seconds {
        ..MINUTE_S => format!("{seconds}s"),
        MINUTE_S..HOUR_S => format!("{}m{:02}s", seconds / MINUTE_S, seconds % MINUTE_S),
        HOUR_S..DAY_S => format!("{}h{:02}m", seconds / HOUR_S, seconds % HOUR_S / MINUTE_S),
        DAY_S.. => format!("{}d{:02}h", seconds / DAY_S, seconds % DAY_S / HOUR_S),
    }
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
            [59, 61, 3_660, 90_000].map(|seconds| Cell::Seconds(seconds).for_people()),
            ["59s", "1m01s", "1h01m", "1d01h"]
        );
    }
}
