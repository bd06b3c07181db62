//! One node's keys and its part of the barrier. It does no I/O.

use std::collections::HashMap;

use super::request::{Fault, Request};
use crate::wire::mpi::{
    KEYS_PER_MESSAGE, Key, MAX_KEY_BYTES, MAX_KEYS_PER_RANK, MAX_VALUE_BYTES, MpiNotice, MpiPlan,
};

const MAPPING_KEY: &str = "PMI_process_mapping";

pub(super) struct Exchange {
    plan: MpiPlan,
    /// The keys of all ranks up to the last barrier.
    keys: HashMap<String, String>,
    /// The keys of this node's ranks since then.
    new_keys: Vec<Key>,
    ranks: Vec<Rank>,
    ranks_in_barrier: usize,
    /// The most calls of `MPI_Init` that any of the ranks has made.
    joined: u32,
    /// What the caller has yet to be told.
    pub(super) notices: Vec<MpiNotice>,
}

#[derive(Clone, Copy, Default)]
struct Rank {
    is_joined: bool,
    finalized: u32,
    keys_put: usize,
}

/// What follows for a rank from its request.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Answer(String),
    /// It gets its answer when the barrier is left.
    AwaitBarrier,
    Abort(u8),
}

impl Exchange {
    pub(super) fn new(plan: MpiPlan, local_ranks: usize) -> Self {
        let mut keys = HashMap::new();
        if !plan.mapping.is_empty() {
            keys.insert(MAPPING_KEY.into(), plan.mapping.clone());
        }
        Self {
            plan,
            keys,
            new_keys: Vec::new(),
            ranks: vec![Rank::default(); local_ranks],
            ranks_in_barrier: 0,
            joined: 0,
            notices: Vec::new(),
        }
    }

    /// How often the rank with this index on the node has called `MPI_Finalize`.
    pub(super) fn finalized(&self, index: usize) -> u32 {
        self.ranks[index].finalized
    }

    /// A later MPI program of the same ranks puts the same keys again, and its values then hold.
    pub(super) fn add_keys(&mut self, keys: &[Key]) {
        self.keys
            .extend(keys.iter().map(|key| (key.name.clone(), key.value.clone())));
    }

    pub(super) fn on_request(&mut self, index: usize, request: Request) -> Result<Step, Fault> {
        let rank = &mut self.ranks[index];
        let answer = match request {
            Request::Init { version } if version != "1" => {
                return Err(Fault::OtherVersion(version));
            }
            Request::Init { .. } if rank.is_joined => return Err(Fault::SecondInit),
            Request::Init { .. } => {
                rank.is_joined = true;
                rank.keys_put = 0;
                if rank.finalized >= self.joined {
                    self.joined = rank.finalized + 1;
                    self.notices.push(MpiNotice::Joined(self.joined));
                }
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            Request::Abort { code } => return Ok(Step::Abort(exit_code_for(code))),
            _ if !rank.is_joined => return Err(Fault::NoInit),
            Request::GetMaxes => format!(
                "maxes kvsname_max=256 keylen_max={MAX_KEY_BYTES} vallen_max={MAX_VALUE_BYTES}"
            ),
            Request::GetAppnum => "appnum appnum=0".into(),
            Request::GetUniverseSize => format!("universe_size size={}", self.plan.size),
            Request::GetKvsName => format!("my_kvsname kvsname={}", self.plan.name),
            Request::Put(_) if rank.keys_put == MAX_KEYS_PER_RANK => {
                return Err(Fault::TooManyKeys(MAX_KEYS_PER_RANK));
            }
            Request::Put(key) => {
                rank.keys_put += 1;
                self.new_keys.push(key);
                "put_result rc=0 msg=success".into()
            }
            Request::Get { name } => match self.keys.get(&name) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            Request::Barrier => {
                self.enter_barrier();
                return Ok(Step::AwaitBarrier);
            }
            Request::Finalize => {
                rank.is_joined = false;
                rank.finalized += 1;
                "finalize_ack".into()
            }
            Request::Unsupported { answer } => format!("{answer} rc=1 msg=not_offered_by_rollcall"),
        };
        Ok(Step::Answer(format!("cmd={answer}\n")))
    }

    fn enter_barrier(&mut self) {
        self.ranks_in_barrier += 1;
        if self.ranks_in_barrier < self.ranks.len() {
            return;
        }
        self.ranks_in_barrier = 0;
        for keys in std::mem::take(&mut self.new_keys).chunks(KEYS_PER_MESSAGE) {
            self.notices.push(MpiNotice::Keys(keys.into()));
        }
        self.notices.push(MpiNotice::InBarrier);
    }
}

/// An exit code has eight bits, and a code such as 256 must not pass for a success.
fn exit_code_for(code: i64) -> u8 {
    match code as u8 {
        0 if code != 0 => 1,
        low_bits => low_bits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

    fn ask(exchange: &mut Exchange, index: usize, line: &str) -> Result<Step, Fault> {
        exchange.on_request(index, Request::parse(line)?)
    }

    fn joined_pair() -> Exchange {
        let mut exchange = Exchange::new(MpiPlan::new(&[2, 1]), 2);
        for index in 0..2 {
            ask(&mut exchange, index, INIT).unwrap();
        }
        assert_eq!(
            std::mem::take(&mut exchange.notices),
            [MpiNotice::Joined(1)]
        );
        exchange
    }

    #[test]
    fn keys_go_to_the_caller_once_all_ranks_of_the_node_are_in_the_barrier() {
        let mut exchange = joined_pair();
        ask(&mut exchange, 0, "cmd=put key=a value=1").unwrap();
        assert_eq!(
            ask(&mut exchange, 0, "cmd=barrier_in"),
            Ok(Step::AwaitBarrier)
        );
        assert_eq!(exchange.notices, []);

        ask(&mut exchange, 1, "cmd=barrier_in").unwrap();
        let (name, value) = ("a".into(), "1".into());
        let keys = vec![Key { name, value }];
        assert_eq!(
            exchange.notices,
            [MpiNotice::Keys(keys.clone()), MpiNotice::InBarrier]
        );
        exchange.add_keys(&keys);
        let answer = "cmd=get_result rc=0 msg=success value=1\n".into();
        assert_eq!(
            ask(&mut exchange, 1, "cmd=get key=a"),
            Ok(Step::Answer(answer))
        );
    }

    #[test]
    fn a_rank_joins_again_only_after_it_has_finalized() {
        let mut exchange = joined_pair();
        assert_eq!(ask(&mut exchange, 0, INIT), Err(Fault::SecondInit));
        ask(&mut exchange, 1, "cmd=finalize").unwrap();
        assert_eq!(ask(&mut exchange, 1, "cmd=barrier_in"), Err(Fault::NoInit));
        ask(&mut exchange, 1, INIT).unwrap();
        assert_eq!(exchange.notices, [MpiNotice::Joined(2)]);
    }

    #[test]
    fn each_rank_has_its_own_limit_of_keys() {
        let mut exchange = joined_pair();
        let put = "cmd=put key=a value=1";
        for _ in 0..MAX_KEYS_PER_RANK {
            ask(&mut exchange, 0, put).unwrap();
        }
        assert_eq!(ask(&mut exchange, 0, put), Err(Fault::TooManyKeys(4096)));
        assert!(ask(&mut exchange, 1, put).is_ok());
    }

    #[test]
    fn no_code_of_an_abort_but_zero_is_a_success() {
        assert_eq!([0, 7, 256, -1].map(exit_code_for), [0, 7, 1, 255]);
    }
}
