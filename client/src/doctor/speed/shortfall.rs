//! The evidence that a node is slow in one benchmark, and its wording.

use std::fmt;

use rollcall_support::text::counted;

use super::runs::Runs;

/// How many further benchmarks a summary names, after the worst.
const MAX_OTHERS_NAMED: usize = 20;

/// What is judged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Node,
    Card,
}

/// What a finding says of all shortfalls of one node or card.
pub(super) struct Summary {
    pub(super) message: String,
    /// Whether there are enough runs to call it slow.
    pub(super) is_confirmed: bool,
}

/// Describes the worst shortfall, and names the others. A confirmed one counts as worse than any
/// that is not.
pub(super) fn summary(mut shortfalls: Vec<Shortfall<'_>>) -> Option<Summary> {
    shortfalls.sort_by(|a, b| {
        let confirmed_first = b.runs.are_enough().cmp(&a.runs.are_enough());
        confirmed_first.then(b.share().total_cmp(&a.share()))
    });
    let (worst, others) = shortfalls.split_first()?;

    let mut message = worst.to_string();
    if !others.is_empty() {
        let named = others.iter().take(MAX_OTHERS_NAMED);
        let names: Vec<_> = named.map(|other| other.runs.name).collect();
        message += &format!("; also slow in {}", names.join(", "));
    }
    Some(Summary {
        message,
        is_confirmed: worst.runs.are_enough(),
    })
}

/// A node's runs have fallen short of a standard.
pub(super) struct Shortfall<'a> {
    pub(super) runs: &'a Runs<'a>,
    pub(super) standard: Standard,
    /// The score that the standard asks for.
    pub(super) expected: f64,
}

/// What a node is held to.
#[derive(Clone, Copy)]
pub(super) enum Standard {
    /// The median of so many like nodes or cards.
    Peers(usize, Subject),
    Floor,
    OwnPast,
}

impl Shortfall<'_> {
    /// The share of the expected score that is missing.
    pub(super) fn share(&self) -> f64 {
        1.0 - self.runs.score / self.expected
    }
}

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs;
        let name = runs.name;
        let subject = match runs.suite() {
            "flops" => "floating-point speed",
            "triad" => "memory bandwidth",
            "integer" => "integer speed",
            "solve" => "dense solve",
            _ => name,
        };
        let how_often = match runs.latest().len() {
            1 => "in its only run",
            2 => "in both its runs",
            _ => "three runs in a row",
        };
        let unit = runs.unit.map(|unit| format!(" {unit}")).unwrap_or_default();
        if runs.score == 0.0 {
            return write!(
                f,
                "{subject} measures nothing, {how_often} ({name}: 0{unit})"
            );
        }

        let own = runs.value_of(runs.score);
        let expected = runs.value_of(self.expected);
        let percent = (own / expected - 1.0).abs() * 100.0;
        let side = if runs.is_time { "over" } else { "under" };
        let standard = self.standard;
        write!(f, "{subject} {percent:.0}% {side} {standard}, {how_often} ")?;

        // The smaller value gets three significant digits.
        let decimals = (2.0 - own.min(expected).log10().floor()).clamp(0.0, 6.0) as usize;
        write!(
            f,
            "({name}: {own:.decimals$}{unit} against {expected:.decimals$})"
        )
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Peers(count, Subject::Node) => {
                write!(f, "its {}", counted(count as u64, "like node"))
            }
            Self::Peers(count, Subject::Card) => {
                write!(f, "{} of its model", counted(count as u64, "other card"))
            }
            Self::Floor => f.write_str("the floor"),
            Self::OwnPast => f.write_str("its own earlier runs"),
        }
    }
}
