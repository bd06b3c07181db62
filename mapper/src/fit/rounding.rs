//! Turns a measured figure of free cores into cores that can be handed out.

/// Rounds `free` to whole cores, with an allowance that keeps background noise from costing one.
pub(super) fn offered_cores(usable: u32, free: f64) -> u32 {
    let allowance = (f64::from(usable) / 100.0).max(0.5);
    // The last term keeps a sum such as 126.72 + 1.28 from falling short by a rounding error.
    usable.min((free.max(0.0) + allowance + 1e-9) as u32)
}
