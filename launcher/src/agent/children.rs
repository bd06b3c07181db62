//! The children that the agent has started itself.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use crate::os::processes::{self, Exit};

/// The ids of the ranks, commands, guards and samplers that have not ended yet. Clones share them.
///
/// The agent also adopts what ranks leave behind. By these lists a task tells such an orphan from a
/// child that was started for something else.
#[derive(Clone, Default)]
pub(super) struct Children(Rc<RefCell<Lists>>);

#[derive(Default)]
struct Lists {
    started: HashSet<i32>,
    /// Those of `started` that are ranks or commands, each of which leads a process group.
    leaders: HashSet<i32>,
    /// The agent's descendants from before its tasks, such as what a login script has left running.
    strangers: HashSet<i32>,
}

impl Children {
    pub(super) fn add(&self, id: i32) {
        self.0.borrow_mut().started.insert(id);
    }

    pub(super) fn add_leader(&self, id: i32) {
        self.add(id);
        self.0.borrow_mut().leaders.insert(id);
    }

    /// Notes all descendants as strangers. No task may have a process then.
    pub(super) fn note_strangers(&self) {
        let descendants = processes::descendants(|_| true);
        self.0.borrow_mut().strangers = descendants.iter().map(|process| process.pid).collect();
    }

    pub(super) fn remove(&self, id: i32) {
        let mut lists = self.0.borrow_mut();
        lists.started.remove(&id);
        lists.leaders.remove(&id);
        lists.strangers.remove(&id);
    }

    /// Whether the child with this id is no orphan of a task.
    pub(super) fn knows(&self, id: i32) -> bool {
        let lists = self.0.borrow();
        lists.started.contains(&id) || lists.strangers.contains(&id)
    }

    /// Whether a rank or a command runs whose group is not among `groups`.
    pub(super) fn has_leader_beside(&self, groups: &[i32]) -> bool {
        let lists = self.0.borrow();
        lists.leaders.iter().any(|id| !groups.contains(id))
    }

    /// Reaps one child that has ended, whether it was started or adopted.
    pub(super) fn reap(&self) -> Option<Exit> {
        let exit = processes::reap()?;
        self.remove(exit.id);
        Some(exit)
    }
}
