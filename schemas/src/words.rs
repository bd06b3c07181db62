//! A list of words as the value of one attribute.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[cfg(test)]
use crate::xml::description::ValueType;
use crate::xml::{Value, escape};

/// Words that are joined by spaces in XML, and are a list in JSON.
///
/// The words share one allocation, because a collector keeps some 200 CPU flags for each of
/// thousands of nodes. Clones share it too.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Words(Arc<str>);

impl Words {
    /// The words, in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    /// Whether `word` is one of the words, in any letter case.
    pub fn contains(&self, word: &str) -> bool {
        self.iter().any(|own| own.eq_ignore_ascii_case(word))
    }
}

impl<S: AsRef<str>> FromIterator<S> for Words {
    fn from_iter<I: IntoIterator<Item = S>>(texts: I) -> Self {
        let mut joined = String::new();
        for text in texts {
            for word in text.as_ref().split_ascii_whitespace() {
                if !joined.is_empty() {
                    joined.push(' ');
                }
                joined.push_str(word);
            }
        }
        Self(joined.into())
    }
}

impl From<&str> for Words {
    fn from(text: &str) -> Self {
        Self::from_iter([text])
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Words {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<String>::deserialize(deserializer).map(Self::from_iter)
    }
}

impl Value for Words {
    #[cfg(test)]
    const TYPE: ValueType = ValueType::Words;

    fn write(&self, out: &mut Vec<u8>) {
        escape(&self.0, out);
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }
}
