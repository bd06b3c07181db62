//! The first answer: is the node healthy, and will it let a user start a process?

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

    /// What keeps jobs away, for a person; `None` if the node is ready.
    pub fn obstacle(&self) -> Option<String> {
        if let Some(drain) = &self.drain {
            return Some(
                drain
                    .reason
                    .clone()
                    .unwrap_or_else(|| "drained on the node".into()),
            );
        }
        if let Some(check) = self.checks.iter().find(|check| check.blocks()) {
            let (name, verdict) = (
                check.name.as_deref().unwrap_or("(unnamed)"),
                check.state.unwrap_or(CheckState::Unknown),
            );
            let said = check
                .reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            return Some(format!("check {name} {verdict}{said}"));
        }
        let unexplained = || "it does not say that it is ready".into();
        (self.ready != Some(true)).then(|| {
            self.unavailable
                .first()
                .map_or_else(unexplained, ToString::to_string)
        })
    }
}

impl Admit {
    /// Whether this user, who is in these groups, may run jobs here.
    pub fn admits(&self, user: &str, groups: &[String]) -> bool {
        let lists = |list: &Option<String>, name: &str| {
            list.iter()
                .any(|list| list.split_whitespace().any(|own| own == name))
        };
        lists(&self.users, user) || groups.iter().any(|group| lists(&self.groups, group))
    }
}

impl Check {
    /// Whether it keeps its node from being ready.
    pub fn blocks(&self) -> bool {
        !matches!(self.state, Some(CheckState::Ok | CheckState::Warning))
    }
}
