//! The one value in which NATS keeps all claims and drains.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::claims::Ledger;
use crate::claims::records::{Claim, Drain, SWEEP_AFTER_S, VERSION};

/// How many writes are remembered.
const MAX_RECEIPTS: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredLedger {
    version: u32,
    /// The claims by their ids, each after the time of its last renewal.
    pub(super) claims: BTreeMap<String, (f64, Claim)>,
    /// The drains by their ids.
    pub(super) drains: BTreeMap<String, Drain>,
    /// A random number for each of the latest writes. By it, a writer whose answer was lost finds
    /// that its write has counted.
    pub(super) receipts: VecDeque<u64>,
}

impl StoredLedger {
    /// The live claims and the drains, when the store's clock shows `now_s`.
    pub(super) fn ledger_at(&self, now_s: f64) -> Ledger {
        let mut ledger = Ledger {
            now_s,
            ..Ledger::default()
        };
        for (id, (renewed_s, claim)) in &self.claims {
            let seconds_left = claim.seconds_left(*renewed_s, now_s);
            if seconds_left > 0.0 {
                let mut claim = claim.clone();
                claim.id.clone_from(id);
                claim.expires_in_s = seconds_left;
                ledger.claims.push(claim);
            }
        }
        let claims = &mut ledger.claims;
        claims.sort_by(|a, b| a.granted_unix_s.total_cmp(&b.granted_unix_s));

        for (id, drain) in &self.drains {
            let mut drain = drain.clone();
            drain.id.clone_from(id);
            ledger.drains.push(drain);
        }
        ledger
    }

    /// Sweeps out the claims that have long expired, and notes the `receipt` of the coming write.
    pub(super) fn prepare_to_write(&mut self, receipt: u64, now_s: f64) {
        self.claims
            .retain(|_, (renewed_s, claim)| claim.seconds_left(*renewed_s, now_s) > -SWEEP_AFTER_S);
        self.receipts.push_front(receipt);
        self.receipts.truncate(MAX_RECEIPTS);
        self.version = VERSION;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::Lease;

    /// A stored value with one claim, which was last renewed at the time 1000.
    fn with_claim_lasting(lasts_s: f64) -> StoredLedger {
        let claim = serde_json::json!({
            "version": 1,
            "nodes": [],
            "granted_unix_s": 1000.0,
            "lasts_s": lasts_s,
            "job_has_started": false,
        });
        let claim = serde_json::from_value(claim).unwrap();
        StoredLedger {
            claims: BTreeMap::from([("a".to_owned(), (1000.0, claim))]),
            ..StoredLedger::default()
        }
    }

    #[test]
    fn a_claim_expires_after_the_longest_lease_whatever_its_record_says() {
        let longest_s = Lease::LONGEST.as_secs_f64();
        let stored = with_claim_lasting(1e12);
        assert_eq!(stored.ledger_at(1000.0).claims[0].expires_in_s, longest_s);
        assert_eq!(stored.ledger_at(1000.0 + longest_s).claims, []);
    }

    #[test]
    fn a_renewal_in_the_future_does_not_lengthen_a_claim() {
        let stored = with_claim_lasting(60.0);
        assert_eq!(stored.ledger_at(0.0).claims[0].expires_in_s, 60.0);
        assert_eq!(stored.ledger_at(1045.0).claims[0].expires_in_s, 15.0);
    }
}
