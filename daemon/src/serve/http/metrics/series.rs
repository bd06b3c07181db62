//! Pieces that the metrics of several sections are written with.

use rollcall_support::exposition::{Exposition, Figure};

/// The value of a sample that says all that it has to say in its labels.
pub(super) const INFO: Option<bool> = Some(true);

/// Writes metrics that have one sample for each item of a list, such as the disks.
pub(super) struct PerItem<'a, T> {
    out: &'a mut Exposition,
    items: &'a [T],
    label: &'static str,
    label_value: fn(&T) -> &Option<String>,
}

impl<'a, T> PerItem<'a, T> {
    /// The samples of `items` are told apart by `label`, whose value `label_value` picks.
    pub(super) fn new(
        out: &'a mut Exposition,
        items: &'a [T],
        label: &'static str,
        label_value: fn(&T) -> &Option<String>,
    ) -> Self {
        Self {
            out,
            items,
            label,
            label_value,
        }
    }

    pub(super) fn metric<F: Figure>(
        &mut self,
        name: &'static str,
        help: &'static str,
        value: fn(&T) -> F,
    ) {
        let mut family = self.out.family(name, help);
        for item in self.items {
            let label_value = (self.label_value)(item).as_deref();
            family.sample(&[(self.label, label_value)], value(item));
        }
    }
}

pub(super) fn multiplied(value: impl Figure, factor: f64) -> Option<f64> {
    Some(value.figure()? * factor)
}

pub(super) fn divided(value: impl Figure, divisor: f64) -> Option<f64> {
    Some(value.figure()? / divisor)
}
