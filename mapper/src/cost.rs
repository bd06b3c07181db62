//! Bounds the work of an expression before it runs, since CEL's loops multiply and nothing can interrupt them.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

/// For one node.
const MAX_STEPS: u64 = 100_000;
const MAX_BRACKETS: usize = 16;
const MAX_DEPTH: usize = 64;
/// How many items a node's list is taken to have; and how many its flags, its mounts, or a list without a name.
const ITEMS: (u64, u64) = (32, 256);
/// What it takes to make a variable of a node's report.
const VARIABLE_STEPS: u64 = 100;

#[derive(Clone, Copy, Default)]
struct Bound {
    steps: u64,
    /// The most items of any list in the value.
    items: u64,
    /// How many of a node's values or literals it may have been joined from.
    parts: u64,
}

/// The parser's time and stack grow quickly with nesting.
pub(crate) fn check_brackets(text: &str) -> Result<(), String> {
    let (mut depth, mut quote, mut is_escaped) = (0_usize, None, false);
    for (place, c) in text.char_indices() {
        match (c, quote) {
            // A comment is as a string that ends with its line.
            ('/', None) if text[place..].starts_with("//") => quote = Some('\n'),
            (_, Some('\n')) => quote = quote.filter(|_| c != '\n'),
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', Some(_)) => is_escaped = true,
            ('\'' | '"', _) if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            ('(' | '[' | '{', None) if depth == MAX_BRACKETS => {
                return Err(format!(
                    "brackets are nested deeper than the limit of {MAX_BRACKETS}"
                ));
            }
            ('(' | '[' | '{', None) => depth += 1,
            (')' | ']' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn steps(expression: &IdedExpr) -> Result<u64, String> {
    Ok(Walk {
        bound_names: Vec::new(),
        depth: 0,
    }
    .bound(expression)?
    .steps
        + VARIABLE_STEPS)
}

struct Walk<'a> {
    bound_names: Vec<(&'a str, Bound)>,
    depth: usize,
}

impl<'a> Walk<'a> {
    fn all(
        &mut self,
        parts: impl Iterator<Item = &'a IdedExpr>,
        is_joined: bool,
    ) -> Result<Bound, String> {
        let join = |a: u64, b: u64| if is_joined { a + b } else { a.max(b) };
        let mut all = Bound::default();
        for part in parts {
            let one = self.bound(part)?;
            all = Bound {
                steps: all.steps + one.steps,
                items: join(all.items, one.items),
                parts: join(all.parts, one.parts),
            };
        }
        Ok(Bound {
            steps: all.steps + all.parts.max(1),
            ..all
        })
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Bound, String> {
        let mut bound = self.all(
            call.target.as_deref().into_iter().chain(&call.args),
            call.func_name == "_+_",
        )?;
        // The pattern is compiled at each call.
        if call.func_name == "matches" {
            let Some(Expr::Literal(LiteralValue::String(pattern))) =
                call.args.last().map(|last| &last.expr)
            else {
                return Err("the pattern of matches() must be written out".into());
            };
            let pattern = pattern.inner();
            let counts = pattern.split('{').skip(1).map(|rest| {
                let numbers = rest.split('}').next().unwrap_or_default().split(',');
                numbers
                    .filter_map(|number| number.trim().parse::<u64>().ok())
                    .max()
                    .unwrap_or(1)
                    .max(1)
            });
            // A class such as \w or \pL has thousands of ranges.
            // To ignore case in one that is not plain ASCII may mean to go through all of Unicode.
            let is_wide = pattern.contains("(?")
                && (!pattern.is_ascii()
                    || [
                        "[^", ":^", "\\x", "\\u", "\\U", "\\p", "\\P", "\\W", "\\D", "\\S",
                    ]
                    .iter()
                    .any(|part| pattern.contains(part)));
            let classes = pattern.matches(['\\', '[']).count() as u64;
            let size = 50 + 4 * pattern.len() as u64 + classes * if is_wide { 30_000 } else { 300 };
            bound.steps = bound
                .steps
                .saturating_add(counts.fold(size, u64::saturating_mul));
        }
        Ok(bound)
    }

    fn comprehension(&mut self, it: &'a ComprehensionExpr) -> Result<Bound, String> {
        let (range, before) = (self.bound(&it.iter_range)?, self.bound_names.len());
        let names = [&it.iter_var].into_iter().chain(&it.iter_var2);
        self.bound_names.extend(names.map(|name| {
            (
                name.as_str(),
                Bound {
                    items: range.items.max(ITEMS.0),
                    ..range
                },
            )
        }));
        self.bound_names.push((&it.accu_var, Bound::default()));
        let body = self.all([&it.loop_cond, &it.loop_step].into_iter(), false)?;
        self.bound_names.truncate(before);
        Ok(Bound {
            steps: range.steps + range.items.max(1) * body.steps,
            items: range.items.max(body.items),
            parts: body.parts,
        })
    }

    fn bound(&mut self, expression: &'a IdedExpr) -> Result<Bound, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!(
                "operations are nested deeper than the limit of {MAX_DEPTH}"
            ));
        }
        let entries = |entries: &'a [cel::common::ast::IdedEntryExpr]| {
            entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
        };
        let mut literal = |items: Vec<&'a IdedExpr>| -> Result<Bound, String> {
            let each = items
                .iter()
                .map(|item| self.bound(item))
                .collect::<Result<Vec<_>, _>>()?;
            let (steps, parts) = each.iter().fold((1, 0), |(steps, parts), one| {
                (steps + one.steps, parts + one.parts)
            });
            Ok(Bound {
                steps,
                items: each
                    .iter()
                    .map(|one| one.items)
                    .fold(items.len() as u64, u64::max),
                parts,
            })
        };
        let bound = match &expression.expr {
            Expr::List(list) => literal(list.elements.iter().collect())?,
            Expr::Map(map) => literal(entries(&map.entries).collect())?,
            Expr::Struct(fields) => literal(entries(&fields.entries).collect())?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Ident(name) => {
                let known = self
                    .bound_names
                    .iter()
                    .rfind(|(own, _)| own == name)
                    .map(|(_, bound)| *bound);
                Bound {
                    steps: 1,
                    ..known.unwrap_or(Bound {
                        steps: 1,
                        items: ITEMS.1,
                        parts: 1,
                    })
                }
            }
            Expr::Select(select) => {
                let of = self.bound(&select.operand)?;
                let is_short = [
                    "gpus",
                    "checks",
                    "benchmarks",
                    "labels",
                    "links",
                    "scratch",
                    "readings",
                ]
                .contains(&&*select.field);
                Bound {
                    steps: of.steps + 1,
                    items: if is_short && of.parts == 1 && of.items <= ITEMS.1 {
                        ITEMS.0
                    } else {
                        of.items
                    },
                    ..of
                }
            }
            Expr::Literal(_) | Expr::Unspecified => Bound {
                steps: 1,
                items: 0,
                parts: 1,
            },
        };
        self.depth -= 1;
        if bound.steps.max(bound.parts) > MAX_STEPS {
            return Err(format!(
                "it may take more than the limit of {MAX_STEPS} steps for a node; nest fewer loops"
            ));
        }
        Ok(Bound {
            items: bound.items.min(MAX_STEPS),
            ..bound
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::Expression;

    #[test]
    fn what_people_write_is_within_the_limits() {
        for text in [
            "capability.gpus.exists(g, availability.gpus.exists(a, a.uuid == g.uuid && a.free_bytes * 2 > g.memory_bytes))",
            "capability.gpus.filter(g, g.model.matches('A100|H\\\\d{3}')).map(g, g.memory_bytes + 1).size() >= 2",
            "['avx2', 'fma', 'avx512f'].all(f, capability.cpu.flags.exists(own, own == f)) && name != ')))((((((((((((((((('",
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
}
