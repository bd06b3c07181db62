//! Keeps a static build from loading the node's name service (NSS) modules. They are built for
//! another glibc, and would crash the program.

/// Limits look-ups to the services that are built into glibc. It must run before any thread starts.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
pub fn prepare() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"hosts", c"files dns"),
    ] {
        // SAFETY: both are C strings, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// A dynamic build uses the node's own glibc, whose modules fit.
#[cfg(not(all(target_env = "gnu", target_feature = "crt-static")))]
pub fn prepare() {}
