//! The user's config: default hosts, and named groups.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rollcall_support::text::{decode, excerpt, line_at};
use toml::Spanned;

use crate::{Allocation, Groups, HostFile, HostFormat, HostList, read_limited};

const VERSION: u32 = 1;
const HOSTS_VARIABLE: &str = "ROLLCALL_HOSTS";
const SYSTEM_FILE: &str = "/etc/rollcall/config.toml";

#[derive(Default)]
pub struct Config {
    /// With the file and line that it stands in.
    hosts: Option<(String, String)>,
    pub hostfile: Option<PathBuf>,
    pub groups: Groups,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    hosts: Option<Spanned<Nodeset>>,
    hostfile: Option<PathBuf>,
    #[serde(default)]
    groups: BTreeMap<String, Nodeset>,
}

#[derive(serde::Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(serde::Deserialize)]
#[serde(
    untagged,
    expecting = "expected a node set in quotes, or a list of them"
)]
enum Nodeset {
    One(String),
    Many(Vec<String>),
}

impl Nodeset {
    fn text(self) -> String {
        match self {
            Self::One(text) => text,
            Self::Many(texts) => texts.join(","),
        }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// `HOSTS =` and `[Groups]` mean what they say.
fn with_small_key(line: &str) -> String {
    let (key, rest) = line.split_at(line.find(['=', '"', '\'', '#']).unwrap_or(line.len()));
    key.to_ascii_lowercase() + rest
}

/// Reads a file of hosts, in `format` if that is known.
pub fn host_file(
    path: &Path,
    format: Option<HostFormat>,
    groups: &mut Groups,
) -> Result<HostFile, String> {
    let wrong = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    let content = read_limited(path).map_err(|cause| wrong(&cause))?;
    let is_genders = path
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains("genders"));
    let format = format.or(is_genders.then_some(HostFormat::Genders));
    let file = HostFile::read(&content, format, groups).map_err(|cause| wrong(&cause))?;
    if file.hosts.is_empty() {
        Err(wrong(&"it names no host"))
    } else {
        Ok(file)
    }
}

impl Config {
    /// The hosts when the caller names none. `None` is this machine.
    pub fn usual_hosts(
        &mut self,
        allocation: Option<&Allocation>,
        read: impl Fn(&Path, &mut Groups) -> Result<HostFile, String>,
    ) -> Result<Option<HostList>, String> {
        let listed = variable(HOSTS_VARIABLE).map(|set| {
            (
                HOSTS_VARIABLE.to_owned(),
                set.to_string_lossy().into_owned(),
            )
        });
        let (set, path) = match (listed, allocation) {
            (Some(listed), _) => (Some(listed), None),
            (None, Some(allocation)) => return Ok(Some(allocation.hosts().clone())),
            (None, None) => (self.hosts.take(), self.hostfile.take()),
        };
        let file = path.map(|path| read(&path, &mut self.groups)).transpose()?;
        // Beside a set, a file of groups only defines them.
        let file = file
            .filter(|file| file.format != HostFormat::Groups || set.is_none())
            .map(|file| file.hosts);
        let named = set.map(|(place, set)| {
            self.groups
                .hosts(&set)
                .map_err(|cause| format!("{place}: {cause}"))
        });
        Ok(named
            .transpose()?
            .into_iter()
            .chain(file)
            .reduce(|set, file| set.into_iter().chain(file).collect()))
    }

    fn home() -> Option<PathBuf> {
        variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")))
    }

    /// The user's file comes before the system's.
    pub fn paths() -> Vec<PathBuf> {
        let usual = || {
            Self::home()
                .map(|home| home.join("rollcall/config.toml"))
                .into_iter()
                .chain([SYSTEM_FILE.into()])
                .collect()
        };
        variable("ROLLCALL_CONFIG").map_or_else(usual, |path| vec![path])
    }

    /// ClusterShell's groups come last.
    pub fn load() -> Result<Self, String> {
        let (home, mut config) = (Self::home(), Self::default());
        Self::paths()
            .iter()
            .try_for_each(|path| config.add(path, variable("ROLLCALL_CONFIG").is_some()))?;
        let directories = home
            .iter()
            .map(|home| home.join("clustershell"))
            .chain(["/etc/clustershell".into()]);
        let files = directories.flat_map(|directory| {
            ["groups.d/local.cfg", "groups"].map(|name| directory.join(name))
        });
        files
            .filter_map(|path| read_limited(&path).ok())
            .for_each(|content| config.groups.read(&content));
        Ok(config)
    }

    fn add(&mut self, path: &Path, must_exist: bool) -> Result<(), String> {
        let text = match read_limited(path) {
            Err(cause)
                if !must_exist
                    && (matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                        || !path.exists()) =>
            {
                return Ok(());
            }
            content => decode(&content.map_err(|cause| format!("{}: {cause}", path.display()))?)
                .replace('\u{a0}', " "),
        };
        let text: String = text.split_inclusive('\n').map(with_small_key).collect();
        let place = |offset: usize| format!("{}: line {}", path.display(), line_at(&text, offset));
        let refusal = |error: toml::de::Error| {
            format!(
                "{}: {}",
                place(error.span().map_or(0, |span| span.start)),
                excerpt(error.message(), 300)
            )
        };
        if let Some(later) = toml::from_str::<Versioned>(&text)
            .map_err(refusal)?
            .version
            .filter(|version| *version != VERSION)
        {
            return Err(format!(
                "{}: this rollcall reads version {VERSION} of the format, not {later}",
                path.display()
            ));
        }
        let file: File = toml::from_str(&text).map_err(refusal)?;
        if let Some(key) = file
            .groups
            .keys()
            .find(|key| ["hosts", "hostfile"].contains(&key.as_str()))
        {
            return Err(format!(
                "{}: the key '{key}' belongs above [groups]",
                path.display()
            ));
        }
        if self.hosts.is_none() && self.hostfile.is_none() {
            self.hosts = file
                .hosts
                .map(|hosts| (place(hosts.span().start), hosts.into_inner().text()));
            self.hostfile =
                file.hostfile
                    .map(|name| match (name.strip_prefix("~"), variable("HOME")) {
                        (Ok(rest), Some(home)) => home.join(rest),
                        _ => path.with_file_name(name),
                    });
        }
        file.groups
            .into_iter()
            .for_each(|(name, nodeset)| self.groups.define(&name, &nodeset.text()));
        Ok(())
    }
}
