//! The kinds of value in the config.
//!
//! Each is checked while it is deserialized, so that the TOML parser adds its line to an error.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rollcall_schemas::text::{DurationError, parse_duration};
use rollcall_schemas::{CommandError, DEFAULT_PORT, Section, Sections};
use rollcall_support::server::{AddressError, parse_address};
use rollcall_support::text::excerpt;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, SeqAccess, Visitor};

use super::network::{Network, NetworkError};
use super::plugin::Kind;

const MAX_TEXT_BYTES: usize = 1024;

/// Keys of the top level that no label is named like. TOML takes a key that is added at the end of
/// the file for a key of the last table, so these are refused there with a hint.
const TOP_LEVEL_KEYS: [&str; 16] = [
    "align_watches",
    "allow",
    "benchmark_every",
    "benchmarks",
    "command_lines",
    "console_idle",
    "drain_file",
    "idle_timeout",
    "listen",
    "max_connections",
    "open",
    "plugin_dir",
    "server_names",
    "state_dir",
    "tls",
    "withhold",
];

/// A key of the top level stands inside a table.
#[derive(Debug, thiserror::Error)]
#[error("the key '{0}' belongs above the first table")]
pub(super) struct MisplacedKey(String);

impl MisplacedKey {
    /// Refuses `key`, which stands in a table, if it belongs to the top level.
    pub(super) fn check(key: &str) -> Result<(), Self> {
        if TOP_LEVEL_KEYS.contains(&key) {
            return Err(Self(key.into()));
        }
        Ok(())
    }
}

/// Why a value is not what its key takes.
#[derive(Debug, thiserror::Error)]
pub(super) enum ValueError {
    #[error("a value may have at most {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("this value is not UTF-8; save the file as UTF-8")]
    NotUtf8,
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error(transparent)]
    UnknownSection(#[from] CommandError),
    #[error(
        "'{0}' is not withheld; the sections that can be opened are: {personal}",
        personal = Sections::PERSONAL
    )]
    NotPersonal(String),
    #[error("'{0}' is no kind of plug-in; the kind is {kinds}", kinds = Kind::WORDS)]
    UnknownKind(String),
    #[error("'{0}' must start with '/'")]
    RelativePath(String),
    #[error("'{0}' must be one name, without spaces, ',' or '='")]
    NotOneWord(String),
    #[error(transparent)]
    MisplacedKey(#[from] MisplacedKey),
}

/// A value that is written as text.
pub(super) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, ValueError>;
}

/// Deserializes a `T` through [`FromText`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text<T>(T);

/// A list. One item alone may be written without the brackets.
pub(super) struct List<T>(pub(super) Vec<T>);

/// A path that starts with `/`.
pub(super) struct AbsolutePath(String);

/// One name, such as a user's or a host's.
pub(super) struct Word(String);

/// A key of the `[labels]` table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LabelName(String);

/// A section that is withheld from other machines unless the config opens it.
pub(super) struct PersonalSection(Section);

impl<T> Text<T> {
    /// The checked value, as the type that the settings have for it.
    pub(super) fn into_value<V: From<T>>(self) -> V {
        self.0.into()
    }
}

impl<T> List<Text<T>> {
    /// The checked values, as the type that the settings have for them.
    pub(super) fn into_values<V: From<T>>(self) -> Vec<V> {
        self.0.into_iter().map(Text::into_value).collect()
    }
}

impl From<AbsolutePath> for String {
    fn from(path: AbsolutePath) -> Self {
        path.0
    }
}

impl From<AbsolutePath> for PathBuf {
    fn from(path: AbsolutePath) -> Self {
        path.0.into()
    }
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        word.0
    }
}

impl From<LabelName> for String {
    fn from(name: LabelName) -> Self {
        name.0
    }
}

impl From<PersonalSection> for Section {
    fn from(section: PersonalSection) -> Self {
        section.0
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Ok(text.into())
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Ok(parse_address(text, DEFAULT_PORT)?)
    }
}

impl FromText for Network {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Ok(text.parse()?)
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Ok(parse_duration(text)?)
    }
}

impl FromText for Kind {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Self::named(text).ok_or_else(|| ValueError::UnknownKind(text.into()))
    }
}

impl FromText for Sections {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Self::named(text).ok_or_else(|| CommandError::UnknownSection(excerpt(text, 40)).into())
    }
}

impl FromText for PersonalSection {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        Sections::PERSONAL
            .iter()
            .find(|section| section.name().eq_ignore_ascii_case(text))
            .map(Self)
            .ok_or_else(|| ValueError::NotPersonal(text.into()))
    }
}

impl FromText for AbsolutePath {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        if !text.starts_with('/') {
            return Err(ValueError::RelativePath(text.into()));
        }
        Ok(Self(text.into()))
    }
}

impl FromText for Word {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        if text.is_empty() || text.contains(char::is_whitespace) || text.contains([',', '=']) {
            return Err(ValueError::NotOneWord(text.into()));
        }
        Ok(Self(text.into()))
    }
}

impl FromText for LabelName {
    fn from_text(text: &str) -> Result<Self, ValueError> {
        MisplacedKey::check(text)?;
        Ok(Self(Word::from_text(text)?.into()))
    }
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor(PhantomData))
    }
}

/// Takes text, and also whole numbers and booleans, since `rack = 3` and `gpu = true` mean what
/// they say. It takes no fractions, since `12.10` would not survive as a number.
struct TextVisitor<T>(PhantomData<T>);

impl<T: FromText> Visitor<'_> for TextVisitor<T> {
    type Value = Text<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(E::custom(ValueError::TooLong));
        }
        // Decoding the file has put this character in place of bytes of another encoding.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(E::custom(ValueError::NotUtf8));
        }
        T::from_text(text.trim()).map(Text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Text<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Text<T>, E> {
        self.visit_str(&truth.to_string())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list such as [\"a\", \"b\"]")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        let item = T::deserialize(text.into_deserializer())?;
        Ok(List(vec![item]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<List<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(List)
    }
}
