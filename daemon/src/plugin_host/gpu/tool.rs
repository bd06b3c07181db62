//! What the probes of all vendors share.

use crate::plugin_host::child::{Exit, Failure};
use crate::read::parse::decimal;

/// Runs the vendor's tool with these arguments.
pub(super) type Tool<'a> = &'a mut dyn FnMut(&str) -> Result<Exit, Failure>;

/// The number that starts a text such as `45 C`. `N/A` and the like are unknown.
pub(super) fn figure(text: &str) -> Option<f64> {
    decimal(text.split_whitespace().next()?.as_bytes())
}
