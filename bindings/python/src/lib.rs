//! Python's way to the blocking client. Values cross as JSON, to which `rollcall/` gives types.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use rollcall_client::model::Node;
use rollcall_client::store::Lease;
use rollcall_client::{Client, Error, Format, Request, blocking};
use serde_json::{Value, json};

mod errors {
    pyo3::import_exception!(rollcall._errors, Error);
    pyo3::import_exception!(rollcall._errors, UsageError);
    pyo3::import_exception!(rollcall._errors, NotNow);
    pyo3::import_exception!(rollcall._errors, Never);
}

/// Runs `work` without the GIL.
fn wait<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    py.detach(work).map_err(|error| {
        let message = error.with_reasons();
        match error {
            Error::NoFit(no_fit) => {
                let rejected = json!(no_fit.rejected).to_string();
                let raise = if no_fit.is_never() {
                    errors::Never::new_err
                } else {
                    errors::NotNow::new_err
                };
                raise((message, rejected))
            }
            Error::Usage(_) => errors::UsageError::new_err(message),
            Error::Interrupted => PyErr::fetch(py),
            _ => errors::Error::new_err(message),
        }
    })
}

/// It leaves the handler's exception for [`wait`] to fetch.
fn has_signal() -> bool {
    Python::try_attach(|py| {
        py.check_signals()
            .map_err(|error| error.restore(py))
            .is_err()
    })
    .unwrap_or(false)
}

fn request(text: &str) -> Result<Request, Error> {
    let fields = serde_json::from_str(text).map_err(|error| Error::Usage(error.to_string()))?;
    Request::from_json(&fields).map_err(|error| Error::Usage(error.to_string()))
}

fn duration(name: &str, seconds: f64) -> Result<Duration, Error> {
    blocking::seconds(seconds).map_err(|error| Error::Usage(format!("{name}: {error}")))
}

fn described(node: &Node) -> Value {
    let (capability, (gpus, free_gpus)) = (node.capability.as_deref(), node.known_gpus());
    json!({
        "usable_cores": capability.and_then(|it| it.usable_cores()),
        "free_cores": node.free_cores(),
        "usable_bytes": capability.and_then(|it| it.usable_bytes()),
        "free_bytes": node.free_bytes(),
        "gpus": gpus,
        "free_gpus": free_gpus,
        "node": node,
    })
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
        wait(py, || {
            let timeout = timeout
                .map(|seconds| duration("timeout", seconds))
                .transpose()?;
            let client = nodes
                .map_or_else(Client::usual, Client::open)?
                .wait(duration("wait", wait_s)?);
            let client = timeout.into_iter().fold(client, |client, time| {
                client.adjust(|it| it.all_timeouts(time))
            });
            let client = blocking::Client::new(client)?.interruptible(has_signal);
            if live { client.live() } else { Ok(client) }.map(Self)
        })
    }

    fn add_hosts(&self, py: Python<'_>, nodes: &str) -> PyResult<()> {
        wait(py, || self.0.add_hosts(&Client::hosts_named(nodes)?))
    }

    fn remove_hosts(&self, py: Python<'_>, nodes: &str) -> PyResult<()> {
        wait(py, || self.0.remove_hosts(&Client::hosts_named(nodes)?))
    }

    fn survey(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        wait(py, || {
            Ok(self
                .0
                .survey()?
                .nodes
                .iter()
                .map(|node| described(node).to_string())
                .collect())
        })
    }

    fn map(&self, py: Python<'_>, needs: &str) -> PyResult<Placement> {
        wait(py, || self.0.map(&request(needs)?).map(Placement))
    }

    fn claim(
        &self,
        py: Python<'_>,
        needs: &str,
        note: Option<&str>,
    ) -> PyResult<(Claim, String, Placement)> {
        let lease = note.into_iter().fold(Lease::for_a_job(), Lease::note);
        let held = wait(py, || self.0.claim(&request(needs)?, lease))?;
        let (id, placement) = (held.id().into(), Placement(held.placement().clone()));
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
            .map(|part| described(&part.node).to_string())
            .collect()
    }

    fn text(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        wait(py, || {
            let format = format
                .parse::<Format>()
                .map_err(|error| Error::Usage(error.to_string()))?;
            let mut bytes = Vec::new();
            self.0
                .write(format, &mut bytes)
                .map_err(|error| Error::Usage(error.to_string()))?;
            Ok(String::from_utf8_lossy(&bytes).into())
        })
    }
}

#[pyclass(frozen)]
struct Claim(Mutex<Option<blocking::Claim>>);

impl Claim {
    fn held(&self) -> MutexGuard<'_, Option<blocking::Claim>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Claim {
    fn is_held(&self) -> bool {
        self.held().as_ref().is_some_and(blocking::Claim::is_held)
    }

    fn release(&self, py: Python<'_>) -> PyResult<()> {
        let held = self.held().take();
        wait(py, || held.map_or(Ok(()), blocking::Claim::release))
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Claim, Cluster, Placement};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
