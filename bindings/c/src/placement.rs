//! Maps, claims and releases.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use rollcall_client::store::Lease;
use rollcall_client::{Error, Format, blocking};

use crate::boundary::{Status, Texts, attempt, c_text, free, give, guard, optional_text, text};
use crate::cluster::{Cluster, client};
use crate::request::{self, Request};
use crate::survey::Node;

/// One node's part of a job.
#[repr(C)]
pub struct Assignment {
    /// The node's name.
    name: *const c_char,
    /// How many ranks it gets.
    slots: u32,
    /// Its part of the job's total speed, from 0 to 1. Unless every chosen node is measured, its part of the ranks.
    share: f64,
    /// The UUIDs of its ranks' GPUs, with commas between.
    gpus: *const c_char,
    /// The node as it was when it was chosen.
    node: *const Node,
}

/// Where a job's ranks go. Give one from rollcall_map back with rollcall_placement_free.
pub struct Placement {
    whole: rollcall_client::Placement,
    assignments: Vec<Assignment>,
    written: Mutex<HashMap<&'static str, CString>>,
    _pointed_to: (Vec<Node>, Texts),
}

/// A placement that no other caller gets. It is renewed until it is given back with rollcall_release, and ends at most a
/// minute after this process.
pub struct Claim {
    held: blocking::Claim,
    id: CString,
    placement: Placement,
}

impl Placement {
    fn of(whole: rollcall_client::Placement) -> Self {
        let mut texts = Texts::default();
        let nodes: Vec<_> = whole
            .nodes
            .iter()
            .map(|part| Node::of(&part.node, &mut texts))
            .collect();
        let assignments = whole
            .nodes
            .iter()
            .zip(&nodes)
            .map(|(part, node)| Assignment {
                name: texts.keep(&part.name),
                slots: part.slots,
                share: part.share,
                gpus: texts.keep(&part.gpus.join(",")),
                node,
            });
        Self {
            assignments: assignments.collect(),
            whole,
            written: Mutex::default(),
            _pointed_to: (nodes, texts),
        }
    }

    fn written(&self, format: &str) -> Result<*const c_char, Error> {
        let format = format
            .parse::<Format>()
            .map_err(|error| Error::Usage(error.to_string()))?;
        let mut bytes = Vec::new();
        self.whole
            .write(format, &mut bytes)
            .map_err(|error| Error::Usage(error.to_string()))?;
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(written
            .entry(format.name())
            .or_insert_with(|| c_text(&String::from_utf8_lossy(&bytes)))
            .as_ptr())
    }
}

/// Places a request. It respects claims, and makes none.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_map(
    cluster: Option<&Cluster>,
    request: Option<&Request>,
    placement: Option<&mut MaybeUninit<Option<Box<Placement>>>>,
) -> Status {
    give(placement, || {
        client(cluster)?
            .map(&request::of(request)?)
            .map(Placement::of)
    })
}

/// How many ranks it places.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_ranks(placement: Option<&Placement>) -> u32 {
    placement.map_or(0, |placement| placement.whole.ranks())
}

/// How many nodes get ranks.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_count(placement: Option<&Placement>) -> usize {
    placement.map_or(0, |placement| placement.assignments.len())
}

/// Each of those; NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_assignment(
    placement: Option<&Placement>,
    index: usize,
) -> Option<&Assignment> {
    placement?.assignments.get(index)
}

/// Its text in one of the formats of `rollcall map`, such as "openmpi" or "json". If that is NULL, rollcall_error() says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_placement_text(
    placement: Option<&Placement>,
    format: *const c_char,
) -> *const c_char {
    let mut written = std::ptr::null();
    attempt(|| {
        // SAFETY: the header asks for a string.
        let format = unsafe { text(format, "the format") }?;
        crate::boundary::needed(placement, "the placement")?
            .written(format)
            .map(|text| written = text)
    });
    written
}

/// Frees it, with its assignments and texts.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_placement_free(placement: Option<Box<Placement>>) {
    free(placement);
}

/// Maps and claims in one step. `note`, which may be NULL, says in `rollcall claims` what it is for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rollcall_claim(
    cluster: Option<&Cluster>,
    request: Option<&Request>,
    note: *const c_char,
    claim: Option<&mut MaybeUninit<Option<Box<Claim>>>>,
) -> Status {
    give(claim, || {
        // SAFETY: the header asks for a string.
        let lease = unsafe { optional_text(note, "the note") }?
            .into_iter()
            .fold(Lease::for_a_job(), Lease::note);
        let held = client(cluster)?.claim(&request::of(request)?, lease)?;
        Ok(Claim {
            id: c_text(held.id()),
            placement: Placement::of(held.placement().clone()),
            held,
        })
    })
}

/// Its name in `rollcall claims`.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_id(claim: Option<&Claim>) -> *const c_char {
    claim.map_or(c"".as_ptr(), |claim| claim.id.as_ptr())
}

/// What it holds.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_placement(claim: Option<&Claim>) -> Option<&Placement> {
    Some(&claim?.placement)
}

/// False once a renewal has found it gone, as when an admin has released it; and while none has succeeded for a minute.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_claim_is_held(claim: Option<&Claim>) -> bool {
    claim.is_some_and(|claim| claim.held.is_held())
}

/// Ends the claim, and frees it with its placement. It is freed after a failure too, and then expires by itself.
#[unsafe(no_mangle)]
pub extern "C" fn rollcall_release(claim: Option<Box<Claim>>) -> Status {
    guard(|| claim.map_or(Ok(()), |claim| claim.held.release()))
}
