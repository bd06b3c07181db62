//! What crosses the boundary: outcomes, text, and new objects.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rollcall_client::Error;

/// How a call went. The numbers are the exit codes of `rollcall map`.
#[repr(C)]
#[derive(Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum Status {
    /// It is done.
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
    static ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last call has failed; empty after ROLLCALL_OK. It lasts until a call fails or returns a status.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_error() -> *const c_char {
    ERROR
        .try_with(|error| error.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Runs `work`, and lets no panic through.
pub fn guard(work: impl FnOnce() -> Result<(), Error>) -> Status {
    let status = attempt(work);
    if status == Status::RollcallOk {
        let _ = ERROR.try_with(RefCell::take);
    }
    status
}

/// As [`guard`], but a success leaves the last error alone.
pub fn attempt(work: impl FnOnce() -> Result<(), Error>) -> Status {
    let explain = |error: Error| {
        let status = match &error {
            Error::NoFit(no_fit) if no_fit.is_never() => Status::RollcallNever,
            Error::NoFit(_) => Status::RollcallNotNow,
            Error::Usage(_) => Status::RollcallUsage,
            _ => Status::RollcallFailed,
        };
        (status, error.with_reasons())
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| work().map_err(explain)));
    let crashed = |_| Err((Status::RollcallFailed, "it crashed, which is a bug".into()));
    let Err((status, message)) = outcome.unwrap_or_else(crashed) else {
        return Status::RollcallOk;
    };
    let _ = ERROR.try_with(|error| error.replace(c_text(&message)));
    status
}

/// As [`guard`], for work that makes an object.
pub fn give<T>(
    out: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<T, Error>,
) -> Status {
    guard(|| {
        let place = needed(out, "the place for the result")?.write(None);
        *place = Some(Box::new(make()?));
        Ok(())
    })
}

/// It leaves the last error alone, so that a caller can tidy up before it reads that.
pub fn free<T>(object: Option<Box<T>>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

pub fn needed<T>(argument: Option<T>, name: &str) -> Result<T, Error> {
    argument.ok_or_else(|| Error::Usage(format!("{name} is NULL")))
}

/// `text` must be NULL or a C string, which outlasts the result.
pub unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>, Error> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map(|text| {
        text.to_str()
            .map_err(|_| Error::Usage(format!("{name} is not UTF-8")))
    })
    .transpose()
}

/// As [`optional_text`], but NULL is an error.
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str, Error> {
    // SAFETY: the caller's promise.
    needed(unsafe { optional_text(text, name) }?, name)
}

/// Owns the strings that structs point to.
#[derive(Default)]
pub struct Texts(Vec<CString>);

impl Texts {
    pub fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push_mut(c_text(text)).as_ptr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_with_a_text_and_no_object() {
        let mut place = MaybeUninit::new(Some(Box::new(())));
        assert_eq!(
            give(Some(&mut place), || panic!("on purpose")),
            Status::RollcallFailed
        );
        // SAFETY: both have just been written.
        let (object, message) =
            unsafe { (place.assume_init(), text(rollcall_error(), "").unwrap()) };
        assert_eq!((object, message), (None, "it crashed, which is a bug"));
    }
}
