//! Loads the settings from `rollcalld.toml`. The example of that name explains each key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollcall_schemas::Sections;
use rollcall_schemas::model::Admit;
use rollcall_tls::Tls;
use toml::Spanned;

use super::error::ConfigError;
use super::network::Network;
use super::plugin_files::{PluginList, Table};
use super::settings::Settings;
use super::toml_file::TomlFile;
use super::values::{AbsolutePath, LabelName, List, PersonalSection, Text, Word};

const DEFAULT_PLUGIN_DIR: &str = "/etc/rollcall/plugins.d";

/// The keys of the file. A message lists them in this order.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// [`TomlFile::parse`] has checked this.
    #[serde(rename = "version")]
    _version: Option<u32>,
    listen: Option<List<Text<SocketAddr>>>,
    allow: Option<List<Text<Network>>>,
    tls: Option<Text<AbsolutePath>>,
    server_names: Option<List<Text<Word>>>,
    user: Option<Text<Word>>,
    name: Option<Text<String>>,
    max_connections: Option<NonZeroU32>,
    idle_timeout: Option<Text<Duration>>,
    align_watches: Option<bool>,
    open: Option<List<Text<PersonalSection>>>,
    withhold: Option<List<Text<Sections>>>,
    command_lines: Option<bool>,
    cgroup: Option<Text<AbsolutePath>>,
    scratch: Option<List<Text<AbsolutePath>>>,
    drain_file: Option<Text<AbsolutePath>>,
    console_idle: Option<Text<Duration>>,
    gpus: Option<bool>,
    benchmarks: Option<bool>,
    benchmark_every: Option<Text<Duration>>,
    state_dir: Option<Text<AbsolutePath>>,
    plugin_dir: Option<Text<AbsolutePath>>,
    #[serde(default)]
    plugin: Vec<Spanned<Table>>,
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

impl Settings {
    /// Where the config is looked for, relative to the root.
    pub const DEFAULT_PATH: &str = "etc/rollcall/rollcalld.toml";

    /// Reads the settings from the file at `path`. Without a path, it reads
    /// `etc/rollcall/rollcalld.toml` under `root`, if that exists.
    pub fn load(path: Option<&Path>, root: &Path) -> Result<Self, ConfigError> {
        let default_path = root.join(Self::DEFAULT_PATH);
        let source = match path {
            Some(path) => TomlFile::read(path)?,
            None => TomlFile::read_if_present(&default_path)?,
        };
        let mut file: File = source.parse()?;

        // A copy of another machine's files, such as comes with a bug report, must neither run
        // programs nor write files on this one.
        let is_this_machine = root == Path::new("/");
        if path.is_none() && !is_this_machine {
            file.plugin.clear();
            file.plugin_dir = None;
            file.state_dir = None;
            file.user = None;
        }

        let mut plugins = PluginList::default();
        plugins.add_tables(std::mem::take(&mut file.plugin), &source)?;
        if let Some(folder) = file.plugin_dir.take() {
            plugins.add_folder(&folder.into_value::<PathBuf>(), true)?;
        } else if is_this_machine {
            plugins.add_folder(Path::new(DEFAULT_PLUGIN_DIR), false)?;
        }

        let mut settings = Self {
            root: root.into(),
            plugins: plugins.into_vec(),
            ..Self::default()
        };
        file.apply_to(&mut settings);
        Ok(settings)
    }
}

impl File {
    /// Overrides the defaults in `settings` with all that the file sets, but for the plug-ins.
    fn apply_to(self, settings: &mut Settings) {
        // Who may ask, and for what.
        if let Some(addresses) = self.listen
            && !addresses.0.is_empty()
        {
            settings.listen = addresses.into_values();
        }
        if let Some(networks) = self.allow {
            settings.allow = networks.into_values();
        }
        if let Some(directory) = self.tls {
            settings.tls = Some(Tls::at(directory.into_value::<PathBuf>()));
        }
        if let Some(names) = self.server_names {
            settings.server_names = names.into_values();
        }
        if let Some(count) = self.max_connections {
            settings.max_connections = count.get() as usize;
        }
        if let Some(timeout) = self.idle_timeout {
            settings.idle_timeout = timeout.into_value();
        }
        if let Some(aligns) = self.align_watches {
            settings.align_watches = aligns;
        }
        if let Some(sections) = self.open {
            settings.open = Sections::of(&sections.into_values());
        }
        if let Some(list) = self.withhold {
            for sections in list.into_values() {
                settings.withhold = settings.withhold.with(sections);
            }
        }
        settings.user = self.user.map(Text::into_value);

        // What the node says of itself.
        let name: Option<String> = self.name.map(Text::into_value);
        settings.name = name.filter(|name| !name.is_empty());
        settings.command_lines = self.command_lines.unwrap_or(settings.command_lines);
        settings.gpus = self.gpus.unwrap_or(settings.gpus);
        settings.cgroup = self.cgroup.map(Text::into_value);
        settings.scratch = self.scratch.map(List::into_values);
        settings.drain_file = self.drain_file.map(Text::into_value);
        settings.console_idle = self.console_idle.map(Text::into_value);
        settings.admit = self.admit.and_then(AdmitTable::into_admit);
        for (name, value) in self.labels {
            settings
                .labels
                .insert(name.into_value(), value.into_value());
        }

        // Benchmarks.
        settings.benchmarks = self.benchmarks;
        settings.state_dir = self.state_dir.map(Text::into_value);
        if let Some(interval) = self.benchmark_every {
            settings.benchmark_every = interval.into_value();
        }
    }
}

impl AdmitTable {
    /// `None` for a table whose keys are commented out, which restricts nobody.
    fn into_admit(self) -> Option<Admit> {
        if self.users.is_none() && self.groups.is_none() {
            return None;
        }
        Some(Admit::with(|admit| {
            admit.users = self.users.map(joined);
            admit.groups = self.groups.map(joined);
        }))
    }
}

fn joined(words: List<Text<Word>>) -> String {
    words.into_values::<String>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::panic::{RefUnwindSafe, UnwindSafe};

    use super::*;
    use crate::fixture::Tree;

    const EXAMPLE: &str = include_str!("../../rollcalld.toml");

    fn try_load(content: &[u8]) -> Result<Settings, ConfigError> {
        let tree = Tree::new(&[]);
        tree.write(Settings::DEFAULT_PATH, content);
        let mut settings = Settings::load(None, tree.root())?;
        // Each tree has another root, which would keep settings from being equal.
        settings.root = "/".into();
        Ok(settings)
    }

    fn load(content: impl AsRef<[u8]>) -> Settings {
        try_load(content.as_ref()).unwrap()
    }

    /// Why a file is refused, without its path.
    fn refusal(content: impl AsRef<[u8]>) -> String {
        let message = try_load(content.as_ref()).unwrap_err().to_string();
        let (_path, problem) = message.split_once("rollcalld.toml: ").unwrap();
        problem.into()
    }

    #[track_caller]
    fn assert_refused(content: impl AsRef<[u8]>, start: &str) {
        let message = refusal(content);
        assert!(message.starts_with(start), "{message}");
    }

    /// The example with every key in force. Its prose has a space after the `#`, and its keys none.
    fn uncommented_example() -> String {
        let mut text = String::new();
        for line in EXAMPLE.lines() {
            match line.strip_prefix('#') {
                Some(key) if !key.starts_with(' ') => text.push_str(key),
                _ => text.push_str(line),
            }
            text.push('\n');
        }
        text
    }

    #[test]
    fn the_example_is_the_default() {
        assert_eq!(load(EXAMPLE), Settings::default());
    }

    #[test]
    fn the_example_shows_every_key() {
        let example = uncommented_example();
        let settings = load(&example);
        assert_eq!(settings.open, Sections::PERSONAL);
        assert_eq!(settings.console_idle, Some(Duration::from_secs(900)));
        assert_eq!(settings.admit.unwrap().users.unwrap(), "ana bo");
        assert_eq!(settings.labels["rack"], "a3");

        let message = refusal("x = 1");
        let (_, all_keys) = message.split_once("are: ").unwrap();
        for key in all_keys.split(' ') {
            let is_value = example.contains(&format!("\n{key} = "));
            let is_table = example.contains(&format!("[{key}]"));
            assert!(is_value || is_table, "{key}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = uncommented_example();
        let expected = load(&text);

        let utf16: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(load(utf16), expected);

        let latin1 = [b"# caf\xe9\n", text.trim_end().as_bytes()].concat();
        assert_eq!(load(latin1), expected);

        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(load(windows), expected);

        let pasted = text.replace(" = ", "\u{a0}=\t");
        assert_eq!(load(pasted), expected);
    }

    #[test]
    fn one_item_needs_no_brackets_and_a_number_no_quotes() {
        assert_eq!(
            load("allow = 'any'\nlabels.rack = 3"),
            load("allow = ['any']\n[labels]\nrack = '3'")
        );
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_line_and_the_nearest_key() {
        assert_refused(
            "\n\nalow = ['any']",
            "line 3: unknown key 'alow'; did you mean 'allow'?",
        );
        assert_refused(
            "[admit]\nGROUP = 'x'",
            "line 2: unknown key 'GROUP'; did you mean 'groups'?",
        );
        assert_refused(
            "[lables]\na = 'x'",
            "line 1: unknown key 'lables'; did you mean 'labels'?",
        );
    }

    #[test]
    fn a_wrong_value_is_named_with_its_line() {
        assert_refused(
            "allow = [\n'any',\n'lab']",
            "line 3: 'lab' is not an address",
        );
        assert_refused("\nopen = ['stat']", "line 2: 'stat' is not withheld");
        assert_refused("scratch = 'tmp'", "line 1: 'tmp' must start with '/'");
        assert_refused(
            "admit.users = 'ana, bo'",
            "line 1: 'ana, bo' must be one name",
        );
        assert_refused(b"name = 'caf\xe9'", "line 1: this value is not UTF-8");
        assert_refused("name = 'a'\nname = 'b'", "line 2: duplicate key");
    }

    #[test]
    fn a_later_version_is_refused_before_its_keys_are() {
        assert_refused(
            "novelty = 1\nversion = 2",
            "line 2: this rollcalld reads version 1 of the format, not 2",
        );
    }

    #[test]
    fn a_huge_file_is_refused() {
        assert_refused("#".repeat((1 << 20) + 1), "larger than the limit of 1 MiB");
    }

    #[test]
    fn only_a_file_that_was_named_must_exist() {
        let tree = Tree::new(&[]);
        assert_eq!(Settings::load(None, tree.root()).unwrap(), tree.settings());
        assert!(Settings::load(Some(&tree.root().join("x")), tree.root()).is_err());
    }

    #[test]
    fn the_error_can_cross_threads_and_panics() {
        fn assert_auto_traits<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
        assert_auto_traits::<ConfigError>();
    }
}
