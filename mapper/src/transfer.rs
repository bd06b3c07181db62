//! What it takes for an answer to arrive whole when another process has mapped.

use std::borrow::Cow;

use rollcall_schemas::model::Node;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::placement::{NoFit, Placement};
use crate::rejection::{Cause, Rejection};

/// What an assignment has beyond its JSON.
#[derive(Serialize, Deserialize)]
struct Detail<'a> {
    core_places: Cow<'a, [u32]>,
    index: usize,
    node: Cow<'a, Node>,
}

impl Placement {
    /// What its JSON leaves out of each chosen node.
    #[doc(hidden)]
    pub fn details(&self) -> impl Serialize {
        let details = self.nodes.iter().map(|it| Detail {
            core_places: (&it.core_places).into(),
            index: it.index,
            node: Cow::Borrowed(&it.node),
        });
        details.collect::<Vec<_>>()
    }

    /// Puts back what [`Placement::details`] has given.
    #[doc(hidden)]
    pub fn with_details(mut self, details: Value) -> Option<Self> {
        let details: Vec<Detail<'_>> = serde_json::from_value(details).ok()?;
        let is_whole =
            details.len() == self.nodes.len() && self.nodes.iter().all(|node| node.slots > 0);
        for (node, detail) in self.nodes.iter_mut().zip(details) {
            (node.core_places, node.index, node.node) = (
                detail.core_places.into(),
                detail.index,
                detail.node.into_owned(),
            );
        }
        // The names go into hostfiles, and to ssh.
        let is_safe = self
            .nodes
            .iter()
            .flat_map(|it| [&it.name, &it.node.name])
            .all(|name| rollcall_schemas::nodeset::is_host_name(name));
        (is_whole && is_safe).then_some(self)
    }
}

impl<'de> Deserialize<'de> for Rejection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Told {
            name: String,
            code: String,
            reason: String,
        }
        Told::deserialize(deserializer).map(|told| Self {
            name: told.name,
            cause: Cause::Told(Box::new((told.code, told.reason))),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Refusal<'a> {
    nodes: [(); 0],
    rejected: Cow<'a, [Rejection]>,
    spare: [(); 0],
    error: Sum,
}

#[derive(Serialize, Deserialize)]
struct Sum {
    code: String,
    message: String,
    asked: u32,
    room: u64,
    room_at_best: Option<u64>,
    within: Option<String>,
}

impl Serialize for NoFit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            asked,
            room,
            room_at_best,
            ..
        } = *self;
        let error = Sum {
            code: self.code().into(),
            message: self.to_string(),
            asked,
            room,
            room_at_best,
            within: self.within.clone(),
        };
        Refusal {
            nodes: [],
            rejected: (&self.rejected).into(),
            spare: [],
            error,
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for NoFit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Refusal {
            rejected,
            error:
                Sum {
                    asked,
                    room,
                    room_at_best,
                    within,
                    ..
                },
            ..
        } = Refusal::deserialize(deserializer)?;
        Ok(Self {
            asked,
            room,
            room_at_best,
            within,
            rejected: rejected.into(),
        })
    }
}
