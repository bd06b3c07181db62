//! Why an expression cannot be compiled, or has no value for a node.

use rollcall_support::text::excerpt;

use super::cost::TooCostly;
use super::variables;

/// The longest expression.
pub(super) const MAX_BYTES: usize = 2048;

/// Why an expression was refused. It prints with a line that points at the place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: {problem}\n  {line}\n  {:>column$}", "^")]
#[non_exhaustive]
pub struct ExpressionError {
    problem: Problem,
    line: String,
    column: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("longer than the limit of {MAX_BYTES} bytes")]
    TooLong,
    /// The parser's own message.
    #[error("{0}")]
    Syntax(String),
    #[error("it cannot be read")]
    Unreadable,
    #[error("unknown name '{0}'; the names are: {names}", names = variables::names())]
    UnknownName(String),
    #[error(
        "unknown function '{0}'; there are 'y' in LIST, size(x), and for a text x.contains(y), \
         x.startsWith(y), x.endsWith(y) and x.matches(y)"
    )]
    UnknownFunction(String),
    #[error("'{name}' is written as {usage}")]
    WrongArguments { name: String, usage: String },
    #[error("unknown function '{0}' for a list; write 'y' in LIST, or LIST.exists(x, x == 'y')")]
    NotForLists(String),
    #[error("the pattern of matches() is no regular expression")]
    BadPattern,
    #[error(transparent)]
    TooCostly(#[from] TooCostly),
}

/// A place in an expression's text. Lines and columns count from 1.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) line: usize,
    pub(super) column: usize,
}

impl Position {
    pub(super) const START: Self = Self { line: 1, column: 1 };

    /// The last place of the name that is wrong, on the first line of `text` that has it.
    pub(super) fn of_problem(text: &str, problem: &Problem) -> Self {
        let name = match problem {
            Problem::UnknownName(name)
            | Problem::UnknownFunction(name)
            | Problem::NotForLists(name)
            | Problem::WrongArguments { name, .. } => name,
            Problem::BadPattern => "matches",
            _ => return Self::START,
        };
        for (index, line) in text.lines().enumerate() {
            if let Some(offset) = line.rfind(name) {
                return Self {
                    line: index + 1,
                    column: line[..offset].chars().count() + 1,
                };
            }
        }
        Self::START
    }
}

impl ExpressionError {
    pub(super) fn new(problem: Problem, text: &str, position: Position) -> Self {
        let line = text.lines().nth(position.line.saturating_sub(1));
        Self {
            problem,
            line: excerpt(line.unwrap_or_default(), MAX_BYTES),
            column: position.column.clamp(1, MAX_BYTES),
        }
    }

    pub(super) fn too_long(text: &str) -> Self {
        Self {
            problem: Problem::TooLong,
            line: excerpt(text, 60),
            column: 1,
        }
    }
}

/// Why an expression has no usable value for one node.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum EvaluationError {
    #[error("there was no time left to evaluate it")]
    PastDeadline,
    #[error("it does not report '{0}'")]
    MissingField(String),
    /// The interpreter's own message, about an operation on values of unlike types.
    #[error("{0}; CEL does not mix types: write 2.0 or double(x), and 'x' in a list")]
    MixedTypes(String),
    /// The interpreter's own message, about anything else.
    #[error("{0}")]
    Interpreter(String),
    #[error("it is neither true nor false")]
    NotABool,
    #[error("it is not a number")]
    NotANumber,
}

impl From<cel::ExecutionError> for EvaluationError {
    fn from(error: cel::ExecutionError) -> Self {
        use cel::ExecutionError::{NoSuchKey, NoSuchOverload, UnsupportedBinaryOperator};
        match error {
            NoSuchKey(key) => Self::MissingField(excerpt(&key, 60)),
            UnsupportedBinaryOperator(..) | NoSuchOverload(_) => {
                Self::MixedTypes(excerpt(&error.to_string(), 120))
            }
            other => Self::Interpreter(excerpt(&other.to_string(), 200)),
        }
    }
}
