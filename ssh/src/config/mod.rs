//! What the user's ssh config says of a host.
//!
//! Only ssh itself interprets the config, when it is run as `ssh -G`. That costs as much as a warm
//! login, so the answer is kept for as long as nothing has changed that it could depend on.
//!
//! - `effective` reads the answer.
//! - `sources` finds all that the answer depends on.
//! - `cache` keeps the answer between runs.

mod cache;
mod effective;
mod sources;

pub(crate) use self::cache::CacheEntry;
pub(crate) use self::effective::EffectiveConfig;
