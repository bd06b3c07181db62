//! Threads for work that may block.
//!
//! Tokio's blocking pool does not fit: dropping a runtime waits for that pool, and a read from a
//! dead mount may never end. A thread that has finished sleeps until it is needed again, since
//! starting one costs more than most reads do.

use std::ffi::CString;
use std::sync::Mutex;
use std::sync::mpsc::{self, SendError, Sender};
use std::{io, process, thread};

use crate::lock;

/// Enough for one piece of work, and for another that it starts.
const MAX_IDLE_THREADS: usize = 2;
const STACK_BYTES: usize = 512 << 10;

/// Work that may block.
pub type Work = Box<dyn FnOnce() + Send>;

/// Work, and the name that its thread has meanwhile.
pub struct NamedWork {
    /// At most 15 bytes of it are shown.
    pub name: &'static str,
    /// What to do.
    pub work: Work,
}

impl NamedWork {
    /// Does the work on this thread, which takes its name so that `ps` shows which work hangs.
    pub fn run_here(self) {
        set_thread_name(self.name);
        (self.work)();
    }
}

struct IdleThread {
    /// The process that the thread is in. The child of a fork has this list, but not the threads.
    pid: u32,
    inbox: Sender<NamedWork>,
}

static IDLE_THREADS: Mutex<Vec<IdleThread>> = Mutex::new(Vec::new());

/// Starts `work` on a thread that does nothing else meanwhile, and may have done other work before.
pub fn run(name: &'static str, work: Work) -> io::Result<()> {
    let mut work = NamedWork { name, work };

    let idle = lock(&IDLE_THREADS).pop();
    if let Some(idle) = idle
        && idle.pid == process::id()
    {
        match idle.inbox.send(work) {
            Ok(()) => return Ok(()),
            Err(SendError(unsent)) => work = unsent,
        }
    }
    spawn(name, Box::new(move || work_and_stand_by(work)))
}

/// Starts `work` on a new thread. This is for work that changes its thread, or whose child
/// processes end with the thread.
pub fn spawn(name: &str, work: Work) -> io::Result<()> {
    thread::Builder::new()
        .name(name.into())
        .stack_size(STACK_BYTES)
        .spawn(work)?;
    Ok(())
}

/// The life of a reusable thread. It ends if enough other threads are idle.
fn work_and_stand_by(mut work: NamedWork) {
    let (inbox, incoming) = mpsc::channel();
    let pid = process::id();
    loop {
        work.run_here();
        set_thread_name("idle");

        let mut idle_threads = lock(&IDLE_THREADS);
        if idle_threads.len() >= MAX_IDLE_THREADS {
            return;
        }
        let inbox = inbox.clone();
        idle_threads.push(IdleThread { pid, inbox });
        drop(idle_threads);

        match incoming.recv() {
            Ok(next) => work = next,
            Err(_) => return,
        }
    }
}

fn set_thread_name(name: &str) {
    if let Ok(name) = CString::new(name) {
        let _ = rustix::thread::set_name(&name);
    }
}
