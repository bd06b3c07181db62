//! Why a config is refused.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use rollcall_support::text::{excerpt, printable};

use super::trust::TrustError;
use super::values::MisplacedKey;

/// Why a config file was refused. Its message names the file, and the line where that is known.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    line: Option<usize>,
    /// The wrapper keeps this public type unwind safe, which `io::Error` is not. The problem is
    /// only ever printed, so a panic cannot leave it half changed.
    problem: AssertUnwindSafe<Box<ConfigProblem>>,
}

impl ConfigError {
    pub(super) fn new(path: &Path, problem: impl Into<ConfigProblem>) -> Self {
        Self {
            path: path.into(),
            line: None,
            problem: AssertUnwindSafe(Box::new(problem.into())),
        }
    }

    pub(super) fn on_line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&printable(&self.problem.to_string()))
    }
}

/// What is wrong with a config file, or with the folder of plug-ins.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigProblem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Untrusted(#[from] TrustError),
    #[error("larger than the limit of {limit_mib} MiB")]
    TooLarge { limit_mib: u64 },
    #[error("this rollcalld reads version {supported} of the format, not {found}")]
    UnsupportedVersion { supported: u32, found: u32 },
    /// The file is not TOML, or a value is not what its key takes.
    #[error("{}", excerpt(.0.message().trim(), 300))]
    Toml(toml::de::Error),
    #[error(
        "unknown key '{key}'; did you mean '{nearest}'? The keys here are: {}",
        valid.join(" ")
    )]
    UnknownKey {
        key: String,
        nearest: String,
        valid: Vec<String>,
    },
    #[error(transparent)]
    MisplacedKey(#[from] MisplacedKey),
    #[error("the plug-in {name}: {flaw}")]
    InvalidPlugin { name: String, flaw: PluginFlaw },
    #[error("the name '{0}' is taken")]
    PluginNameTaken(String),
    #[error("there are more than the limit of {limit} plug-ins")]
    TooManyPlugins { limit: usize },
    #[error(transparent)]
    NoKindInName(#[from] NoKindInName),
}

/// What is wrong with a `[[plugin]]` table.
#[derive(Debug, thiserror::Error)]
pub(super) enum PluginFlaw {
    #[error("its command is empty")]
    EmptyCommand,
    #[error("no shell reads its command, so write it as a list: [\"program\", \"argument\"]")]
    ShellCommand,
    #[error("'every' must be 100ms or more")]
    TooFrequent,
    #[error("only a check can have 'warning_fails'")]
    WarningFailsWithoutCheck,
    #[error("only a probe can have 'label'")]
    LabelWithoutProbe,
}

/// A program's file name does not say which kind of plug-in it is.
#[derive(Debug, thiserror::Error)]
#[error("its name must say its kind, as in NAME.check, NAME.probe or NAME.benchmark")]
pub struct NoKindInName;
