//! Whether a node is of the kind that a request asks for.

use std::path::Path;

use rollcall_schemas::model::{Capability, Node};
use rollcall_schemas::nodeset::is_host_name;

use crate::expression::Expression;
use crate::placement::{Cause, Figure};
use crate::request::Request;

/// The value of the node's label `name`. A label without a value has the empty one.
pub(crate) fn label_value<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    let mut labels = node.capability.as_ref()?.labels.iter();
    let label = labels.find(|label| label.name.as_deref() == Some(name))?;
    Some(label.value.as_deref().unwrap_or_default())
}

/// Checks that the job may use the node at all. This needs none of the node's figures.
pub(super) fn check_allowed(node: &Node, request: &Request) -> Result<(), Cause> {
    if !is_host_name(&node.name) {
        return Err(Cause::BadName);
    }
    if node.outside_allocation == Some(true) {
        return Err(Cause::NotAllocated);
    }
    if node.slot_limit == Some(0) {
        return Err(Cause::NoSlots);
    }
    if request.avoids_local && node.local == Some(true) {
        return Err(Cause::Local);
    }
    if let Some(status) = &node.status
        && let Some(admit) = &status.admit
    {
        let user = request.user.as_ref();
        if !user.is_some_and(|user| admit.admits(&user.name, &user.groups)) {
            return Err(Cause::NotAdmitted {
                user: user.map(|user| user.name.clone()),
            });
        }
    }
    Ok(())
}

/// Checks the filters whose outcome waiting does not change.
pub(super) fn check_lasting(
    node: &Node,
    capability: &Capability,
    request: &Request,
) -> Result<(), Cause> {
    for flag in &request.cpu_flags {
        check_cpu_flag(capability, flag)?;
    }
    for label in &request.labels {
        check_label(node, &label.name, label.value.as_deref())?;
    }
    if let Some(network) = &request.network
        && network.address_of(node).is_none()
    {
        return Err(Cause::NotOnNetwork(network.to_string()));
    }
    if let Some(name) = &request.within {
        check_label(node, name, None)?;
    }
    for condition in &request.conditions {
        if !condition.is_changing() {
            check_condition(node, condition)?;
        }
    }
    Ok(())
}

/// Checks the filters that a node may fail now and pass later.
pub(super) fn check_changing(node: &Node, request: &Request) -> Result<(), Cause> {
    for path in &request.mounts {
        check_mount(node, path)?;
    }
    for condition in &request.conditions {
        if condition.is_changing() {
            check_condition(node, condition)?;
        }
    }
    Ok(())
}

/// The value of a request's `rank` expression for the node.
pub(crate) fn score(node: &Node, rank: &Expression) -> Result<f64, Cause> {
    rank.number_for(node)
        .map_err(|error| Cause::Unranked(Box::new(error)))
}

fn check_cpu_flag(capability: &Capability, flag: &str) -> Result<(), Cause> {
    match capability.cpu.as_ref().and_then(|cpu| cpu.flags.as_ref()) {
        Some(flags) if flags.contains(flag) => Ok(()),
        Some(_) => Err(Cause::LacksCpuFlag(flag.into())),
        None => Err(Cause::Unreported {
            figure: Figure::CpuFlags,
            reason: None,
        }),
    }
}

fn check_label(node: &Node, name: &str, asked: Option<&str>) -> Result<(), Cause> {
    let Some(value) = label_value(node, name) else {
        return Err(Cause::LacksLabel(name.into()));
    };
    match asked {
        Some(asked) if asked != value => Err(Cause::wrong_label(name, value, asked)),
        _ => Ok(()),
    }
}

fn check_condition(node: &Node, condition: &Expression) -> Result<(), Cause> {
    let error = match condition.is_true_for(node) {
        Ok(true) => return Ok(()),
        Ok(false) => None,
        Err(error) => Some(Box::new(error)),
    };
    Err(Cause::FailsCondition {
        condition: condition.excerpt(),
        error,
    })
}

fn check_mount(node: &Node, path: &str) -> Result<(), Cause> {
    let table = match &node.mounts {
        Some(table) if table.unavailable.is_empty() => table,
        incomplete => {
            let gap = incomplete
                .iter()
                .flat_map(|table| &table.unavailable)
                .next();
            return Err(Cause::Unreported {
                figure: Figure::Mounts,
                reason: gap.map(ToString::to_string),
            });
        }
    };
    let innermost = table
        .mounts
        .iter()
        .filter_map(|mount| Some((mount.path.as_deref()?, mount)))
        .filter(|(mount_point, _)| holds_path(mount_point, path))
        .max_by_key(|(mount_point, _)| mount_point.len());
    let Some((mount_point, mount)) = innermost else {
        return Err(Cause::NotMounted(path.into()));
    };
    if mount.responds == Some(false) {
        return Err(Cause::MountHangs(mount_point.into()));
    }
    Ok(())
}

/// Every path lies under the root, which therefore says nothing of any path but itself.
fn holds_path(mount_point: &str, path: &str) -> bool {
    if mount_point == "/" {
        path == "/"
    } else {
        Path::new(path).starts_with(mount_point)
    }
}
