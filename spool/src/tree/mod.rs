//! Manifests, and how a directory is scanned for one or compared with one.

mod ignore_rules;
mod manifest;
mod scan;
mod walk;

pub(crate) use self::manifest::{
    ContentHash, Entry, FileItem, Item, Manifest, Stamp, UNKNOWN_HASH, copy_and_hash, identity_of,
};
pub(crate) use self::scan::{origin_of, scan};
pub(crate) use self::walk::{Found, Walk, remove_tree};
