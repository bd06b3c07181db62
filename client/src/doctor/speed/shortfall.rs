//! The evidence that a node is slow in one benchmark, and its wording.

use std::fmt;

use rollcall_support::text::counted;

use super::runs::Runs;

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
    /// The median of so many like nodes.
    Peers(usize),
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
            Self::Peers(count) => write!(f, "its {}", counted(count as u64, "like node")),
            Self::Floor => f.write_str("the floor"),
            Self::OwnPast => f.write_str("its own earlier runs"),
        }
    }
}
