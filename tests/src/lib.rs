//! Fixtures for Rollcall's tests and benchmarks. Unlike the product, they panic when something goes wrong.
#![doc(hidden)]

mod booted;
mod browser;
mod certificates;
mod daemon;
mod figure;
mod fleet;
mod hosts;
mod http;
mod lab;
mod large_fleet;
mod machine;
mod process;
mod quota;
mod service;
mod typical;

use std::time::{Duration, Instant};

pub use booted::BootedHost;
pub use browser::Browser;
pub use certificates::Authority;
pub use daemon::{Daemon, Peer};
pub use figure::{Figure, milliseconds};
pub use fleet::{Behaviour, Fleet, SimulatedNode};
pub use hosts::{TestHost, TestNetwork};
pub use http::{Response, request};
pub use lab::Lab;
pub use large_fleet::LargeFleet;
pub use machine::{Machine, nvidia_document};
pub use process::{
    Finished, Running, SIGHUP, SIGTERM, Signal, finish, finish_with_input, is_alive,
};
pub use quota::CpuQuota;
pub use service::{Served, free_port};

/// How long a test waits for anything. It is there to end a hang, and says nothing of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Raises the soft limit on descriptors to the hard one.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
}

/// A folder of `$ROLLCALL_CAPTURES`, which holds other projects' test data. Without it, the test is skipped.
pub fn captures(folder: &str) -> Option<std::path::PathBuf> {
    let captures = std::env::var_os("ROLLCALL_CAPTURES");
    if captures.is_none() {
        // Not `eprintln!`, which the test runner would hide.
        let notice = format!(
            "SKIPPED: a test on the captures of {folder}, since ROLLCALL_CAPTURES is not set\n"
        );
        std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
    }
    Some(std::path::Path::new(&captures?).join(folder))
}
