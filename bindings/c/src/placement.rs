//! Places a request, and claims and releases the placement.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use rollcall_client::store::Lease;
use rollcall_client::{Error, Format, blocking};
use rollcall_support::lock;

use crate::boundary::{
    Status, StringArena, c_string, create, free, non_null, optional_str, record_failure,
    required_str, status_of, usage_error,
};
use crate::cluster::{Cluster, client};
use crate::request::{self, Request};
use crate::survey::Node;

/// One node's part of a job.
#[repr(C)]
pub struct Assignment {
    /// The node's name.
    name: *const c_char,
    /// How many ranks the node gets.
    slots: u32,
    /// The node's part of the job's total speed, from 0 to 1. If any chosen node is unmeasured,
    /// this is its part of the ranks instead.
    share: f64,
    /// The UUIDs of its ranks' GPUs, with commas between them.
    gpus: *const c_char,
    /// The node as it was when it was chosen.
    node: *const Node,
}

/// Where a job's ranks go. Give one from rollcall_map back with rollcall_placement_free.
pub struct Placement {
    inner: rollcall_client::Placement,
    assignments: Vec<Assignment>,
    /// The texts that have been handed out, by the name of their format.
    texts: Mutex<HashMap<&'static str, CString>>,
    // The assignments point into these two, and the nodes point into `inner`.
    _nodes: Vec<Node>,
    _strings: StringArena,
}

/// A placement that no other caller gets. It is renewed until it is given back with
/// rollcall_release, and ends at most a minute after this process.
pub struct Claim {
    held: blocking::Claim,
    id: CString,
    placement: Placement,
}

impl Placement {
    fn new(inner: rollcall_client::Placement) -> Self {
        let mut strings = StringArena::default();
        let nodes: Vec<Node> = inner
            .nodes
            .iter()
            .map(|assignment| Node::new(&assignment.node, &mut strings))
            .collect();
        let mut assignments = Vec::with_capacity(nodes.len());
        for (assignment, node) in inner.nodes.iter().zip(&nodes) {
            assignments.push(Assignment {
                name: strings.keep(&assignment.name),
                slots: assignment.slots,
                share: assignment.share,
                gpus: strings.keep(&assignment.gpus.join(",")),
                node,
            });
        }
        Self {
            inner,
            assignments,
            texts: Mutex::default(),
            _nodes: nodes,
            _strings: strings,
        }
    }

    /// The placement in a format. A text is never replaced, because C may still point to it.
    fn text(&self, format: &str) -> Result<*const c_char, Error> {
        let format: Format = format.parse().map_err(usage_error)?;
        let mut bytes = Vec::new();
        self.inner.write(format, &mut bytes).map_err(usage_error)?;
        let mut texts = lock(&self.texts);
        let text = texts
            .entry(format.name())
            .or_insert_with(|| c_string(&String::from_utf8_lossy(&bytes)));
        Ok(text.as_ptr())
    }
}

/// Places a request. This respects others' claims, and makes none.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_map(
    cluster: Option<&Cluster>,
    request: Option<&Request>,
    placement: Option<&mut MaybeUninit<Option<Box<Placement>>>>,
) -> Status {
    create(placement, || {
        let placement = client(cluster)?.map(&request::build(request)?)?;
        Ok(Placement::new(placement))
    })
}

/// How many ranks are placed.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_ranks(placement: Option<&Placement>) -> u32 {
    placement.map_or(0, |placement| placement.inner.ranks())
}

/// How many nodes get ranks.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_count(placement: Option<&Placement>) -> usize {
    placement.map_or(0, |placement| placement.assignments.len())
}

/// The part of the node at `index`, from 0, or NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_assignment(
    placement: Option<&Placement>,
    index: usize,
) -> Option<&Assignment> {
    placement?.assignments.get(index)
}

/// The placement in one of the formats of `rollcall map`, such as "openmpi" or "json". If the
/// result is NULL, rollcall_error() says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_placement_text(
    placement: Option<&Placement>,
    format: *const c_char,
) -> *const c_char {
    let mut text = std::ptr::null();
    record_failure(|| {
        // SAFETY: the header asks for a string.
        let format = unsafe { required_str(format, "the format") }?;
        text = non_null(placement, "the placement")?.text(format)?;
        Ok(())
    });
    text
}

/// Frees the placement, with its assignments and texts.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_free(placement: Option<Box<Placement>>) {
    free(placement);
}

/// Maps and claims in one step. `note`, which may be NULL, says in `rollcall claims` what the claim
/// is for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_claim(
    cluster: Option<&Cluster>,
    request: Option<&Request>,
    note: *const c_char,
    claim: Option<&mut MaybeUninit<Option<Box<Claim>>>>,
) -> Status {
    create(claim, || {
        // SAFETY: the header asks for a string.
        let note = unsafe { optional_str(note, "the note") }?;
        let lease = match note {
            Some(note) => Lease::for_a_job().note(note),
            None => Lease::for_a_job(),
        };
        let held = client(cluster)?.claim(&request::build(request)?, lease)?;
        Ok(Claim {
            id: c_string(held.id()),
            placement: Placement::new(held.placement().clone()),
            held,
        })
    })
}

/// The claim's name in `rollcall claims`.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_id(claim: Option<&Claim>) -> *const c_char {
    claim.map_or(c"".as_ptr(), |claim| claim.id.as_ptr())
}

/// The placement that the claim holds.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_placement(claim: Option<&Claim>) -> Option<&Placement> {
    Some(&claim?.placement)
}

/// Whether the claim still holds. It does not once a renewal has found it gone, as when an admin
/// has released it, nor while no renewal has succeeded for a minute.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_is_held(claim: Option<&Claim>) -> bool {
    claim.is_some_and(|claim| claim.held.is_held())
}

/// Ends the claim, and frees it with its placement. After a failure the claim is freed all the
/// same, and expires by itself.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_release(claim: Option<Box<Claim>>) -> Status {
    status_of(|| match claim {
        Some(claim) => claim.held.release(),
        None => Ok(()),
    })
}
