//! Reads the node sets in requests.
//!
//! A set only selects among the service's own nodes. Groups and operators are for the caller to
//! expand.

use rollcall_client::api::{Refusal, RefusalCode};
use rollcall_client::engine::run_blocking;
use rollcall_client::{HostError, HostList};
use rollcall_schemas::nodeset;
use rollcall_support::text::excerpt;

const MAX_HOSTS: u64 = 200_000;

#[derive(Debug, thiserror::Error)]
enum NodeSetError {
    #[error("expected a node set without operators, of up to {MAX_HOSTS} names")]
    Unsupported,
    #[error(transparent)]
    Syntax(#[from] nodeset::NodesetError),
    #[error(transparent)]
    Host(#[from] HostError),
}

/// Expands the set that was given under `key`. That can take long, so it happens on a thread.
pub(super) async fn parse(key: &str, set: String) -> Result<HostList, Refusal> {
    let expanded = run_blocking(move || expand(&set)).await?;
    expanded.map_err(|error| Refusal::usage(format!("{key}: {error}")))
}

/// Like [`parse`], for a key of a body. There an empty set counts as absent.
pub(super) async fn parse_optional(
    key: &str,
    set: Option<String>,
) -> Result<Option<HostList>, Refusal> {
    match set {
        Some(set) if !set.is_empty() => Ok(Some(parse(key, set).await?)),
        _ => Ok(None),
    }
}

/// The refusal of a name that is none of the service's nodes.
pub(super) fn no_node(name: &str) -> Refusal {
    let message = format!("the service has no node '{}'", excerpt(name, 200));
    Refusal::new(RefusalCode::NoNode, message)
}

fn expand(set: &str) -> Result<HostList, NodeSetError> {
    if set.contains(['!', '&']) || nodeset::count(set)? > MAX_HOSTS {
        return Err(NodeSetError::Unsupported);
    }
    Ok(set.parse()?)
}
