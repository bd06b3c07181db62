//! Why a node got no rank.

use std::fmt;
use std::sync::Arc;

use rollcall_schemas::model::NodeState;
use rollcall_schemas::text::Bytes;
use rollcall_support::text::{counted, excerpt};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::gpu_cause::{Counted, GpuTrouble};
use super::holders::Holders;
use crate::expression::EvaluationError;

/// A node that got no rank, and why.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Rejection {
    /// The node's name.
    pub name: String,
    pub(crate) cause: Cause,
}

/// Why a node got no rank.
///
/// A cluster may have 10,000 of these, and most are never read. So a cause is kept as data until
/// its text is asked for, and the large variants are boxed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cause {
    // The node may not be used at all.
    NotUp {
        state: NodeState,
        reason: Option<String>,
    },
    BadName,
    NotAllocated,
    NoSlots,
    Local,
    NotAdmitted {
        user: Option<String>,
    },
    Unreported {
        figure: Figure,
        reason: Option<String>,
    },
    /// The node does not know how busy its cores are. This holds its reason.
    LoadUnknown(Option<String>),
    NoGpuIndices,

    // The node fails a filter.
    LacksCpuFlag(String),
    LacksLabel(String),
    /// The node's `name=value`, and the value that was asked for.
    WrongLabel {
        label: Box<str>,
        asked: Box<str>,
    },
    NotOnNetwork(String),
    NotMounted(String),
    MountHangs(String),
    /// The expression is false, or has the given error.
    FailsCondition {
        condition: String,
        error: Option<Box<EvaluationError>>,
    },
    Unranked(Box<EvaluationError>),

    // The node is too small for one rank.
    TooFewCores {
        usable: u32,
        asked: u32,
    },
    TooLittleMemory {
        usable: Bytes,
        asked: Bytes,
    },
    TooFewCoresForUser {
        allowed: u32,
        asked: u32,
    },
    TooLittleMemoryForUser {
        allowed: Bytes,
        asked: Bytes,
    },
    TooFewGpus {
        usable: u32,
        asked: u32,
        counted: Counted,
    },
    GpuTooSmall {
        memory: Bytes,
        asked: Bytes,
    },

    // The node has no room for one rank now.
    CoresBusy {
        free: u32,
        usable: u32,
        claimed: u32,
        asked: u32,
        holders: Holders,
    },
    MemoryBusy {
        free: Bytes,
        asked: Bytes,
        holders: Holders,
    },
    UsersCoresBusy {
        left: u32,
        asked: u32,
    },
    UsersMemoryBusy {
        left: Bytes,
        asked: Bytes,
    },
    GpusBusy {
        free: u32,
        usable: u32,
        asked: u32,
        counted: Counted,
        trouble: Option<GpuTrouble>,
        holders: Holders,
    },
    GpuMemoryBusy {
        free: Bytes,
        asked: Bytes,
    },

    // The node has room.
    /// All nodes together have too little.
    NotEnough {
        room: u32,
        /// Whether the node has a limit for the user.
        is_limited: bool,
    },
    Slower,
    /// This holds the model of the best of the node's free GPUs that fall short, and whether that has a speed.
    WorseGpus {
        model: Option<Arc<str>>,
        is_measured: bool,
    },
    OtherGpuModel,
    NotNeeded,
    /// This holds the kind of the doctor's finding.
    Suspect(Box<str>),
    OtherGroup,

    /// The request fails its own check, so the node was not looked at.
    BadRequest,
    /// Another process has mapped, and has sent this cause as text.
    Received(Box<ReceivedCause>),
}

/// A figure that a request needs of a node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Figure {
    Cores,
    FreeCores,
    Memory,
    FreeMemory,
    Gpus,
    FreeGpuMemory,
    CpuFlags,
    Mounts,
    Claims,
    UserLimits,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ReceivedCause {
    code: String,
    reason: String,
}

impl Rejection {
    /// The kind of reason, for programs. It is the node's state if that is not `up`, and otherwise
    /// a word such as `cores_busy`. The manual's page on mapping lists the codes, and later
    /// releases may add more.
    pub fn code(&self) -> &str {
        match &self.cause {
            Cause::NotUp { state, .. } => state.as_str(),
            Cause::BadName => "bad_name",
            Cause::NotAllocated => "not_allocated",
            Cause::NoSlots => "no_slots",
            Cause::Local => "local",
            Cause::NotAdmitted { .. } => "not_admitted",
            Cause::Unreported { .. } | Cause::LoadUnknown(_) | Cause::NoGpuIndices => "unreported",
            Cause::LacksCpuFlag(_) => "cpu_flag",
            Cause::LacksLabel(_) | Cause::WrongLabel { .. } => "label",
            Cause::NotOnNetwork(_) => "network",
            Cause::NotMounted(_) | Cause::MountHangs(_) => "mount",
            Cause::FailsCondition { .. } => "where",
            Cause::Unranked(_) => "rank",
            Cause::TooFewCores { .. } | Cause::TooFewCoresForUser { .. } => "too_few_cores",
            Cause::TooLittleMemory { .. } | Cause::TooLittleMemoryForUser { .. } => {
                "too_little_memory"
            }
            Cause::TooFewGpus { .. } | Cause::GpuTooSmall { .. } => "too_few_gpus",
            Cause::CoresBusy { .. } | Cause::UsersCoresBusy { .. } => "cores_busy",
            Cause::MemoryBusy { .. } | Cause::UsersMemoryBusy { .. } => "memory_busy",
            Cause::GpusBusy { .. } | Cause::GpuMemoryBusy { .. } => "gpus_busy",
            Cause::NotEnough { .. } => "not_enough",
            Cause::Slower | Cause::WorseGpus { .. } => "slower",
            Cause::NotNeeded => "not_needed",
            Cause::Suspect(_) => "suspect",
            Cause::OtherGroup | Cause::OtherGpuModel => "other_group",
            Cause::BadRequest => "bad_request",
            Cause::Received(received) => &received.code,
        }
    }

    /// The reason, for a person. It may quote text that the node has sent.
    pub fn reason(&self) -> String {
        self.cause.to_string()
    }
}

impl Cause {
    pub(crate) fn wrong_label(name: &str, value: &str, asked: &str) -> Self {
        Self::WrongLabel {
            label: [name, "=", &excerpt(value, 60)].concat().into(),
            asked: asked.into(),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotUp { state, reason } => write!(f, "{state}{}", after_colon(reason)),
            Self::BadName => write!(f, "its name is not a host name"),
            Self::NotAllocated => write!(f, "it is not in this batch job"),
            Self::NoSlots => write!(f, "the host list gives it no slots"),
            Self::Local => write!(f, "it is this machine"),
            Self::NotAdmitted { user } => match user {
                Some(user) => write!(f, "it does not admit the user {user}"),
                None => write!(f, "it admits only some users, and the request's is unknown"),
            },
            Self::Unreported { figure, reason } => {
                let figure = figure.name();
                write!(f, "it does not report its {figure}{}", after_colon(reason))
            }
            Self::LoadUnknown(reason) => write!(
                f,
                "it does not report its free cores{}; --oversubscribe uses it whatever its load",
                after_colon(reason)
            ),
            Self::NoGpuIndices => write!(f, "an index might mean another of its GPUs"),
            Self::LacksCpuFlag(flag) => write!(f, "lacks the CPU flag {flag}"),
            Self::LacksLabel(name) => write!(f, "has no label {name}"),
            Self::WrongLabel { label, asked } => write!(f, "has {label}, {asked} asked"),
            Self::NotOnNetwork(network) => {
                write!(f, "has no address on {network} that other nodes reach")
            }
            Self::NotMounted(path) => write!(f, "{path} is not mounted"),
            Self::MountHangs(path) => write!(f, "the mount {path} does not respond"),
            Self::FailsCondition { condition, error } => match error {
                Some(error) => write!(f, "`{condition}`: {error}"),
                None => write!(f, "`{condition}` is false"),
            },
            Self::Unranked(error) => write!(f, "it cannot be ranked: {error}"),
            Self::TooFewCores { usable, asked } => {
                let usable = counted((*usable).into(), "usable core");
                write!(f, "has {usable}, {asked} asked")
            }
            Self::TooLittleMemory { usable, asked } => {
                let asked = larger_size(*asked, *usable);
                write!(f, "has {usable} of usable memory, {asked} asked")
            }
            Self::TooFewCoresForUser { allowed, asked } => {
                let allowed = counted((*allowed).into(), "core");
                write!(f, "limits the user to {allowed}, {asked} asked")
            }
            Self::TooLittleMemoryForUser { allowed, asked } => {
                let asked = larger_size(*asked, *allowed);
                write!(f, "limits the user to {allowed} of memory, {asked} asked")
            }
            Self::UsersCoresBusy { left, asked } => {
                let left = counted((*left).into(), "core");
                write!(f, "{left} left of the user's limit, {asked} asked")
            }
            Self::UsersMemoryBusy { left, asked } => {
                let asked = larger_size(*asked, *left);
                write!(f, "{left} left of the user's limit, {asked} asked")
            }
            Self::TooFewGpus {
                usable,
                asked,
                counted: which,
            } => {
                let usable = counted((*usable).into(), "GPU");
                write!(f, "has {usable}{which}, {asked} asked")
            }
            Self::GpuTooSmall { memory, asked } => {
                let asked = larger_size(*asked, *memory);
                write!(f, "has a GPU of {memory}, {asked} asked")
            }
            Self::CoresBusy {
                free,
                usable,
                claimed,
                asked,
                holders,
            } => {
                write!(f, "{free} of {} free", counted((*usable).into(), "core"))?;
                if *claimed > 0 {
                    write!(f, " ({claimed} claimed)")?;
                }
                write!(f, ", {asked} asked{holders}")
            }
            Self::MemoryBusy {
                free,
                asked,
                holders,
            } => {
                let asked = larger_size(*asked, *free);
                write!(f, "{free} free, {asked} asked{holders}")
            }
            Self::GpusBusy {
                free,
                usable,
                asked,
                counted: which,
                trouble,
                holders,
            } => {
                let usable = counted((*usable).into(), "GPU");
                match which {
                    Counted::OfOneModel => write!(f, "{free} of {usable} free and of one model")?,
                    _ => write!(f, "{free} of {usable}{which} free")?,
                }
                write!(f, ", {asked} asked{holders}")?;
                match trouble {
                    Some(trouble) => write!(f, "; {trouble}"),
                    None => Ok(()),
                }
            }
            Self::GpuMemoryBusy { free, asked } => {
                let asked = larger_size(*asked, *free);
                write!(f, "{free} free on a GPU, {asked} asked")
            }
            Self::NotEnough { room, is_limited } => {
                write!(f, "has room for {}", counted((*room).into(), "rank"))?;
                if *is_limited {
                    write!(f, " within the user's limit")?;
                }
                Ok(())
            }
            Self::Slower => write!(f, "fits, but faster nodes were enough"),
            Self::WorseGpus { model, is_measured } => {
                let model = excerpt(model.as_deref().unwrap_or("GPU"), 60);
                write!(f, "fits, but its {model}")?;
                if *is_measured {
                    write!(f, " ranks below the chosen GPUs")
                } else {
                    write!(
                        f,
                        " is unmeasured, and ranks below the chosen GPUs by its memory"
                    )
                }
            }
            Self::OtherGpuModel => write!(f, "fits, but the job is kept to another model of GPU"),
            Self::Suspect(kind) => write!(f, "fits, but is a suspect ({})", excerpt(kind, 60)),
            Self::NotNeeded => write!(f, "fits, but was not needed"),
            Self::OtherGroup => write!(f, "fits, but the job is kept within another group"),
            Self::BadRequest => write!(f, "no node can meet this request"),
            Self::Received(received) => f.write_str(&received.reason),
        }
    }
}

impl Figure {
    fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::FreeCores => "free cores",
            Self::Memory => "memory",
            Self::FreeMemory => "free memory",
            Self::Gpus => "GPUs",
            Self::FreeGpuMemory => "GPUs' free memory",
            Self::CpuFlags => "CPU flags",
            Self::Mounts => "mounts",
            Self::Claims => "claims",
            Self::UserLimits => "limits on users",
        }
    }
}

fn after_colon(reason: &Option<String>) -> String {
    match reason {
        Some(reason) => format!(": {reason}"),
        None => String::new(),
    }
}

/// Prints `larger` so that it reads as more than `smaller`, even if both round to the same text.
fn larger_size(larger: Bytes, smaller: Bytes) -> String {
    let text = larger.to_string();
    if text == smaller.to_string() {
        format!("just over {text}")
    } else {
        text
    }
}

impl Serialize for Rejection {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Rejection", 3)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("code", self.code())?;
        // This writes the text in place, without a `String` for each of thousands of nodes.
        fields.serialize_field("reason", &format_args!("{}", self.cause))?;
        fields.end()
    }
}

impl<'de> Deserialize<'de> for Rejection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct RejectionJson {
            name: String,
            code: String,
            reason: String,
        }

        let RejectionJson { name, code, reason } = RejectionJson::deserialize(deserializer)?;
        Ok(Self {
            name,
            cause: Cause::Received(Box::new(ReceivedCause { code, reason })),
        })
    }
}
