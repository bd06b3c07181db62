//! The definition of a plug-in. `plugin_host` runs it.

use std::sync::Arc;
use std::time::Duration;

use rollcall_plugins::gpu::{Tool, Vendor};

/// The name of the benchmark program that comes with Rollcall.
pub(crate) const BUILT_IN_BENCHMARK: &str = "rollcall-bench";

/// How a plug-in is run, and how its answer is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Check,
    Probe,
    Benchmark,
    /// A way to ask a GPU driver. The daemon finds these itself, so no config names this kind.
    Gpu(GpuReader),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GpuReader {
    /// NVIDIA's library, in a child that stays.
    Nvml,
    Tool(Tool),
}

impl GpuReader {
    pub(crate) fn vendor(self) -> Vendor {
        match self {
            Self::Nvml => Vendor::Nvidia,
            Self::Tool(tool) => tool.vendor(),
        }
    }
}

/// A program that the daemon runs as a child.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The program and its arguments. This is never empty.
    pub(crate) command: Vec<String>,
    /// The time from one run to the next.
    pub(crate) every: Duration,
    pub(crate) timeout: Duration,
    /// Whether exit code 1 of a check is a failure, as with NHC, and not a warning.
    pub(crate) warning_fails: bool,
    /// For a probe whose exit code alone says whether this label holds.
    pub(crate) label: Option<String>,
    /// Whether the program lies beside the daemon's own, and so is trusted as much.
    pub(crate) is_ours: bool,
    /// For a way to ask a GPU driver, another one that is used where this does not work.
    pub(crate) fallback: Option<Arc<Plugin>>,
}

impl Kind {
    /// The kinds that a user can name, for messages.
    pub(crate) const WORDS: &str = "check, probe or benchmark";

    /// The kind that `word` names, in any case.
    pub(crate) fn named(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().as_str() {
            "check" => Some(Self::Check),
            "probe" => Some(Self::Probe),
            "benchmark" => Some(Self::Benchmark),
            _ => None,
        }
    }

    pub(crate) fn gpu_reader(self) -> Option<GpuReader> {
        match self {
            Self::Gpu(reader) => Some(reader),
            _ => None,
        }
    }

    fn default_interval(self) -> Duration {
        match self {
            Self::Check | Self::Probe => Duration::from_secs(60),
            Self::Benchmark => Duration::from_secs(86_400),
            Self::Gpu(_) => Duration::from_secs(2),
        }
    }

    fn default_timeout(self) -> Duration {
        match self {
            Self::Check | Self::Probe => Duration::from_secs(10),
            Self::Benchmark => Duration::from_secs(300),
            // Without persistence mode, nvidia-smi takes seconds for each card.
            Self::Gpu(_) => Duration::from_secs(30),
        }
    }
}

impl Plugin {
    /// A plug-in with the defaults of its kind.
    pub(crate) fn new(name: &str, kind: Kind, command: Vec<String>) -> Self {
        Self {
            name: name.into(),
            kind,
            command,
            every: kind.default_interval(),
            timeout: kind.default_timeout(),
            warning_fails: false,
            label: None,
            is_ours: false,
            fallback: None,
        }
    }

    /// How long the values of one run are served.
    pub(crate) fn lifetime(&self) -> Duration {
        // A benchmark waits for an idle node, so its values must outlast many missed runs.
        let intervals = if self.kind == Kind::Benchmark { 30 } else { 2 };
        self.every * intervals + self.timeout
    }
}
