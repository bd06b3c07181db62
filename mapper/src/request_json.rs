//! A request as JSON. Its keys are the flags of `rollcall map`, with `_` for `-`.

use std::fmt::Display;
use std::str::FromStr;

use rollcall_schemas::text::Bytes;
use rollcall_support::text::excerpt;
use serde_json::{Map, Value, json};

use crate::{Bound, Policy, Request, Shape};

const KEYS: &str = "np all_cpus all_nodes shape cores mem gpus gpu_mem share_gpus per_node oversubscribe cpu_flag label mount \
                    where no_local policy bound within rank seed user groups";
const MAX_ITEMS: usize = 64;
const MAX_TEXT_BYTES: usize = 4096;

/// A key of a request, and what is wrong with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct RequestError {
    key: String,
    cause: String,
}

fn text(value: &Value) -> Result<&str, String> {
    let text = value.as_str().ok_or("expected a string")?;
    if text.len() > MAX_TEXT_BYTES {
        Err(format!("longer than the limit of {MAX_TEXT_BYTES} bytes"))
    } else {
        Ok(text)
    }
}

fn texts(value: &Value, most: usize) -> Result<Vec<&str>, String> {
    match value.as_array() {
        Some(items) if items.len() > most => Err(format!("more than the limit of {most} items")),
        Some(items) => items.iter().map(text).collect(),
        None => Ok(vec![text(value)?]),
    }
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn count(value: &Value, least: u32) -> Result<u32, String> {
    let count = value
        .as_u64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .and_then(|count| count.try_into().ok());
    let count = count.filter(|count| (least..=Request::MAX_RANKS).contains(count));
    count.ok_or_else(|| {
        format!(
            "expected a whole number from {least} to {}",
            Request::MAX_RANKS
        )
    })
}

fn size(value: &Value) -> Result<Bytes, String> {
    value.as_u64().map_or_else(
        || parsed(text(value).map_err(|_| "expected bytes, or a size such as \"8G\"")?),
        |bytes| Ok(Bytes(bytes)),
    )
}

fn truth(value: &Value) -> Result<bool, String> {
    value
        .as_bool()
        .ok_or_else(|| "expected true or false".into())
}

fn with(request: Request, key: &str, value: &Value) -> Result<Request, String> {
    Ok(match key {
        "np" | "n" => match value.as_str().and_then(|text| text.split_once("..")) {
            Some((min, max)) => {
                let ranks = count(&min.into(), 1)?..=count(&max.into(), 1)?;
                request.ranks(
                    Some(ranks)
                        .filter(|ranks| !ranks.is_empty())
                        .ok_or("MIN is above MAX")?,
                )
            }
            None => count(value, 1).map(|ranks| request.ranks(ranks..=ranks))?,
        },
        "all_cpus" | "all_nodes" if !truth(value)? => request,
        "all_cpus" => request.ranks(1..=Request::MAX_RANKS),
        "all_nodes" => request.ranks(1..=Request::MAX_RANKS).per_node(1),
        "shape" => request.shape(parsed(text(value)?)?),
        "cores" => request.cores(count(value, 1)?),
        "mem" => request.memory(size(value)?),
        "gpus" => request.gpus(count(value, 0)?),
        "gpu_mem" => request.gpu_memory(size(value)?),
        "share_gpus" => request.share_gpus(truth(value)?),
        "per_node" => request.per_node(count(value, 1)?),
        "oversubscribe" => request.oversubscribe(truth(value)?),
        "cpu_flag" => texts(value, MAX_ITEMS)?
            .into_iter()
            .fold(request, Request::cpu_flag),
        "label" => texts(value, MAX_ITEMS)?
            .into_iter()
            .fold(request, |request, label| match label.split_once('=') {
                Some((name, value)) => request.label(name.trim(), Some(value.trim())),
                None => request.label(label.trim(), None),
            }),
        "mount" => texts(value, MAX_ITEMS)?
            .into_iter()
            .fold(request, Request::mount),
        "where" => texts(value, 16)?
            .into_iter()
            .try_fold(request, |request, text| {
                parsed(text).map(|it| request.condition(it))
            })?,
        "no_local" => request.no_local(truth(value)?),
        "policy" => {
            let policy = Policy::ALL.iter().find(|policy| value == policy.name());
            let names = || {
                Policy::ALL
                    .iter()
                    .map(|policy| policy.name())
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            Request {
                policy: *policy.ok_or_else(|| format!("expected one of {}", names()))?,
                ..request
            }
        }
        "bound" if value == "compute" => request.bound(Bound::Compute),
        "bound" if value == "memory" => request.bound(Bound::Memory),
        "bound" => return Err("expected compute or memory".into()),
        "within" => request.within(text(value)?),
        "rank" => request.rank(parsed(text(value)?)?),
        "seed" => request.seed(value.as_u64().ok_or("expected a whole number")?),
        "user" | "groups" => {
            let (mut name, mut groups) = request.user.clone().unwrap_or_default();
            match key {
                "user" => name = text(value)?.into(),
                _ => groups = texts(value, 2048)?.into_iter().map(str::to_owned).collect(),
            }
            request.user(&name, &groups)
        }
        _ => return Err(format!("there is no such key; a request has: {KEYS}")),
    })
}

impl Request {
    /// Reads a request whose keys are the flags of `rollcall map`. A key that is `null` is left out.
    ///
    /// ```
    /// let json = serde_json::json!({"np": "4..16", "mem": "8G", "label": ["rack=a3"]});
    /// let request = rollcall_mapper::Request::from_json(json.as_object().unwrap())?;
    /// assert_eq!(request.fewest_ranks(), Some(4));
    /// # Ok::<(), rollcall_mapper::RequestError>(())
    /// ```
    pub fn from_json(fields: &Map<String, Value>) -> Result<Self, RequestError> {
        let wrong = |key: &str, cause| RequestError {
            key: excerpt(key, 60),
            cause,
        };
        let mut given = fields.iter().filter(|(_, value)| !value.is_null());
        let sets_count = |key: &&str| {
            fields
                .get(*key)
                .is_some_and(|value| !value.is_null() && value != false)
        };
        if let [_, second, ..] = ["np", "n", "all_cpus", "all_nodes"]
            .into_iter()
            .filter(sets_count)
            .collect::<Vec<_>>()[..]
        {
            return Err(wrong(
                second,
                "only one of np, all_cpus and all_nodes may be given".into(),
            ));
        }
        let start = Self::range(
            1..=if sets_count(&"shape") {
                Self::MAX_RANKS
            } else {
                1
            },
        );
        let request = given.try_fold(start, |request, (key, value)| {
            with(request, key, value).map_err(|cause| wrong(key, cause))
        })?;
        request
            .fewest_ranks()
            .map(|_| request)
            .ok_or_else(|| wrong("shape", "no count that np allows has it".into()))
    }

    /// What [`Request::from_json`] reads.
    pub fn to_json(&self) -> Map<String, Value> {
        let label = |(name, value): &(String, Option<String>)| {
            value
                .as_ref()
                .map_or(name.clone(), |value| format!("{name}={value}"))
        };
        let shape = match self.shape {
            Shape::Square => "square".into(),
            Shape::Cube => "cube".into(),
            Shape::PowerOfTwo => "pow2".into(),
            Shape::Multiple(k) => format!("multiple:{}", k.max(1)),
        };
        let Value::Object(fields) = json!({
            "np": format!("{}..{}", self.min_ranks, self.max_ranks),
            "shape": shape,
            "cores": self.cores,
            "mem": self.memory.map(|size| size.0),
            "gpus": self.gpus,
            "gpu_mem": self.gpu_memory.map(|size| size.0),
            "share_gpus": self.shares_gpus,
            "per_node": self.per_node,
            "oversubscribe": self.oversubscribes,
            "cpu_flag": self.cpu_flags,
            "label": self.labels.iter().map(label).collect::<Vec<_>>(),
            "mount": self.mounts,
            "where": self.conditions.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "no_local": self.avoids_local,
            "policy": self.policy.name(),
            "bound": if self.bound == Bound::Memory { "memory" } else { "compute" },
            "within": self.within,
            "rank": self.rank.as_ref().map(ToString::to_string),
            "seed": self.seed,
            "user": self.user.as_ref().map(|(name, _)| name),
            "groups": self.user.as_ref().map(|(_, groups)| groups),
        }) else {
            return Map::new();
        };
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_the_way_through_json() {
        let request = Request::range(4..=99)
            .shape(Shape::Cube)
            .cores(2)
            .memory(Bytes(7))
            .gpus(3)
            .gpu_memory(Bytes(9));
        let request = request
            .share_gpus(true)
            .per_node(5)
            .oversubscribe(true)
            .cpu_flag("fma")
            .label("a", None)
            .label("b", Some("c=d"));
        let request = request
            .mount("/m")
            .condition("true".parse().unwrap())
            .no_local(true)
            .within("rack")
            .policy(Policy::Pack);
        let request = request
            .bound(Bound::Memory)
            .rank("1".parse().unwrap())
            .user("ana", &["lab".into()]);
        for request in [request, Request::new(1)] {
            assert_eq!(Request::from_json(&request.to_json()), Ok(request));
        }
    }

    #[test]
    fn a_wrong_value_is_refused_with_its_key() {
        for (fields, start) in [
            (json!({"np": 0}), "np: expected a whole number"),
            (json!({"np": "9..2"}), "np: MIN is above"),
            (json!({"np": 2, "all_cpus": true}), "all_cpus: only one"),
            (json!({"np": 3, "shape": "square"}), "shape: no count"),
            (json!({"mem": "8"}), "mem: a size needs a unit"),
            (
                json!({"label": vec!["x"; 65]}),
                "label: more than the limit",
            ),
            (
                json!({"scheduler": "sh"}),
                "scheduler: there is no such key",
            ),
        ] {
            let error = Request::from_json(fields.as_object().unwrap())
                .unwrap_err()
                .to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
