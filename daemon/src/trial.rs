//! Runs one plug-in for its author to see.

use std::path::Path;
use std::sync::Arc;

use rollcall_schemas::model::{Availability, Capability, Document, Status};

use crate::answer::plugins as answers;
use crate::config::Settings;
use crate::config::dropped_in;
use crate::config::plugin::{Kind, Plugin};
use crate::plugin_host::child::Runner;
use crate::plugin_host::gpu::Tools;
use crate::plugin_host::run::run;
use crate::plugin_host::task::Report;

/// Why a trial showed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrialError {
    /// There is no such plug-in, or its kind is not known.
    #[error("{0}")]
    Unknown(String),
    /// It ran, or was tried, and gave no answer.
    #[error("{0}")]
    Failed(String),
}

fn find(settings: &Settings, name: &str, kind: Option<&str>) -> Result<Plugin, String> {
    let known: Vec<_> = settings
        .plugins
        .iter()
        .cloned()
        .chain(Tools::on_path())
        .collect();
    if let Some(plugin) = known.iter().find(|plugin| plugin.name == name) {
        return Ok(Plugin::clone(plugin));
    }
    if !Path::new(name).is_file() {
        let names: Vec<_> = known.iter().map(|plugin| &*plugin.name).collect();
        let names = if names.is_empty() {
            "there are none".into()
        } else {
            names.join(" ")
        };
        return Err(format!(
            "'{name}' is neither a file nor one of the plug-ins: {names}"
        ));
    }
    let path = Path::new(".").join(name);
    match kind
        .map(|word| Kind::named(word).ok_or_else(|| format!("the kind is {}", Kind::WORDS)))
        .transpose()?
    {
        Some(kind) => Ok(Plugin::new(
            "trial",
            kind,
            vec![path.to_string_lossy().into()],
        )),
        None => dropped_in(&path).map_err(|cause| format!("{name}: {cause}; or give --kind")),
    }
}

/// Runs the plug-in with this name, or in this file, and gives the sections as they would have its answer.
/// It blocks, and stores nothing.
pub fn try_plugin(
    settings: &Settings,
    name: &str,
    kind: Option<&str>,
) -> Result<Document, TrialError> {
    let plugin = Arc::new(find(settings, name, kind).map_err(TrialError::Unknown)?);
    let mut runner = Runner::default();
    let result = run(&plugin, &mut runner, &mut |_| Ok(()));
    // A child that cannot be killed is not waited for.
    let _ = crate::helper_threads::spawn("plugin", Box::new(move || drop(runner)));
    let values = result
        .map_err(|failure| TrialError::Failed(format!("{}: {}", plugin.name, failure.reason)))?;
    let mut capability =
        Capability::with(|capability| capability.benchmarks = values.benchmarks.clone());
    let reports = [Report {
        plugin,
        result: Ok(Arc::new(values)),
        age: None,
        is_stale: false,
        version: 0,
    }];
    let (mut status, mut availability) = (Status::default(), Availability::default());
    answers::add_checks(&mut status, &reports);
    answers::add_facts(&mut capability, &reports);
    answers::add_readings(&mut availability, &reports);
    Ok(Document::with(|document| {
        document.status = (status != Status::default()).then(|| status.into());
        document.capability = (capability != Capability::default()).then(|| capability.into());
        document.availability =
            (availability != Availability::default()).then(|| availability.into());
    }))
}
