//! Keeps the memory of a service close to what it uses.

/// Makes glibc give large free blocks back to the kernel.
///
/// By default, glibc raises both limits whenever a larger block is freed, up to tens of megabytes.
/// Each of its arenas then keeps that much after one large reply, and a service seems to leak for as
/// long as its threads reach further arenas.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn return_large_blocks() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    // SAFETY: the call takes two numbers, and only sets a limit of the allocator.
    unsafe { mallopt(M_MMAP_THRESHOLD, 1 << 20) };
    // SAFETY: as above.
    unsafe { mallopt(M_TRIM_THRESHOLD, 2 << 20) };
}

/// Other C libraries have no such limits.
#[cfg(not(target_env = "gnu"))]
pub fn return_large_blocks() {}
