//! Replies on their way out. All that clients have not yet taken shares one budget of memory.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rollcall_support::lock;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::session::ReplyStyle;
use crate::answer::Query;
use crate::read::max_age;

/// This holds several replies of the largest node, or a default one for each of a thousand clients.
const BUDGET_BYTES: usize = 12 << 20;
/// A reply of this size is worth sharing between the clients that ask for it together.
const LARGE_REPLY_BYTES: usize = 32 << 10;
/// How long a client may go without taking a byte of its reply.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// The bytes of a reply, which several clients may be taking.
pub(super) struct Reply {
    bytes: Vec<u8>,
    /// When a client last took some of it. `None` until the reply counts against the budget.
    last_progress: Mutex<Option<Instant>>,
    evicted: SetOnce<()>,
}

impl Reply {
    pub(super) fn new(mut bytes: Vec<u8>) -> Arc<Self> {
        if bytes.len() >= LARGE_REPLY_BYTES {
            bytes.shrink_to_fit();
        }
        Arc::new(Self {
            bytes,
            last_progress: Mutex::new(None),
            evicted: SetOnce::new(),
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Waits until the reply has to make room for others. Its clients must then be dropped.
    pub(super) async fn eviction(&self) {
        self.evicted.wait().await;
    }

    fn is_evicted(&self) -> bool {
        self.evicted.initialized()
    }
}

/// A large reply, with all that its bytes depend on beside the sample.
struct SharedReply {
    query: Query,
    style: ReplyStyle,
    /// Claims are fresher than the rest of a sample, so a change of them outdates the reply.
    claims_digest: u64,
    rendered_at: Instant,
    reply: Arc<Reply>,
}

/// Writes replies, and bounds the memory that slow clients can hold.
#[derive(Default)]
pub(super) struct Outbox {
    /// The replies that count against the budget.
    held: Mutex<Vec<Weak<Reply>>>,
    last_large: Mutex<Option<SharedReply>>,
}

impl Outbox {
    /// A large reply that was just made for the same query, style and claims, or else what
    /// `render` makes.
    pub(super) fn shared_or_rendered(
        &self,
        query: &Query,
        style: ReplyStyle,
        claims_digest: u64,
        render: impl FnOnce() -> Vec<u8>,
    ) -> Arc<Reply> {
        let mut last_large = lock(&self.last_large);
        if let Some(last) = &*last_large {
            let is_outdated = last.rendered_at.elapsed() >= max_age::SAMPLE
                || last.claims_digest != claims_digest;
            if is_outdated || last.reply.is_evicted() {
                *last_large = None;
            } else if last.query == *query && last.style == style {
                return Arc::clone(&last.reply);
            }
        }

        let reply = Reply::new(render());
        if reply.bytes.len() >= LARGE_REPLY_BYTES {
            *last_large = Some(SharedReply {
                query: query.clone(),
                style,
                claims_digest,
                rendered_at: Instant::now(),
                reply: Arc::clone(&reply),
            });
        }
        reply
    }

    /// Counts `reply` against the budget, and notes that it has made progress. Past the budget,
    /// the other replies that have waited longest for their clients are evicted.
    pub(super) fn hold(&self, reply: &Arc<Reply>) {
        let earlier_progress = lock(&reply.last_progress).replace(Instant::now());
        if earlier_progress.is_some() {
            return;
        }

        let mut held = lock(&self.held);
        let mut others: Vec<_> = held.iter().filter_map(Weak::upgrade).collect();
        let others_bytes: usize = others.iter().map(|other| other.bytes.capacity()).sum();
        let mut total_bytes = others_bytes + reply.bytes.capacity();

        if total_bytes > BUDGET_BYTES {
            others.sort_by_key(|other| Reverse(*lock(&other.last_progress)));
        }
        while total_bytes > BUDGET_BYTES
            && let Some(stalest) = others.pop()
        {
            total_bytes -= stalest.bytes.capacity();
            let _ = stalest.evicted.set(());
        }
        *held = others.iter().chain([reply]).map(Arc::downgrade).collect();
    }

    /// Writes all of `reply`. An error concerns this client alone.
    pub(super) async fn write(
        &self,
        reply: Arc<Reply>,
        writer: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut rest = reply.bytes();
        while !rest.is_empty() {
            // The second branch is polled only if the write has to wait, which most never do.
            let written = tokio::select! {
                biased;
                written = writer.write(rest) => written?,
                error = self.hold_while_stalled(&reply) => return Err(error),
            };
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            rest = &rest[written..];
        }
        timeout(WRITE_TIMEOUT, writer.flush()).await?
    }

    /// Holds `reply` for a client that is not reading, until it is evicted or the time is up.
    async fn hold_while_stalled(&self, reply: &Arc<Reply>) -> io::Error {
        self.hold(reply);
        let _ = timeout(WRITE_TIMEOUT, reply.eviction()).await;
        io::Error::new(ErrorKind::TimedOut, "the client does not read its replies")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply_of(bytes: usize) -> Arc<Reply> {
        Reply::new(vec![0; bytes])
    }

    #[test]
    fn past_the_budget_the_reply_that_has_waited_longest_goes() {
        let outbox = Outbox::default();
        let replies: Vec<_> = (0..4).map(|_| reply_of(BUDGET_BYTES / 3)).collect();
        // The first one's client takes some more before the fourth comes.
        for index in [0, 1, 2, 0, 3] {
            outbox.hold(&replies[index]);
        }
        let evicted: Vec<_> = replies.iter().map(|reply| reply.is_evicted()).collect();
        assert_eq!(evicted, [false, true, false, false]);
    }

    #[test]
    fn a_reply_that_was_taken_frees_its_part_and_one_larger_than_all_still_goes_out() {
        let outbox = Outbox::default();
        let small = reply_of(100);
        outbox.hold(&small);
        for _ in 0..5 {
            let taken_at_once = reply_of(BUDGET_BYTES / 2);
            outbox.hold(&taken_at_once);
        }
        assert!(!small.is_evicted());

        let huge = reply_of(BUDGET_BYTES + 1);
        outbox.hold(&huge);
        assert!(!huge.is_evicted());
    }
}
