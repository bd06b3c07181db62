//! What is run, and where.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollcall_ssh::Target;

use crate::ladder::StopPlan;
use crate::signals::Signal;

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
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// A program, and how its ranks are treated.
#[derive(Debug, Clone)]
pub struct Job {
    pub(crate) command: Vec<OsString>,
    directory: Option<PathBuf>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) tags_output: bool,
    pub(crate) keeps_going: bool,
    pub(crate) stop: StopPlan,
    pub(crate) link_grace: Duration,
    pub(crate) time_limit: Option<Duration>,
    shares_gpus: bool,
}

impl Job {
    /// A program and its arguments, which no shell reads. It gets this process's working directory, `PATH`,
    /// `LD_LIBRARY_PATH`, and its virtual or conda environment.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            directory: None,
            environment: CARRIED
                .iter()
                .filter_map(|name| Some((name.into(), std::env::var_os(name)?)))
                .collect(),
            tags_output: false,
            keeps_going: false,
            stop: StopPlan {
                checkpoint: None,
                grace: Duration::from_secs(10),
            },
            link_grace: Duration::from_secs(60),
            time_limit: None,
            shares_gpus: false,
        }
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

    /// Whether a rank sees all of the job's GPUs on its node, as under torchrun, and not only its own.
    pub fn node_gpus(self, shares_gpus: bool) -> Self {
        Self {
            shares_gpus,
            ..self
        }
    }

    /// Sends this, and waits for the grace time, before ranks are told to end.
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
    pub fn link_grace(self, time: Duration) -> Self {
        Self {
            link_grace: time.clamp(Duration::from_secs(1), LONGEST),
            ..self
        }
    }

    /// Stops the job this long after its first start, whatever attempt it is in.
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

    /// Whether each rank sees all of the job's GPUs on its node. [`Job::node_gpus`] sets this.
    pub fn has_node_gpus(&self) -> bool {
        self.shares_gpus
    }

    /// As the shell spells it, since an automounted home has another real path on the node that serves it.
    pub(crate) fn working_directory(&self) -> io::Result<PathBuf> {
        if let Some(directory) = self
            .directory
            .as_ref()
            .filter(|directory| directory.is_absolute())
        {
            return Ok(directory.clone());
        }
        let identity = |path: &Path| path.metadata().map(|about| (about.dev(), about.ino())).ok();
        let spelt = std::env::var_os("PWD").map(PathBuf::from);
        let here = spelt.filter(|path| {
            path.is_absolute()
                && identity(path).is_some_and(|it| Some(it) == identity(".".as_ref()))
        });
        let mut path = here.map_or_else(std::env::current_dir, Ok)?;
        path.extend(&self.directory);
        Ok(path)
    }
}

/// How a node is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// It is this machine.
    Here,
    /// By ssh.
    Ssh(Target),
    /// As a step of the Slurm job that this process is in, on the node of this name.
    Srun(String),
}

/// One node's part of a job.
#[derive(Debug, Clone)]
pub struct Part {
    pub(crate) name: String,
    pub(crate) route: Route,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) ranks: Vec<Vec<(String, String)>>,
}

impl Part {
    /// A node whose ranks all get these variables. It has no ranks yet.
    pub fn new(name: &str, route: Route, variables: Vec<(String, String)>) -> Self {
        Self {
            name: name.into(),
            route,
            variables,
            ranks: Vec::new(),
        }
    }

    /// Adds a rank that also gets these.
    pub fn rank(mut self, variables: Vec<(String, String)>) -> Self {
        self.ranks.push(variables);
        self
    }
}
