//! Replies on their way out. All that clients have not yet taken shares one budget of memory.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rollcall_schemas::Layout;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::SetOnce;

use crate::answer::Query;
use crate::read::max_age;
use rollcall_support::lock;

/// Several replies of the largest node, or a default one for each of a thousand clients.
const BUDGET_BYTES: usize = 12 << 20;
/// A reply of this size is worth sharing between the clients who ask for it together.
const LARGE_BYTES: usize = 32 << 10;
/// How long a client may take no byte of a reply.
pub(crate) const WRITE_LIMIT: Duration = Duration::from_secs(30);

/// The bytes of a reply, which several clients may be taking.
pub(crate) struct Reply {
    bytes: Vec<u8>,
    /// When any of them last took some; `None` until it counts against the budget.
    progress: Mutex<Option<Instant>>,
    evicted: SetOnce<()>,
}

/// All that the bytes of a reply depend on, beside the sample: the query, `init`, and the layout.
pub(crate) type Recipe = (Query, u32, Layout);

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: Mutex<Vec<Weak<Reply>>>,
    last_large: Mutex<Option<(Recipe, Instant, Arc<Reply>)>>,
}

impl Reply {
    pub(crate) fn new(mut bytes: Vec<u8>) -> Arc<Self> {
        if bytes.len() >= LARGE_BYTES {
            bytes.shrink_to_fit();
        }
        Arc::new(Self {
            bytes,
            progress: Mutex::new(None),
            evicted: SetOnce::new(),
        })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Ends when the reply has to make room for others.
    pub(crate) async fn evicted(&self) {
        self.evicted.wait().await;
    }
}

impl Outbox {
    /// The reply that `render` makes, or a large one that was just made from the same recipe.
    pub(crate) fn shared(
        &self,
        recipe: Recipe,
        render: impl FnOnce(&Recipe) -> Vec<u8>,
    ) -> Arc<Reply> {
        let mut last = lock(&self.last_large);
        last.take_if(|(_, at, reply)| {
            at.elapsed() >= max_age::SAMPLE || reply.evicted.initialized()
        });
        if let Some((.., reply)) = last.as_ref().filter(|(same, ..)| *same == recipe) {
            return Arc::clone(reply);
        }
        let reply = Reply::new(render(&recipe));
        if reply.bytes.len() >= LARGE_BYTES {
            *last = Some((recipe, Instant::now(), Arc::clone(&reply)));
        }
        reply
    }

    /// Counts `reply` against the budget. Past it, those that have waited longest for their clients go.
    pub(crate) fn hold(&self, reply: &Arc<Reply>) {
        if lock(&reply.progress).replace(Instant::now()).is_some() {
            return;
        }
        let mut waiting = lock(&self.waiting);
        let mut others: Vec<_> = waiting.iter().filter_map(Weak::upgrade).collect();
        let mut total = others
            .iter()
            .chain([reply])
            .map(|held| held.bytes.capacity())
            .sum::<usize>();
        if total > BUDGET_BYTES {
            others.sort_by_key(|held| std::cmp::Reverse(*lock(&held.progress)));
        }
        while let Some(stalest) = others.pop_if(|_| total > BUDGET_BYTES) {
            total -= stalest.bytes.capacity();
            let _ = stalest.evicted.set(());
        }
        *waiting = others.iter().chain([reply]).map(Arc::downgrade).collect();
    }

    /// Writes all of `reply`, or fails for this client alone.
    pub(crate) async fn write(
        &self,
        reply: Arc<Reply>,
        writer: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut rest = reply.bytes();
        while !rest.is_empty() {
            let stalled = async {
                // This is polled only when the write has to wait, which most never do.
                self.hold(&reply);
                let _ = tokio::time::timeout(WRITE_LIMIT, pin!(reply.evicted())).await;
            };
            tokio::select! {
                biased;
                written = writer.write(rest) => match written? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => rest = &rest[count..],
                },
                () = stalled => return Err(io::Error::new(io::ErrorKind::TimedOut, "the client does not read its replies")),
            }
        }
        tokio::time::timeout(WRITE_LIMIT, writer.flush()).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_budget_the_reply_that_has_waited_longest_goes() {
        let outbox = Outbox::default();
        let replies = [(); 4].map(|()| Reply::new(vec![0; BUDGET_BYTES / 3]));
        // The first one's client takes some more before the fourth comes.
        [0, 1, 2, 0, 3]
            .into_iter()
            .for_each(|index| outbox.hold(&replies[index]));
        assert_eq!(
            replies.each_ref().map(|reply| reply.evicted.initialized()),
            [false, true, false, false]
        );
    }

    #[test]
    fn a_reply_that_was_taken_frees_its_part_and_one_larger_than_all_still_goes_out() {
        let (outbox, small) = (Outbox::default(), Reply::new(vec![0; 100]));
        outbox.hold(&small);
        (0..5).for_each(|_| outbox.hold(&Reply::new(vec![0; BUDGET_BYTES / 2])));
        assert!(!small.evicted.initialized());
        let huge = Reply::new(vec![0; BUDGET_BYTES + 1]);
        outbox.hold(&huge);
        assert!(!huge.evicted.initialized());
    }
}
