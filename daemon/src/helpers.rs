//! The threads for work that may block. Not tokio's blocking pool: a runtime that is dropped waits for that, and a read
//! may never end.
//!
//! A thread that is done sleeps until it is needed again, since to start one costs more than most reads do.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io;
use std::sync::mpsc::{self, SendError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::Builder;
use std::time::Duration;

use tokio::sync::Notify;

use rollcall_support::lock;

/// One for an [`Errand`], and one that it may ask for help.
const MOST_IDLE: usize = 2;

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
    let idle = lock(&IDLE)
        .pop()
        .filter(|(process, _)| *process == std::process::id());
    let unsent = match idle {
        Some((_, door)) => door.send((name, work)).err(),
        None => Some(SendError((name, work))),
    };
    unsent.map_or(Ok(()), |SendError(work)| {
        spawn(name, Box::new(move || serve(work)))
    })
}

/// On a new thread, for work that changes its thread, or whose children end with it.
pub(crate) fn spawn(name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    Builder::new()
        .name(name.into())
        .stack_size(512 << 10)
        .spawn(work)
        .map(drop)
}

/// Reads that are due together. One thread does them in turn, which costs less than to wake one for each.
pub(crate) struct Errand {
    /// `None` until there is a read, since most samples need none.
    left: Option<Arc<Mutex<VecDeque<Work>>>>,
    finished: Arc<Notify>,
}

impl Errand {
    /// How long a slow read may hold up the others.
    pub(crate) const PATIENCE: Duration = Duration::from_millis(10);

    /// `finished` is told whenever a thread finds no more to do.
    pub(crate) fn new(finished: &Arc<Notify>) -> Self {
        Self {
            left: None,
            finished: Arc::clone(finished),
        }
    }

    pub(crate) fn add(&mut self, name: &'static str, work: Box<dyn FnOnce() + Send>) {
        lock(self.left.get_or_insert_default()).push_back((name, work));
    }

    /// If no thread can be had, the reads are dropped.
    pub(crate) fn start(&self) {
        let Some(left) = &self.left else { return };
        let (own, finished) = (Arc::clone(left), Arc::clone(&self.finished));
        let work = move || {
            let next = || lock(&own).pop_front();
            while let Some((name, work)) = next() {
                set_name(name);
                work();
            }
            finished.notify_waiters();
        };
        if run("errand", Box::new(work)).is_err() {
            lock(left).clear();
        }
    }

    /// Gives each read that has not begun a thread of its own.
    pub(crate) fn disperse(&mut self) {
        let left = self
            .left
            .take()
            .map(|left| std::mem::take(&mut *lock(&left)));
        for (name, work) in left.into_iter().flatten() {
            let finished = Arc::clone(&self.finished);
            let tell = move || {
                work();
                finished.notify_waiters();
            };
            let _ = run(name, Box::new(tell));
        }
    }
}

/// If the client has gone, nobody watches for a read that hangs.
impl Drop for Errand {
    fn drop(&mut self) {
        self.disperse();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_share_a_thread_and_those_behind_one_that_hangs_get_their_own() {
        let (mut errand, (tell, told), (release, hang)) = (
            Errand::new(&Arc::default()),
            mpsc::channel(),
            mpsc::channel::<()>(),
        );
        let mut hang = Some(hang);
        for place in 0..3 {
            let (tell, hang) = (tell.clone(), hang.take_if(|_| place == 1));
            let read = move || {
                tell.send(std::thread::current().id()).unwrap();
                hang.iter().for_each(|hang| _ = hang.recv());
            };
            errand.add("test", Box::new(read));
        }
        errand.start();
        let first = told.recv().unwrap();
        assert_eq!(told.recv().unwrap(), first);
        drop(errand);
        assert_ne!(told.recv_timeout(Duration::from_secs(30)).unwrap(), first);
        drop(release);
    }
}
