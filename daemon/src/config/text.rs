//! The config's values, each checked as it is read.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Duration;

use rollcall_schemas::text::parse_duration;
use rollcall_schemas::{CommandError, Section, Sections};
use rollcall_support::server::parse_address;
use rollcall_support::text::excerpt;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, SeqAccess, Visitor};

use crate::access::Network;

const MAX_TEXT_BYTES: usize = 1024;
/// Keys that would be taken for a table's if they were added at the end of the file. No label is named so.
const TOP_KEYS: &str = "allow benchmark_every benchmarks command_lines console_idle drain_file idle_timeout listen \
    max_connections open plugin_dir server_names state_dir tls withhold";

/// A value that is written as text. It is checked as it is read, so that an error has its line.
pub(super) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text<T>(pub(super) T);
/// A list, or one item alone.
pub(super) struct List<T>(pub(super) Vec<T>);
pub(super) struct Absolute(pub(super) String);
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word(pub(super) String);
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LabelName(pub(super) String);

pub(super) fn values<T>(list: Option<List<Text<T>>>) -> Option<Vec<T>> {
    Some(list?.0.into_iter().map(|item| item.0).collect())
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_address(text, rollcall_schemas::DEFAULT_PORT).map_err(|error| error.to_string())
    }
}

impl FromText for Network {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse::<Self>().map_err(|error| error.to_string())
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_duration(text).map_err(|error| error.to_string())
    }
}

impl FromText for Section {
    fn from_text(text: &str) -> Result<Self, String> {
        let section = Sections::PERSONAL
            .iter()
            .find(|section| section.name().eq_ignore_ascii_case(text));
        section.ok_or_else(|| {
            format!(
                "'{text}' is not withheld; the sections that can be opened are: {}",
                Sections::PERSONAL
            )
        })
    }
}

impl FromText for Sections {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::named(text).ok_or_else(|| CommandError::UnknownSection(excerpt(text, 40)).to_string())
    }
}

impl FromText for Absolute {
    fn from_text(text: &str) -> Result<Self, String> {
        if text.starts_with('/') {
            Ok(Self(text.into()))
        } else {
            Err(format!("'{text}' must start with '/'"))
        }
    }
}

pub(super) fn misplaced(key: &str) -> Option<String> {
    TOP_KEYS
        .split(' ')
        .any(|top| top == key)
        .then(|| format!("the key '{key}' belongs above the first table"))
}

impl FromText for LabelName {
    fn from_text(text: &str) -> Result<Self, String> {
        misplaced(text).map_or_else(|| Word::from_text(text).map(|word| Self(word.0)), Err)
    }
}

impl FromText for Word {
    fn from_text(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains(|c: char| c.is_whitespace() || c == ',' || c == '=') {
            return Err(format!(
                "'{text}' must be one name, without spaces, ',' or '='"
            ));
        }
        Ok(Self(text.into()))
    }
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar<T>(PhantomData<T>);
        impl<T: FromText> Visitor<'_> for Scalar<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
                if text.len() > MAX_TEXT_BYTES {
                    return Err(E::custom(format!(
                        "a value may have at most {MAX_TEXT_BYTES} bytes"
                    )));
                }
                if text.contains('\u{fffd}') {
                    return Err(E::custom("this value is not UTF-8; save the file as UTF-8"));
                }
                T::from_text(text.trim()).map(Text).map_err(E::custom)
            }

            // `rack = 3` and `gpu = true` mean what they say. `12.10` would not survive as a number.
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Text<T>, E> {
                self.visit_str(&truth.to_string())
            }
        }
        deserializer.deserialize_any(Scalar(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list such as [\"a\", \"b\"]")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
                T::deserialize(text.into_deserializer()).map(|item| List(vec![item]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<List<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(List)
            }
        }
        deserializer.deserialize_any(OneOrMany(PhantomData))
    }
}
