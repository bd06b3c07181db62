//! Why a node got no rank.

use std::fmt;

use rollcall_schemas::model::NodeState;
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// A node that got no rank, and why.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Rejection {
    /// The node's name.
    pub name: String,
    pub(crate) cause: Cause,
}

/// Kept as data, since most reasons are never read and a cluster may have 10,000 of them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cause {
    NotUp(NodeState, Option<String>),
    BadName,
    NoSlots,
    Local,
    /// A code and a reason.
    Filtered(&'static str, String),
    /// The user, if it is known.
    NotAdmitted(Option<String>),
    Unreported(&'static str, Option<String>),
    TooFewCores {
        usable: u32,
        asked: u32,
    },
    TooLittleMemory {
        usable: Bytes,
        asked: Bytes,
    },
    CoresBusy {
        free: u32,
        usable: u32,
        claimed: u32,
        asked: u32,
    },
    MemoryBusy {
        free: Bytes,
        asked: Bytes,
    },
    /// It has room, but all nodes together have too little.
    NotEnough {
        ranks: u32,
    },
    Slower,
    NotNeeded,
    OtherGroup,
    /// The code and the reason that a service gave.
    Told(Box<(String, String)>),
}

impl Rejection {
    /// The kind of reason, for programs: the node's state if it is not `up`, else a word such as `cores_busy`.
    /// The manual's page on mapping lists them, and later releases add more.
    pub fn code(&self) -> &str {
        match self.cause {
            Cause::Told(ref told) => &told.0,
            Cause::NotUp(state, _) => state.as_str(),
            Cause::BadName => "bad_name",
            Cause::Local => "local",
            Cause::Filtered(code, _) => code,
            Cause::OtherGroup => "other_group",
            Cause::NoSlots => "no_slots",
            Cause::NotAdmitted(_) => "not_admitted",
            Cause::Unreported(..) => "unreported",
            Cause::TooFewCores { .. } => "too_few_cores",
            Cause::TooLittleMemory { .. } => "too_little_memory",
            Cause::CoresBusy { .. } => "cores_busy",
            Cause::MemoryBusy { .. } => "memory_busy",
            Cause::NotEnough { .. } => "not_enough",
            Cause::Slower => "slower",
            Cause::NotNeeded => "not_needed",
        }
    }

    /// The reason, for a person. It may quote the node.
    pub fn reason(&self) -> String {
        self.cause.to_string()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let because = |reason: &Option<String>| {
            reason
                .as_ref()
                .map(|text| format!(": {text}"))
                .unwrap_or_default()
        };
        match self {
            Self::NotUp(state, reason) => write!(f, "{state}{}", because(reason)),
            Self::Told(told) => f.write_str(&told.1),
            Self::BadName => write!(f, "its name is not a host name"),
            Self::Local => write!(f, "it is this machine"),
            Self::Filtered(_, reason) => f.write_str(reason),
            Self::OtherGroup => write!(f, "fits, but the job is kept within another group"),
            Self::NoSlots => write!(f, "the host list gives it no slots"),
            Self::NotAdmitted(Some(user)) => write!(f, "it does not admit the user {user}"),
            Self::NotAdmitted(None) => {
                write!(f, "it admits only some users, and the request's is unknown")
            }
            Self::Unreported(what, reason) => {
                write!(f, "it does not report its {what}{}", because(reason))
            }
            Self::TooFewCores { usable, asked } => {
                write!(
                    f,
                    "has {}, {asked} asked",
                    counted((*usable).into(), "usable core")
                )
            }
            Self::TooLittleMemory { usable, asked } => {
                write!(
                    f,
                    "has {usable} of usable memory, {} asked",
                    more(*asked, *usable)
                )
            }
            Self::CoresBusy {
                free,
                usable,
                claimed,
                asked,
            } => {
                let claimed = if *claimed > 0 {
                    format!(" ({claimed} claimed)")
                } else {
                    String::new()
                };
                write!(
                    f,
                    "{free} of {} free{claimed}, {asked} asked",
                    counted((*usable).into(), "core")
                )
            }
            Self::MemoryBusy { free, asked } => {
                write!(f, "{free} free, {} asked", more(*asked, *free))
            }
            Self::NotEnough { ranks } => {
                write!(f, "has room for {}", counted((*ranks).into(), "rank"))
            }
            Self::Slower => write!(f, "fits, but faster nodes were enough"),
            Self::NotNeeded => write!(f, "fits, but was not needed"),
        }
    }
}

/// A size that must not print as the smaller one beside it.
pub(crate) fn more(asked: Bytes, than: Bytes) -> String {
    if asked.to_string() == than.to_string() {
        format!("just over {asked}")
    } else {
        asked.to_string()
    }
}

impl Serialize for Rejection {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Rejection", 3)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("code", self.code())?;
        fields.serialize_field("reason", &self.reason())?;
        fields.end()
    }
}
