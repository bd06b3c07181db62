//! Runs one plug-in, for its author to see what the daemon makes of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Availability, Capability, Document, Status, Unavailable};
use rollcall_support::helper_threads;

use crate::answer::plugins::{add_checks, add_facts, add_readings};
use crate::config::plugin::{Kind, Plugin};
use crate::config::{NoKindInName, Settings, dropped_in};
use crate::plugin_host::Report;
use crate::plugin_host::child::{Runner, let_run};
use crate::plugin_host::gpu::{self, Prober};
use crate::plugin_host::run::run;
use crate::plugin_host::values::Values;

/// Why a trial showed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrialError {
    /// No plug-in and no file has this name.
    #[error(
        "'{name}' is neither a file nor one of the plug-ins: {}",
        listed(known)
    )]
    NotFound {
        /// The name that was given.
        name: String,
        /// The names of the plug-ins.
        known: Vec<String>,
    },
    /// The kind that was given does not exist.
    #[error("the kind is {}", Kind::WORDS)]
    UnknownKind,
    /// No kind was given, and the file's name does not say one.
    #[error("{file}: {cause}; or give --kind")]
    NoKind {
        /// The file that was given.
        file: String,
        /// How the file should be named.
        cause: NoKindInName,
    },
    /// The plug-in was started, and gave no answer.
    #[error("{0}")]
    Failed(Unavailable),
}

impl TrialError {
    /// Whether the fault lies with the request, and not with the plug-in.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Failed(_))
    }
}

fn listed(names: &[String]) -> String {
    if names.is_empty() {
        "there are none".into()
    } else {
        names.join(" ")
    }
}

/// Runs the plug-in with this name, or in this file, and returns the sections as they would show
/// its answer. `kind` is for a file whose name does not say it. This blocks, and stores nothing.
pub fn try_plugin(
    settings: &Settings,
    name: &str,
    kind: Option<&str>,
) -> Result<Document, TrialError> {
    let plugin = find(settings, name, kind)?;
    let mut runner = Runner::default();
    let result = match plugin.kind {
        Kind::Gpu(_) => {
            Prober::new(&settings.root)
                .probe(&plugin, &mut runner)
                .result
        }
        _ => run(&plugin, &mut runner, &mut let_run),
    };
    // Dropping the runner waits for the child, which may be one that cannot be killed.
    let _ = helper_threads::spawn("plugin", Box::new(move || drop(runner)));

    match result {
        Ok(values) => Ok(document(plugin, values)),
        Err(error) => Err(TrialError::Failed(error.to_gap(&plugin.name))),
    }
}

fn find(settings: &Settings, name: &str, kind: Option<&str>) -> Result<Arc<Plugin>, TrialError> {
    let mut known = settings.plugins.clone();
    for tool in gpu::find_tools() {
        // Each way to ask a driver is tried alone, so that its own failure shows.
        let mut alone = Plugin::clone(&tool);
        let fallback = alone.fallback.take();
        known.push(Arc::new(alone));
        known.extend(fallback);
    }
    if let Some(plugin) = known.iter().find(|plugin| plugin.name == name) {
        return Ok(Arc::clone(plugin));
    }
    if !Path::new(name).is_file() {
        return Err(TrialError::NotFound {
            name: name.into(),
            known: known.iter().map(|plugin| plugin.name.clone()).collect(),
        });
    }

    // A bare file name would be looked for on PATH.
    let path = Path::new(".").join(name);
    let plugin = match kind {
        Some(word) => {
            let kind = Kind::named(word).ok_or(TrialError::UnknownKind)?;
            Plugin::new("trial", kind, vec![path.to_string_lossy().into()])
        }
        None => dropped_in(&path).map_err(|cause| TrialError::NoKind {
            file: name.into(),
            cause,
        })?,
    };
    Ok(Arc::new(plugin))
}

/// The sections that these values add to. The others are left out.
fn document(plugin: Arc<Plugin>, values: Values) -> Document {
    let mut status = Status::default();
    let mut capability = Capability::default();
    let mut availability = Availability::default();

    capability.benchmarks.clone_from(&values.benchmarks);
    let reports = [Report {
        plugin,
        result: Ok(Arc::new(values)),
        age: None,
        started: None,
        running_for: Duration::ZERO,
        is_stale: false,
        answer_before_timeout: None,
        version: 0,
    }];
    add_checks(&mut status, &reports);
    add_facts(&mut capability, &reports);
    add_readings(&mut availability, &reports);

    Document::with(|document| {
        document.status = unless_empty(status);
        document.capability = unless_empty(capability);
        document.availability = unless_empty(availability);
    })
}

fn unless_empty<S: Default + PartialEq>(section: S) -> Option<Arc<S>> {
    (section != S::default()).then(|| Arc::new(section))
}
