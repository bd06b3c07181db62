//! The `status` section, which says whether the node is healthy and lets users start processes.

use std::fmt;

sections! {
    /// Whether the node is healthy and will let a user start a process.
    Status {
        attributes {
            /// The version of the three answers' format: 1.
            schema: Option<u32>,
            /// Whether jobs may be placed here. Absent means not ready.
            ready: Option<bool>,
            /// The kernel's id for this boot. With the host name, it tells one node from another.
            boot_id: Option<String>,
            /// A number that changes whenever `capability` does.
            revision: Option<u64>,
            /// For how many seconds all that is `pending` in this reply has been so. It is absent
            /// in the first second, and while a read of the daemon's own is pending.
            pending_s: Option<u64>,
        }
        children {
            checks: Vec<Check> = "check",
            admit: Option<Admit> = "admit",
            drain: Option<Drain> = "drain",
        }
    }
}

elements! {
    /// The last result of a health check.
    Check {
        attributes {
            /// The check's name.
            name: Option<String>,
            /// Its verdict. A node is not ready while one is failed or unknown.
            state: Option<CheckState>,
            /// Time since it ran, in seconds.
            age_s: Option<f64>,
            /// What it said, for a person.
            reason: Option<String>,
        }
    }

    /// Who may run jobs here: these users, and the members of these groups. Without it, anyone may.
    Admit {
        attributes {
            /// User names, with spaces between.
            users: Option<String>,
            /// Group names, with spaces between.
            groups: Option<String>,
        }
    }

    /// The node's owner, or nologin, has closed the node.
    Drain {
        attributes {
            /// Why, for a person.
            reason: Option<String>,
        }
    }
}

keywords! {
    /// The verdict of a health check.
    CheckState {
        /// All is well.
        Ok = "ok",
        /// Worth a look, but jobs may run.
        Warning = "warning",
        /// Jobs should not run.
        Failed = "failed",
        /// The check gave no verdict.
        Unknown = "unknown",
    }
}

impl Status {
    /// The value of `schema` that this release writes.
    pub const SCHEMA: u32 = 1;

    /// What keeps jobs away from the node, for a person. It is `None` if the node is ready.
    pub fn obstacle(&self) -> Option<String> {
        if let Some(drain) = &self.drain {
            let reason = drain.reason.as_deref().unwrap_or("drained on the node");
            return Some(reason.to_owned());
        }
        if let Some(check) = self.checks.iter().find(|check| check.blocks()) {
            return Some(check.to_string());
        }
        if self.ready == Some(true) {
            return None;
        }
        match self.unavailable.first() {
            Some(gap) => Some(gap.to_string()),
            None => Some("it does not say that it is ready".into()),
        }
    }
}

impl Admit {
    /// Whether this user, who is in these groups, may run jobs here.
    pub fn admits(&self, user: &str, groups: &[String]) -> bool {
        is_listed(user, &self.users) || groups.iter().any(|group| is_listed(group, &self.groups))
    }
}

fn is_listed(name: &str, list: &Option<String>) -> bool {
    let list = list.as_deref().unwrap_or_default();
    list.split_whitespace().any(|listed| listed == name)
}

impl Check {
    /// Whether the check keeps its node from being ready.
    pub fn blocks(&self) -> bool {
        !matches!(self.state, Some(CheckState::Ok | CheckState::Warning))
    }
}

impl fmt::Display for Check {
    /// Writes the check for a person, as in `check scratch failed: the disk is full`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("(unnamed)");
        let state = self.state.unwrap_or(CheckState::Unknown);
        write!(f, "check {name} {state}")?;
        if let Some(reason) = &self.reason {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}
