//! The remarks that say what is claimed, and by whom.

use rollcall_client::Bytes;
use rollcall_client::model::{GpuClaim, GpuUse, Node, NodeClaim};
use rollcall_support::text::{counted, excerpt};

/// A remark names this many holders, and counts the rest.
const MAX_HOLDERS: usize = 4;
const MAX_NAME_CHARS: usize = 32;

/// A text such as `claimed: 6 cores, 16 GiB, 2 GPUs; by ana (train), ben (python)`.
pub(super) fn of_node(node: &Node) -> Option<String> {
    let claimed = node.claimed.as_ref()?;
    let mut amounts = vec![counted(claimed.cores?.into(), "core")];
    if let Some(bytes @ 1..) = claimed.bytes {
        amounts.push(Bytes(bytes).to_string());
    }
    if let Some(gpus) = &claimed.gpus {
        amounts.push(counted(gpus.iter().count() as u64, "GPU"));
    }

    let amounts = amounts.join(", ");
    Some(match holders(reported_claims(node)) {
        Some(holders) => format!("claimed: {amounts}; by {holders}"),
        None => format!("claimed: {amounts}"),
    })
}

/// A text such as `claimed by ana (train)` or `16 GiB claimed for 2 ranks`, if the GPU is claimed.
pub(super) fn of_gpu(node: &Node, gpu: GpuUse<'_>) -> Option<String> {
    let what = match gpu.claim {
        GpuClaim::Unclaimed => return None,
        GpuClaim::Whole => "claimed".to_owned(),
        GpuClaim::Shared(shares) => {
            let memory = Bytes(shares.memory_bytes.unwrap_or(0));
            let ranks = counted(shares.ranks.unwrap_or(1).into(), "rank");
            format!("{memory} claimed for {ranks}")
        }
    };
    let uuid = gpu.card.uuid.as_deref()?;
    let claims = reported_claims(node).filter(|claim| claim.holds_gpu(uuid));
    Some(match holders(claims) {
        Some(holders) => format!("{what} by {holders}"),
        None => what,
    })
}

fn reported_claims(node: &Node) -> impl Iterator<Item = &NodeClaim> {
    let availability = node.availability.iter();
    availability.flat_map(|availability| &availability.claims)
}

/// Who holds `claims`, as far as the node tells. Jobs of one user and name are listed once.
fn holders<'a>(claims: impl Iterator<Item = &'a NodeClaim>) -> Option<String> {
    let mut holders: Vec<_> = claims.filter_map(holder).collect();
    holders.sort_unstable();
    holders.dedup();
    if holders.len() > MAX_HOLDERS {
        let rest = holders.split_off(MAX_HOLDERS);
        holders.push(format!("and {} more", rest.len()));
    }
    (!holders.is_empty()).then(|| holders.join(", "))
}

fn holder(claim: &NodeClaim) -> Option<String> {
    let user = excerpt(claim.user.as_deref()?, MAX_NAME_CHARS);
    Some(match &claim.name {
        Some(name) => format!("{user} ({})", excerpt(name, MAX_NAME_CHARS)),
        None => user,
    })
}
