//! The caller's part in an MPI job: the barrier across the nodes, and the watch for a rank that the
//! others would wait for in vain. It does no I/O.

use crate::wire::mpi::{KEYS_PER_MESSAGE, Key, MpiNotice, MpiOrder};

#[derive(Debug)]
pub(super) struct MpiHub {
    nodes_with_ranks: usize,
    nodes_in_barrier: usize,
    /// The keys that have been put since the last barrier.
    keys: Vec<Key>,
    /// The most calls of `MPI_Init` that any rank has made.
    joined: u32,
    has_left_a_barrier: bool,
    /// Of the ranks that have ended, the first that has finalized the least often, and how often.
    least_finalized: Option<(u32, u32)>,
}

impl MpiHub {
    pub(super) fn new(nodes_with_ranks: usize) -> Self {
        Self {
            nodes_with_ranks,
            nodes_in_barrier: 0,
            keys: Vec::new(),
            joined: 0,
            has_left_a_barrier: false,
            least_finalized: None,
        }
    }

    /// Returns the orders for all nodes.
    pub(super) fn on_notice(&mut self, notice: MpiNotice) -> Vec<MpiOrder> {
        match notice {
            MpiNotice::Joined(count) => self.joined = self.joined.max(count),
            MpiNotice::Keys(keys) => self.keys.extend(keys),
            MpiNotice::InBarrier => self.nodes_in_barrier += 1,
        }
        if self.nodes_in_barrier < self.nodes_with_ranks {
            return Vec::new();
        }
        self.nodes_in_barrier = 0;
        self.has_left_a_barrier = true;
        let keys = std::mem::take(&mut self.keys);
        let messages = keys
            .chunks(KEYS_PER_MESSAGE)
            .map(|keys| MpiOrder::Keys(keys.into()));
        messages.chain([MpiOrder::LeaveBarrier]).collect()
    }

    /// Whether some ranks have called `MPI_Init`, and wait there for the others.
    pub(super) fn is_starting(&self) -> bool {
        self.joined > 0 && !self.has_left_a_barrier
    }

    pub(super) fn on_end(&mut self, rank: u32, finalized: u32) {
        if self
            .least_finalized
            .is_none_or(|(_, least)| finalized < least)
        {
            self.least_finalized = Some((rank, finalized));
        }
    }

    /// A rank that has ended without finalizing the MPI job that some rank has joined. It makes no
    /// difference which of the two came first.
    pub(super) fn missing_rank(&self) -> Option<u32> {
        let (rank, finalized) = self.least_finalized?;
        (finalized < self.joined).then_some(rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_missed_only_once_a_rank_has_joined_more_often_than_it_has_finalized() {
        let mut hub = MpiHub::new(2);
        hub.on_end(3, 0);
        assert_eq!(hub.missing_rank(), None);
        hub.on_notice(MpiNotice::Joined(1));
        assert_eq!(hub.missing_rank(), Some(3));

        let mut hub = MpiHub::new(2);
        hub.on_notice(MpiNotice::Joined(1));
        hub.on_end(2, 1);
        assert_eq!(hub.missing_rank(), None);
        hub.on_notice(MpiNotice::Joined(2));
        assert_eq!(hub.missing_rank(), Some(2));
    }

    #[test]
    fn each_key_goes_out_once_and_only_when_all_nodes_are_in_the_barrier() {
        let mut hub = MpiHub::new(2);
        for count in [1500, 1] {
            let (name, value) = (String::new(), String::new());
            hub.on_notice(MpiNotice::Keys(vec![Key { name, value }; count]));
            assert!(hub.on_notice(MpiNotice::InBarrier).is_empty());

            let mut orders = hub.on_notice(MpiNotice::InBarrier);
            assert!(matches!(orders.pop(), Some(MpiOrder::LeaveBarrier)));
            let length = |order: &MpiOrder| match order {
                MpiOrder::Keys(keys) => keys.len(),
                MpiOrder::LeaveBarrier => 0,
            };
            assert_eq!(orders.iter().map(length).sum::<usize>(), count);
        }
    }
}
