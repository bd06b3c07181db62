//! The hosts that a caller names, and those that stand in when it names none.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rollcall_collector::{Groups, Host, HostError, HostFile, HostFormat, HostList, Options};
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::slow_file::{USUAL_TIMEOUT, is_stream, read_named, read_within};

use crate::config_file::{Config, ConfigError, environment};
use crate::{Allocation, Client, Slurm};

type FileObserver = Arc<dyn Fn(&Path) + Send + Sync>;
type ErrorObserver = Arc<dyn Fn(&ConfigError) + Send + Sync>;

/// Node sets and host files, as the flags `-w`, `-f` and `-x` give them.
///
/// If it names no hosts, the first of these holds: `ROLLCALL_HOSTS`, the batch job's allocation,
/// Slurm's nodes if it is asked, the config, this machine. Node sets may use the groups of the
/// config, of ClusterShell and of the host files.
/// A bare name is asked as the config asks it. The methods that read those files block.
#[derive(Clone, Default)]
pub struct HostSelection {
    sets: Vec<String>,
    files: Vec<PathBuf>,
    format: Option<HostFormat>,
    excluded: Vec<String>,
    timeout: Option<Duration>,
    slurm: Option<Slurm>,
    on_repeats_counted: Option<FileObserver>,
    on_config_skipped: Option<ErrorObserver>,
}

/// What the hosts are for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// They are asked, so a bare name takes its scheme and port from the config.
    Asking,
    /// They select among nodes that others ask, where a bare name stands for every port.
    Selecting,
}

/// Who has named a host file.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Caller,
    Config,
}

/// What a [`HostSelection`] comes to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SelectedHosts {
    /// The hosts, with the excluded ones still among them. `None` stands for this machine.
    pub hosts: Option<HostList>,
    /// The hosts to leave out. They are kept apart because a node may be excluded by the name that
    /// it reports, which is known only once it has answered.
    pub excluded: HostList,
}

impl HostSelection {
    /// Adds node sets, such as `n[01-16]`, `ssh://gpu[1-4]` or `@rack1!n03`.
    pub fn hosts(mut self, sets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.sets.extend(sets.into_iter().map(Into::into));
        self
    }

    /// Adds host files. `-` is standard input.
    pub fn files(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.files.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Sets the format of all host files. The default is to tell it from each file.
    pub fn format(mut self, format: HostFormat) -> Self {
        self.format = Some(format);
        self
    }

    /// Adds node sets to leave out.
    pub fn exclude(mut self, sets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.excluded.extend(sets.into_iter().map(Into::into));
        self
    }

    /// Takes Slurm's nodes in place of the config's, and has the client ask Slurm too; see
    /// [`Client::slurm`]. The config's hosts stand in while Slurm does not answer.
    pub fn slurm(mut self, slurm: Slurm) -> Self {
        self.slurm = Some(slurm);
        self
    }

    /// Calls `observer` for each host file that is taken to have a line for each slot, because it
    /// repeats its hosts. That is a guess, which a user may want to hear of.
    pub fn on_repeats_counted(mut self, observer: impl Fn(&Path) + Send + Sync + 'static) -> Self {
        self.on_repeats_counted = Some(Arc::new(observer));
        self
    }

    /// Sets how long a config or a host file is waited for, as on a mount that hangs. The default is
    /// 2 s. A pipe that the caller has named is waited for without a limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Lets hosts that are named be used without a config that does not answer in time, and calls
    /// `observer` then. The default is to fail. It is also called if a bare name is asked through
    /// its daemon only because the config's hosts cannot be read.
    pub fn on_config_skipped(
        mut self,
        observer: impl Fn(&ConfigError) + Send + Sync + 'static,
    ) -> Self {
        self.on_config_skipped = Some(Arc::new(observer));
        self
    }

    /// Whether it has a node set or a host file, so that no default applies.
    pub fn names_hosts(&self) -> bool {
        !self.sets.is_empty() || !self.files.is_empty()
    }

    /// Reads the config and the host files, and evaluates the node sets.
    pub fn resolve(&self, allocation: Option<&Allocation>) -> Result<SelectedHosts, ConfigError> {
        self.resolve_for(allocation, Purpose::Asking)
    }

    fn resolve_for(
        &self,
        allocation: Option<&Allocation>,
        purpose: Purpose,
    ) -> Result<SelectedHosts, ConfigError> {
        let is_named = self.names_hosts() || environment::hosts().is_some();
        let mut config = self.load_config(is_named || allocation.is_some())?;
        let hosts = self.hosts_with(&mut config, allocation, purpose)?;
        match &hosts {
            Some(hosts) if hosts.is_empty() && !self.awaits_slurm(is_named) => {
                return Err(ConfigError::NoHosts);
            }
            Some(hosts) if hosts.iter().len() > MAX_NAMES => return Err(ConfigError::TooManyHosts),
            _ => {}
        }
        let excluded = self.excluded_hosts(&config.groups)?;
        Ok(SelectedHosts { hosts, excluded })
    }

    /// A client of the selected hosts, which keeps its maps to `allocation`.
    ///
    /// With a `service`, as [`Client::from_url`] gives it, the nodes come from there. The hosts
    /// that are named then select among them, and no default applies.
    pub fn open(
        &self,
        service: Option<Client>,
        allocation: Option<Allocation>,
    ) -> Result<Client, ConfigError> {
        let selected = if service.is_some() && !self.names_hosts() {
            SelectedHosts {
                hosts: None,
                excluded: self.excluded_hosts(&self.load_config(true)?.groups)?,
            }
        } else if service.is_some() {
            self.resolve_for(allocation.as_ref(), Purpose::Selecting)?
        } else {
            self.resolve(allocation.as_ref())?
        };
        let mut client = match (service, selected.hosts) {
            (Some(service), Some(hosts)) => service.only(hosts),
            (Some(service), None) => service,
            (None, Some(hosts)) => Client::new(hosts, Options::default()),
            (None, None) => Client::this_machine(),
        };
        if let Some(slurm) = &self.slurm {
            client = client.slurm(slurm.clone());
        }
        Ok(client.exclude(selected.excluded).within(allocation))
    }

    /// The files to watch, for a program that resolves the selection again when they change.
    ///
    /// There are none if a host file is a pipe, since what a pipe has given cannot be read again.
    pub fn files_to_watch(&self) -> Vec<PathBuf> {
        if self
            .files
            .iter()
            .any(|path| is_stream(path, self.file_timeout()))
        {
            return Vec::new();
        }
        let mut files = self.files.clone();
        files.extend(Config::paths());
        if let Ok(config) = Config::load(self.file_timeout()) {
            files.extend(config.hostfile);
        }
        files
    }

    /// A service starts without hosts if it has to, and takes Slurm's once that answers.
    fn awaits_slurm(&self, is_named: bool) -> bool {
        !is_named && self.slurm.as_ref().is_some_and(Slurm::is_polled)
    }

    fn file_timeout(&self) -> Duration {
        self.timeout.unwrap_or(USUAL_TIMEOUT)
    }

    /// `is_dispensable` says that the hosts come from elsewhere.
    fn load_config(&self, is_dispensable: bool) -> Result<Config, ConfigError> {
        let mut config = Config::load(self.file_timeout())?;
        match (config.require_whole(), &self.on_config_skipped) {
            (Ok(()), _) => {}
            (Err(error), Some(observer)) if is_dispensable => observer(&error),
            (Err(error), _) => return Err(error),
        }
        Ok(config)
    }

    /// The selected hosts. `None` stands for this machine.
    fn hosts_with(
        &self,
        config: &mut Config,
        allocation: Option<&Allocation>,
        purpose: Purpose,
    ) -> Result<Option<HostList>, ConfigError> {
        let variable = environment::hosts();
        if !self.names_hosts() && variable.is_none() && allocation.is_none() {
            let configured = self.configured_hosts(config)?;
            return match &self.slurm {
                Some(slurm) => slurms_hosts(slurm, configured, &config.groups).map(Some),
                None => Ok(configured),
            };
        }

        // The config's host file may define groups. What is wrong in it ends only a command that
        // needs them, so that a flag can still name other hosts.
        let mut groups = config.groups.clone();
        let configured = self.configured_hosts(config);
        groups.adopt_sets_of(&config.groups);
        let hosts = if self.names_hosts() {
            self.named_hosts(&mut groups)
        } else if let Some(set) = &variable {
            groups.hosts(set).map_err(ConfigError::HostsVariable)
        } else {
            Ok(allocation
                .map(Allocation::hosts)
                .cloned()
                .unwrap_or_default())
        };
        let is_bare = |hosts: &HostList| hosts.iter().any(Host::is_bare);
        let needs_ways = purpose == Purpose::Asking && hosts.as_ref().is_ok_and(is_bare);
        let may_lack_group = hosts.is_err()
            && self
                .sets
                .iter()
                .chain(&variable)
                .any(|set| names_a_group(set));
        if let (Err(error), Some(observer)) = (&configured, &self.on_config_skipped)
            && (needs_ways || may_lack_group)
        {
            observer(error);
        }

        let mut hosts = hosts?;
        if needs_ways {
            // A group tells the way only to a name that is not among the config's hosts.
            let configured = configured.ok().flatten().unwrap_or_default();
            let in_groups = config.groups.entries_with_ways();
            hosts = hosts.with_ways_from(configured.iter().chain(in_groups.iter()));
        }
        config.groups = groups;
        Ok(Some(hosts))
    }

    /// The hosts of the node sets, and then those of the files.
    fn named_hosts(&self, groups: &mut Groups) -> Result<HostList, ConfigError> {
        // The files are read first, since the sets may use groups that they define.
        let uses_groups = self.sets.iter().any(|set| names_a_group(set));
        let mut from_files = Vec::new();
        for path in &self.files {
            let file = self.read_host_file(path, Origin::Caller, groups)?;
            // Beside a set that names a group, a file with groups only defines them.
            if !(uses_groups && file.format.has_groups()) {
                from_files.extend(file.hosts);
            }
        }
        let from_sets = union(&self.sets, groups).map_err(ConfigError::Hosts)?;
        Ok(from_sets.into_iter().chain(from_files).collect())
    }

    fn excluded_hosts(&self, groups: &Groups) -> Result<HostList, ConfigError> {
        union(&self.excluded, groups).map_err(ConfigError::Excluded)
    }

    /// The hosts of the keys `hosts` and `hostfile`. The file's groups are added to the config's.
    fn configured_hosts(&self, config: &mut Config) -> Result<Option<HostList>, ConfigError> {
        let file = match &config.hostfile {
            Some(path) => Some(self.read_host_file(path, Origin::Config, &mut config.groups)?),
            None => None,
        };
        let Some(configured) = &config.hosts else {
            return Ok(file.map(|file| file.hosts));
        };
        let hosts = configured.evaluate(&config.groups)?;
        match file {
            // Beside a set, a file with groups only defines them.
            Some(file) if !file.format.has_groups() => {
                Ok(Some(hosts.into_iter().chain(file.hosts).collect()))
            }
            _ => Ok(Some(hosts)),
        }
    }

    /// Reads a host file, and adds the groups that it defines to `groups`.
    fn read_host_file(
        &self,
        path: &Path,
        origin: Origin,
        groups: &mut Groups,
    ) -> Result<HostFile, ConfigError> {
        let timeout = self.file_timeout();
        let content = match origin {
            Origin::Caller => read_named(path, timeout),
            Origin::Config => read_within(path, timeout),
        };
        let content = content.map_err(|cause| ConfigError::Unreadable {
            path: path.into(),
            cause,
        })?;

        // With files of the caller's, the format that it names is theirs alone.
        let is_format_meant = origin == Origin::Caller || !self.names_hosts();
        let format = self
            .format
            .filter(|_| is_format_meant)
            .or_else(|| format_by_name(path));
        let mut read_include = |name: &str| read_within(&path.with_file_name(name), timeout);
        let file = HostFile::read_with_includes(&content, format, groups, &mut read_include);
        let file = file.map_err(|cause| ConfigError::HostFile {
            path: path.into(),
            cause,
        })?;
        if file.hosts.is_empty() {
            return Err(ConfigError::EmptyHostFile(path.into()));
        }
        if file.format == HostFormat::Pbs
            && self.format.is_none()
            && is_format_meant
            && let Some(observer) = &self.on_repeats_counted
        {
            observer(path);
        }
        Ok(file)
    }
}

impl fmt::Debug for HostSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostSelection")
            .field("sets", &self.sets)
            .field("files", &self.files)
            .field("format", &self.format)
            .field("excluded", &self.excluded)
            .finish_non_exhaustive()
    }
}

/// Slurm's nodes, each asked in the way that the config has for it.
fn slurms_hosts(
    slurm: &Slurm,
    configured: Option<HostList>,
    groups: &Groups,
) -> Result<HostList, ConfigError> {
    match (slurm.hosts(), configured) {
        (Ok(hosts), configured) => {
            let configured = configured.unwrap_or_default();
            let in_groups = groups.entries_with_ways();
            Ok(hosts.with_ways_from(configured.iter().chain(in_groups.iter())))
        }
        (Err(_), Some(configured)) => Ok(configured),
        (Err(_), None) if slurm.is_polled() => Ok(HostList::default()),
        (Err(error), None) => Err(ConfigError::Slurm(error.to_string())),
    }
}

/// Evaluates a node set with the groups of the config. The result may be empty.
pub(crate) fn hosts_named(set: &str) -> Result<HostList, ConfigError> {
    evaluate(set, Purpose::Selecting)
}

/// As [`hosts_named`], for hosts that are to be asked.
pub(crate) fn hosts_to_ask(set: &str) -> Result<HostList, ConfigError> {
    evaluate(set, Purpose::Asking)
}

fn evaluate(set: &str, purpose: Purpose) -> Result<HostList, ConfigError> {
    let selection = HostSelection::default().hosts([set]);
    let hosts = selection.hosts_with(&mut selection.load_config(false)?, None, purpose)?;
    Ok(hosts.unwrap_or_default())
}

/// The hosts of a caller that names none, which may be empty. `None` stands for this machine.
pub(crate) fn usual_hosts(
    allocation: Option<&Allocation>,
) -> Result<Option<HostList>, ConfigError> {
    let selection = HostSelection::default();
    selection.hosts_with(
        &mut selection.load_config(false)?,
        allocation,
        Purpose::Asking,
    )
}

fn union(sets: &[String], groups: &Groups) -> Result<HostList, HostError> {
    let mut hosts = Vec::new();
    for set in sets {
        hosts.extend(groups.hosts(set)?);
    }
    Ok(hosts.into_iter().collect())
}

/// Whether a term of `set` is a group. The `@` in `ssh://ana@n1` does not start one.
fn names_a_group(set: &str) -> bool {
    set.split([',', '!', '&', ' '])
        .any(|term| term.starts_with('@'))
}

/// The format that a file's name gives away. By its content alone, a genders file can look plain.
fn format_by_name(path: &Path) -> Option<HostFormat> {
    let name = path.file_name()?.to_string_lossy();
    name.contains("genders").then_some(HostFormat::Genders)
}
