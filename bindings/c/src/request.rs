//! What a job needs, as keys and texts.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use rollcall_client::Error;
use serde_json::{Map, Value};

use crate::boundary::{Status, free, give, guard, needed, text};

const SWITCHES: [&str; 5] = [
    "all_cpus",
    "all_nodes",
    "no_local",
    "oversubscribe",
    "share_gpus",
];
const LISTS: [&str; 5] = ["cpu_flag", "groups", "label", "mount", "where"];

/// What a job needs. Give it back with rollcall_request_free.
#[derive(Default)]
pub struct Request(Map<String, Value>);

fn read(fields: &Map<String, Value>) -> Result<rollcall_client::Request, Error> {
    rollcall_client::Request::from_json(fields).map_err(|error| Error::Usage(error.to_string()))
}

pub fn of(request: Option<&Request>) -> Result<rollcall_client::Request, Error> {
    read(&needed(request, "the request")?.0)
}

/// A request for one rank with one core.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_request_new(
    request: Option<&mut MaybeUninit<Option<Box<Request>>>>,
) -> Status {
    give(request, || Ok(Request::default()))
}

/// Sets what a flag of `rollcall map` would: ("np", "4..16"), ("mem", "8G"), ("no-local", "true"). The keys cpu-flag,
/// label, mount and where add up. After a failure the request is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_request_set(
    request: Option<&mut Request>,
    key: *const c_char,
    value: *const c_char,
) -> Status {
    guard(|| {
        // SAFETY: the header asks for strings.
        let (key, value) = unsafe {
            (
                text(key, "the key")?.replace('-', "_"),
                text(value, "the value")?,
            )
        };
        let request = needed(request, "the request")?;
        let mut fields = request.0.clone();
        let value = match (value.parse::<bool>(), value.parse::<u64>()) {
            (Ok(truth), _) if SWITCHES.contains(&&*key) => truth.into(),
            (_, Ok(seed)) if key == "seed" => seed.into(),
            _ if LISTS.contains(&&*key) => fields
                .get(&key)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .cloned()
                .chain([value.into()])
                .collect(),
            _ => value.into(),
        };
        fields.insert(key, value);
        read(&fields).map(|_| request.0 = fields)
    })
}

/// Frees it.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_request_free(request: Option<Box<Request>>) {
    free(request);
}
