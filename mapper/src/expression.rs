//! Expressions in CEL over a node's JSON names.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cel::{Context, Env, ExecutionError, Program, Value};
use rollcall_schemas::model::Node;
use rollcall_support::text::excerpt;
use serde_json::{Value as Json, json};

use crate::cost;

const MAX_BYTES: usize = 2048;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// A variable: its name, whether it changes while the node stays the same, and its value.
type Variable = (&'static str, bool, fn(&Node) -> Json);

const VARIABLES: [Variable; 10] = [
    ("name", false, |node| json!(node.name)),
    ("hostname", false, |node| json!(node.hostname)),
    ("state", true, |node| json!(node.state)),
    ("status", true, |node| json!(node.status)),
    ("capability", false, |node| json!(node.capability)),
    ("availability", true, |node| json!(node.availability)),
    ("mounts", true, |node| json!(node.mounts)),
    ("claimed", true, |node| json!(node.claimed)),
    ("label", false, |node| {
        node.capability
            .iter()
            .flat_map(|all| &all.labels)
            .filter_map(|l| Some((l.name.clone()?, l.value.clone()?)))
            .collect()
    }),
    ("benchmark", false, |node| {
        node.capability
            .iter()
            .flat_map(|all| &all.benchmarks)
            .filter_map(|b| Some((b.name.clone()?, b.value?)))
            .collect()
    }),
];

/// An expression in CEL, such as `capability.cpu.cores >= 32 && label.rack != 'a3'`.
#[derive(Clone)]
pub struct Expression {
    text: String,
    program: Arc<Program>,
    variables: Vec<Variable>,
    /// For one node; see [`cost`].
    pub(crate) steps: u64,
    pub(crate) deadline: Option<Instant>,
}

/// Why an expression was refused. It prints with a line that points at the place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: {cause}\n  {line}\n  {:>column$}", "^")]
#[non_exhaustive]
pub struct ExpressionError {
    cause: String,
    line: String,
    column: usize,
}

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        let error = |(line, column): (usize, usize), cause: String| {
            let line = excerpt(
                text.lines().nth(line.saturating_sub(1)).unwrap_or_default(),
                MAX_BYTES,
            );
            ExpressionError {
                cause,
                line,
                column: column.clamp(1, MAX_BYTES),
            }
        };
        if text.len() > MAX_BYTES {
            return Err(ExpressionError {
                cause: format!("longer than the limit of {MAX_BYTES} bytes"),
                line: excerpt(text, 60),
                column: 1,
            });
        }
        cost::check_brackets(text).map_err(|cause| error((1, 1), cause))?;
        let program = ENVIRONMENT
            .compile(text)
            .map_err(|errors| match errors.errors.first() {
                Some(first) => error(
                    (first.pos.0.max(1) as usize, first.pos.1.max(1) as usize),
                    excerpt(&first.msg, 200),
                ),
                None => error((1, 1), "it cannot be read".into()),
            })?;
        let steps = cost::steps(program.expression()).map_err(|cause| error((1, 1), cause))?;
        let variables = VARIABLES
            .into_iter()
            .filter(|(name, ..)| program.references().has_variable(name))
            .collect();
        let expression = Self {
            text: text.into(),
            program: Arc::new(program),
            variables,
            steps,
            deadline: None,
        };
        if let Some(name) = expression.unknown_name() {
            let place = text.lines().zip(1..).find_map(|(line, number)| {
                Some((number, 1 + line[..line.rfind(&name)?].chars().count()))
            });
            let names = VARIABLES.map(|(name, ..)| name).join(" ");
            return Err(error(
                place.unwrap_or((1, 1)),
                format!("unknown name '{name}'; the names are: {names}"),
            ));
        }
        Ok(expression)
    }
}

/// Whole numbers are signed, as CEL's literals are, so that the two can be added.
fn value(json: Json) -> Value {
    match json {
        Json::Null => HashMap::<String, Value>::new().into(),
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Value::from),
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(Arc::new(items.into_iter().map(value).collect())),
        Json::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key, value(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

impl Expression {
    /// A variable that is neither ours, nor CEL's, nor bound as in `all(g, ...)`; or a function that there is not.
    fn unknown_name(&self) -> Option<String> {
        let undeclared = |outcome| match outcome {
            Err(ExecutionError::UndeclaredReference(name)) => Some(name.to_string()),
            _ => None,
        };
        let (tight, references) = (
            self.text.replace(char::is_whitespace, ""),
            self.program.references(),
        );
        let is_free = |name: &&str| !self.uses(name) && !tight.contains(&format!("({name},"));
        let alone = |name: &str| {
            undeclared(
                ENVIRONMENT
                    .compile(name)
                    .ok()?
                    .execute(&Context::with_env(Arc::clone(&ENVIRONMENT))),
            )
        };
        references
            .variables()
            .into_iter()
            .filter(is_free)
            .filter_map(alone)
            .min()
            .or_else(|| undeclared(self.run(&Node::default())))
    }

    fn run(&self, node: &Node) -> Result<Value, ExecutionError> {
        let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
        self.variables
            .iter()
            .for_each(|(name, _, of)| context.add_variable_from_value(*name, value(of(node))));
        self.program.execute(&context)
    }

    fn evaluate(&self, node: &Node) -> Result<Value, String> {
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
        {
            return Err("there was no time left to evaluate it".into());
        }
        self.run(node).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => format!("it does not report '{}'", excerpt(&key, 60)),
            ExecutionError::UnsupportedBinaryOperator(..) | ExecutionError::NoSuchOverload(_) => {
                format!(
                    "{}; CEL does not mix types: write 2.0 or double(x), and 'x' in a list",
                    excerpt(&error.to_string(), 120)
                )
            }
            other => excerpt(&other.to_string(), 200),
        })
    }

    pub(crate) fn truth(&self, node: &Node) -> Result<bool, String> {
        match self.evaluate(node)? {
            Value::Bool(truth) => Ok(truth),
            _ => Err("it is neither true nor false".into()),
        }
    }

    pub(crate) fn number(&self, node: &Node) -> Result<f64, String> {
        let number = match self.evaluate(node)? {
            Value::Int(number) => number as f64,
            Value::UInt(number) => number as f64,
            Value::Float(number) => number,
            Value::Bool(truth) => truth.into(),
            _ => f64::NAN,
        };
        if number.is_nan() {
            Err("it is not a number".into())
        } else {
            Ok(number)
        }
    }

    /// Whether waiting can change its value.
    pub(crate) fn is_changing(&self) -> bool {
        self.variables
            .iter()
            .any(|(_, is_changing, _)| *is_changing)
    }

    pub(crate) fn uses(&self, variable: &str) -> bool {
        self.variables.iter().any(|(name, ..)| *name == variable)
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.text.contains(word)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
