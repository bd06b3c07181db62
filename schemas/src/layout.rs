//! The choice that the XML writer and the JSON writer share.

/// Whether XML or JSON is laid out for people or for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Each element or key has a line of its own.
    Indented,
    /// Everything is on one line, apart from XML's declaration.
    Compact,
}
