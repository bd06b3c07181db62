//! The types that an attribute can have, and their text.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::xml::escape;
#[cfg(test)]
use crate::xsd::Type;

pub(crate) trait Value: Sized {
    #[cfg(test)]
    const XSD: Type;

    /// Appends the text, escaped for an attribute.
    fn write(&self, out: &mut Vec<u8>);
    fn parse(text: &str) -> Option<Self>;
    /// False for what is no measurement at all, such as NaN.
    fn is_known(&self) -> bool {
        true
    }
}

/// A field that holds an attribute. Text that does not parse leaves the field unknown.
pub(crate) trait Attribute {
    type Value: Value;

    fn value(&self) -> Option<&Self::Value>;
    fn set(&mut self, text: &str);
}

impl<T: Value> Attribute for Option<T> {
    type Value = T;

    fn value(&self) -> Option<&T> {
        self.as_ref().filter(|value| value.is_known())
    }

    fn set(&mut self, text: &str) {
        *self = T::parse(text);
    }
}

impl<T: Value + Default> Attribute for T {
    type Value = T;

    fn value(&self) -> Option<&T> {
        Some(self)
    }

    fn set(&mut self, text: &str) {
        *self = T::parse(text).unwrap_or_default();
    }
}

#[cfg(test)]
pub(crate) fn set_specimen<A: Attribute>(field: &mut A) {
    field.set(A::Value::XSD.specimen());
}

macro_rules! integers {
    ($($type:ty = $xsd:literal),+) => {$(
        impl Value for $type {
            #[cfg(test)]
            const XSD: Type = Type::Number($xsd);

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
            }

            fn parse(text: &str) -> Option<Self> {
                // Another daemon may give a fraction where the model has none.
                let whole = text.trim().split_once('.').filter(|(_, fraction)| fraction.bytes().all(|b| b.is_ascii_digit()));
                whole.map_or(text.trim(), |(whole, _)| whole).parse().ok()
            }
        }
    )+};
}

integers!(u32 = "xs:unsignedInt", u64 = "xs:unsignedLong");

impl Value for f64 {
    #[cfg(test)]
    const XSD: Type = Type::Number("xs:double");

    fn write(&self, out: &mut Vec<u8>) {
        let mut buffer = zmij::Buffer::new();
        let text = buffer.format(*self);
        out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    }

    fn parse(text: &str) -> Option<Self> {
        text.trim().parse().ok().filter(Self::is_known)
    }

    fn is_known(&self) -> bool {
        self.is_finite()
    }
}

impl Value for bool {
    #[cfg(test)]
    const XSD: Type = Type::Boolean;

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if *self { b"true" } else { b"false" });
    }

    fn parse(text: &str) -> Option<Self> {
        match text.trim() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }
}

impl Value for String {
    #[cfg(test)]
    const XSD: Type = Type::Text;

    fn write(&self, out: &mut Vec<u8>) {
        escape(self, out);
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

/// Words that are joined by spaces in XML, and a list in JSON.
///
/// They share one allocation, because a collector keeps some 200 CPU flags for each of thousands of nodes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Words(String);

impl Words {
    /// The words, in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    /// Whether `word` is one of them, in any letter case.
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
        joined.shrink_to_fit();
        Self(joined)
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
    const XSD: Type = Type::Words;

    fn write(&self, out: &mut Vec<u8>) {
        escape(&self.0, out);
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }
}
