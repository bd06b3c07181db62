//! Finds a misspelt variable or function, which would otherwise reject every node.
//!
//! The interpreter tells only by a run whether it knows a name, and a run stops at the first field
//! that a node lacks. So each name is run by itself.

use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr, IdedExpr};
use cel::{Context, Env, ExecutionError};

use super::cost::keys_and_values;
use super::error::Problem;
use super::variables::VARIABLES;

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
        let is_operator = !name.chars().all(|c| c.is_alphanumeric() || c == '_');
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
        let receiver = if target.is_some() { "''." } else { "" };
        if !is_operator && !self.is_declared(&format!("{receiver}{name}({arguments})")) {
            return Err(Problem::UnknownFunction(name.clone()));
        }
        self.check_all(&call.args)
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
