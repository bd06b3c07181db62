//! The claims of running jobs, as far as a client may know them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use rollcall_schemas::Section;
use rollcall_schemas::model::Availability;

use super::query::Query;
use crate::read::files::ReadError;
use crate::sample::Readings;

/// Adds the claims, with who and what.
pub(super) fn add_claims(
    availability: &mut Availability,
    readings: &Readings,
    query: &Query,
    now: Instant,
) {
    let is_anonymous = query.withheld.contains(Section::Pids);
    let Some(claims) = readings.claims.optional(&mut availability.unavailable) else {
        if is_anonymous
            && readings.claims.error().is_some_and(ReadError::is_personal)
            && let Some(gap) = availability.unavailable.last_mut()
        {
            let reason = "a claim cannot be read; `rollcall status` on the node says which";
            gap.reason = Some(reason.into());
        }
        return;
    };

    availability.claims_age_ms = readings.claims.age_ms(now);
    availability.claims.clone_from(claims);
}

/// A number that changes when a claim comes, starts or goes, and stays while the claims only age.
pub(super) fn claims_digest(readings: &Readings) -> u64 {
    let mut hasher = DefaultHasher::new();
    if readings.claims.has_value()
        && let Ok(claims) = readings.claims.value()
    {
        claims.len().hash(&mut hasher);
        for claim in claims.iter() {
            claim.id.hash(&mut hasher);
            claim.pending.hash(&mut hasher);
        }
    }
    hasher.finish()
}
