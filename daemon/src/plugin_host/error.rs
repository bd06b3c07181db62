//! All that can go wrong with a run of a plug-in. The messages become the reasons in replies.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rollcall_plugins::ExitError;
use rollcall_plugins::gpu::GpuError;
use rollcall_schemas::XmlError;
use rollcall_schemas::model::{Fault, Unavailable, UnavailableCode};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::excerpt;

use crate::config::trust::TrustError;

/// Why a plug-in gave no values, or not all. Every reply gets a copy, so causes that cannot be
/// cloned are shared.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum PluginError {
    #[error("it has not answered yet")]
    Pending,

    // It did not start.
    #[error(transparent)]
    Untrusted(Arc<TrustError>),
    #[error("the daemon could not start a thread: {0}")]
    NoThread(Arc<io::Error>),
    #[error("cannot start {}: {cause}", excerpt(program, 200))]
    CannotStart { program: String, cause: SpawnError },

    // It did not run to its end.
    #[error("it did not finish within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("it was stopped")]
    Stopped,
    #[error("it printed more than the limit of {0}")]
    TooMuchOutput(Bytes),
    #[error("it crashed: killed by {} ({signal})", signal_name(*signal))]
    Crashed { signal: i32 },

    // It ended badly.
    #[error("its exit code is lost: this program reaps it, or ignores SIGCHLD")]
    ExitCodeLost,
    #[error(transparent)]
    Exited(#[from] ExitError),
    #[error("it left a process behind, which held its output open")]
    LeftProcess,
    #[error(transparent)]
    BadOutput(#[from] OutputError),
    /// The plug-in says that its check of its own result failed. The inner error quotes it.
    #[error(transparent)]
    WrongResult(Box<PluginError>),

    // A GPU tool misses cards.
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("lost since the daemon started: {}", uuids.join(", "))]
    GpusLost { uuids: Vec<String> },
    /// A vendor's tool has failed with the inner error, on a machine without a card of that vendor.
    #[error(transparent)]
    NoCardOnBus(Box<PluginError>),
}

/// Why a plug-in's program could not be started.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum SpawnError {
    #[error("there is no such program")]
    NoProgram,
    #[error("its interpreter does not exist")]
    NoInterpreter,
    #[error(transparent)]
    Other(Arc<io::Error>),
}

/// What is wrong with the output of a probe or a benchmark.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum OutputError {
    #[error("line {number} {flaw}: '{excerpt}'")]
    BadLine {
        number: usize,
        flaw: ValueFlaw,
        excerpt: String,
    },
    #[error("its XML is bad: {}", excerpt(&.0.to_string(), 200))]
    BadXml(Arc<XmlError>),
    #[error("an element {0}")]
    BadElement(ValueFlaw),
    #[error("a label {0}")]
    BadLabel(ValueFlaw),
    #[error("it printed no value")]
    NoValue,
    #[error("its XML has no <benchmark>")]
    NoBenchmarkElement,
    #[error("its XML has no <label>, <reading> or <gpu>")]
    NoProbeElement,
    #[error("it gave more than the limit of {limit} values")]
    TooManyValues { limit: usize },
}

/// What is wrong with one value. Each message continues a sentence about a line or an element.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum ValueFlaw {
    #[error("is not NAME=VALUE [UNIT]")]
    NotAnAssignment,
    #[error("has no number")]
    NoNumber,
    #[error("needs a name, a number, and a unit of at most {max_unit_bytes} bytes")]
    InvalidNumber { max_unit_bytes: usize },
    #[error("needs a name, and a value of at most {max_bytes} bytes")]
    InvalidLabel { max_bytes: usize },
}

impl PluginError {
    pub(crate) fn code(&self) -> UnavailableCode {
        match self {
            Self::Pending => UnavailableCode::Pending,
            Self::Timeout(_) => UnavailableCode::Timeout,
            _ => UnavailableCode::Failed,
        }
    }

    pub(crate) fn is_wrong_result(&self) -> bool {
        matches!(self, Self::WrongResult(_))
    }

    /// What the error shows to be wrong with the node.
    pub(crate) fn fault(&self) -> Option<Fault> {
        match self {
            Self::WrongResult(_) => Some(Fault::WrongResult),
            Self::Gpu(error) if error.is_driver_mismatch() => Some(Fault::DriverMismatch),
            Self::NoCardOnBus(cause) => cause.fault().or(Some(Fault::NoGpu)),
            _ => None,
        }
    }

    /// The error as a reply gives it, for the plug-in named `source`.
    pub(crate) fn to_gap(&self, source: &str) -> Unavailable {
        let mut gap = Unavailable::new(source, self.code(), self.to_string());
        gap.fault = self.fault();
        gap
    }
}

fn signal_name(signal: i32) -> &'static str {
    match nix::sys::signal::Signal::try_from(signal) {
        Ok(signal) => signal.as_str(),
        Err(_) => "a signal",
    }
}
