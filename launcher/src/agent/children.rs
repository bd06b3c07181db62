//! The children that the agent has started itself.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use crate::os::processes::{self, Exit};

/// The ids of the ranks, guards and samplers that have not ended yet. Clones share them.
///
/// The agent also adopts what ranks leave behind. By this list a task tells such an orphan from a
/// child that was started for something else.
#[derive(Clone, Default)]
pub(super) struct Children(Rc<RefCell<HashSet<i32>>>);

impl Children {
    pub(super) fn add(&self, id: i32) {
        self.0.borrow_mut().insert(id);
    }

    pub(super) fn remove(&self, id: i32) {
        self.0.borrow_mut().remove(&id);
    }

    pub(super) fn contains(&self, id: i32) -> bool {
        self.0.borrow().contains(&id)
    }

    /// Reaps one child that has ended, whether it was started or adopted.
    pub(super) fn reap(&self) -> Option<Exit> {
        let exit = processes::reap()?;
        self.remove(exit.id);
        Some(exit)
    }
}
