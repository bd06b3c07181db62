//! The config file, whose keys `rollcalld.toml` explains.

mod plugins;
mod text;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Admit;
use rollcall_schemas::{Section, Sections};
use rollcall_support::text::{decode, excerpt, line_at, printable};
use rollcall_tls::Tls;
use serde::de::DeserializeOwned;

pub(crate) use self::plugins::dropped_in;
use self::text::{Absolute, LabelName, List, Text, Word, misplaced, values};
use crate::access::Network;
use crate::settings::Settings;
use crate::trust;

const PLUGIN_DIR: &str = "/etc/rollcall/plugins.d";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

/// Why a config file was refused.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .line
            .map(|line| format!("line {line}: "))
            .unwrap_or_default();
        write!(
            f,
            "{}: {line}{}",
            self.path.display(),
            printable(&self.cause)
        )
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    listen: Option<List<Text<SocketAddr>>>,
    allow: Option<List<Text<Network>>>,
    tls: Option<Text<Absolute>>,
    server_names: Option<List<Text<Word>>>,
    user: Option<Text<Word>>,
    name: Option<Text<String>>,
    max_connections: Option<std::num::NonZeroU32>,
    idle_timeout: Option<Text<Duration>>,
    open: Option<List<Text<Section>>>,
    withhold: Option<List<Text<Sections>>>,
    command_lines: Option<bool>,
    cgroup: Option<Text<Absolute>>,
    scratch: Option<List<Text<Absolute>>>,
    drain_file: Option<Text<Absolute>>,
    console_idle: Option<Text<Duration>>,
    gpus: Option<bool>,
    benchmarks: Option<bool>,
    benchmark_every: Option<Text<Duration>>,
    state_dir: Option<Text<Absolute>>,
    plugin_dir: Option<Text<Absolute>>,
    #[serde(default)]
    plugin: Vec<toml::Spanned<plugins::Table>>,
    admit: Option<AdmitTable>,
    #[serde(default)]
    labels: BTreeMap<Text<LabelName>, Text<String>>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct AdmitTable {
    users: Option<List<Text<Word>>>,
    groups: Option<List<Text<Word>>>,
}

/// Read first and alone, since a later version's keys would otherwise be called misspelt.
#[derive(serde::Deserialize)]
struct Versioned {
    version: Option<toml::Spanned<u32>>,
}

impl Settings {
    /// Where the config is looked for, relative to the root.
    pub const DEFAULT_PATH: &str = "etc/rollcall/rollcalld.toml";

    /// The settings in the file at `path`; without one, in `etc/rollcall/rollcalld.toml` under `root`, if
    /// that exists.
    pub fn load(path: Option<&Path>, root: &Path) -> Result<Self, ConfigError> {
        let is_live = root == Path::new("/");
        let (file, mut plugins) = parse_file(
            path.unwrap_or(&root.join(Self::DEFAULT_PATH)),
            path.is_some(),
            |mut file: File| {
                // A copy of another machine's files, such as comes with a bug report, must not run programs here.
                if path.is_none() && !is_live {
                    (file.plugin, file.plugin_dir, file.state_dir, file.user) = Default::default();
                }
                let mut plugins = Vec::new();
                plugins::add_tables(&mut plugins, std::mem::take(&mut file.plugin))?;
                Ok((file, plugins))
            },
        )?;
        if let Some(folder) = file
            .plugin_dir
            .as_ref()
            .map(|folder| &*folder.0.0)
            .or(is_live.then_some(PLUGIN_DIR))
        {
            plugins::add_folder(&mut plugins, folder.as_ref(), file.plugin_dir.is_some())?;
        }
        Ok(Self {
            root: root.into(),
            plugins: plugins.into_iter().map(Arc::new).collect(),
            ..settings(file)
        })
    }
}

/// A byte offset and a cause.
type Refusal = (Option<usize>, String);

fn parse_file<F: DeserializeOwned, T>(
    path: &Path,
    must_exist: bool,
    take: impl FnOnce(F) -> Result<T, Refusal>,
) -> Result<T, ConfigError> {
    let error = |line, cause| ConfigError {
        path: path.into(),
        line,
        cause,
    };
    let text = match read(path) {
        Err(cause)
            if !must_exist
                && matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            String::new()
        }
        text => text.map_err(|cause| error(None, cause.to_string()))?,
    };
    let line_of = |offset: usize| line_at(&text, offset);
    parse(&text)
        .and_then(take)
        .map_err(|(offset, cause)| error(offset.map(line_of), cause))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    // These are from whoever has started us.
    let is_handed = ["/dev/fd", "/dev/null", "/dev/stdin", "/proc/self/fd"]
        .iter()
        .any(|own| path.starts_with(own));
    let check = || {
        if is_handed && !path.is_file() {
            Ok(())
        } else {
            trust::check(path).map_err(io::Error::other)
        }
    };
    // Before, since to open a pipe waits; and after, since it may have been made in between.
    let file = path
        .metadata()
        .and_then(|_| check())
        .and_then(|()| std::fs::File::open(path))?;
    check()?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!(
            "larger than the limit of {} MiB",
            MAX_BYTES >> 20
        )));
    }
    // Text that was copied from a web page is indented with no-break spaces.
    Ok(decode(&bytes).replace('\u{a0}', " "))
}

fn parse<F: DeserializeOwned>(text: &str) -> Result<F, Refusal> {
    let refusal = |error: toml::de::Error| {
        (
            error.span().map(|span| span.start),
            explain(error.message()),
        )
    };
    if let Some(version) = toml::from_str::<Versioned>(text)
        .map_err(refusal)?
        .version
        .filter(|v| *v.get_ref() != VERSION)
    {
        let cause = format!(
            "this rollcalld reads version {VERSION} of the format, not {}",
            version.get_ref()
        );
        return Err((Some(version.span().start), cause));
    }
    toml::from_str(text).map_err(refusal)
}

fn settings(file: File) -> Settings {
    let default = Settings::default();
    let words = |list: Option<List<Text<Word>>>| {
        Some(
            values(list)?
                .into_iter()
                .map(|word| word.0)
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    let admit = file.admit.map(|table| {
        Admit::with(|admit| (admit.users, admit.groups) = (words(table.users), words(table.groups)))
    });
    Settings {
        gpus: file.gpus.unwrap_or(default.gpus),
        benchmarks: file.benchmarks,
        benchmark_every: file
            .benchmark_every
            .map_or(default.benchmark_every, |time| time.0),
        state_dir: file.state_dir.map(|path| path.0.0.into()),
        name: file.name.map(|name| name.0).filter(|name| !name.is_empty()),
        listen: values(file.listen)
            .filter(|addresses| !addresses.is_empty())
            .unwrap_or(default.listen),
        allow: values(file.allow).unwrap_or_default(),
        max_connections: file
            .max_connections
            .map_or(default.max_connections, |count| count.get() as usize),
        idle_timeout: file
            .idle_timeout
            .map_or(default.idle_timeout, |time| time.0),
        open: Sections::of(&values(file.open).unwrap_or_default()),
        withhold: values(file.withhold)
            .into_iter()
            .flatten()
            .fold(Sections::NONE, Sections::with),
        tls: file.tls.map(|directory| Tls::at(directory.0.0)),
        server_names: values(file.server_names)
            .into_iter()
            .flatten()
            .map(|name| name.0)
            .collect(),
        user: file.user.map(|name| name.0.0),
        command_lines: file.command_lines.unwrap_or(false),
        cgroup: file.cgroup.map(|path| path.0.0),
        scratch: values(file.scratch).map(|paths| paths.into_iter().map(|path| path.0).collect()),
        drain_file: file.drain_file.map(|path| path.0.0),
        console_idle: file.console_idle.map(|time| time.0),
        // A table whose keys are commented out restricts nobody.
        admit: admit.filter(|admit| *admit != Admit::default()),
        labels: file
            .labels
            .into_iter()
            .map(|(name, value)| (name.0.0, value.0))
            .collect(),
        ..default
    }
}

/// Rewrites serde's ``unknown field `x`, expected one of `a`, `b` `` to name the nearest key.
fn explain(message: &str) -> String {
    let Some((key, valid)) = message
        .strip_prefix("unknown field `")
        .and_then(|rest| rest.rsplit_once("`, expected"))
    else {
        return excerpt(message.trim(), 300);
    };
    let (key, valid): (_, Vec<&str>) = (
        excerpt(key, 60),
        valid.split('`').skip(1).step_by(2).collect(),
    );
    let likeness =
        |candidate: &&&str| (strsim::jaro_winkler(&key.to_lowercase(), candidate) * 1e6) as u32;
    let nearest = valid.iter().max_by_key(likeness).unwrap_or(&"");
    misplaced(&key).unwrap_or_else(|| {
        format!(
            "unknown key '{key}'; did you mean '{nearest}'? The keys here are: {}",
            valid.join(" ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    const EXAMPLE: &str = include_str!("../../rollcalld.toml");

    fn load(content: impl AsRef<[u8]>) -> Result<Settings, String> {
        let tree = Tree::new(&[]);
        tree.write(Settings::DEFAULT_PATH, content);
        let settings = Settings::load(None, tree.root()).map(|settings| Settings {
            root: "/".into(),
            ..settings
        });
        settings.map_err(|error| {
            error
                .to_string()
                .split_once("rollcalld.toml: ")
                .unwrap()
                .1
                .into()
        })
    }

    fn uncommented() -> String {
        EXAMPLE
            .lines()
            .map(|line| {
                line.strip_prefix('#')
                    .filter(|rest| !rest.starts_with(' '))
                    .unwrap_or(line)
                    .to_owned()
                    + "\n"
            })
            .collect()
    }

    #[test]
    fn the_example_is_the_default_and_shows_every_key() {
        assert_eq!(load(EXAMPLE).unwrap(), Settings::default());
        let settings = load(uncommented()).unwrap();
        assert_eq!(
            (settings.open, settings.console_idle),
            (Sections::PERSONAL, Some(Duration::from_secs(900)))
        );
        assert_eq!(
            (
                settings.admit.unwrap().users.unwrap(),
                &settings.labels["rack"]
            ),
            ("ana bo".into(), &"a3".into())
        );
        for key in load("x = 1")
            .unwrap_err()
            .split_once("are: ")
            .unwrap()
            .1
            .split(' ')
        {
            assert!(
                [format!("\n{key} = "), format!("[{key}]")]
                    .iter()
                    .any(|line| uncommented().contains(line)),
                "{key}"
            );
        }
    }

    #[test]
    fn it_reads_the_same_however_it_was_saved() {
        let text = uncommented();
        let utf16: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let latin1 = [b"# caf\xe9\n", text.trim_end().as_bytes()].concat();
        for saved in [
            utf16,
            latin1,
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            text.replace(" = ", "\u{a0}=\t").into(),
        ] {
            assert_eq!(load(saved), load(&text));
        }
        assert_eq!(
            load("allow = 'any'\nlabels.rack = 3"),
            load("allow = ['any']\n[labels]\nrack = '3'")
        );
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_line_and_the_nearest_key() {
        assert!(
            load("\n\nalow = ['any']")
                .unwrap_err()
                .starts_with("line 3: unknown key 'alow'; did you mean 'allow'?")
        );
        assert!(
            load("[admit]\nGROUP = 'x'")
                .unwrap_err()
                .starts_with("line 2: unknown key 'GROUP'; did you mean 'groups'?")
        );
        assert!(
            load("[lables]\na = 'x'")
                .unwrap_err()
                .starts_with("line 1: unknown key 'lables'; did you mean 'labels'?")
        );
    }

    #[test]
    fn a_wrong_value_is_named_with_its_line() {
        let cases: [(&[u8], &str); 8] = [
            (
                b"allow = [\n'any',\n'lab']",
                "line 3: 'lab' is not an address",
            ),
            (b"\nopen = ['stat']", "line 2: 'stat' is not withheld"),
            (b"scratch = 'tmp'", "line 1: 'tmp' must start with '/'"),
            (
                b"admit.users = 'ana, bo'",
                "line 1: 'ana, bo' must be one name",
            ),
            (b"name = 'caf\xe9'", "line 1: this value is not UTF-8"),
            (b"name = 'a'\nname = 'b'", "line 2: duplicate key"),
            (
                b"novelty = 1\nversion = 2",
                "line 2: this rollcalld reads version 1 of the format, not 2",
            ),
            (&[b'#'; (1 << 20) + 1], "larger than the limit of 1 MiB"),
        ];
        for (content, message) in cases {
            assert!(
                load(content).unwrap_err().starts_with(message),
                "{:?}",
                load(content)
            );
        }
    }

    #[test]
    fn only_a_file_that_was_named_must_exist() {
        let tree = Tree::new(&[]);
        assert_eq!(Settings::load(None, tree.root()).unwrap(), tree.settings());
        assert!(Settings::load(Some(&tree.root().join("x")), tree.root()).is_err());
    }
}
