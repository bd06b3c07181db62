//! Why a request is refused before any node is looked at.

use rollcall_schemas::text::SizeError;
use rollcall_support::text::excerpt;

use super::shape::ShapeError;
use crate::expression::ExpressionError;
use crate::network::NetworkError;
use crate::policy::Policy;

/// A key of a request, and what is wrong with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {kind}")]
pub struct RequestError {
    key: String,
    kind: RequestErrorKind,
}

impl RequestError {
    pub(super) fn new(key: &str, kind: RequestErrorKind) -> Self {
        Self {
            // An unknown key can be any text.
            key: excerpt(key, 60),
            kind,
        }
    }

    /// The key at fault, as JSON spells it: `per_node` for the flag `--per-node`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The rule that the key breaks.
    pub fn kind(&self) -> &RequestErrorKind {
        &self.kind
    }
}

/// The rule that a request breaks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestErrorKind {
    /// A request has no such key.
    #[error("there is no such key; a request has: {}", known.join(" "))]
    UnknownKey {
        /// The keys that a request has.
        known: Vec<&'static str>,
    },
    /// More than one key sets the count of ranks.
    #[error("only one of np, all_cpus and all_nodes may be given")]
    SeveralCounts,
    /// The key contradicts another that is given.
    #[error("it cannot be used with {other}")]
    Conflict {
        /// The other key.
        other: &'static str,
    },
    /// The key makes sense only with another.
    #[error("it needs {other}")]
    Needs {
        /// The other key.
        other: &'static str,
    },
    /// The string is empty.
    #[error("it must not be empty")]
    EmptyText,
    /// The value is neither true nor false.
    #[error("expected true or false")]
    NotABool,
    /// The value is not a string.
    #[error("expected a string")]
    NotAString,
    /// The value is not a whole number of 64 bits.
    #[error("expected a whole number")]
    NotANumber,
    /// The value is not a whole number within the key's range.
    #[error("expected a whole number from {min} to {max}")]
    OutOfRange {
        /// The lowest value allowed.
        min: u32,
        /// The highest value allowed.
        max: u32,
    },
    /// The range of ranks ends below its start.
    #[error("MIN is above MAX")]
    EmptyRange,
    /// The value is neither a number of bytes nor a string.
    #[error("expected bytes, or a size such as \"8G\"")]
    NotASize,
    /// The string is not a size.
    #[error(transparent)]
    Size(#[from] SizeError),
    /// The string is not a shape.
    #[error(transparent)]
    Shape(#[from] ShapeError),
    /// No count in the range of ranks has the shape.
    #[error("no count that np allows has it")]
    NoCountHasShape,
    /// The string is not an expression, or the expression is too costly.
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    /// The string is not a network.
    #[error(transparent)]
    Network(#[from] NetworkError),
    /// The string names no policy.
    #[error("expected one of {}", policy_names())]
    UnknownPolicy,
    /// The string names no bound.
    #[error("expected compute, memory or network")]
    UnknownBound,
    /// The path is relative, so that it names no one place on a node.
    #[error("it must start with '/'")]
    RelativePath,
    /// A string in JSON is too long.
    #[error("longer than the limit of {max_bytes} bytes")]
    TooLong {
        /// The limit.
        max_bytes: usize,
    },
    /// A list in JSON is too long.
    #[error("more than the limit of {max_items} items")]
    TooManyItems {
        /// The limit.
        max_items: usize,
    },
}

fn policy_names() -> String {
    let names: Vec<&str> = Policy::ALL.iter().map(|policy| policy.name()).collect();
    names.join(", ")
}
