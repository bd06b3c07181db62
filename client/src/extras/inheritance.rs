//! Lets a keeper go of what it has inherited from the user's shell.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};

/// The descriptors that this process was started with. A pipe or a lock among them would keep
/// whoever waits for it waiting until the job's end.
pub struct Inheritance(Vec<OwnedFd>);

impl Inheritance {
    /// Keeps children from inheriting them. Call this once, before any child is started.
    #[allow(unsafe_code)]
    pub fn take() -> Self {
        let entries = std::fs::read_dir("/proc/self/fd")
            .into_iter()
            .flatten()
            .flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
        let mut inherited = Vec::new();
        for number in numbers.filter(|number| *number > 2) {
            // SAFETY: the list is still being read, and no other thread closes a descriptor yet.
            let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
            if fcntl_getfd(descriptor).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC)) {
                let _ = fcntl_setfd(descriptor, FdFlags::CLOEXEC);
                // SAFETY: all that this program opens has that flag, so nothing in it owns this one.
                inherited.push(unsafe { OwnedFd::from_raw_fd(number) });
            }
        }
        Self(inherited)
    }

    /// Lets go of them, and of the terminal or the link on the standard streams.
    pub fn close(self) -> io::Result<()> {
        drop(self.0);
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing)?;
        rustix::stdio::dup2_stdout(&nothing)?;
        rustix::stdio::dup2_stderr(&nothing)?;
        Ok(())
    }
}
