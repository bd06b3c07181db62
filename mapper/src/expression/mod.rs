//! Expressions in CEL, the Common Expression Language, over a node's JSON names.

mod cost;
mod error;
mod names;
mod variables;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cel::{Context, Env, ExecutionError, Program, Value};
use rollcall_schemas::model::Node;
use rollcall_support::text::excerpt;

pub(crate) use error::EvaluationError;
pub use error::ExpressionError;
use error::{MAX_BYTES, Position, Problem};
use names::NameCheck;
use variables::{VARIABLES, Variable};

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// An expression in CEL, such as `capability.cpu.cores >= 32 && label.rack != 'a3'`.
#[derive(Clone)]
pub struct Expression {
    text: String,
    program: Arc<Program>,
    /// The variables that the text names. Only these are made for each node.
    variables: Vec<Variable>,
    steps: u64,
    deadline: Option<Instant>,
}

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        if text.len() > MAX_BYTES {
            return Err(ExpressionError::too_long(text));
        }
        cost::check_brackets(text).map_err(|limit| too_costly(limit, text))?;
        let program = compile(text)?;
        let steps = cost::steps(program.expression()).map_err(|limit| too_costly(limit, text))?;
        if let Err(problem) = NameCheck::new(&ENVIRONMENT).check(program.expression()) {
            let position = Position::of_problem(text, &problem);
            return Err(ExpressionError::new(problem, text, position));
        }
        let variables = VARIABLES
            .into_iter()
            .filter(|variable| program.references().has_variable(variable.name))
            .collect();
        Ok(Self {
            text: text.into(),
            program: Arc::new(program),
            variables,
            steps,
            deadline: None,
        })
    }
}

fn too_costly(limit: cost::TooCostly, text: &str) -> ExpressionError {
    ExpressionError::new(limit.into(), text, Position::START)
}

fn compile(text: &str) -> Result<Program, ExpressionError> {
    ENVIRONMENT.compile(text).map_err(|errors| {
        let Some(first) = errors.errors.first() else {
            return ExpressionError::new(Problem::Unreadable, text, Position::START);
        };
        let position = Position {
            line: first.pos.0.max(1) as usize,
            column: first.pos.1.max(1) as usize,
        };
        ExpressionError::new(Problem::Syntax(excerpt(&first.msg, 200)), text, position)
    })
}

impl Expression {
    /// Whether the expression is true for `node`.
    pub(crate) fn is_true_for(&self, node: &Node) -> Result<bool, EvaluationError> {
        match self.evaluate(node)? {
            Value::Bool(truth) => Ok(truth),
            _ => Err(EvaluationError::NotABool),
        }
    }

    /// The expression's value for `node`, as a number. True counts as 1, and false as 0.
    pub(crate) fn number_for(&self, node: &Node) -> Result<f64, EvaluationError> {
        match self.evaluate(node)? {
            Value::Int(number) => Ok(number as f64),
            Value::UInt(number) => Ok(number as f64),
            Value::Float(number) if !number.is_nan() => Ok(number),
            Value::Bool(truth) => Ok(truth.into()),
            _ => Err(EvaluationError::NotANumber),
        }
    }

    /// Whether waiting can change the expression's value for a node.
    pub(crate) fn is_changing(&self) -> bool {
        self.variables.iter().any(|variable| variable.is_changing)
    }

    pub(crate) fn reads_mounts(&self) -> bool {
        self.reads_variable("mounts")
    }

    /// GPUs are a field of several variables, so this goes by the text, and errs towards yes.
    pub(crate) fn may_read_gpus(&self) -> bool {
        self.text.contains("gpus")
    }

    /// The start of the text, to quote in a node's reason.
    pub(crate) fn excerpt(&self) -> String {
        excerpt(&self.text, 60)
    }

    /// An estimate of the most work that one evaluation takes.
    pub(crate) fn steps(&self) -> u64 {
        self.steps
    }

    /// Makes each evaluation after `deadline` fail without running.
    pub(crate) fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    fn reads_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|variable| variable.name == name)
    }

    fn evaluate(&self, node: &Node) -> Result<Value, EvaluationError> {
        if let Some(deadline) = self.deadline
            && Instant::now() >= deadline
        {
            return Err(EvaluationError::PastDeadline);
        }
        Ok(self.run(node)?)
    }

    fn run(&self, node: &Node) -> Result<Value, ExecutionError> {
        let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
        for variable in &self.variables {
            context.add_variable_from_value(variable.name, variable.value_for(node));
        }
        self.program.execute(&context)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_write_is_within_the_limits() {
        for text in [
            "capability.gpus.exists(g, availability.gpus.exists(a, \
             a.uuid == g.uuid && a.free_bytes * 2 > g.memory_bytes))",
            "capability.gpus.filter(g, g.model.matches('A100|H\\\\d{3}'))\
             .map(g, g.memory_bytes + 1).size() >= 2",
            "['avx2', 'fma', 'avx512f'].all(f, capability.cpu.flags.exists(own, own == f)) \
             && name != ')))((((((((((((((((('",
        ] {
            text.parse::<Expression>().unwrap();
        }
    }

    #[test]
    fn what_would_run_or_grow_without_end_is_refused_before_it_runs() {
        let ten = "[0,1,2,3,4,5,6,7,8,9]";
        for text in [
            format!(
                "{}true{}",
                format!("{ten}.all(a, ").repeat(12),
                ")".repeat(12)
            ),
            format!("['x']{}.size() > 0", ".map(a, a + a)".repeat(40)),
            format!("[['x']]{}.size() > 0", ".map(a, [a, a, a, a])".repeat(30)),
            "capability.cpu.flags.all(a, capability.cpu.flags.all(b, a != b))".into(),
            "[capability.cpu.flags + capability.cpu.flags].all(l, l.all(a, l.all(b, true)))".into(),
            "name.matches('((a{100}){100}){100}')".into(),
            "name.matches(name)".into(),
            format!("name.matches('(?i){}')", "[ -\u{10ffff}]".repeat(9)),
            format!("// '\n{}1{}", "(".repeat(17), ")".repeat(17)),
            format!("{}1{}", "(".repeat(900), ")".repeat(900)),
            format!("1{}", "+1".repeat(80)),
        ] {
            let error = text.parse::<Expression>().unwrap_err().to_string();
            assert!(
                error.contains("the limit of") || error.contains("written out"),
                "{error}"
            );
        }
    }

    #[test]
    fn an_undefined_name_is_refused_wherever_it_stands() {
        for (text, expected) in [
            (
                "capability.cpu.flags.includes('avx2')",
                "function 'includes'",
            ),
            ("true || len(name) > 1", "function 'len'"),
            ("false ? name.lower() == 'a' : true", "function 'lower'"),
            (
                "capability.gpus.exists(g, g.model.has('A'))",
                "function 'has'",
            ),
            (
                "[{'a': floor(availability.cpu.load1)}].size() > 0",
                "function 'floor'",
            ),
            ("capability.gpus.any(g, true)", "function 'any'"),
            ("startsWith(label.rack, 'a')", "function 'startsWith'"),
            ("capability.gpus.all(g, true) && g.index == 0", "name 'g'"),
            ("size([1]) == int(cores, 1)", "name 'cores'"),
        ] {
            let error = text.parse::<Expression>().unwrap_err().to_string();
            assert!(
                error.contains(&format!("unknown {expected}")),
                "{text}: {error}"
            );
        }
    }

    #[test]
    fn a_call_that_can_work_on_no_node_is_refused() {
        for (text, expected) in [
            ("capability.cpu.flags.contains('avx2')", "write 'y' in LIST"),
            ("size(name, 1) > 0", "written as size(x)"),
            ("name.startsWith()", "written as x.startsWith(y)"),
            (
                "capability.cpu.flags.exists(name)",
                "written as LIST.exists(x, ...)",
            ),
            (".foo(name)", "unknown function '.foo'"),
            ("name.matches('(')", "no regular expression"),
        ] {
            let error = text.parse::<Expression>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }

    #[test]
    fn every_kind_of_defined_name_is_taken() {
        for text in [
            "has(label.rack) && label.rack.startsWith('a') && name.contains('n')",
            "double(size(capability.gpus)) > 0.0 && capability.gpus.size() > 0",
            "type(name) == string && uint(1) < 2u",
            "capability.gpus.exists_one(g, g.model.endsWith('0')) && !('a' in [name][0])",
            "optional.of(name).hasValue()",
            "label.flags.contains('a') && name.matches('^n')",
        ] {
            text.parse::<Expression>().unwrap();
        }
    }
}
