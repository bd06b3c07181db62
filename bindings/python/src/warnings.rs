//! Turns the client's warnings into Python's.
//!
//! A claim is renewed on a thread that must never wait for the interpreter. So a warning is kept
//! until the program next calls the module.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use rollcall_client::Event;
use rollcall_support::lock;

/// The frame of the user's code, above that of the module's Python files.
const STACK_LEVEL: i32 = 2;

/// A renewal that fails again and again leaves one entry.
static PENDING: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) fn note(event: Event<'_>) {
    let message = match event {
        Event::StoreCreated(path) => {
            format!("created the store {}, which did not exist", path.display())
        }
        Event::RenewalFailed(error) => format!("a claim cannot be renewed: {error}"),
        Event::ClaimLost => "a claim was released or has expired".into(),
        _ => return,
    };
    lock(&PENDING).insert(message);
}

/// This raises an exception if the program has asked for that with a filter.
pub(crate) fn issue_pending(py: Python<'_>) -> PyResult<()> {
    let messages = std::mem::take(&mut *lock(&PENDING));
    for message in messages {
        let category = py.get_type::<PyRuntimeWarning>();
        PyErr::warn(py, &category, &CString::new(message)?, STACK_LEVEL)?;
    }
    Ok(())
}
