//! Collects the plug-ins from `[[plugin]]` tables and from the drop-in folder.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;

use super::error::{ConfigError, ConfigProblem, NoKindInName, PluginFlaw};
use super::plugin::{Kind, Plugin};
use super::toml_file::TomlFile;
use super::trust;
use super::values::{List, Text, Word};

const MAX_PLUGINS: usize = 256;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The daemon's own check and sources have these names.
const RESERVED_NAMES: [&str; 3] = ["benchmarks", "console", "gpu"];
/// What may follow the kind in a file's name. With anything else, such as `.off`, it is ignored.
const ACTIVE_EXTENSIONS: [&str; 6] = ["sh", "bash", "py", "pl", "rb", "toml"];
/// How the extensions start that editors and package managers give to old copies.
const BACKUP_EXTENSIONS: [&str; 5] = ["bak", "dpkg-", "old", "orig", "rpm"];

/// A `[[plugin]]` table.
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

/// A TOML file in the drop-in folder.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct DropIn {
    /// [`TomlFile::parse`] has checked this.
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    plugin: Vec<Spanned<Table>>,
}

impl Table {
    fn into_plugin(self) -> Result<Plugin, ConfigProblem> {
        let name: String = self.name.into_value();
        let mut plugin = Plugin::new(&name, self.kind.into_value(), self.command.0);
        if let Some(every) = self.every {
            plugin.every = every.into_value();
        }
        if let Some(timeout) = self.timeout {
            plugin.timeout = timeout.into_value();
        }
        plugin.warning_fails = self.warning_fails.unwrap_or(false);
        plugin.label = self.label.map(Text::into_value);

        check(&plugin).map_err(|flaw| ConfigProblem::InvalidPlugin { name, flaw })?;
        Ok(plugin)
    }
}

fn check(plugin: &Plugin) -> Result<(), PluginFlaw> {
    if plugin.command.is_empty() {
        return Err(PluginFlaw::EmptyCommand);
    }
    if let [only_word] = plugin.command.as_slice()
        && only_word.contains(' ')
        && !Path::new(only_word).exists()
    {
        return Err(PluginFlaw::ShellCommand);
    }
    if plugin.every < SHORTEST_INTERVAL {
        return Err(PluginFlaw::TooFrequent);
    }
    if plugin.warning_fails && plugin.kind != Kind::Check {
        return Err(PluginFlaw::WarningFailsWithoutCheck);
    }
    if plugin.label.is_some() && plugin.kind != Kind::Probe {
        return Err(PluginFlaw::LabelWithoutProbe);
    }
    Ok(())
}

/// The plug-ins found so far. Their names differ, and their programs are trusted.
#[derive(Default)]
pub(super) struct PluginList(Vec<Arc<Plugin>>);

impl PluginList {
    pub(super) fn into_vec(self) -> Vec<Arc<Plugin>> {
        self.0
    }

    /// Adds `tables`, which stand in `file`.
    pub(super) fn add_tables(
        &mut self,
        tables: Vec<Spanned<Table>>,
        file: &TomlFile<'_>,
    ) -> Result<(), ConfigError> {
        for table in tables {
            let offset = table.span().start;
            let plugin = table.into_inner().into_plugin();
            plugin
                .and_then(|plugin| self.add(plugin))
                .map_err(|problem| file.error_at(offset, problem))?;
        }
        Ok(())
    }

    /// Adds the programs and the TOML files in `folder`, in the order of their names.
    pub(super) fn add_folder(
        &mut self,
        folder: &Path,
        must_exist: bool,
    ) -> Result<(), ConfigError> {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound && !must_exist => return Ok(()),
            Err(error) => return Err(ConfigError::new(folder, error)),
        };
        trust::check_folder(folder).map_err(|error| ConfigError::new(folder, error))?;

        let mut paths: Vec<_> = entries
            .flatten()
            .filter(|entry| !is_ignored(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .filter(|path| !path.is_dir())
            .collect();
        paths.sort();

        for path in &paths {
            if path.extension() == Some(OsStr::new("toml")) {
                let file = TomlFile::read(path)?;
                let drop_in: DropIn = file.parse()?;
                self.add_tables(drop_in.plugin, &file)?;
            } else {
                self.add_program(path)
                    .map_err(|problem| ConfigError::new(path, problem))?;
            }
        }
        Ok(())
    }

    fn add_program(&mut self, path: &Path) -> Result<(), ConfigProblem> {
        match dropped_in(path) {
            Ok(plugin) => self.add(plugin),
            Err(error) if is_executable(path) => Err(error.into()),
            // A README, or data for a plug-in.
            Err(_) => Ok(()),
        }
    }

    fn add(&mut self, plugin: Plugin) -> Result<(), ConfigProblem> {
        let is_reserved = RESERVED_NAMES.contains(&plugin.name.as_str());
        if is_reserved || self.0.iter().any(|other| other.name == plugin.name) {
            return Err(ConfigProblem::PluginNameTaken(plugin.name));
        }
        trust::check_program(&plugin.command[0])?;
        if self.0.len() >= MAX_PLUGINS {
            return Err(ConfigProblem::TooManyPlugins { limit: MAX_PLUGINS });
        }
        self.0.push(Arc::new(plugin));
        Ok(())
    }
}

/// The plug-in that a program defines by its file name: `NAME.KIND`, or `NAME.KIND.sh`.
pub(crate) fn dropped_in(path: &Path) -> Result<Plugin, NoKindInName> {
    let file_name = path.file_name().and_then(OsStr::to_str);
    let parts: Vec<_> = file_name.unwrap_or_default().split('.').collect();
    for (index, part) in parts.iter().enumerate().skip(1) {
        if let Some(kind) = Kind::named(part) {
            let name = parts[..index].join(".");
            let command = vec![path.to_string_lossy().into_owned()];
            return Ok(Plugin::new(&name, kind, command));
        }
    }
    Err(NoKindInName)
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

/// Whether a file in the drop-in folder is hidden, is an old copy, or was renamed to turn it off.
fn is_ignored(file_name: &str) -> bool {
    if file_name.starts_with(['.', '#']) || file_name.ends_with('~') {
        return true;
    }
    let Some((stem, extension)) = file_name.rsplit_once('.') else {
        return false;
    };
    if BACKUP_EXTENSIONS
        .iter()
        .any(|start| extension.starts_with(start))
    {
        return true;
    }

    let has_kind_in_stem = stem
        .split('.')
        .skip(1)
        .any(|part| Kind::named(part).is_some());
    let is_active = ACTIVE_EXTENSIONS.contains(&extension) || Kind::named(extension).is_some();
    has_kind_in_stem && !is_active
}
