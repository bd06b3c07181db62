//! Carries the requests of a node's ranks to its exchange, and the answers back.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rollcall_support::lock;
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::exchange::{Exchange, Step};
use super::request::{Fault, Request};
use crate::agent::link::Replies;
use crate::base::outcome::Ending;
use crate::wire::mpi::{MpiOrder, MpiPlan};
use crate::wire::task::{RankEnd, TaskNotice};

const MAX_LINE_BYTES: usize = 2048;
/// A shell script may use the descriptors below this for itself.
const LOWEST_DESCRIPTOR: i32 = 10;
/// An agent in a Slurm job may have these. They would lead MPI to Slurm's server, and the last makes
/// Intel MPI take the layout of Slurm's tasks for that of the ranks.
const OF_OTHER_LAUNCHERS: [&str; 5] = [
    "PMI_PORT",
    "PMI_ID",
    "PMI_JOBID",
    "PMIX_RANK",
    "SLURM_NNODES",
];

pub(in crate::agent::workload) struct PmiServer {
    size: u32,
    first_rank: u32,
    local_ranks: usize,
    shared: Arc<Shared>,
    /// To drop this closes the ranks' sockets.
    conversations: JoinSet<()>,
}

struct Shared {
    exchange: Mutex<Exchange>,
    replies: Replies,
    /// It changes whenever the ranks may leave a barrier.
    barriers_left: watch::Sender<()>,
}

impl PmiServer {
    pub(in crate::agent::workload) fn new(
        plan: MpiPlan,
        first_rank: u32,
        local_ranks: usize,
        replies: Replies,
    ) -> Self {
        Self {
            size: plan.size,
            first_rank,
            local_ranks,
            shared: Arc::new(Shared {
                exchange: Mutex::new(Exchange::new(plan, local_ranks)),
                replies,
                barriers_left: watch::Sender::new(()),
            }),
            conversations: JoinSet::new(),
        }
    }

    /// Serves the rank with this index on the node, which `command` starts. The descriptor that it
    /// returns is inherited by every child, so it must be dropped once that one has started.
    pub(in crate::agent::workload) fn attach(
        &mut self,
        command: &mut Command,
        index: usize,
    ) -> io::Result<OwnedFd> {
        let (ours, ranks) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let ours = UnixStream::from_std(ours)?;
        let ranks = fcntl_dupfd_cloexec(ranks, LOWEST_DESCRIPTOR)?;
        fcntl_setfd(&ranks, FdFlags::empty())?;

        let rank = self.first_rank + index as u32;
        for name in OF_OTHER_LAUNCHERS {
            command.env_remove(name);
        }
        command
            .env("PMI_FD", ranks.as_raw_fd().to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", self.size.to_string())
            .env("MPI_LOCALRANKID", index.to_string())
            .env("MPI_LOCALNRANKS", self.local_ranks.to_string());
        self.conversations
            .spawn(Arc::clone(&self.shared).serve(ours, index, rank));
        Ok(ranks)
    }

    pub(in crate::agent::workload) fn on_order(&self, order: MpiOrder) {
        match order {
            MpiOrder::Keys(keys) => lock(&self.shared.exchange).add_keys(&keys),
            MpiOrder::LeaveBarrier => self.shared.barriers_left.send_replace(()),
        }
    }

    /// How often the rank with this index has called `MPI_Finalize`.
    pub(in crate::agent::workload) fn finalized(&self, index: usize) -> u32 {
        lock(&self.shared.exchange).finalized(index)
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, socket: UnixStream, index: usize, rank: u32) {
        let mut socket = BufReader::with_capacity(MAX_LINE_BYTES, socket);
        let ending = match self.converse(&mut socket, index).await {
            Ok(None) => return,
            Ok(Some(code)) => Ending::Aborted(code),
            Err(fault) => Ending::BrokeMpi(fault.to_string()),
        };
        self.replies.of_task(TaskNotice::Ended(RankEnd {
            rank,
            ending,
            was_stopped: false,
            finalized: 0,
        }));
        // The rank waits for an answer until it is stopped. With its socket closed, it would print
        // errors that hide the cause.
        std::future::pending().await
    }

    /// Answers until the rank closes its socket, or aborts with the code that this returns.
    async fn converse(
        &self,
        socket: &mut BufReader<UnixStream>,
        index: usize,
    ) -> Result<Option<u8>, Fault> {
        loop {
            let mut line = Vec::new();
            let mut limited = (&mut *socket).take(MAX_LINE_BYTES as u64);
            let _ = limited.read_until(b'\n', &mut line).await;
            if line.pop_if(|last| *last == b'\n').is_none() {
                return match line.len() {
                    MAX_LINE_BYTES => Err(Fault::LineTooLong(MAX_LINE_BYTES)),
                    _ => Ok(None),
                };
            }

            let mut barriers_left = self.barriers_left.subscribe();
            let answer = match self.take(index, Request::parse(&String::from_utf8_lossy(&line))?)? {
                Step::Answer(answer) => answer,
                Step::AwaitBarrier => {
                    let _ = barriers_left.changed().await;
                    "cmd=barrier_out\n".into()
                }
                Step::Abort(code) => return Ok(Some(code)),
            };
            let _ = socket.write_all(answer.as_bytes()).await;
        }
    }

    fn take(&self, index: usize, request: Request) -> Result<Step, Fault> {
        let mut exchange = lock(&self.exchange);
        let step = exchange.on_request(index, request);
        for notice in exchange.notices.drain(..) {
            self.replies.of_task(TaskNotice::Mpi(notice));
        }
        step
    }
}
