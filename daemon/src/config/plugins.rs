//! Plug-ins, from `[[plugin]]` tables and from the drop-in folder.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use toml::Spanned;

use super::text::{FromText, List, Text, Word};
use super::{ConfigError, Refusal, parse_file};
use crate::plugins::plugin::{Kind, Plugin};
use crate::trust;

const MAX_PLUGINS: usize = 256;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// These name the daemon's own check and sources.
const RESERVED: [&str; 3] = ["benchmarks", "console", "gpu"];
/// What may follow the kind in a program's name. With anything else, as in `.off` or `.dpkg-old`, it is not run.
const SCRIPTS: [&str; 5] = ["sh", "bash", "py", "pl", "rb"];
const LEFTOVERS: [&str; 5] = ["bak", "dpkg-", "old", "orig", "rpm"];

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    name: Text<Word>,
    kind: Text<Kind>,
    command: List<String>,
    every: Option<Text<Duration>>,
    timeout: Option<Text<Duration>>,
    warning_fails: Option<bool>,
    label: Option<Text<Word>>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct DropIn {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    plugin: Vec<Spanned<Table>>,
}

impl FromText for Kind {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::named(text).ok_or_else(|| {
            format!(
                "'{text}' is no kind of plug-in; the kind is {}",
                Self::WORDS
            )
        })
    }
}

impl Table {
    fn plugin(self) -> Result<Plugin, &'static str> {
        let default = Plugin::new(&self.name.0.0, self.kind.0, self.command.0);
        let plugin = Plugin {
            every: self.every.map_or(default.every, |time| time.0),
            timeout: self.timeout.map_or(default.timeout, |time| time.0),
            warning_fails: self.warning_fails.unwrap_or(false),
            label: self.label.map(|label| label.0.0),
            ..default
        };
        match &plugin.command[..] {
            [] => Err("its command is empty"),
            [line] if line.contains(' ') && !Path::new(line).exists() => Err(
                "no shell reads its command, so write it as a list: [\"program\", \"argument\"]",
            ),
            _ if plugin.every < SHORTEST_INTERVAL => Err("'every' must be 100ms or more"),
            _ if plugin.warning_fails && plugin.kind != Kind::Check => {
                Err("only a check can have 'warning_fails'")
            }
            _ if plugin.label.is_some() && plugin.kind != Kind::Probe => {
                Err("only a probe can have 'label'")
            }
            _ => Ok(plugin),
        }
    }
}

fn add(plugins: &mut Vec<Plugin>, plugin: Plugin) -> Result<(), String> {
    if RESERVED.contains(&&*plugin.name) || plugins.iter().any(|other| other.name == plugin.name) {
        return Err(format!("the name '{}' is taken", plugin.name));
    }
    trust::check_program(&plugin.command[0])?;
    plugins.push(plugin);
    if plugins.len() > MAX_PLUGINS {
        Err(format!(
            "there are more than the limit of {MAX_PLUGINS} plug-ins"
        ))
    } else {
        Ok(())
    }
}

pub(super) fn add_tables(
    plugins: &mut Vec<Plugin>,
    tables: Vec<Spanned<Table>>,
) -> Result<(), Refusal> {
    tables.into_iter().try_for_each(|table| {
        let (offset, name) = (Some(table.span().start), table.get_ref().name.0.0.clone());
        let plugin = table
            .into_inner()
            .plugin()
            .map_err(|cause| (offset, format!("the plug-in {name}: {cause}")))?;
        add(plugins, plugin).map_err(|cause| (offset, cause))
    })
}

/// The plug-in that a program named `NAME.KIND`, or `NAME.KIND.sh`, is.
pub(crate) fn dropped_in(path: &Path) -> Result<Plugin, String> {
    let parts: Vec<_> = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
        .split('.')
        .collect();
    let kind = parts
        .iter()
        .enumerate()
        .skip(1)
        .find_map(|(place, part)| Some((place, Kind::named(part)?)));
    let (place, kind) =
        kind.ok_or("its name must say its kind, as in NAME.check, NAME.probe or NAME.benchmark")?;
    Ok(Plugin::new(
        &parts[..place].join("."),
        kind,
        vec![path.to_string_lossy().into()],
    ))
}

fn is_leftover(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let follows_kind = name
        .split('.')
        .skip(1)
        .any(|part| Kind::named(part).is_some())
        && Kind::named(extension).is_none();
    follows_kind && !SCRIPTS.contains(&extension) && extension != "toml"
        || name.starts_with(['.', '#'])
        || name.ends_with('~')
        || LEFTOVERS.iter().any(|mark| extension.starts_with(mark))
}

pub(super) fn add_folder(
    plugins: &mut Vec<Plugin>,
    folder: &Path,
    must_exist: bool,
) -> Result<(), ConfigError> {
    let error = |path: &Path, cause: String| ConfigError {
        path: path.into(),
        line: None,
        cause,
    };
    let entries = match std::fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound && !must_exist => return Ok(()),
        entries => entries.map_err(|cause| error(folder, cause.to_string()))?,
    };
    trust::check_folder(folder).map_err(|cause| error(folder, cause))?;
    let mut paths: Vec<_> = entries
        .flatten()
        .filter(|entry| !is_leftover(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    for path in paths.iter().filter(|path| !path.is_dir()) {
        let is_program = path
            .metadata()
            .is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
        match dropped_in(path) {
            _ if path
                .extension()
                .is_some_and(|extension| extension == "toml") =>
            {
                parse_file(path, true, |file: DropIn| add_tables(plugins, file.plugin))?;
            }
            Err(_) if !is_program => {}
            plugin => plugin
                .and_then(|plugin| add(plugins, plugin))
                .map_err(|cause| error(path, cause))?,
        }
    }
    Ok(())
}
