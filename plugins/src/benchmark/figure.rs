//! The result of a measurement.

use std::fmt;

use super::scope::Scope;

/// One result. It prints as the `NAME=VALUE UNIT` lines of a plug-in.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// The benchmark and its scope, such as `flops.core`.
    pub name: String,
    /// The median of the repeats.
    pub value: f64,
    /// The unit of `value`, such as `GFLOP/s`.
    pub unit: &'static str,
    /// The range of the repeats, as a fraction of `value`.
    pub spread: f64,
}

impl Figure {
    /// Sums up an odd number of repeats in one scope.
    pub(super) fn new(name: &str, scope: Scope<'_>, unit: &'static str, repeats: Vec<f64>) -> Self {
        Self::of_repeats(format!("{name}.{}", scope.name), unit, repeats)
    }

    /// Sums up an odd number of repeats.
    pub(super) fn of_repeats(name: String, unit: &'static str, mut repeats: Vec<f64>) -> Self {
        repeats.sort_by(f64::total_cmp);
        let median = repeats[repeats.len() / 2];
        let range = repeats[repeats.len() - 1] - repeats[0];
        Self {
            name,
            value: median,
            unit,
            spread: range / median,
        }
    }

    /// As [`Figure::new`], for rates per second and a unit that counts in billions.
    pub(super) fn giga(name: &str, scope: Scope<'_>, unit: &'static str, rates: &[f64]) -> Self {
        let billions = rates.iter().map(|rate| rate / 1e9).collect();
        Self::new(name, scope, unit, billions)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The value gets four significant digits.
        let decimals = (3.0 - self.value.log10().floor()).clamp(0.0, 9.0) as usize;
        writeln!(f, "{}={:.decimals$} {}", self.name, self.value, self.unit)?;
        write!(f, "{}.spread={:.3}", self.name, self.spread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_the_median_with_the_range_as_its_spread() {
        let scope = Scope {
            name: "core",
            cpus: &[0],
        };
        let figure = Figure::new("x", scope, "ns", vec![20.0, 19.0, 24.0]);
        assert_eq!(figure.to_string(), "x.core=20.00 ns\nx.core.spread=0.250");
    }
}
