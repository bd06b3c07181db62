//! The types that an attribute can have, and their text.

#[cfg(test)]
use super::description::{AttributeDescription, ValueType};
use super::escape::escape;

/// A type that an attribute can have.
pub(crate) trait Value: Sized {
    #[cfg(test)]
    const TYPE: ValueType;

    /// Appends the value's text, escaped for an attribute.
    fn write(&self, out: &mut Vec<u8>);

    fn parse(text: &str) -> Option<Self>;

    /// Whether this is a measurement at all. NaN is not, and is left out like an absent value.
    fn is_known(&self) -> bool {
        true
    }
}

/// A field that holds an attribute: an `Option` of a [`Value`], or a value that has a default.
pub(crate) trait Attribute {
    type Value: Value;

    /// The value to write, if there is one.
    fn value(&self) -> Option<&Self::Value>;

    /// Sets the field from its text. Text that does not parse leaves the field unknown.
    fn set(&mut self, text: &str);

    #[cfg(test)]
    fn set_specimen(&mut self) {
        self.set(Self::Value::TYPE.specimen());
    }

    #[cfg(test)]
    fn describe(name: &'static str, doc: &'static str) -> AttributeDescription {
        AttributeDescription {
            name,
            value_type: Self::Value::TYPE,
            doc,
        }
    }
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

macro_rules! integers {
    ($($type:ty = $xsd:literal),+) => {$(
        impl Value for $type {
            #[cfg(test)]
            const TYPE: ValueType = ValueType::Number($xsd);

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
            }

            fn parse(text: &str) -> Option<Self> {
                let tidied = || without_fraction(text.trim()).parse().ok();
                text.parse().ok().or_else(tidied)
            }
        }
    )+};
}

integers!(u32 = "xs:unsignedInt", u64 = "xs:unsignedLong");

/// Drops the decimals of a number, since another daemon may give some where the model has none.
fn without_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => whole,
        _ => number,
    }
}

impl Value for f64 {
    #[cfg(test)]
    const TYPE: ValueType = ValueType::Number("xs:double");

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
    const TYPE: ValueType = ValueType::Boolean;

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
    const TYPE: ValueType = ValueType::Text;

    fn write(&self, out: &mut Vec<u8>) {
        escape(self, out);
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}
