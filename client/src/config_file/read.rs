//! Reads the user's and the system's config, which hold default hosts, groups and the store.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rollcall_collector::{Groups, HostList};
use rollcall_support::file::read_limited;
use rollcall_support::lock;
use rollcall_support::os::config_home;
use rollcall_support::slow_file::{USUAL_TIMEOUT, access_within, is_stream, read_within};
use rollcall_support::text::{decode, excerpt, line_at};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::environment;
use super::error::{ConfigError, VERSION};

const SYSTEM_CONFIG: &str = "/etc/rollcall/config.toml";
const SYSTEM_CLUSTERSHELL: &str = "/etc/clustershell";

/// What all configs say together. Where two disagree, the one that was read first holds.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) hosts: Option<ConfiguredHosts>,
    pub(crate) hostfile: Option<PathBuf>,
    pub(crate) groups: Groups,
    claims_dir: Option<PathBuf>,
    /// The entries of the key `env`. Those of the config that holds come last.
    variables: Vec<String>,
    /// The error of a config that has not answered in time, and is missing from the rest.
    pub(crate) timed_out: Option<ConfigError>,
}

/// The node set of the key `hosts`, and where it stands. It is evaluated only when it is needed,
/// since it may use the groups of a file that is read later.
pub(crate) struct ConfiguredHosts {
    set: String,
    path: PathBuf,
    line: usize,
}

/// The keys of one config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    hosts: Option<Spanned<Nodeset>>,
    hostfile: Option<PathBuf>,
    claims_dir: Option<Spanned<PathBuf>>,
    env: Option<Spanned<Variables>>,
    #[serde(default)]
    groups: BTreeMap<String, Nodeset>,
}

/// A config's version alone. It is read first, since another version may have other keys.
#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a node set in quotes, or a list of them"
)]
enum Nodeset {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of variables in quotes, such as [\"HF_TOKEN\", \"LANG=C\"]"
)]
enum Variables {
    One(String),
    Many(Vec<String>),
}

impl Nodeset {
    fn into_text(self) -> String {
        match self {
            Self::One(text) => text,
            Self::Many(texts) => texts.join(","),
        }
    }
}

impl ConfiguredHosts {
    pub(crate) fn evaluate(&self, groups: &Groups) -> Result<HostList, ConfigError> {
        groups
            .hosts(&self.set)
            .map_err(|cause| ConfigError::ConfiguredHosts {
                path: self.path.clone(),
                line: self.line,
                cause,
            })
    }
}

impl Config {
    /// Where configs are looked for. The user's comes before the system's.
    pub(crate) fn paths() -> Vec<PathBuf> {
        if let Some(path) = environment::config_file() {
            return vec![path];
        }
        let mut paths = Vec::new();
        if let Some(home) = config_home() {
            paths.push(home.join("rollcall/config.toml"));
        }
        paths.push(SYSTEM_CONFIG.into());
        paths
    }

    /// Reads the configs, and after them ClusterShell's groups. `timeout` is for each file.
    pub(crate) fn load(timeout: Duration) -> Result<Self, ConfigError> {
        let mut config = Self::load_own_files(timeout)?;
        if config.timed_out.is_none() {
            config.add_clustershell_groups(timeout);
        }
        Ok(config)
    }

    /// Fails if a config has not answered, for a caller that cannot do without it.
    pub(crate) fn require_whole(&mut self) -> Result<(), ConfigError> {
        self.timed_out.take().map_or(Ok(()), Err)
    }

    /// Reads the configs, and returns the store of claims that they name.
    pub(crate) fn claims_dir() -> Result<Option<PathBuf>, ConfigError> {
        let mut config = Self::load_own_files(USUAL_TIMEOUT)?;
        config.require_whole()?;
        // A config on a file system that is not mounted may name another store than the default.
        for path in Self::paths() {
            if let Some(cause) = dangling_link_in(&path) {
                return Err(ConfigError::Unreadable { path, cause });
            }
        }
        Ok(config.claims_dir)
    }

    /// Reads the configs, and returns the variables that they give to every job. A config that does
    /// not answer is left to whoever needs its hosts or its store.
    pub(crate) fn job_variables() -> Result<Vec<String>, ConfigError> {
        Ok(Self::load_own_files(USUAL_TIMEOUT)?.variables)
    }

    fn load_own_files(timeout: Duration) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let must_exist = environment::config_file().is_some();
        for path in Self::paths() {
            match read_config(&path, must_exist, timeout) {
                Ok(content) => config.add(&path, &content)?,
                Err(cause) if cause.kind() == ErrorKind::TimedOut => {
                    config.timed_out = Some(ConfigError::Unreadable { path, cause });
                }
                Err(cause) if !must_exist && is_absent(&path, &cause) => {}
                Err(cause) => return Err(ConfigError::Unreadable { path, cause }),
            }
        }
        Ok(config)
    }

    fn add(&mut self, path: &Path, content: &[u8]) -> Result<(), ConfigError> {
        let text = normalise(content);
        let Versioned { version } = parse(path, &text)?;
        if let Some(version) = version.filter(|version| *version != VERSION) {
            let path = path.into();
            return Err(ConfigError::Version { path, version });
        }

        let file: File = parse(path, &text)?;
        for key in file.groups.keys() {
            if ["hosts", "hostfile", "claims_dir"].contains(&key.as_str()) {
                return Err(ConfigError::MisplacedKey {
                    path: path.into(),
                    key: key.clone(),
                });
            }
        }

        // The two keys go together, so a user's `hosts` is not joined with the system's `hostfile`.
        if self.hosts.is_none() && self.hostfile.is_none() {
            self.hosts = file.hosts.map(|hosts| ConfiguredHosts {
                path: path.into(),
                line: line_at(&text, hosts.span().start),
                set: hosts.into_inner().into_text(),
            });
            self.hostfile = file.hostfile.map(|name| locate(&name, path));
        }
        if let Some(name) = file.claims_dir {
            if name.get_ref().as_os_str().is_empty() {
                return Err(ConfigError::Syntax {
                    path: path.into(),
                    line: line_at(&text, name.span().start),
                    message: "claims_dir names no directory".into(),
                });
            }
            self.claims_dir.get_or_insert(locate(name.get_ref(), path));
        }
        if let Some(variables) = file.env {
            let line = line_at(&text, variables.span().start);
            let entries = match variables.into_inner() {
                Variables::One(entry) => vec![entry],
                Variables::Many(entries) => entries,
            };
            if let Some(entry) = entries.iter().find(|entry| !is_variable(entry)) {
                let message = format!(
                    "env: expected NAME, NAME=VALUE or a start such as NCCL_*, not '{}'",
                    excerpt(entry, 60)
                );
                let path = path.into();
                return Err(ConfigError::Syntax {
                    path,
                    line,
                    message,
                });
            }
            self.variables.splice(..0, entries);
        }
        for (name, set) in file.groups {
            self.groups.define(&name, &set.into_text());
        }
        Ok(())
    }

    /// These files are another program's, so one that cannot be read is no error of ours.
    fn add_clustershell_groups(&mut self, timeout: Duration) {
        let users = config_home().map(|home| home.join("clustershell"));
        for directory in users.into_iter().chain([SYSTEM_CLUSTERSHELL.into()]) {
            if access_within(&directory, timeout, Path::metadata).is_err() {
                continue;
            }
            for name in ["groups.d/local.cfg", "groups"] {
                if let Ok(content) = read_within(&directory.join(name), timeout) {
                    self.groups.read(&content);
                }
            }
        }
    }
}

/// Whether `entry` names a variable, sets one, or gives the start of some names.
fn is_variable(entry: &str) -> bool {
    let name = match entry.split_once('=') {
        Some((name, _)) => name,
        None => entry.strip_suffix('*').unwrap_or(entry),
    };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_plain && !name.is_empty() && !entry.contains('\0')
}

/// Reads a config. If the user has named it, it may be a pipe. That gives its content only once,
/// but both the hosts and the store depend on it, so that content is kept.
fn read_config(path: &Path, is_named: bool, timeout: Duration) -> io::Result<Vec<u8>> {
    static PIPED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

    if !is_named || !is_stream(path, timeout) {
        return read_within(path, timeout);
    }
    let mut piped = lock(&PIPED);
    if let Some(content) = piped.get(path) {
        return Ok(content.clone());
    }
    let content = read_limited(path)?;
    piped.insert(path.into(), content.clone());
    Ok(content)
}

/// Whether a read failed because there is no such file, or none that this user can see.
fn is_absent(path: &Path, cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) || !path.exists()
}

/// Why `path` cannot be reached, if it or one of its directories is a link that leads nowhere.
fn dangling_link_in(path: &Path) -> Option<io::Error> {
    let mut links = path.ancestors().filter(|part| part.is_symlink());
    let link = links.find(|link| matches!(link.try_exists(), Ok(false)))?;
    let message = format!("the link {} leads nowhere", link.display());
    Some(io::Error::new(ErrorKind::NotFound, message))
}

/// The text of a config, with plain spaces and its keys in lower case, so that `HOSTS =` and
/// `[Groups]` mean what they say.
fn normalise(content: &[u8]) -> String {
    let mut text = String::new();
    for line in decode(content).replace('\u{a0}', " ").split_inclusive('\n') {
        let key_end = line.find(['=', '"', '\'', '#']).unwrap_or(line.len());
        let (key, rest) = line.split_at(key_end);
        text.push_str(&key.to_ascii_lowercase());
        text.push_str(rest);
    }
    text
}

fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, ConfigError> {
    toml::from_str(text).map_err(|error| ConfigError::Syntax {
        path: path.into(),
        line: line_at(text, error.span().map_or(0, |span| span.start)),
        message: excerpt(error.message(), 300),
    })
}

/// The path of a file that `config` names. `~` is the user's home, and a relative name lies beside
/// the config.
fn locate(name: &Path, config: &Path) -> PathBuf {
    match (name.strip_prefix("~"), environment::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => config.with_file_name(name),
    }
}
