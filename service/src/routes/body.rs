//! Reads a request's JSON body, within limits of size, time and depth.

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use rollcall_client::api::{JsonObject, Refusal, RefusalCode};
use rollcall_support::text::excerpt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::state::Limits;

/// The limit of a body. It has room for the names of 10,000 nodes that do not fold.
const MAX_BODY_BYTES: usize = 1 << 20;
const SMALL_BODY_BYTES: u64 = 16 << 10;
const MAX_DEPTH: usize = 8;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Refuses a body that says that it is too large, before any of it is read.
pub(super) fn check_announced_size(body: &Incoming) -> Result<(), Refusal> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    Ok(())
}

/// Whether a body should wait for a turn. Once it is parsed, it takes thirty times the memory.
pub(super) fn may_be_large(body: &Incoming) -> bool {
    let most_bytes = body.size_hint().upper();
    most_bytes.is_none_or(|bytes| bytes > SMALL_BODY_BYTES)
}

/// Reads a body that is one JSON object. An empty body counts as an empty object.
pub(super) async fn read_object(body: Incoming) -> Result<JsonObject, Refusal> {
    let bytes = read_bytes(body).await?;
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let text = text.trim_ascii();
    if text.is_empty() {
        return Ok(JsonObject::new());
    }
    match serde_json::from_slice(text) {
        Ok(value) if depth(&value) > MAX_DEPTH => Err(too_deep()),
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(Refusal::usage("the body must be a JSON object")),
        // serde_json has a depth limit of its own, which only its message tells from bad syntax.
        Err(error) if error.to_string().starts_with("recursion") => Err(too_deep()),
        Err(error) => Err(Refusal::usage(format!("the body is not JSON: {error}"))),
    }
}

/// Reads an object as one of the bodies in [`rollcall_client::api`]. A refusal names the wrong key.
pub(super) fn parse<T: DeserializeOwned>(object: JsonObject) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(Value::Object(object)).map_err(|error| {
        let cause = excerpt(&error.inner().to_string(), 200);
        match error.path().iter().next() {
            Some(key) => Refusal::usage(format!("{key}: {cause}")),
            None => Refusal::usage(cause),
        }
    })
}

/// Refuses a body that has any `unknown` keys.
pub(super) fn refuse_unknown(unknown: &JsonObject) -> Result<(), Refusal> {
    let Some(key) = unknown.keys().next() else {
        return Ok(());
    };
    let message = format!("{}: there is no such key", excerpt(key, 60));
    Err(Refusal::usage(message))
}

async fn read_bytes(body: Incoming) -> Result<Bytes, Refusal> {
    let reading = Limited::new(body, MAX_BODY_BYTES).collect();
    match tokio::time::timeout(Limits::READ_TIMEOUT, reading).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Refusal::usage(error)),
        Err(_) => {
            let seconds = Limits::READ_TIMEOUT.as_secs();
            let message = format!("the body did not arrive within {seconds} s");
            Err(Refusal::new(RefusalCode::TooSlow, message))
        }
    }
}

/// How many arrays and objects lie inside each other.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn too_large() -> Refusal {
    let limit_mib = MAX_BODY_BYTES >> 20;
    let message = format!("the body is larger than the limit of {limit_mib} MiB");
    Refusal::new(RefusalCode::TooLarge, message)
}

fn too_deep() -> Refusal {
    let message = format!("the body is nested deeper than the limit of {MAX_DEPTH}");
    Refusal::usage(message)
}

#[cfg(test)]
mod tests {
    use rollcall_client::api::{ClaimBody, MapBody};

    use super::*;

    fn refusal_of<T: DeserializeOwned>(json: &str) -> String {
        let object = serde_json::from_str(json).unwrap();
        parse::<T>(object).err().unwrap().message
    }

    #[test]
    fn a_refusal_names_the_top_key_whose_value_is_wrong() {
        assert_eq!(
            refusal_of::<MapBody>(r#"{"np": 2, "reasons": 1}"#),
            "reasons: invalid type: integer `1`, expected a boolean"
        );
        assert_eq!(
            refusal_of::<MapBody>(r#"{"assign": [{"name": "n1"}]}"#),
            "assign: missing field `slots`"
        );
        assert_eq!(
            refusal_of::<ClaimBody<JsonObject>>(r#"{"note": 1}"#),
            "note: invalid type: integer `1`, expected a string"
        );
    }
}
