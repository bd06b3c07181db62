//! Why a request got no placement.

use std::borrow::Cow;
use std::fmt;

use rollcall_support::text::counted;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::rejection::Rejection;
use crate::request::RequestError;

/// Why [`map_with`](crate::map_with) gave no placement.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// The request does not fit.
    #[error(transparent)]
    NoFit(#[from] NoFit),
    /// The scheduler failed, or its answer was wrong.
    #[error("the scheduler: {0}")]
    Scheduler(String),
}

/// The request does not fit. As JSON, this is a placement that has no nodes and has an `error`.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct NoFit {
    /// The fewest ranks that would do.
    pub asked: u32,
    /// The ranks for which there is room now.
    pub room: u64,
    /// The ranks for which there would be room with every node up and idle. It is `None` unless
    /// every node's capability is known.
    pub room_at_best: Option<u64>,
    /// The label to one value of which the job is kept. Both rooms are those of the best value.
    pub within: Option<String>,
    /// Every node, with its reason.
    pub rejected: Vec<Rejection>,
    pub(crate) request_error: Option<Box<RequestError>>,
    pub(crate) claims_in_the_way: ClaimsInTheWay,
    pub(crate) lacks_only_cores: bool,
    pub(crate) meets_sweeps: bool,
}

/// The claims on those nodes that could take a rank if they were idle.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum ClaimsInTheWay {
    Absent,
    /// There are some, or it is unknown whether there are.
    Possible,
    /// One is that of a job that has yet to get all its nodes.
    Pending,
}

impl NoFit {
    /// The kind of refusal, for programs: `never` or `not_now`.
    pub fn code(&self) -> &'static str {
        if self.is_never() { "never" } else { "not_now" }
    }

    /// Whether waiting cannot help.
    pub fn is_never(&self) -> bool {
        self.room_at_best
            .is_some_and(|room| room < self.asked.into())
    }

    /// Whether the request is for GPUs, and would fit now if its ranks could share cores.
    pub fn lacks_only_cores(&self) -> bool {
        self.lacks_only_cores
    }

    /// Whether a claim in the way is that of a job that may give it up in a moment.
    #[doc(hidden)]
    pub fn is_contended(&self) -> bool {
        self.claims_in_the_way == ClaimsInTheWay::Pending
    }

    /// Whether some node has the claim of a sweep, which would give way to a job that waits.
    #[doc(hidden)]
    pub fn meets_sweeps(&self) -> bool {
        self.meets_sweeps
    }

    /// Whether the end of a claim may make room.
    #[doc(hidden)]
    pub fn has_claims_in_the_way(&self) -> bool {
        self.claims_in_the_way != ClaimsInTheWay::Absent
    }
}

impl fmt::Display for NoFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let asked = counted(self.asked.into(), "rank");
        if let Some(error) = &self.request_error {
            return write!(f, "{asked} can never fit: the request is wrong: {error}");
        }
        match self.room_at_best {
            Some(room) if self.is_never() => write!(
                f,
                "{asked} can never fit: even idle, these nodes have room for {room}"
            )?,
            _ => write!(
                f,
                "{asked} cannot be placed now: there is room for {}",
                self.room
            )?,
        }
        if let Some(label) = &self.within {
            write!(f, " within one {label}")?;
        }
        Ok(())
    }
}

/// The JSON form of a [`NoFit`]. The empty lists let a program read it as it reads a placement.
#[derive(Serialize, Deserialize)]
struct NoFitJson<'a> {
    nodes: [(); 0],
    rejected: Cow<'a, [Rejection]>,
    spare: [(); 0],
    error: ErrorJson,
}

#[derive(Serialize, Deserialize)]
struct ErrorJson {
    code: String,
    message: String,
    asked: u32,
    room: u64,
    room_at_best: Option<u64>,
    within: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    contended: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_only_cores: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    meets_sweeps: bool,
}

impl Serialize for NoFit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = NoFitJson {
            nodes: [],
            rejected: Cow::Borrowed(&self.rejected),
            spare: [],
            error: ErrorJson {
                code: self.code().into(),
                message: self.to_string(),
                asked: self.asked,
                room: self.room,
                room_at_best: self.room_at_best,
                within: self.within.clone(),
                contended: self.is_contended(),
                lacks_only_cores: self.lacks_only_cores,
                meets_sweeps: self.meets_sweeps,
            },
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for NoFit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = NoFitJson::deserialize(deserializer)?;
        let claims_in_the_way = if json.error.contended {
            ClaimsInTheWay::Pending
        } else {
            ClaimsInTheWay::Possible
        };
        Ok(Self {
            asked: json.error.asked,
            room: json.error.room,
            room_at_best: json.error.room_at_best,
            within: json.error.within,
            rejected: json.rejected.into_owned(),
            request_error: None,
            claims_in_the_way,
            lacks_only_cores: json.error.lacks_only_cores,
            meets_sweeps: json.error.meets_sweeps,
        })
    }
}
