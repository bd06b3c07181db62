//! What a job needs, given as the flags of `rollcall map`.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use rollcall_client::Error;
use serde_json::Value;

use crate::boundary::{Status, create, free, non_null, required_str, status_of, usage_error};

/// What a job needs. Give it back with rollcall_request_free.
#[derive(Default)]
pub struct Request {
    flags: Vec<Flag>,
}

#[derive(Clone)]
struct Flag {
    /// The name as JSON spells it, with `_` for `-`.
    key: String,
    text: String,
}

/// Builds the request anew for each use, so that each map breaks ties with a new seed.
pub fn build(request: Option<&Request>) -> Result<rollcall_client::Request, Error> {
    read(&non_null(request, "the request")?.flags)
}

fn read(flags: &[Flag]) -> Result<rollcall_client::Request, Error> {
    let flags = flags.iter().map(|flag| (&*flag.key, &*flag.text));
    rollcall_client::Request::from_flags(flags).map_err(usage_error)
}

impl Request {
    /// Adds a flag, unless the request would then be wrong.
    fn set(&mut self, flag: Flag) -> Result<(), Error> {
        let mut with_flag = self.flags.clone();
        with_flag.push(flag.clone());
        let json = read(&with_flag)?.to_json();
        // The request may go to a service, so the limits of JSON hold for it.
        rollcall_client::Request::from_json(&json).map_err(usage_error)?;

        // Only lists add up. Forgetting other keys' earlier texts keeps a reused request small.
        let is_list = json.get(&flag.key).is_some_and(Value::is_array);
        if !is_list {
            self.flags.retain(|earlier| earlier.key != flag.key);
        }
        self.flags.push(flag);
        Ok(())
    }
}

/// Makes a request for one rank with one core.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_request_new(
    request: Option<&mut MaybeUninit<Option<Box<Request>>>>,
) -> Status {
    create(request, || Ok(Request::default()))
}

/// Sets what a flag of `rollcall map` would, by the same rules: ("np", "4..16"), ("mem", "8G"),
/// ("no-local", "true"). The keys cpu-flag, gpu-model, label, mount and where add up. Set gpu-mem
/// before per-gpu. After a failure the request is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_request_set(
    request: Option<&mut Request>,
    key: *const c_char,
    value: *const c_char,
) -> Status {
    status_of(|| {
        // SAFETY: the header asks for a string.
        let key = unsafe { required_str(key, "the key") }?;
        // SAFETY: the header asks for a string.
        let text = unsafe { required_str(value, "the value") }?;
        non_null(request, "the request")?.set(Flag {
            key: key.replace('-', "_"),
            text: text.into(),
        })
    })
}

/// Frees the request.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_request_free(request: Option<Box<Request>>) {
    free(request);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_add_up_other_keys_are_replaced_and_a_refused_flag_changes_nothing() {
        let mut request = Request::default();
        let mut set = |key: &str, text: &str| {
            let flag = Flag {
                key: key.into(),
                text: text.into(),
            };
            request.set(flag).is_ok()
        };
        assert!(set("np", "2"));
        assert!(set("np", "3"));
        assert!(set("label", "a"));
        assert!(set("label", "b"));
        assert!(!set("all_cpus", "true"));
        assert!(!set("mount", "data"));
        assert!(!set("label", &"x".repeat(4097)));

        assert_eq!(request.flags.len(), 3);
        let json = build(Some(&request)).unwrap().to_json();
        assert_eq!(json["np"], "3..3");
        assert_eq!(json["label"], json!(["a", "b"]));
    }
}
