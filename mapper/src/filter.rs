//! Whether a node is of the kind that a request asks for.

use std::path::Path;

use rollcall_schemas::model::{Capability, Node};
use rollcall_schemas::nodeset::is_host_name;
use rollcall_support::text::excerpt;

use crate::expression::Expression;
use crate::rejection::Cause;
use crate::request::Request;

pub(crate) fn label<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    let label = node
        .capability
        .as_ref()?
        .labels
        .iter()
        .find(|label| label.name.as_deref() == Some(name))?;
    Some(label.value.as_deref().unwrap_or_default())
}

/// What needs no report of the node's.
pub(crate) fn allowed(node: &Node, request: &Request) -> Result<(), Cause> {
    if !is_host_name(&node.name) {
        return Err(Cause::BadName);
    }
    if node.outside_allocation == Some(true) {
        return Err(Cause::Filtered(
            "not_allocated",
            "it is not in this batch job".into(),
        ));
    }
    if node.slot_limit == Some(0) {
        return Err(Cause::NoSlots);
    }
    if request.avoids_local && node.local == Some(true) {
        return Err(Cause::Local);
    }
    match node
        .status
        .as_ref()
        .and_then(|status| status.admit.as_ref())
    {
        Some(admit)
            if !request
                .user
                .as_ref()
                .is_some_and(|(name, groups)| admit.admits(name, groups)) =>
        {
            Err(Cause::NotAdmitted(
                request.user.as_ref().map(|(name, _)| name.clone()),
            ))
        }
        _ => Ok(()),
    }
}

/// The filters that waiting does not change.
pub(crate) fn lasting(
    node: &Node,
    capability: &Capability,
    request: &Request,
) -> Result<(), Cause> {
    for flag in &request.cpu_flags {
        let flags = capability
            .cpu
            .as_ref()
            .and_then(|cpu| cpu.flags.as_ref())
            .ok_or(Cause::Unreported("CPU flags", None))?;
        if !flags.contains(flag) {
            return Err(Cause::Filtered(
                "cpu_flag",
                format!("lacks the CPU flag {flag}"),
            ));
        }
    }
    let within = request.within.iter().map(|name| (name, &None));
    for (name, wanted) in request
        .labels
        .iter()
        .map(|(name, value)| (name, value))
        .chain(within)
    {
        let reason = match (label(node, name), wanted) {
            (None, _) => format!("has no label {name}"),
            (Some(own), Some(wanted)) if own != wanted => {
                format!("has {name}={}, {wanted} asked", excerpt(own, 60))
            }
            _ => continue,
        };
        return Err(Cause::Filtered("label", reason));
    }
    request
        .conditions
        .iter()
        .filter(|condition| !condition.is_changing())
        .try_for_each(|condition| holds(node, condition))
}

/// What `--rank` gives it.
pub(crate) fn score(node: &Node, rank: &Expression) -> Result<f64, Cause> {
    rank.number(node)
        .map_err(|cause| Cause::Filtered("rank", format!("it cannot be ranked: {cause}")))
}

/// The filters that may pass later.
pub(crate) fn changing(node: &Node, request: &Request) -> Result<(), Cause> {
    request
        .mounts
        .iter()
        .try_for_each(|path| mounted(node, path))?;
    request
        .conditions
        .iter()
        .filter(|condition| condition.is_changing())
        .try_for_each(|condition| holds(node, condition))
}

fn holds(node: &Node, condition: &Expression) -> Result<(), Cause> {
    let quoted = || excerpt(&condition.to_string(), 60);
    match condition.truth(node) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Cause::Filtered("where", format!("`{}` is false", quoted()))),
        Err(cause) => Err(Cause::Filtered("where", format!("`{}`: {cause}", quoted()))),
    }
}

/// The root holds every path, and so proves none.
fn mounted(node: &Node, path: &str) -> Result<(), Cause> {
    let table = node
        .mounts
        .as_ref()
        .filter(|table| table.unavailable.is_empty());
    let table = table.ok_or_else(|| {
        Cause::Unreported(
            "mounts",
            node.mounts
                .as_ref()
                .and_then(|table| table.unavailable.first())
                .map(ToString::to_string),
        )
    })?;
    let holding = table
        .mounts
        .iter()
        .filter_map(|mount| Some((mount.path.as_deref()?, mount.responds)));
    let holding =
        holding.filter(|(own, _)| Path::new(path).starts_with(own) && (*own != "/" || path == "/"));
    match holding.max_by_key(|(own, _)| own.len()) {
        None => Err(Cause::Filtered("mount", format!("{path} is not mounted"))),
        Some((own, Some(false))) => Err(Cause::Filtered(
            "mount",
            format!("the mount {own} does not respond"),
        )),
        Some(_) => Ok(()),
    }
}
