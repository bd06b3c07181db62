//! Reads a TOML file of the config, and words what is wrong with it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use rollcall_support::text::{decode, excerpt, line_at};
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::error::{ConfigError, ConfigProblem};
use super::trust::{self, TrustError};
use super::values::MisplacedKey;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_MIB: u64 = 1;
const MAX_FILE_BYTES: u64 = MAX_FILE_MIB << 20;
/// A pipe or device at one of these paths was handed over by whoever started the daemon.
const INHERITED_PATHS: [&str; 4] = ["/dev/fd", "/dev/null", "/dev/stdin", "/proc/self/fd"];

/// The text of a file that only this user and root can change.
pub(super) struct TomlFile<'a> {
    path: &'a Path,
    text: String,
}

/// The one key that every version of the format has.
#[derive(serde::Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

impl<'a> TomlFile<'a> {
    pub(super) fn read(path: &'a Path) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(|problem| ConfigError::new(path, problem))?;
        Ok(Self { path, text })
    }

    /// As [`TomlFile::read`], but a file that does not exist counts as empty.
    pub(super) fn read_if_present(path: &'a Path) -> Result<Self, ConfigError> {
        let text = match read_text(path) {
            Ok(text) => text,
            Err(ConfigProblem::Io(error))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                String::new()
            }
            Err(problem) => return Err(ConfigError::new(path, problem)),
        };
        Ok(Self { path, text })
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        // The version is read first and alone, or a later version's keys would be called misspelt.
        let Versioned { version } = self.deserialize()?;
        if let Some(version) = version
            && *version.get_ref() != FORMAT_VERSION
        {
            let problem = ConfigProblem::UnsupportedVersion {
                supported: FORMAT_VERSION,
                found: *version.get_ref(),
            };
            return Err(self.error_at(version.span().start, problem));
        }
        self.deserialize()
    }

    /// An error that names the line of the byte at `offset`.
    pub(super) fn error_at(&self, offset: usize, problem: ConfigProblem) -> ConfigError {
        ConfigError::new(self.path, problem).on_line(line_at(&self.text, offset))
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span();
            let problem = unknown_key(error.message()).unwrap_or(ConfigProblem::Toml(error));
            match span {
                Some(span) => self.error_at(span.start, problem),
                None => ConfigError::new(self.path, problem),
            }
        })
    }
}

fn read_text(path: &Path) -> Result<String, ConfigProblem> {
    // A file that is missing is reported as such, and not as untrusted.
    path.metadata()?;

    // Check before opening, since opening a pipe waits. Check again afterwards, since the file may
    // have been made in between.
    check_trust(path)?;
    let file = File::open(path)?;
    check_trust(path)?;

    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigProblem::TooLarge {
            limit_mib: MAX_FILE_MIB,
        });
    }
    // Text that was copied from a web page is indented with no-break spaces.
    Ok(decode(&bytes).replace('\u{a0}', " "))
}

fn check_trust(path: &Path) -> Result<(), TrustError> {
    let is_inherited = INHERITED_PATHS.iter().any(|start| path.starts_with(start));
    if is_inherited && !path.is_file() {
        return Ok(());
    }
    trust::check(path)
}

/// Turns serde's ``unknown field `x`, expected one of `a`, `b` `` into a problem that names the
/// nearest key. Serde gives this only as text. `None` for any other message.
fn unknown_key(message: &str) -> Option<ConfigProblem> {
    let rest = message.strip_prefix("unknown field `")?;
    let (key, expected) = rest.rsplit_once("`, expected")?;
    let key = excerpt(key, 60);
    if let Err(misplaced) = MisplacedKey::check(&key) {
        return Some(misplaced.into());
    }

    // Every second piece stands between backquotes.
    let quoted = expected.split('`').skip(1).step_by(2);
    let valid: Vec<String> = quoted.map(str::to_owned).collect();
    let lowercase = key.to_lowercase();
    let nearest = valid
        .iter()
        .max_by_key(|candidate| (strsim::jaro_winkler(&lowercase, candidate) * 1e6) as u32);
    Some(ConfigProblem::UnknownKey {
        key,
        nearest: nearest.cloned().unwrap_or_default(),
        valid,
    })
}
