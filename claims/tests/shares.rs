//! Shares of one GPU: which of them may stand side by side, and what they add up to.

use std::sync::Arc;

use rollcall_claims::Share;
use rollcall_claims::count::{Holding, StoredHolding, Viewpoint, count, counted_elsewhere};
use rollcall_claims::on_node::{Bid, FoundClaim, Judgement, Terms, judge};
use rollcall_schemas::model::{Availability, Node};

/// A claim on the card `a`, of which all shares may hold 24 bytes. With 0 ranks it is on the whole.
fn terms(id: &str, ranks: u32, bytes: u64, max_ranks: u32) -> Terms {
    let share = Share {
        uuid: "a".into(),
        ranks,
        bytes,
        max_ranks,
        max_bytes: 24,
    };
    Terms {
        id: id.into(),
        gpus: vec!["a".into()],
        gpu_shares: (ranks > 0).then_some(share).into_iter().collect(),
        ..Terms::default()
    }
}

fn found(terms: Terms) -> FoundClaim {
    FoundClaim {
        terms,
        ..FoundClaim::default()
    }
}

fn stored(terms: Terms) -> StoredHolding {
    StoredHolding {
        holding: Holding::from(&found(terms).report()),
        on_node_for_s: None,
    }
}

#[test]
fn a_share_wins_only_beside_shares_and_within_every_limit() {
    let whole = |id| terms(id, 0, 0, 0);
    for (own, rival, expected) in [
        (
            terms("own", 2, 14, 3),
            terms("rival", 1, 10, 3),
            Judgement::Won,
        ),
        (
            terms("own", 2, 15, 3),
            terms("rival", 1, 10, 3),
            Judgement::Lost,
        ),
        (
            terms("own", 2, 1, 2),
            terms("rival", 1, 1, 3),
            Judgement::Lost,
        ),
        (
            terms("own", 2, 1, 3),
            terms("rival", 1, 1, 2),
            Judgement::Lost,
        ),
        (terms("own", 1, 1, 9), whole("rival"), Judgement::Lost),
        (whole("own"), terms("rival", 1, 1, 9), Judgement::Lost),
    ] {
        let bid = Bid {
            terms: own,
            ..Bid::default()
        };
        assert_eq!(judge(&bid, 0, &[found(rival)]), expected, "{bid:?}");
    }
}

#[test]
fn the_shares_of_a_node_and_a_store_add_up_once_however_often_they_are_counted() {
    let on_node = terms("both", 2, 10, 4);
    let report = Availability::with(|report| report.claims = vec![found(on_node.clone()).report()]);
    let mut node = Node::with(|node| node.availability = Some(Arc::new(report)));
    let in_store = [stored(on_node), stored(terms("stored", 1, 3, 5))];

    let claimed = count(&node, &in_store, Viewpoint::default()).unwrap();
    let sum = Share::from(&claimed.gpu_shares[0]);
    assert_eq!((sum.ranks, sum.bytes, sum.max_ranks), (3, 13, 4));

    node.claimed = Some(Arc::new(claimed.clone()));
    let rest = counted_elsewhere(&node).unwrap();
    let again = count(&node, &[rest], Viewpoint::default()).unwrap();
    assert_eq!(again.gpu_shares, claimed.gpu_shares);

    let with_whole = count(
        &node,
        &[stored(terms("whole", 0, 0, 0))],
        Viewpoint::default(),
    );
    assert_eq!(with_whole.unwrap().gpu_shares, []);
}
