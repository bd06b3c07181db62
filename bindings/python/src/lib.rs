//! The native part of the Python module, over the blocking client. Values cross as JSON, and the
//! Python files in `rollcall/` give them their types.

mod sweep;
mod warnings;

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use rollcall_client::model::{Capability, Node};
use rollcall_client::store::Lease;
use rollcall_client::{Client, Error, Format, Request, blocking};
use rollcall_support::lock;
use rollcall_support::text::duration_from_seconds;
use serde_json::json;

use self::sweep::{SweepPlan, report_json};

mod errors {
    pyo3::import_exception!(rollcall._errors, Error);
    pyo3::import_exception!(rollcall._errors, UsageError);
    pyo3::import_exception!(rollcall._errors, NotNow);
    pyo3::import_exception!(rollcall._errors, Never);
}

/// Runs `work` while other Python threads go on, and raises its error or issues its warnings.
fn without_gil<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<T> {
    let value = py.detach(work).map_err(|error| exception(py, error))?;
    warnings::issue_pending(py)?;
    Ok(value)
}

fn exception(py: Python<'_>, error: Error) -> PyErr {
    let message = error.with_reasons();
    match error {
        Error::NoFit(no_fit) => {
            let arguments = (message, json!(no_fit.rejected).to_string());
            if no_fit.is_never() {
                errors::Never::new_err(arguments)
            } else {
                errors::NotNow::new_err(arguments)
            }
        }
        Error::Usage(_) => errors::UsageError::new_err(message),
        Error::Interrupted => PyErr::fetch(py),
        _ => errors::Error::new_err(message),
    }
}

/// Runs Python's signal handlers, and tells whether one has raised an exception, as that for Ctrl-C
/// does. The exception is left pending, for [`exception`] to fetch.
fn is_interrupted() -> bool {
    let has_raised = Python::try_attach(|py| match py.check_signals() {
        Ok(()) => false,
        Err(raised) => {
            raised.restore(py);
            true
        }
    });
    has_raised.unwrap_or(false)
}

fn usage_error(message: impl Display) -> Error {
    Error::Usage(message.to_string())
}

fn parse_request(json: &str) -> Result<Request, Error> {
    let fields = serde_json::from_str(json).map_err(usage_error)?;
    Request::from_json(&fields).map_err(usage_error)
}

fn duration(argument: &str, seconds: f64) -> Result<Duration, Error> {
    duration_from_seconds(seconds).map_err(|error| usage_error(format!("{argument}: {error}")))
}

/// A node with the figures that are derived from it, as `parse_node` in `_values.py` reads it.
fn node_json(node: &Node) -> String {
    let capability = node.capability.as_deref();
    let (gpus, free_gpus) = node.known_gpus();
    let figures = json!({
        "usable_cores": capability.and_then(Capability::usable_cores),
        "free_cores": node.free_cores(),
        "usable_bytes": capability.and_then(Capability::usable_bytes),
        "free_bytes": node.free_bytes(),
        "gpus": gpus,
        "free_gpus": free_gpus,
        "node": node,
    });
    figures.to_string()
}

#[pyclass(frozen)]
struct Cluster(blocking::Client);

#[pymethods]
impl Cluster {
    #[new]
    fn new(
        py: Python<'_>,
        nodes: Option<&str>,
        live: bool,
        timeout: Option<f64>,
        wait_s: f64,
    ) -> PyResult<Self> {
        without_gil(py, || {
            let timeout = match timeout {
                Some(seconds) => Some(duration("timeout", seconds)?),
                None => None,
            };
            let mut client = match nodes {
                Some(nodes) => Client::open(nodes)?,
                None => Client::usual()?,
            };
            client = client.wait(duration("wait", wait_s)?);
            client = client.observe(warnings::note);
            if let Some(timeout) = timeout {
                client = client.adjust(|options| options.all_timeouts(timeout));
            }
            let mut client = blocking::Client::new(client)?.interruptible(is_interrupted);
            if live {
                client = client.live()?;
            }
            Ok(Self(client))
        })
    }

    fn add_hosts(&self, py: Python<'_>, nodes: &str) -> PyResult<()> {
        without_gil(py, || self.0.add_hosts(&Client::hosts_named(nodes)?))
    }

    fn remove_hosts(&self, py: Python<'_>, nodes: &str) -> PyResult<()> {
        without_gil(py, || self.0.remove_hosts(&Client::hosts_named(nodes)?))
    }

    fn survey(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        without_gil(py, || {
            let cluster = self.0.survey()?;
            Ok(cluster.nodes.iter().map(node_json).collect())
        })
    }

    fn map(&self, py: Python<'_>, request: &str) -> PyResult<Placement> {
        without_gil(py, || self.0.map(&parse_request(request)?).map(Placement))
    }

    fn each(&self, py: Python<'_>, request: &str, plan: SweepPlan) -> PyResult<String> {
        without_gil(py, || {
            let job = plan.job()?;
            let mut report = self
                .0
                .each(&parse_request(request)?, job, plan.into_sweep())?;
            match report.error.take() {
                Some(error) => Err(error),
                None => Ok(report_json(&report)),
            }
        })
    }

    fn claim(
        &self,
        py: Python<'_>,
        request: &str,
        note: Option<&str>,
    ) -> PyResult<(Claim, String, Placement)> {
        let lease = match note {
            Some(note) => Lease::for_a_job().note(note),
            None => Lease::for_a_job(),
        };
        let held = without_gil(py, || self.0.claim(&parse_request(request)?, lease))?;
        let id = held.id().into();
        let placement = Placement(held.placement().clone());
        Ok((Claim(Mutex::new(Some(held))), id, placement))
    }
}

#[pyclass(frozen)]
struct Placement(rollcall_client::Placement);

#[pymethods]
impl Placement {
    fn nodes(&self) -> Vec<String> {
        self.0
            .nodes
            .iter()
            .map(|assignment| node_json(&assignment.node))
            .collect()
    }

    fn text(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        without_gil(py, || {
            let format: Format = format.parse().map_err(usage_error)?;
            let mut bytes = Vec::new();
            self.0.write(format, &mut bytes).map_err(usage_error)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        })
    }
}

/// A claim, or `None` once it has been released.
#[pyclass(frozen)]
struct Claim(Mutex<Option<blocking::Claim>>);

#[pymethods]
impl Claim {
    fn is_held(&self, py: Python<'_>) -> PyResult<bool> {
        let is_held = lock(&self.0).as_ref().is_some_and(blocking::Claim::is_held);
        warnings::issue_pending(py)?;
        Ok(is_held)
    }

    fn release(&self, py: Python<'_>) -> PyResult<()> {
        let held = lock(&self.0).take();
        without_gil(py, || match held {
            Some(held) => held.release(),
            None => Ok(()),
        })
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Claim, Cluster, Placement};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
