//! Which nodes of a live source a map can take as they are, without a copy.

use rollcall_claims::count::reported_claims;
use rollcall_schemas::model::Node;
use rollcall_schemas::shared::Weight;

/// The mapper's weight of a node, or `None` if a view may have to change the node even when no
/// finding, claim or drain names it.
pub(crate) fn weigh_if_unmarked(node: &Node) -> Option<Weight> {
    let has_relayed_marks = node.slurm.is_some() || !node.findings.is_empty();
    let has_uncounted_claims = node.claimed.is_none() && !reported_claims(node).is_empty();
    // A claim or a drain may name the node by an alias, which a sieve of names does not find.
    let has_aliases = node.aliases.is_some();
    if has_relayed_marks || has_uncounted_claims || has_aliases || node.names_holders() {
        return None;
    }
    rollcall_mapper::weigh(node)
}
