//! Bounds the work of an expression before it runs, since CEL's loops multiply and nothing can
//! interrupt them.

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, LiteralValue, SelectExpr,
};

/// The most steps for one node.
const MAX_STEPS: u64 = 100_000;
const MAX_BRACKET_DEPTH: usize = 16;
const MAX_OPERATION_DEPTH: usize = 64;

/// The fields of a node that hold short lists.
const SHORT_LISTS: [&str; 8] = [
    "gpus",
    "holders",
    "checks",
    "benchmarks",
    "labels",
    "links",
    "scratch",
    "readings",
];
/// How many items each of [`SHORT_LISTS`] is taken to have.
const SHORT_LIST_ITEMS: u64 = 32;
/// How many items any other list of a node is taken to have, such as its CPU flags or its mounts.
const LONG_LIST_ITEMS: u64 = 256;
/// What it takes to turn a node's report into variables.
const VARIABLE_STEPS: u64 = 100;

/// The limit that an expression breaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum TooCostly {
    #[error("brackets are nested deeper than the limit of {MAX_BRACKET_DEPTH}")]
    Brackets,
    #[error("operations are nested deeper than the limit of {MAX_OPERATION_DEPTH}")]
    Operations,
    #[error("it may take more than the limit of {MAX_STEPS} steps for a node; nest fewer loops")]
    Steps,
    /// The cost of a pattern that is computed cannot be known beforehand.
    #[error("the pattern of matches() must be written out")]
    ComputedPattern,
}

/// Refuses deep brackets before the text is parsed, because the parser's time and stack grow
/// quickly with nesting.
pub(super) fn check_brackets(text: &str) -> Result<(), TooCostly> {
    #[derive(Clone, Copy)]
    enum Inside {
        Code,
        Comment,
        String { quote: char },
        Escape { quote: char },
    }

    let mut depth = 0_usize;
    let mut inside = Inside::Code;
    for (offset, c) in text.char_indices() {
        match (inside, c) {
            (Inside::Code, '(' | '[' | '{') => depth += 1,
            (Inside::Code, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (Inside::Code, '/') if text[offset..].starts_with("//") => inside = Inside::Comment,
            (Inside::Code, '\'' | '"') => inside = Inside::String { quote: c },
            (Inside::Comment, '\n') => inside = Inside::Code,
            (Inside::String { quote }, '\\') => inside = Inside::Escape { quote },
            (Inside::String { quote }, _) if c == quote => inside = Inside::Code,
            (Inside::Escape { quote }, _) => inside = Inside::String { quote },
            _ => {}
        }
        if depth > MAX_BRACKET_DEPTH {
            return Err(TooCostly::Brackets);
        }
    }
    Ok(())
}

/// An estimate of the most steps that `expression` takes for one node.
pub(super) fn steps(expression: &IdedExpr) -> Result<u64, TooCostly> {
    let cost = Estimator::default().cost(expression)?;
    Ok(cost.steps + VARIABLE_STEPS)
}

/// Upper bounds on the work of a subexpression, and on the size of its value.
#[derive(Clone, Copy, Default)]
struct Cost {
    steps: u64,
    /// The most items of any list in the value.
    items: u64,
    /// How many of a node's values, or literals, the value may have been joined from.
    parts: u64,
}

impl Cost {
    const LITERAL: Self = Self {
        steps: 1,
        items: 0,
        parts: 1,
    };
    const NODE_VARIABLE: Self = Self {
        steps: 1,
        items: LONG_LIST_ITEMS,
        parts: 1,
    };
}

/// How the size of an operation's value follows from the sizes of its operands.
#[derive(Clone, Copy)]
enum Growth {
    /// The operands are joined, as lists and strings are by `+`.
    Sum,
    /// The value is no larger than the largest operand.
    Largest,
}

impl Growth {
    fn combine(self, a: u64, b: u64) -> u64 {
        match self {
            Self::Sum => a + b,
            Self::Largest => a.max(b),
        }
    }
}

/// Walks the syntax tree of an expression.
#[derive(Default)]
struct Estimator<'a> {
    /// The variables of the loops around the current place, with the innermost last.
    loop_variables: Vec<(&'a str, Cost)>,
    depth: usize,
}

impl<'a> Estimator<'a> {
    fn cost(&mut self, expression: &'a IdedExpr) -> Result<Cost, TooCostly> {
        self.depth += 1;
        if self.depth > MAX_OPERATION_DEPTH {
            return Err(TooCostly::Operations);
        }
        let mut cost = match &expression.expr {
            Expr::List(list) => self.collection(&list.elements)?,
            Expr::Map(map) => self.collection(keys_and_values(&map.entries))?,
            Expr::Struct(fields) => self.collection(keys_and_values(&fields.entries))?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => self.field(select)?,
            Expr::Literal(_) | Expr::Unspecified => Cost::LITERAL,
        };
        self.depth -= 1;
        if cost.steps.max(cost.parts) > MAX_STEPS {
            return Err(TooCostly::Steps);
        }
        cost.items = cost.items.min(MAX_STEPS);
        Ok(cost)
    }

    /// The cost of a list, map or struct that is written out.
    fn collection(
        &mut self,
        members: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> Result<Cost, TooCostly> {
        let mut total = Cost {
            steps: 1,
            ..Cost::default()
        };
        let mut count = 0;
        for member in members {
            let cost = self.cost(member)?;
            total.steps += cost.steps;
            total.items = total.items.max(cost.items);
            total.parts += cost.parts;
            count += 1;
        }
        total.items = total.items.max(count);
        Ok(total)
    }

    fn variable(&self, name: &str) -> Cost {
        match self.loop_variables.iter().rfind(|(own, _)| *own == name) {
            Some((_, cost)) => Cost { steps: 1, ..*cost },
            None => Cost::NODE_VARIABLE,
        }
    }

    fn field(&mut self, select: &'a SelectExpr) -> Result<Cost, TooCostly> {
        let mut cost = self.cost(&select.operand)?;
        cost.steps += 1;
        // A map that the expression has built could hide a long list under a short list's name.
        let is_of_a_node = cost.parts == 1 && cost.items <= LONG_LIST_ITEMS;
        if is_of_a_node && SHORT_LISTS.contains(&&*select.field) {
            cost.items = SHORT_LIST_ITEMS;
        }
        Ok(cost)
    }

    fn operation(
        &mut self,
        operands: impl IntoIterator<Item = &'a IdedExpr>,
        growth: Growth,
    ) -> Result<Cost, TooCostly> {
        let mut total = Cost::default();
        for operand in operands {
            let cost = self.cost(operand)?;
            total.steps += cost.steps;
            total.items = growth.combine(total.items, cost.items);
            total.parts = growth.combine(total.parts, cost.parts);
        }
        total.steps += total.parts.max(1);
        Ok(total)
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Cost, TooCostly> {
        let growth = if call.func_name == "_+_" {
            Growth::Sum
        } else {
            Growth::Largest
        };
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let mut cost = self.operation(operands, growth)?;
        if call.func_name == "matches" {
            let last_argument = call.args.last().map(|argument| &argument.expr);
            let Some(Expr::Literal(LiteralValue::String(pattern))) = last_argument else {
                return Err(TooCostly::ComputedPattern);
            };
            cost.steps = cost.steps.saturating_add(pattern_steps(pattern.inner()));
        }
        Ok(cost)
    }

    /// The cost of a loop such as `all`, `exists`, `filter` or `map`.
    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Result<Cost, TooCostly> {
        let list = self.cost(&comprehension.iter_range)?;
        let item = Cost {
            items: list.items.max(SHORT_LIST_ITEMS),
            ..list
        };

        let outer_variables = self.loop_variables.len();
        self.loop_variables.push((&comprehension.iter_var, item));
        if let Some(second) = &comprehension.iter_var2 {
            self.loop_variables.push((second, item));
        }
        self.loop_variables
            .push((&comprehension.accu_var, Cost::default()));
        let body = [&comprehension.loop_cond, &comprehension.loop_step];
        let body = self.operation(body, Growth::Largest)?;
        self.loop_variables.truncate(outer_variables);

        Ok(Cost {
            steps: list.steps + list.items.max(1) * body.steps,
            items: list.items.max(body.items),
            parts: body.parts,
        })
    }
}

pub(super) fn keys_and_values(entries: &[IdedEntryExpr]) -> Vec<&IdedExpr> {
    let mut members = Vec::new();
    for entry in entries {
        match &entry.expr {
            EntryExpr::MapEntry(entry) => members.extend([&entry.key, &entry.value]),
            EntryExpr::StructField(field) => members.push(&field.value),
        }
    }
    members
}

/// The steps to compile a regular expression, which CEL does at each call of `matches()`.
fn pattern_steps(pattern: &str) -> u64 {
    // A class such as \w or \pL has thousands of ranges.
    let classes = pattern.matches(['\\', '[']).count() as u64;
    let steps_per_class = if may_fold_unicode(pattern) {
        30_000
    } else {
        300
    };
    let mut steps = 50 + 4 * pattern.len() as u64 + classes * steps_per_class;

    // A repetition such as {2,100} copies what it repeats, and repetitions may be nested.
    for after_brace in pattern.split('{').skip(1) {
        let bounds = after_brace.split('}').next().unwrap_or_default();
        let copies = bounds
            .split(',')
            .filter_map(|bound| bound.trim().parse::<u64>().ok())
            .max()
            .unwrap_or(1);
        steps = steps.saturating_mul(copies.max(1));
    }
    steps
}

/// Whether the pattern may ignore case in a class that is not plain ASCII. Compiling such a class
/// can mean going through all of Unicode.
fn may_fold_unicode(pattern: &str) -> bool {
    const WIDE_CLASSES: [&str; 10] = [
        "[^", ":^", "\\x", "\\u", "\\U", "\\p", "\\P", "\\W", "\\D", "\\S",
    ];
    let sets_flags = pattern.contains("(?");
    let is_wide = !pattern.is_ascii() || WIDE_CLASSES.iter().any(|class| pattern.contains(class));
    sets_flags && is_wide
}
