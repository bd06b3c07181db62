//! What is run, and how its ranks are treated.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::Process;

use crate::base::signals::Signal;
use crate::base::stop::StopPlan;
use crate::wire::Heartbeat;
use crate::wire::task::Setting;

/// With these, a virtual or conda environment that is active here is active there.
const CARRIED: [&str; 8] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "CONDA_SHLVL",
    "CONDA_EXE",
    "CONDA_PYTHON_EXE",
];
/// These tell a program what its terminal can do.
const OF_TERMINAL: [&str; 2] = ["TERM", "COLORTERM"];
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";
/// The time for a kill to take effect and be reported.
pub(super) const KILL_MARGIN: Duration = Duration::from_secs(2);
/// The limit of every duration here. It keeps sums of moments and durations from overflowing.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// A program, and how its ranks are treated.
#[derive(Debug, Clone)]
pub struct Job {
    pub(super) command: Vec<OsString>,
    name: Option<String>,
    directory: Option<PathBuf>,
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) fallbacks: Vec<(OsString, OsString)>,
    /// It is `None` for this process's own.
    pub(super) umask: Option<u32>,
    pub(super) tags_output: bool,
    pub(super) keeps_going: bool,
    pub(super) stop: StopPlan,
    pub(super) heartbeat: Heartbeat,
    pub(super) time_limit: Option<Duration>,
    pub(super) has_terminal: bool,
    pub(super) joins_mpi: bool,
    binds: bool,
    shares_gpus: bool,
}

impl Job {
    /// A program and its arguments, which no shell reads. It gets this process's working directory,
    /// `PATH`, `LD_LIBRARY_PATH`, and its virtual or conda environment.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            name: None,
            directory: None,
            environment: variables_here(&CARRIED),
            fallbacks: Vec::new(),
            umask: None,
            tags_output: false,
            keeps_going: false,
            stop: StopPlan {
                checkpoint: None,
                grace: Duration::from_secs(10),
            },
            heartbeat: Heartbeat {
                link_grace: Duration::from_secs(60),
            },
            time_limit: None,
            has_terminal: false,
            joins_mpi: true,
            binds: false,
            shares_gpus: false,
        }
    }

    /// Gives the job the name under which all users see its claim. The default is the program's.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Whether rank 0 gets a terminal in place of pipes. This process's own terminal then passes
    /// every key on to it. That suits only a job of one rank.
    pub fn terminal(mut self, has_terminal: bool) -> Self {
        if has_terminal {
            self.environment.splice(..0, variables_here(&OF_TERMINAL));
        }
        self.has_terminal = has_terminal;
        self
    }

    /// Starts the ranks in this directory.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: Some(directory.into()),
            ..self
        }
    }

    /// Sets a variable for every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Gives each rank this many threads of OpenMP, unless `OMP_NUM_THREADS` is set for the job,
    /// for this process, or by the node's login.
    pub fn threads(mut self, count: u32) -> Self {
        self.environment
            .splice(..0, variables_here(&[THREADS_VARIABLE]));
        self.fallbacks
            .push((THREADS_VARIABLE.into(), count.to_string().into()));
        self
    }

    /// Whether several ranks are offered PMI-1, with which those of an MPI program become one job.
    /// A program that cannot use it is then refused. The default is that they are.
    pub fn join_mpi(self, joins_mpi: bool) -> Self {
        Self { joins_mpi, ..self }
    }

    /// Whether each rank is pinned to the cores that it has claimed. The request must not
    /// oversubscribe, and the job must not be inside a batch job.
    pub fn bind(self, binds: bool) -> Self {
        Self { binds, ..self }
    }

    /// Whether each line of output starts with its rank, as in `[3] `.
    pub fn tag_output(self, tags_output: bool) -> Self {
        Self {
            tags_output,
            ..self
        }
    }

    /// Whether the other ranks go on when one fails. A lost node stops them all the same.
    pub fn keep_going(self, keeps_going: bool) -> Self {
        Self {
            keeps_going,
            ..self
        }
    }

    /// Whether a rank sees all of the job's GPUs on its node, as under torchrun, and not only its
    /// own.
    pub fn node_gpus(self, shares_gpus: bool) -> Self {
        Self {
            shares_gpus,
            ..self
        }
    }

    /// Sends this signal, and waits for the grace time, before ranks are told to end.
    pub fn checkpoint_signal(mut self, signal: Signal) -> Self {
        self.stop.checkpoint = Some(signal);
        self
    }

    /// How long ranks have after the first signal of a stop. The default is 10 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.stop.grace = grace.min(LONGEST);
        self
    }

    /// How long ranks outlive a silent link. The default is 60 s, and the least is 1 s.
    pub fn link_grace(mut self, time: Duration) -> Self {
        self.heartbeat.link_grace = time.clamp(Duration::from_secs(1), LONGEST);
        self
    }

    /// Stops the job this long after its first start, whatever attempt it is in. In a sweep, each
    /// attempt of each task has this long.
    pub fn time_limit(self, time: Duration) -> Self {
        Self {
            time_limit: Some(time.min(LONGEST)),
            ..self
        }
    }

    /// The program and its arguments.
    pub fn command(&self) -> &[OsString] {
        &self.command
    }

    /// Whether [`Job::bind`] has asked for that.
    pub fn is_bound(&self) -> bool {
        self.binds
    }

    /// The time that [`Job::time_limit`] has given.
    #[doc(hidden)]
    pub fn get_time_limit(&self) -> Option<Duration> {
        self.time_limit
    }

    /// The name that [`Job::named`] has given.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether each rank sees all of the job's GPUs on its node. [`Job::node_gpus`] sets this.
    pub fn has_node_gpus(&self) -> bool {
        self.shares_gpus
    }

    /// The time from the last word of a lost node until the job's processes there must be gone.
    pub(super) fn fence(&self) -> Duration {
        let fence = self.heartbeat.lease() + self.stop.length();
        // Two machines' clocks differ in speed by far less than this.
        let drift = fence / 1000;
        fence + drift + KILL_MARGIN
    }

    /// What the job's processes inherit. It fails if the working directory is gone.
    pub(super) fn setting(&self) -> io::Result<Setting> {
        Ok(Setting {
            directory: self.working_directory()?.into(),
            environment: self.environment.clone(),
            fallbacks: self.fallbacks.clone(),
            umask: self.umask.or_else(own_umask),
        })
    }

    /// The directory in which the ranks start. It fails if this process's own is gone.
    #[doc(hidden)]
    pub fn working_directory(&self) -> io::Result<PathBuf> {
        match &self.directory {
            Some(directory) if directory.is_absolute() => Ok(directory.clone()),
            Some(directory) => Ok(current_directory()?.join(directory)),
            None => current_directory(),
        }
    }
}

/// Those of the variables with these names that this process has.
fn variables_here(names: &[&str]) -> Vec<(OsString, OsString)> {
    let with_value = |name: &&str| Some((name.into(), std::env::var_os(name)?));
    names.iter().filter_map(with_value).collect()
}

/// This process's umask. To ask the kernel for it would change it for a moment, under other threads.
fn own_umask() -> Option<u32> {
    Process::myself().ok()?.status().ok()?.umask
}

/// This process's directory as the shell spells it. An automounted home has another real path on
/// the node that serves it, so the real one may not exist elsewhere.
fn current_directory() -> io::Result<PathBuf> {
    match std::env::var_os("PWD").map(PathBuf::from) {
        Some(spelt) if spelt.is_absolute() && is_same_file(&spelt, ".".as_ref()) => Ok(spelt),
        _ => std::env::current_dir(),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}
