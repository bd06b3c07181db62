//! Places the request of the page's form, and words the command that would run it.

use rollcall_client::api::{JsonObject, Refusal};
use rollcall_client::overview::{node_set, quoted};
use rollcall_mapper::{Assignment, Placement};
use serde::Serialize;
use serde_json::Value;

use super::parameters::Parameters;
use crate::reply::{Answer, Reply};
use crate::routes::body;
use crate::routes::call::Call;
use crate::routes::placing::{Outcome, PlacingTask, placement_text};

/// The keys of a request that the form has, in the order of the command's flags.
const KEYS: [&str; 12] = [
    "np",
    "cores",
    "mem",
    "gpus",
    "gpu_mem",
    "gpu_model",
    "per_gpu",
    "same_gpu_model",
    "share_gpus",
    "policy",
    "bound",
    "where",
];
/// Those of the keys that have no value.
const SWITCHES: [&str; 2] = ["same_gpu_model", "share_gpus"];
/// The most nodes whose cards are named.
const MAX_PICKS: usize = 16;

#[derive(Serialize)]
struct Trial<'a> {
    hostfile: String,
    /// The `rollcall run` line, up to its `--`.
    command: String,
    /// What the command needs or lacks, for a person.
    command_needs: &'static str,
    picks: Vec<Pick<'a>>,
    /// How many nodes the placement has.
    node_count: usize,
    /// A node set of those of them that the doctor suspects.
    suspects: String,
}

/// What the job would get of one node.
#[derive(Serialize)]
struct Pick<'a> {
    node: &'a str,
    ranks: u32,
    cards: Vec<PickedCard<'a>>,
}

#[derive(Serialize)]
struct PickedCard<'a> {
    index: Option<u32>,
    model: Option<&'a str>,
}

/// Answers as `/v1/map` does if the request is wrong, or does not fit.
pub(super) async fn place(call: Call) -> Answer {
    let parameters = Parameters::of(&call);
    let flags = flags_in(&parameters);
    let mut fields = fields_of(&flags);
    fields.insert("format".into(), parameters.require("format")?.into());

    let task = PlacingTask::admit(&call, body::parse(fields)?).await?;
    let placement = match task.map().await? {
        Outcome::Placed(placement) => placement,
        Outcome::NoFit(no_fit) => return Ok(no_fit),
    };

    let source = node_source(&call, &placement);
    let nodes = placement.nodes.iter().map(|assignment| &assignment.node);
    let hostfile = placement_text(placement.clone(), task.format)?;
    Ok(Reply::json(&Trial {
        hostfile: String::from_utf8(hostfile).map_err(Refusal::failed)?,
        command: run_command(&source.flag, &flags),
        command_needs: source.remark,
        picks: placement.nodes.iter().take(MAX_PICKS).map(pick).collect(),
        node_count: placement.nodes.len(),
        suspects: node_set(nodes.filter(|node| node.suspicion().is_some())),
    }))
}

/// The keys that are given, each with a value. `gpu_model` may be given several times.
fn flags_in(parameters: &Parameters) -> Vec<(&'static str, &str)> {
    let mut flags = Vec::new();
    for key in KEYS {
        let given = parameters.0.iter().filter(|(name, _)| name == key);
        flags.extend(given.map(|(_, value)| (key, value.as_str())));
    }
    flags
}

fn fields_of(flags: &[(&str, &str)]) -> JsonObject {
    let mut fields = JsonObject::new();
    for of_one_key in flags.chunk_by(|(one, _), (other, _)| one == other) {
        let (key, first_text) = of_one_key[0];
        let value = if SWITCHES.contains(&key) {
            Value::Bool(true)
        } else if of_one_key.len() > 1 {
            of_one_key.iter().map(|(_, text)| *text).collect()
        } else {
            first_text.into()
        };
        fields.insert(key.into(), value);
    }
    fields
}

fn run_command(source_flag: &str, flags: &[(&str, &str)]) -> String {
    let mut command = format!("rollcall run {source_flag}");
    for (key, text) in flags {
        command += &format!(" --{}", key.replace('_', "-"));
        if !SWITCHES.contains(key) {
            // After a space, a value that starts with a dash would be taken for a flag.
            let separator = if text.starts_with('-') { '=' } else { ' ' };
            command += &format!("{separator}{}", quoted(text));
        }
    }
    command
}

/// Where `run` gets its nodes from.
struct NodeSource {
    flag: String,
    remark: &'static str,
}

/// The job claims through the service if it can, since only then does it see the service's store.
fn node_source(call: &Call, placement: &Placement) -> NodeSource {
    let settings = &call.state.settings;
    let has_tokens = settings.token_file.is_some();
    let socket = settings
        .socket
        .as_ref()
        .and_then(|path| std::path::absolute(path).ok());

    if let Some(path) = socket
        && (call.peer.is_on_this_machine() || !has_tokens)
    {
        NodeSource {
            flag: format!("--from {}", quoted(&format!("unix:{}", path.display()))),
            remark: "Run it on the service's machine.",
        }
    } else if has_tokens {
        NodeSource {
            flag: format!("--from {}", quoted(&call.own_url())),
            remark: "It needs your token in ROLLCALL_TOKEN.",
        }
    } else {
        let nodes = placement.nodes.iter().map(|assignment| &assignment.node);
        NodeSource {
            flag: format!("-w {}", quoted(&node_set(nodes))),
            remark: "Unless you share this service's store, it may take a card that is booked \
                     here. A service with --socket or --token-file gives a command that cannot.",
        }
    }
}

fn pick(assignment: &Assignment) -> Pick<'_> {
    let uuids = assignment.distinct_gpus();
    let cards = uuids.iter().filter_map(|uuid| assignment.gpu_facts(uuid));
    let cards = cards.map(|card| PickedCard {
        index: card.index,
        model: card.model.as_deref(),
    });
    Pick {
        node: &assignment.name,
        ranks: assignment.slots,
        cards: cards.collect(),
    }
}
