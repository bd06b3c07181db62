//! The keys of a request: how each is read and written, and the rules that it must keep.

use std::ops::RangeInclusive;

use rollcall_schemas::text::Bytes;
use serde_json::{Value, json};

use super::builder::{Choice, Request, WantedLabel};
use super::error::RequestErrorKind;
use crate::policy::Policy;
use crate::speed::Bound;

/// The range of a count of ranks or cores.
pub(super) const COUNTS: RangeInclusive<u32> = 1..=Request::MAX_RANKS;
const GPUS_PER_RANK: RangeInclusive<u32> = 0..=4096;
const RANKS_PER_GPU: RangeInclusive<u32> = 1..=4096;

/// The keys that set the count of ranks. At most one of them may be given.
pub(super) const COUNT_KEYS: [&str; 4] = ["np", "n", "all_cpus", "all_nodes"];

/// Every key. They are read in this order, whatever the order in which they are given.
///
/// A service refuses a key that it does not know, unless the value is `null`. So a new key must be
/// written as `null` while it is not set, or older services would refuse every request.
pub(super) const KEYS: &[Key] = &[
    Key::new("np", Form::Ranks)
        .alias("n")
        .written_as(|request| json!(format!("{}..{}", request.min_ranks, request.max_ranks)))
        .rule(check_ranks),
    Key::new("all_cpus", Form::Switch(set_all_cpus)),
    Key::new("all_nodes", Form::Switch(set_all_nodes)).excludes(&["per_node"]),
    Key::new("shape", Form::Text(set_shape))
        .written_as(|request| json!(request.shape.to_text()))
        .rule(check_shape),
    Key::new("cores", Form::Count(&COUNTS, Request::cores))
        .written_as(|request| json!(request.cores)),
    Key::new("mem", Form::Size(Request::memory))
        .written_as(|request| json!(request.memory.map(|size| size.0))),
    Key::new("gpus", Form::Count(&GPUS_PER_RANK, Request::gpus))
        .written_as(|request| json!(request.gpus)),
    Key::new("gpu_mem", Form::Size(Request::gpu_memory))
        .written_as(|request| json!(request.gpu_memory.map(|size| size.0))),
    Key::new("share_gpus", Form::Switch(Request::share_gpus))
        .written_as(|request| json!(request.shares_gpus)),
    Key::new("gpu_model", Form::list(64, add_gpu_models))
        .written_as(|request| {
            null_unless(!request.gpu_models.is_empty(), json!(request.gpu_models))
        })
        .rule(check_gpu_models),
    Key::new("same_gpu_model", Form::Switch(Request::same_gpu_model))
        .written_as(|request| null_unless(request.same_gpu_model, json!(true))),
    Key::new("per_gpu", Form::Count(&RANKS_PER_GPU, Request::per_gpu))
        .written_as(|request| json!(request.ranks_per_gpu))
        .rule(check_per_gpu),
    Key::new("gpu_indices", Form::Switch(Request::gpu_indices))
        .written_as(|request| null_unless(request.gpu_indices, json!(true))),
    Key::new("per_node", Form::Count(&COUNTS, Request::per_node))
        .written_as(|request| json!(request.per_node)),
    Key::new("oversubscribe", Form::Switch(Request::oversubscribe))
        .written_as(|request| json!(request.oversubscribes)),
    Key::new("cpu_flag", Form::comma_list(64, add_cpu_flags))
        .written_as(|request| json!(request.cpu_flags)),
    Key::new("label", Form::list(64, add_labels))
        .written_as(|request| request.labels.iter().map(label_text).collect()),
    Key::new("mount", Form::list(64, add_mounts))
        .written_as(|request| json!(request.mounts))
        .rule(check_mounts),
    Key::new("network", Form::Text(set_network)).written_as(|request| json!(request.network)),
    Key::new("where", Form::list(16, add_conditions))
        .written_as(|request| request.conditions.iter().map(ToString::to_string).collect()),
    Key::new("no_local", Form::Switch(Request::no_local))
        .written_as(|request| json!(request.avoids_local)),
    Key::new("policy", Form::Text(set_policy)).written_as(policy_name),
    Key::new("bound", Form::Text(set_bound))
        .written_as(|request| json!(request.bound.map(Bound::name))),
    Key::new("within", Form::Text(set_within)).written_as(|request| json!(request.within)),
    Key::new("rank", Form::Text(set_rank))
        .written_as(|request| json!(request.rank_expression().map(ToString::to_string)))
        .excludes(&["policy"]),
    Key::new("seed", Form::Number(Request::seed)).written_as(|request| json!(request.seed)),
    Key::new("user", Form::Text(set_user_name))
        .written_as(|request| json!(request.user.as_ref().map(|user| &user.name))),
    Key::new("groups", Form::list(2048, set_groups))
        .written_as(|request| json!(request.user.as_ref().map(|user| &user.groups))),
];

/// The request with one more key set, or what is wrong with that key's value.
pub(super) type Updated = Result<Request, RequestErrorKind>;

/// A test of a whole request.
type Rule = fn(&Request) -> Result<(), RequestErrorKind>;

/// One key of a request. Its name is that of its flag, with `_` for `-`.
pub(super) struct Key {
    pub(super) name: &'static str,
    /// A second name that is read, but never written or listed.
    pub(super) alias: Option<&'static str>,
    pub(super) form: Form,
    /// Gives the key's value in a request. A key that is only short for others is not written.
    pub(super) write: Option<fn(&Request) -> Value>,
    /// The keys that may not be given beside this one.
    pub(super) excluded: &'static [&'static str],
    /// What a request must keep to, beyond the range of a [`Form::Count`].
    pub(super) rule: Option<Rule>,
}

/// The kind of value that a key takes, with the function that puts it into a request.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// True or false.
    Switch(fn(Request, bool) -> Request),
    /// A count of ranks, or a string `MIN..MAX`.
    Ranks,
    /// A whole number within a range, which may be written as a string.
    Count(&'static RangeInclusive<u32>, fn(Request, u32) -> Request),
    /// Any whole number of 64 bits.
    Number(fn(Request, u64) -> Request),
    /// A number of bytes, or a string such as `8G`.
    Size(fn(Request, Bytes) -> Request),
    /// A string.
    Text(fn(Request, &str) -> Updated),
    /// One string or a list of them. Its flag may be repeated.
    List(List),
}

#[derive(Clone, Copy)]
pub(super) struct List {
    /// The most items that JSON may give.
    pub(super) max_items: usize,
    /// Whether one string can hold several items, with commas between them.
    pub(super) splits_at_commas: bool,
    pub(super) set: fn(Request, &[&str]) -> Updated,
}

impl Key {
    const fn new(name: &'static str, form: Form) -> Self {
        Self {
            name,
            alias: None,
            form,
            write: None,
            excluded: &[],
            rule: None,
        }
    }

    const fn alias(mut self, alias: &'static str) -> Self {
        self.alias = Some(alias);
        self
    }

    const fn written_as(mut self, write: fn(&Request) -> Value) -> Self {
        self.write = Some(write);
        self
    }

    const fn excludes(mut self, others: &'static [&'static str]) -> Self {
        self.excluded = others;
        self
    }

    const fn rule(mut self, rule: Rule) -> Self {
        self.rule = Some(rule);
        self
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter()
            .find(|key| key.name == name || key.alias == Some(name))
    }

    /// Checks this key's part of a request, however that was made.
    pub(super) fn check(&self, request: &Request) -> Result<(), RequestErrorKind> {
        if let Form::Count(range, _) = self.form
            && let Some(write) = self.write
            && let Some(count) = write(request).as_u64()
        {
            check_count(count, range)?;
        }
        match self.rule {
            Some(rule) => rule(request),
            None => Ok(()),
        }
    }
}

impl Form {
    const fn list(max_items: usize, set: fn(Request, &[&str]) -> Updated) -> Self {
        Self::List(List {
            max_items,
            splits_at_commas: false,
            set,
        })
    }

    const fn comma_list(max_items: usize, set: fn(Request, &[&str]) -> Updated) -> Self {
        Self::List(List {
            max_items,
            splits_at_commas: true,
            set,
        })
    }
}

pub(super) fn out_of_range(range: &RangeInclusive<u32>) -> RequestErrorKind {
    RequestErrorKind::OutOfRange {
        min: *range.start(),
        max: *range.end(),
    }
}

pub(super) fn check_count(
    count: u64,
    range: &RangeInclusive<u32>,
) -> Result<u32, RequestErrorKind> {
    match u32::try_from(count) {
        Ok(count) if range.contains(&count) => Ok(count),
        _ => Err(out_of_range(range)),
    }
}

fn check_ranks(request: &Request) -> Result<(), RequestErrorKind> {
    check_count(request.max_ranks.into(), &COUNTS)?;
    Ok(())
}

fn check_shape(request: &Request) -> Result<(), RequestErrorKind> {
    match request.fewest_ranks() {
        Some(_) => Ok(()),
        None => Err(RequestErrorKind::NoCountHasShape),
    }
}

fn check_gpu_models(request: &Request) -> Result<(), RequestErrorKind> {
    // An empty text, as from a variable that is not set, would allow every card.
    if request.gpu_models.iter().any(|text| text.trim().is_empty()) {
        return Err(RequestErrorKind::EmptyText);
    }
    Ok(())
}

fn check_per_gpu(request: &Request) -> Result<(), RequestErrorKind> {
    let has_size = request.gpu_memory.is_some_and(|size| size.0 > 0);
    if request.ranks_per_gpu.is_some() && !has_size {
        return Err(RequestErrorKind::Needs { other: "gpu_mem" });
    }
    Ok(())
}

fn null_unless(is_set: bool, value: Value) -> Value {
    if is_set { value } else { Value::Null }
}

fn check_mounts(request: &Request) -> Result<(), RequestErrorKind> {
    if request.mounts.iter().all(|path| path.starts_with('/')) {
        Ok(())
    } else {
        Err(RequestErrorKind::RelativePath)
    }
}

fn set_all_cpus(request: Request, is_on: bool) -> Request {
    if is_on {
        request.ranks(COUNTS)
    } else {
        request
    }
}

fn set_all_nodes(request: Request, is_on: bool) -> Request {
    if is_on {
        request.ranks(COUNTS).per_node(1)
    } else {
        request
    }
}

fn set_shape(request: Request, text: &str) -> Updated {
    Ok(request.shape(text.parse()?))
}

fn add_cpu_flags(mut request: Request, flags: &[&str]) -> Updated {
    for flag in flags {
        request = request.cpu_flag(flag.trim());
    }
    Ok(request)
}

fn add_gpu_models(mut request: Request, texts: &[&str]) -> Updated {
    for text in texts {
        request = request.gpu_model(text.trim());
    }
    Ok(request)
}

fn add_labels(mut request: Request, labels: &[&str]) -> Updated {
    for label in labels {
        request = match label.split_once('=') {
            Some((name, value)) => request.label(name.trim(), Some(value.trim())),
            None => request.label(label.trim(), None),
        };
    }
    Ok(request)
}

fn label_text(label: &WantedLabel) -> String {
    match &label.value {
        Some(value) => format!("{}={value}", label.name),
        None => label.name.clone(),
    }
}

fn add_mounts(mut request: Request, paths: &[&str]) -> Updated {
    for path in paths {
        request = request.mount(path);
    }
    Ok(request)
}

fn set_network(request: Request, text: &str) -> Updated {
    Ok(request.network(text.parse()?))
}

fn add_conditions(mut request: Request, conditions: &[&str]) -> Updated {
    for condition in conditions {
        request = request.condition(condition.parse()?);
    }
    Ok(request)
}

fn set_policy(request: Request, name: &str) -> Updated {
    match Policy::ALL.iter().find(|policy| policy.name() == name) {
        Some(policy) => Ok(request.policy(*policy)),
        None => Err(RequestErrorKind::UnknownPolicy),
    }
}

fn policy_name(request: &Request) -> Value {
    match request.choice {
        Choice::Policy(policy) => json!(policy.name()),
        Choice::Rank(_) => Value::Null,
    }
}

fn set_bound(request: Request, name: &str) -> Updated {
    match Bound::ALL.iter().find(|bound| bound.name() == name) {
        Some(bound) => Ok(request.bound(*bound)),
        None => Err(RequestErrorKind::UnknownBound),
    }
}

fn set_within(request: Request, label: &str) -> Updated {
    Ok(request.within(label))
}

fn set_rank(request: Request, text: &str) -> Updated {
    Ok(request.rank(text.parse()?))
}

fn set_user_name(mut request: Request, name: &str) -> Updated {
    let user = request.user.get_or_insert_default();
    user.name = name.into();
    Ok(request)
}

fn set_groups(mut request: Request, groups: &[&str]) -> Updated {
    let user = request.user.get_or_insert_default();
    user.groups = groups.iter().map(ToString::to_string).collect();
    Ok(request)
}
