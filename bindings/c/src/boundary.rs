//! How statuses, errors, strings and new objects cross between Rust and C.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rollcall_client::Error;

/// How a call went. The numbers are the exit codes of `rollcall map`.
#[repr(C)]
#[derive(Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum Status {
    /// The call succeeded.
    RollcallOk = 0,
    /// The store of claims, the service or this machine has failed.
    RollcallFailed = 1,
    /// An argument, a variable or the config is wrong.
    RollcallUsage = 2,
    /// The request does not fit now, but could later.
    RollcallNotNow = 3,
    /// The request can never fit.
    RollcallNever = 4,
}

thread_local! {
    /// Each access uses `try_with`, because C may call in while the thread is being destroyed.
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last call failed, or the empty string after ROLLCALL_OK. The text lasts until
/// another call fails or returns a status.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_error() -> *const c_char {
    LAST_ERROR
        .try_with(|error| error.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Copies `text` for C, which would take a NUL in it for its end.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Runs the body of a function that returns a status. An error or a panic becomes the thread's last
/// error, and a success clears that.
pub fn status_of(work: impl FnOnce() -> Result<(), Error>) -> Status {
    let status = record_failure(work);
    if status == Status::RollcallOk {
        let _ = LAST_ERROR.try_with(RefCell::take);
    }
    status
}

/// As [`status_of`], but a success leaves the last error alone.
pub fn record_failure(work: impl FnOnce() -> Result<(), Error>) -> Status {
    // The error is also printed inside `catch_unwind`, since no panic may unwind into C.
    let outcome = catch_unwind(AssertUnwindSafe(|| match work() {
        Ok(()) => Status::RollcallOk,
        Err(error) => {
            set_last_error(&error.with_reasons());
            status_for(&error)
        }
    }));
    outcome.unwrap_or_else(|_| {
        set_last_error("it crashed, which is a bug");
        Status::RollcallFailed
    })
}

fn set_last_error(message: &str) {
    let _ = LAST_ERROR.try_with(|error| error.replace(c_string(message)));
}

fn status_for(error: &Error) -> Status {
    match error {
        Error::NoFit(no_fit) if no_fit.is_never() => Status::RollcallNever,
        Error::NoFit(_) => Status::RollcallNotNow,
        Error::Usage(_) => Status::RollcallUsage,
        _ => Status::RollcallFailed,
    }
}

/// As [`status_of`], for a function that makes an object. `out` is NULL after a failure.
pub fn create<T>(
    out: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<T, Error>,
) -> Status {
    status_of(|| {
        let out = non_null(out, "the place for the result")?.write(None);
        *out = Some(Box::new(make()?));
        Ok(())
    })
}

/// Drops an object. This leaves the last error alone, so that a caller can tidy up before it reads
/// the error.
pub fn free<T>(object: Option<Box<T>>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

pub fn usage_error(message: impl Display) -> Error {
    Error::Usage(message.to_string())
}

/// An argument that must not be NULL. `name` is what the error calls it.
pub fn non_null<T>(argument: Option<T>, name: &str) -> Result<T, Error> {
    argument.ok_or_else(|| usage_error(format!("{name} is NULL")))
}

/// A string argument that may be NULL.
///
/// # Safety
///
/// `text` must be NULL, or a C string that outlasts the result.
pub unsafe fn optional_str<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>, Error> {
    if text.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller promises a C string.
    let text = unsafe { CStr::from_ptr(text) };
    match text.to_str() {
        Ok(text) => Ok(Some(text)),
        Err(_) => Err(usage_error(format!("{name} is not UTF-8"))),
    }
}

/// A string argument for which NULL is an error.
///
/// # Safety
///
/// As for [`optional_str`].
pub unsafe fn required_str<'a>(text: *const c_char, name: &str) -> Result<&'a str, Error> {
    // SAFETY: the caller makes the same promise.
    let text = unsafe { optional_str(text, name) }?;
    non_null(text, name)
}

/// Owns the strings that the structs of a survey or a placement point to.
#[derive(Default)]
pub struct StringArena(Vec<CString>);

impl StringArena {
    /// Copies `text`, and returns a pointer that is valid for as long as the arena is.
    pub fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push_mut(c_string(text)).as_ptr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_with_a_text_and_no_object() {
        let mut out = MaybeUninit::new(Some(Box::new(())));
        let status = create(Some(&mut out), || panic!("on purpose"));
        assert_eq!(status, Status::RollcallFailed);

        // SAFETY: `out` has held a value from the start.
        assert_eq!(unsafe { out.assume_init() }, None);
        // SAFETY: the error is a C string, and no call changes it before it is compared.
        let message = unsafe { required_str(rollcall_error(), "") }.unwrap();
        assert_eq!(message, "it crashed, which is a bug");
    }
}
