//! Reads a request from JSON or from flags, checks it, and writes it as JSON.

use std::ops::RangeInclusive;

use rollcall_schemas::text::Bytes;
use serde_json::{Map, Value};

use super::builder::Request;
use super::error::{RequestError, RequestErrorKind};
use super::keys::{COUNT_KEYS, COUNTS, Form, KEYS, Key, List, Updated, check_count, out_of_range};
use crate::policy::Policy;

type Fields = Map<String, Value>;

/// The longest string in a request that comes as JSON.
const MAX_TEXT_BYTES: usize = 4096;

/// The keys to which a client of release 0.1.0 gives a value in every request, set or not.
const ALWAYS_SENT_BY_0_1_0: [&str; 14] = [
    "np",
    "shape",
    "cores",
    "gpus",
    "share_gpus",
    "oversubscribe",
    "cpu_flag",
    "label",
    "mount",
    "where",
    "no_local",
    "policy",
    "bound",
    "seed",
];

impl Request {
    /// Reads and checks a request whose keys are the flags of `rollcall map`, with `_` for `-`.
    ///
    /// The order of the keys makes no difference, and a key that is `null` counts as left out.
    /// Since JSON may come from a stranger, the lengths of its strings and lists are limited.
    ///
    /// ```
    /// let json = serde_json::json!({"np": "4..16", "mem": "8G", "label": ["rack=a3"]});
    /// let request = rollcall_mapper::Request::from_json(json.as_object().unwrap())?;
    /// assert_eq!(request.fewest_ranks(), Some(4));
    /// # Ok::<(), rollcall_mapper::RequestError>(())
    /// ```
    pub fn from_json(fields: &Map<String, Value>) -> Result<Self, RequestError> {
        check_sizes(fields)?;
        if has_unused_policy(fields) {
            let mut fields = fields.clone();
            fields.remove("policy");
            return read(&fields);
        }
        read(fields)
    }

    /// Reads and checks a request from the flags of `rollcall map`, each as its name and its text.
    ///
    /// A name has no leading dashes, and may have `_` for `-`. A switch has the text `true` or
    /// `false`. Flags that may be repeated add up; of any other flag, the last text holds.
    ///
    /// ```
    /// let flags = [("np", "4..16"), ("no-local", "true"), ("label", "rack=a3")];
    /// let request = rollcall_mapper::Request::from_flags(flags)?;
    /// assert_eq!(request.fewest_ranks(), Some(4));
    /// # Ok::<(), rollcall_mapper::RequestError>(())
    /// ```
    pub fn from_flags<'a>(
        flags: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, RequestError> {
        let mut fields = Fields::new();
        for (name, text) in flags {
            add_flag(&mut fields, name.replace('-', "_"), text);
        }
        read(&fields)
    }

    /// Checks the rules that every request must keep, such as that its mounts are absolute paths.
    ///
    /// A request that was read from JSON or flags has passed this check.
    pub fn check(&self) -> Result<(), RequestError> {
        for key in KEYS {
            key.check(self)
                .map_err(|kind| RequestError::new(key.name, kind))?;
        }
        Ok(())
    }

    /// The request as [`Request::from_json`] reads it.
    pub fn to_json(&self) -> Map<String, Value> {
        let mut fields = Fields::new();
        for key in KEYS {
            if let Some(write) = key.write {
                fields.insert(key.name.into(), write(self));
            }
        }
        fields
    }
}

/// The value of a key, unless it is left out or `null`.
fn given<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    fields.get(name).filter(|value| !value.is_null())
}

/// Whether a key is given, and is not a switch that is turned off.
fn is_set(fields: &Fields, name: &str) -> bool {
    given(fields, name).is_some_and(|value| value != false)
}

/// The name by which `key` is given, and its value.
fn lookup<'a>(fields: &'a Fields, key: &Key) -> Option<(&'static str, &'a Value)> {
    if let Some(value) = given(fields, key.name) {
        return Some((key.name, value));
    }
    let alias = key.alias?;
    Some((alias, given(fields, alias)?))
}

/// Whether this is a request with a `rank` from a client of release 0.1.0. Such a client sends a
/// `policy` as well, which the rank replaces, and which therefore is no conflict.
fn has_unused_policy(fields: &Fields) -> bool {
    let mut always_sent = ALWAYS_SENT_BY_0_1_0.iter();
    let names_a_policy = |value: &Value| Policy::ALL.iter().any(|policy| value == policy.name());
    is_set(fields, "rank")
        && given(fields, "policy").is_some_and(names_a_policy)
        && always_sent.all(|name| given(fields, name).is_some())
}

/// Gives a flag's text the JSON type that its key takes. A text that is not of that type stays a
/// string, for [`read`] to refuse.
fn add_flag(fields: &mut Fields, name: String, text: &str) {
    let value = match Key::named(&name).map(|key| key.form) {
        Some(Form::Switch(_)) => text.parse::<bool>().map_or(text.into(), Value::from),
        Some(Form::Number(_)) => text.parse::<u64>().map_or(text.into(), Value::from),
        Some(Form::List(_)) => {
            if let Some(Value::Array(items)) = fields.get_mut(&name) {
                items.push(text.into());
                return;
            }
            Value::Array(vec![text.into()])
        }
        _ => text.into(),
    };
    fields.insert(name, value);
}

fn read(fields: &Fields) -> Result<Request, RequestError> {
    check_names(fields)?;
    check_conflicts(fields)?;

    // A shape without a count asks for as many ranks as fit.
    let mut request = if is_set(fields, "shape") {
        Request::range(COUNTS)
    } else {
        Request::new(1)
    };
    for key in KEYS {
        if let Some((name, value)) = lookup(fields, key) {
            request =
                set(request, key.form, value).map_err(|kind| RequestError::new(name, kind))?;
        }
    }
    request.check()?;
    Ok(request)
}

fn check_sizes(fields: &Fields) -> Result<(), RequestError> {
    for key in KEYS {
        if let Some((name, value)) = lookup(fields, key) {
            check_size(key.form, value).map_err(|kind| RequestError::new(name, kind))?;
        }
    }
    Ok(())
}

fn check_size(form: Form, value: &Value) -> Result<(), RequestErrorKind> {
    if let Form::List(list) = form
        && items(list, value)?.len() > list.max_items
    {
        return Err(RequestErrorKind::TooManyItems {
            max_items: list.max_items,
        });
    }
    let mut texts = one_or_many(value).iter().filter_map(Value::as_str);
    if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(RequestErrorKind::TooLong {
            max_bytes: MAX_TEXT_BYTES,
        });
    }
    Ok(())
}

fn check_names(fields: &Fields) -> Result<(), RequestError> {
    // Naming the least of the unknown keys keeps even the error independent of their order.
    let unknown = fields
        .iter()
        .filter(|(name, value)| !value.is_null() && Key::named(name).is_none())
        .map(|(name, _)| name)
        .min();
    let Some(name) = unknown else {
        return Ok(());
    };
    let known = KEYS.iter().map(|key| key.name).collect();
    Err(RequestError::new(
        name,
        RequestErrorKind::UnknownKey { known },
    ))
}

fn check_conflicts(fields: &Fields) -> Result<(), RequestError> {
    let mut counts = COUNT_KEYS.iter().filter(|name| is_set(fields, name));
    if let Some(second) = counts.nth(1) {
        return Err(RequestError::new(second, RequestErrorKind::SeveralCounts));
    }
    for key in KEYS {
        for &other in key.excluded {
            if is_set(fields, key.name) && is_set(fields, other) {
                let conflict = RequestErrorKind::Conflict { other };
                return Err(RequestError::new(key.name, conflict));
            }
        }
    }
    Ok(())
}

fn set(request: Request, form: Form, value: &Value) -> Updated {
    match form {
        Form::Switch(set) => {
            let is_on = value.as_bool().ok_or(RequestErrorKind::NotABool)?;
            Ok(set(request, is_on))
        }
        Form::Ranks => Ok(request.ranks(ranks(value)?)),
        Form::Count(range, set) => Ok(set(request, count(value, range)?)),
        Form::Number(set) => {
            let number = value.as_u64().ok_or(RequestErrorKind::NotANumber)?;
            Ok(set(request, number))
        }
        Form::Size(set) => Ok(set(request, size(value)?)),
        Form::Text(set) => set(request, text(value)?),
        Form::List(list) => (list.set)(request, &items(list, value)?),
    }
}

fn text(value: &Value) -> Result<&str, RequestErrorKind> {
    value.as_str().ok_or(RequestErrorKind::NotAString)
}

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(values) => values,
        one => std::slice::from_ref(one),
    }
}

fn items(list: List, value: &Value) -> Result<Vec<&str>, RequestErrorKind> {
    let mut items = Vec::new();
    for value in one_or_many(value) {
        let text = text(value)?;
        if list.splits_at_commas {
            items.extend(text.split(','));
        } else {
            items.push(text);
        }
    }
    Ok(items)
}

fn count(value: &Value, range: &RangeInclusive<u32>) -> Result<u32, RequestErrorKind> {
    let number = match value {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_u64(),
    };
    match number {
        Some(number) => check_count(number, range),
        None => Err(out_of_range(range)),
    }
}

fn ranks(value: &Value) -> Result<RangeInclusive<u32>, RequestErrorKind> {
    let Some((min, max)) = value.as_str().and_then(|text| text.split_once("..")) else {
        let exactly = count(value, &COUNTS)?;
        return Ok(exactly..=exactly);
    };
    let min = count(&min.into(), &COUNTS)?;
    let max = count(&max.into(), &COUNTS)?;
    if min > max {
        return Err(RequestErrorKind::EmptyRange);
    }
    Ok(min..=max)
}

fn size(value: &Value) -> Result<Bytes, RequestErrorKind> {
    match value {
        Value::String(text) => Ok(text.parse()?),
        other => other.as_u64().map(Bytes).ok_or(RequestErrorKind::NotASize),
    }
}
