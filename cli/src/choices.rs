//! Flags whose value is one of a list.

use clap::builder::{PossibleValuesParser, TypedValueParser};

pub fn one_of<T: Clone + Send + Sync + 'static>(
    choices: Vec<(&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(choices.iter().map(|(name, _)| *name));
    names.try_map(move |name| {
        choices
            .iter()
            .find(|(own, _)| *own == name)
            .map(|(_, value)| value.clone())
            .ok_or("no such value")
    })
}
