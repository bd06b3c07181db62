//! Medians, quantiles and majorities.

use std::collections::BTreeMap;

pub(super) fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

/// The value that `share` of the sorted values lie below, interpolated between the nearest two.
pub(super) fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let last = sorted.len().checked_sub(1)?;
    let position = share * last as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    Some(below + (above - below) * position.fract())
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(&sorted(values), 0.5)
}

/// The median of the sorted values, leaving out one that equals `own`. It copies nothing, because
/// it is taken once for each node.
pub(super) fn median_of_others(sorted: &[f64], own: f64) -> Option<f64> {
    let own_index = sorted.partition_point(|value| *value < own);
    let other = |index: usize| sorted[if index < own_index { index } else { index + 1 }];
    let last = sorted.len().checked_sub(2)?;
    Some((other(last / 2) + other(last.div_ceil(2))) / 2.0)
}

/// A value that more than half of some nodes have, and at least two.
pub(super) struct Majority<T> {
    pub(super) value: T,
    pub(super) count: usize,
}

pub(super) fn majority<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<Majority<T>> {
    let mut counts = BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    let total: usize = counts.values().sum();
    counts
        .into_iter()
        .map(|(value, count)| Majority { value, count })
        .find(|candidate| candidate.count >= 2 && 2 * candidate.count > total)
}
