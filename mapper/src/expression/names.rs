//! Finds a misspelt or misused variable or function, which would otherwise reject every node.
//!
//! The interpreter tells only by a run whether it knows a name, and a run stops at the first field
//! that a node lacks. So each name is run by itself.

use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue};
use cel::{Context, Env, ExecutionError};

use super::cost::keys_and_values;
use super::error::Problem;
use super::variables::VARIABLES;

/// The functions that compare one text with another.
const TEXT_TESTS: [&str; 4] = ["contains", "startsWith", "endsWith", "matches"];
const FUNCTIONS_OF_ONE_VALUE: [&str; 7] =
    ["size", "int", "uint", "double", "string", "bool", "type"];
/// The parser makes loops of these, and leaves a call only if the arguments are wrong.
const LOOPS: [&str; 5] = ["all", "exists", "exists_one", "filter", "map"];
/// The lists that people take for texts.
const LIST_FIELDS: [&str; 4] = ["flags", "gpus", "labels", "links"];

pub(super) struct NameCheck<'a> {
    environment: &'a Arc<Env>,
    /// The variables of the loops around the current place, as `g` is in `all(g, ...)`.
    loop_variables: Vec<&'a str>,
}

impl<'a> NameCheck<'a> {
    pub(super) fn new(environment: &'a Arc<Env>) -> Self {
        Self {
            environment,
            loop_variables: Vec::new(),
        }
    }

    pub(super) fn check(&mut self, expression: &'a IdedExpr) -> Result<(), Problem> {
        match &expression.expr {
            Expr::Ident(name) if !self.is_variable(name) && !self.is_declared(name) => {
                Err(Problem::UnknownName(name.clone()))
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
            Expr::Select(select) => self.check(&select.operand),
            Expr::List(list) => self.check_all(&list.elements),
            Expr::Map(map) => self.check_all(keys_and_values(&map.entries)),
            Expr::Struct(fields) => self.check_all(keys_and_values(&fields.entries)),
            Expr::Call(call) => self.check_call(call),
            Expr::Comprehension(comprehension) => {
                self.check(&comprehension.iter_range)?;
                let outer_variables = self.loop_variables.len();
                self.loop_variables.push(&comprehension.iter_var);
                self.loop_variables
                    .extend(comprehension.iter_var2.as_deref());
                self.loop_variables.push(&comprehension.accu_var);
                self.check_all([&comprehension.loop_cond, &comprehension.loop_step])?;
                self.loop_variables.truncate(outer_variables);
                Ok(())
            }
        }
    }

    fn check_all(&mut self, parts: impl IntoIterator<Item = &'a IdedExpr>) -> Result<(), Problem> {
        for part in parts {
            self.check(part)?;
        }
        Ok(())
    }

    fn check_call(&mut self, call: &'a CallExpr) -> Result<(), Problem> {
        let name = &call.func_name;
        let is_operator = !name
            .chars()
            .all(|c| c.is_alphanumeric() || "_.".contains(c));
        let arguments = vec!["null"; call.args.len()].join(",");

        // In `optional.of(x)`, what stands before the dot is a part of the function's name.
        let target = call.target.as_deref();
        if let Some(Expr::Ident(prefix)) = target.map(|target| &target.expr)
            && !self.is_variable(prefix)
            && self.is_declared(&format!("{prefix}.{name}({arguments})"))
        {
            return self.check_all(&call.args);
        }

        self.check_all(target)?;
        if target.is_some() && LOOPS.contains(&name.as_str()) {
            return Err(wrong_arguments(name, format!("LIST.{name}(x, ...)")));
        }
        let receiver = if target.is_some() { "''." } else { "" };
        if !is_operator && !self.is_declared(&format!("{receiver}{name}({arguments})")) {
            return Err(Problem::UnknownFunction(name.clone()));
        }
        self.check_all(&call.args)?;
        self.check_arguments(call)
    }

    /// Refuses a call of a known function that can succeed on no node.
    fn check_arguments(&self, call: &CallExpr) -> Result<(), Problem> {
        let name = call.func_name.as_str();
        let operands: Vec<_> = call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect();
        if FUNCTIONS_OF_ONE_VALUE.contains(&name) && operands.len() != 1 {
            return Err(wrong_arguments(name, format!("{name}(x)")));
        }
        if !TEXT_TESTS.contains(&name) {
            return Ok(());
        }
        let [text, argument] = operands[..] else {
            return Err(wrong_arguments(name, format!("x.{name}(y)")));
        };
        if is_list(text) {
            return Err(Problem::NotForLists(name.into()));
        }
        if let Expr::Literal(LiteralValue::String(pattern)) = &argument.expr
            && name == "matches"
            && !self.is_pattern(pattern.inner())
        {
            return Err(Problem::BadPattern);
        }
        Ok(())
    }

    fn is_pattern(&self, pattern: &str) -> bool {
        let mut context = Context::with_env(Arc::clone(self.environment));
        context.add_variable_from_value("pattern", pattern.to_owned());
        let program = self.environment.compile("''.matches(pattern)");
        program.is_ok_and(|program| program.execute(&context).is_ok())
    }

    fn is_variable(&self, name: &str) -> bool {
        self.loop_variables.contains(&name) || VARIABLES.iter().any(|known| known.name == name)
    }

    /// Whether a run of `text` finds each name in it, whatever else may go wrong.
    fn is_declared(&self, text: &str) -> bool {
        let Ok(program) = self.environment.compile(text) else {
            return true;
        };
        let context = Context::with_env(Arc::clone(self.environment));
        let outcome = program.execute(&context);
        !matches!(outcome, Err(ExecutionError::UndeclaredReference(_)))
    }
}

fn wrong_arguments(name: &str, usage: String) -> Problem {
    let name = name.into();
    Problem::WrongArguments { name, usage }
}

fn is_list(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::List(_) => true,
        Expr::Select(select) => {
            // A label may have any name, and is a text.
            let is_label = matches!(&select.operand.expr, Expr::Ident(name) if name == "label");
            !is_label && LIST_FIELDS.contains(&select.field.as_str())
        }
        _ => false,
    }
}
