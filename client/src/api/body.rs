//! The JSON bodies of requests. A key that is `null` counts as absent.

use std::time::Duration;

use rollcall_mapper::{Placement, Request, RequestError};
use serde::{Deserialize, Serialize};

use crate::claims::Lease;
use crate::os::machine::Machine;

/// The keys of a body that are not read yet, or that its type does not know.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

/// The keys of a body that make up the [`Request`]. The mapper defines and checks them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RequestFields(JsonObject);

impl RequestFields {
    const EXPRESSION_KEYS: [&str; 2] = ["where", "rank"];
    const RANKS_KEY: &str = "np";
    const USER_KEY: &str = "user";

    pub(crate) fn of(request: &Request) -> Self {
        Self(request.to_json())
    }

    /// Whether the request has expressions. The service must know before it compiles them.
    pub fn has_expressions(&self) -> bool {
        Self::EXPRESSION_KEYS
            .into_iter()
            .filter_map(|key| self.0.get(key))
            .any(|value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty))
    }

    /// Makes the request this user's, unless it says whose it is.
    pub fn set_default_user(&mut self, name: &str) {
        self.0.entry(Self::USER_KEY).or_insert(name.into());
    }

    /// Checks the request, and compiles its expressions.
    pub fn parse(&self) -> Result<Request, RequestError> {
        Request::from_json(&self.0)
    }
}

/// The body of [`Route::Map`](super::Route::Map).
#[derive(Debug, Serialize, Deserialize)]
pub struct MapBody {
    /// What is to be placed.
    #[serde(flatten)]
    pub request: RequestFields,
    /// A node set that selects among the service's nodes. An empty one selects all.
    pub hosts: Option<String>,
    /// A node set to leave out.
    pub exclude: Option<String>,
    /// The caller's machine, which then counts as the local node.
    pub machine: Option<Machine>,
    /// Whether the reply lists the nodes that were not taken. The default is that it does.
    pub reasons: Option<bool>,
    /// Whether the reply has all that is known of each chosen node. The default is that it has not.
    pub details: Option<bool>,
    /// The name of the reply's [`Format`](crate::Format). The default is JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The choice of the caller's own scheduler, which is granted only if there is room for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assign: Option<Vec<Assigned>>,
    /// The id of a claim of the caller's, which it gives up for this placement. It does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

impl MapBody {
    /// Asks for exactly the nodes and ranks of `chosen`.
    pub(crate) fn ask_for(&mut self, chosen: &Placement) {
        let nodes = chosen.nodes.iter().map(|assignment| Assigned {
            name: assignment.name.clone(),
            port: assignment.node.port,
            slots: assignment.slots,
        });
        self.assign = Some(nodes.collect());
        let ranks_key = RequestFields::RANKS_KEY.to_owned();
        self.request.0.insert(ranks_key, chosen.ranks().into());
    }
}

/// One node that the caller's scheduler has chosen.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assigned {
    /// The node's name in the service's host list.
    pub name: String,
    /// The port of its daemon. Without one, the first node of that name is meant.
    pub port: Option<u32>,
    /// How many ranks the node gets.
    pub slots: u32,
}

/// The body of [`Route::Claim`](super::Route::Claim): a [`MapBody`], and the terms of the lease.
///
/// The service reads `M` as a [`JsonObject`] first, since serde cannot say which key of a
/// flattened struct is wrong.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimBody<M = MapBody> {
    /// What is to be placed, and where.
    #[serde(flatten)]
    pub map: M,
    lasts_s: Option<f64>,
    job: Option<bool>,
    note: Option<String>,
}

/// The terms in a [`ClaimBody`] are those of no lease.
#[derive(Debug, thiserror::Error)]
#[error("lasts_s: a claim lasts more than 0 s and at most 30 days, and a job's 60 s")]
pub struct LeaseError;

impl<M> ClaimBody<M> {
    const DEFAULT_LASTS_S: f64 = 60.0;

    pub(crate) fn new(map: M, lease: &Lease) -> Self {
        Self {
            map,
            lasts_s: Some(lease.time.as_secs_f64()),
            job: Some(lease.is_for_a_job),
            note: lease.note.clone(),
        }
    }

    /// The lease that the body asks for.
    pub fn lease(&self) -> Result<Lease, LeaseError> {
        let lasts_s = self.lasts_s.unwrap_or(Self::DEFAULT_LASTS_S);
        let time = Duration::try_from_secs_f64(lasts_s).map_err(|_| LeaseError)?;
        let lease = if self.job == Some(true) {
            Lease::for_a_job()
        } else {
            Lease::lasting(time)
        };
        // A job's lease has a fixed time, and any other is cut to the longest.
        if time.is_zero() || lease.time != time {
            return Err(LeaseError);
        }
        match &self.note {
            Some(note) => Ok(lease.note(note)),
            None => Ok(lease),
        }
    }
}

/// The body of [`Route::Confirm`](super::Route::Confirm).
#[derive(Debug, Serialize, Deserialize)]
pub struct ConfirmBody {
    /// The names of the nodes that hold their parts of the claim themselves. The default is none.
    pub on_nodes: Option<Vec<String>>,
    /// Any other keys, which the service refuses.
    #[serde(flatten)]
    pub unknown: JsonObject,
}

/// The body of [`Route::Drain`](super::Route::Drain).
#[derive(Debug, Serialize, Deserialize)]
pub struct DrainBody {
    /// The node set to drain, which is required.
    pub hosts: Option<String>,
    /// Why the nodes are drained, which is required.
    pub reason: Option<String>,
    /// Any other keys, which the service refuses.
    #[serde(flatten)]
    pub unknown: JsonObject,
}

/// The body of [`Route::Resume`](super::Route::Resume).
#[derive(Debug, Serialize, Deserialize)]
pub struct ResumeBody {
    /// The node set to resume, which is required.
    pub hosts: Option<String>,
    /// Any other keys, which the service refuses.
    #[serde(flatten)]
    pub unknown: JsonObject,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease_time_s(body: &str) -> Option<u64> {
        let body: ClaimBody<JsonObject> = serde_json::from_str(body).unwrap();
        Some(body.lease().ok()?.time.as_secs())
    }

    #[test]
    fn a_lease_is_refused_and_not_cut_when_it_is_out_of_bounds() {
        assert_eq!(lease_time_s("{}"), Some(60));
        assert_eq!(lease_time_s(r#"{"job": true, "lasts_s": 60}"#), Some(60));
        assert_eq!(lease_time_s(r#"{"lasts_s": 2592000}"#), Some(2_592_000));

        assert_eq!(lease_time_s(r#"{"job": true, "lasts_s": 61}"#), None);
        assert_eq!(lease_time_s(r#"{"lasts_s": 2592001}"#), None);
        assert_eq!(lease_time_s(r#"{"lasts_s": 0}"#), None);
        assert_eq!(lease_time_s(r#"{"lasts_s": -1}"#), None);
    }
}
