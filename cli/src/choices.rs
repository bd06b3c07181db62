//! Flags whose value is one of a list.

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// A parser that takes the name of one of `choices`, and gives its value. The names appear in the
/// help and in completions.
pub fn one_of<T: Clone + Send + Sync + 'static>(
    choices: Vec<(&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(choices.iter().map(|(name, _)| *name));
    names.try_map(move |given| {
        let choice = choices.iter().find(|(name, _)| *name == given);
        choice
            .map(|(_, value)| value.clone())
            .ok_or("no such value")
    })
}

/// The formats of a command that prints one table.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum TableOrJson {
    #[value(alias = "text")]
    Table,
    Json,
}
