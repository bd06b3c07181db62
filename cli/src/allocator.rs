//! Lowers the memory that a service holds and does not use.

/// Makes all threads allocate from one of glibc's arenas.
///
/// By default, glibc has up to eight arenas for each CPU, and what is freed in one is of no use to
/// the others. Each keeps the room of the largest reply that a thread ever built in it. With one arena
/// the threads share a lock, which costs some time on a very large cluster.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn use_one_arena() {
    use nix::libc::{M_ARENA_MAX, mallopt};

    // SAFETY: the call takes two numbers, and only sets a limit of the allocator.
    unsafe { mallopt(M_ARENA_MAX, 1) };
}

/// Other C libraries have no such limit.
#[cfg(not(target_env = "gnu"))]
pub fn use_one_arena() {}
