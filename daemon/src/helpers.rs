//! The threads for work that may block. Not tokio's blocking pool: a runtime that is dropped waits for that, and a read
//! may never end.
//!
//! A thread that is done sleeps until it is needed again, since to start one costs more than most reads do.

use std::ffi::CString;
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SendError, Sender};
use std::thread::Builder;

use crate::lock;

/// Enough for all that is read seldom to be due at once.
const MOST_IDLE: usize = 6;

type Work = (&'static str, Box<dyn FnOnce() + Send>);

/// Each with the process that it is in, since a fork leaves threads behind.
static IDLE: Mutex<Vec<(u32, Sender<Work>)>> = Mutex::new(Vec::new());

fn set_name(name: &str) {
    let _ = CString::new(name).map(|name| nix::sys::prctl::set_name(&name));
}

fn serve(mut work: Work) {
    let ((door, next), process) = (mpsc::channel(), std::process::id());
    loop {
        // So that `ps` tells which source hangs.
        set_name(work.0);
        work.1();
        set_name("idle");
        match &mut *lock(&IDLE) {
            idle if idle.len() < MOST_IDLE => idle.push((process, door.clone())),
            _ => return,
        }
        let Ok(more) = next.recv() else { return };
        work = more;
    }
}

/// On a thread that does nothing else meanwhile, and may have done other work before.
pub(crate) fn run(name: &'static str, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    let idle = lock(&IDLE).pop().filter(|(process, _)| *process == std::process::id());
    let unsent = match idle {
        Some((_, door)) => door.send((name, work)).err(),
        None => Some(SendError((name, work))),
    };
    unsent.map_or(Ok(()), |SendError(work)| spawn(name, Box::new(move || serve(work))))
}

/// On a new thread, for work that changes its thread, or whose children end with it.
pub(crate) fn spawn(name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    Builder::new().name(name.into()).stack_size(512 << 10).spawn(work).map(drop)
}
