//! Asks every node once, side by side, under one deadline, and asks again those that are pending.

mod respondent;

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Cluster, NodeState};
use rollcall_support::Backoff;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use self::respondent::{AfterReply, Respondent, failed};
use crate::hosts::HostList;
use crate::link::{LinkFault, descriptors};
use crate::options::Options;
use crate::tracker::Tracker;

/// An ssh takes a socket, a pipe, a lock and a handle to the process, and more while it starts.
const DESCRIPTORS_PER_LOGIN: usize = 6;
/// The pauses between rounds, while some node's answer is `pending`.
const ROUND_DELAYS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
/// For this long even a node that the caller can do without is waited for, since it may be the
/// better choice. A GPU tool often needs seconds for its first answer.
const LEAST_WAIT: Duration = Duration::from_secs(1);
const LEAST_WAIT_WITH_GPUS: Duration = Duration::from_secs(3);
/// An answer that has grown this old while other nodes were waited for is asked for again.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// A daemon reads its GPUs only when it is asked. If a node with GPUs were left alone for much
/// longer than this, its last answer would be `pending` in its turn.
const GPUS_ASKED_EVERY: Duration = Duration::from_secs(2);

/// The state of every host. It returns when all have answered, or at the timeout.
///
/// A node that says that an answer is `pending` is asked again, for as long as
/// [`Options::patience`] allows. The others are then asked once more, so that none is stale by the
/// end. Logins by ssh come first, so that they show in no node's load, and all answers are of one
/// moment.
///
/// If there are more hosts than descriptors, they are asked in waves. Those that had no fair chance
/// to answer are `unknown`, not `down`.
pub async fn survey(hosts: &HostList, options: &Options) -> Cluster {
    rollcall_support::os::raise_descriptor_limit();
    let mut survey = Survey {
        hosts,
        options,
        leaves_out_pending: false,
        results: hosts.iter().map(|_| None).collect(),
    };

    let (mut by_ssh, mut last_wave): (Vec<_>, Vec<_>) = hosts
        .iter()
        .enumerate()
        .map(|(index, host)| Respondent::new(index, host))
        .partition(|respondent| respondent.host.has_agent());
    while !by_ssh.is_empty() {
        let count = (descriptors::available() / DESCRIPTORS_PER_LOGIN).clamp(1, by_ssh.len());
        let wave = survey.log_in(by_ssh.drain(..count)).await;
        if by_ssh.is_empty() {
            last_wave.extend(wave);
        } else {
            survey.ask_until_settled(wave).await;
            // The next wave needs this one's descriptors.
            if let Some(logins) = &options.logins {
                logins.clear();
            }
        }
    }
    survey.ask_until_settled(last_wave).await;

    let mut cluster = survey.cluster();
    if survey.leaves_out_pending {
        leave_out_pending(&mut cluster, options);
    }
    cluster
}

/// A survey that is under way.
struct Survey<'a> {
    hosts: &'a HostList,
    options: &'a Options,
    /// Whether the caller has chosen to do without the nodes that are pending.
    leaves_out_pending: bool,
    /// What is known of each host, in the order of the list. `None` has not been asked.
    results: Vec<Option<Box<Tracker>>>,
}

/// Whom a round of questions is for.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    /// All hosts.
    First,
    /// Those that are waited for, and those whose GPUs are due.
    Waiting,
    /// Those whose answers have gone stale during the wait.
    Last,
}

/// The outcome of asking a host once.
struct Response {
    respondent: Respondent,
    tracker: Box<Tracker>,
}

impl Survey<'_> {
    /// Logs in to all of `wave` at once, and returns those that have let us in.
    async fn log_in(&mut self, wave: impl Iterator<Item = Respondent>) -> Vec<Respondent> {
        let mut logins = JoinSet::new();
        for mut respondent in wave {
            let options = self.options.clone();
            logins.spawn(async move {
                let outcome = respondent.log_in(&options).await;
                (respondent, outcome)
            });
        }

        let mut logged_in = Vec::new();
        for (respondent, outcome) in logins.join_all().await {
            match outcome {
                Ok(()) => logged_in.push(respondent),
                Err(fault) => {
                    self.results[respondent.index] = Some(failed(&respondent.host, fault));
                }
            }
        }
        logged_in
    }

    /// Asks `wave` in rounds, until no answer is worth waiting for.
    async fn ask_until_settled(&mut self, mut wave: Vec<Respondent>) {
        let start = Instant::now();
        self.ask_round(Round::First, &mut wave).await;
        let has_waited = self.wait_for_pending(&mut wave, start).await;
        if has_waited {
            self.ask_round(Round::Last, &mut wave).await;
            self.wait_for_pending(&mut wave, start).await;
        }
        for respondent in wave {
            respondent.finish(self.options);
        }
    }

    /// Asks the pending ones of `wave` again and again, until the patience since `start` has run
    /// out, or the caller can do without them. Returns whether it has asked at all.
    async fn wait_for_pending(&mut self, wave: &mut Vec<Respondent>, start: Instant) -> bool {
        let least_wait = if self.options.get_gpus() {
            LEAST_WAIT_WITH_GPUS
        } else {
            LEAST_WAIT
        };
        let mut delays = ROUND_DELAYS;
        let mut has_waited = false;
        // The caller's test may be costly, so it is repeated only when a node has settled.
        let mut awaited_at_last_test = 0;
        loop {
            let awaited = wave.iter().filter(|host| self.is_awaited(host)).count();
            let delay = delays.next_delay();
            if awaited == 0 || start.elapsed() + delay >= self.options.get_patience() {
                return has_waited;
            }
            if start.elapsed() >= least_wait && awaited != awaited_at_last_test {
                awaited_at_last_test = awaited;
                if self.has_heard_enough().await {
                    self.leaves_out_pending = true;
                    return has_waited;
                }
            }
            sleep(delay).await;
            self.ask_round(Round::Waiting, wave).await;
            has_waited = true;
        }
    }

    /// Whether the caller can do without the nodes that are pending.
    async fn has_heard_enough(&self) -> bool {
        let Some(sufficiency) = self.options.sufficiency() else {
            return false;
        };
        let mut cluster = self.cluster();
        leave_out_pending(&mut cluster, self.options);
        sufficiency.holds_for(cluster).await
    }

    /// Whether the host's last answer is pending, and a better one can be hoped for.
    fn is_awaited(&self, respondent: &Respondent) -> bool {
        let Some(tracker) = &self.results[respondent.index] else {
            return false;
        };
        let pending_for = tracker.pending_for(self.options.get_gpus());
        pending_for.is_some_and(|time| !self.options.is_stuck(time))
    }

    fn is_due(&self, round: Round, respondent: &Respondent) -> bool {
        let Some(tracker) = &self.results[respondent.index] else {
            return true;
        };
        let age = tracker.age(Instant::now().into_std()).unwrap_or_default();
        match round {
            Round::First => true,
            Round::Waiting => {
                let needs_gpus = self.options.get_gpus() && tracker.has_gpus();
                self.is_awaited(respondent) || (needs_gpus && age >= GPUS_ASKED_EVERY)
            }
            Round::Last => age >= STALE_AFTER,
        }
    }

    /// Asks those of `wave` whom `round` is for, and removes the ones that do not answer.
    async fn ask_round(&mut self, round: Round, wave: &mut Vec<Respondent>) {
        let due = wave
            .extract_if(.., |respondent| self.is_due(round, respondent))
            .collect();
        let mut responses = self.start_asking(round, due).await;
        while let Some(joined) = responses.join_next().await {
            // A task that has panicked costs only its own node.
            let Ok(response) = joined else { continue };
            let index = response.respondent.index;
            if response.tracker.is_answering() {
                wave.push(response.respondent);
            }
            self.results[index] = Some(response.tracker);
        }
    }

    /// Starts a task for each of `due` as descriptors become free, until the deadline.
    async fn start_asking(&self, round: Round, mut due: Vec<Respondent>) -> JoinSet<Response> {
        let available = descriptors::available();
        let unconnected = due.iter().filter(|host| !host.is_connected()).count();
        // Half of the descriptors stay free for the hosts that later rounds are for.
        let after_reply = if round == Round::Waiting && unconnected <= available / 2 {
            AfterReply::Keep
        } else {
            AfterReply::Close
        };

        let free_descriptors = Arc::new(Semaphore::new(available));
        let deadline = Instant::now() + self.options.timeout;
        // Hosts that are connected need no descriptor, and so go first.
        due.sort_by_key(|respondent| (!respondent.is_connected(), respondent.index));

        let mut responses = JoinSet::new();
        for mut respondent in due {
            let needed = if respondent.is_connected() { 0 } else { 1 };
            let acquiring = Arc::clone(&free_descriptors).acquire_many_owned(needed);
            let permit = timeout_at(deadline, acquiring).await;
            if permit.is_err() || Instant::now() >= deadline {
                break;
            }
            let options = self.options.clone();
            responses.spawn(async move {
                let tracker = respondent.ask(&options, deadline, after_reply).await;
                drop(permit);
                Response {
                    respondent,
                    tracker,
                }
            });
        }
        responses
    }

    /// The nodes as they are known now.
    fn cluster(&self) -> Cluster {
        let now = Instant::now().into_std();
        let results = self.hosts.iter().zip(&self.results).zip(0..);
        Cluster::new(results.map(|((host, result), place)| {
            let mut node = match result {
                Some(tracker) => tracker.node(now, Duration::MAX),
                None => failed(host, LinkFault::NotAsked).node(now, Duration::MAX),
            };
            node.place = Some(place);
            node
        }))
    }
}

/// Keeps jobs off the nodes that are pending, since what they have yet to say may rule them out.
fn leave_out_pending(cluster: &mut Cluster, options: &Options) {
    for node in &mut cluster.nodes {
        if node.state == NodeState::Up && node.is_pending(options.get_gpus()) {
            node.state = NodeState::Unready;
            node.reason = Some("its answer is still pending, and the others suffice".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures_util::future::BoxFuture;
    use rollcall_schemas::model::Document;
    use rollcall_schemas::{Layout, frame};
    use rollcall_support::lock;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
    use tokio::task::JoinHandle;

    use super::*;
    use crate::logins::{AgentStream, Logins};

    impl AgentStream for DuplexStream {
        fn last_words(&mut self) -> BoxFuture<'_, Option<String>> {
            Box::pin(async { None })
        }
    }

    /// Answers each `send` as a ready node does.
    async fn act_as_agent(stream: DuplexStream) {
        let ready = Document::from_xml(b"<xmlsysd><status ready='true'/></xmlsysd>").unwrap();
        let mut reply = Vec::new();
        frame::write(&ready, Layout::Compact, &mut reply);

        let mut lines = BufReader::new(stream).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line.starts_with("send") {
                lines.get_mut().write_all(&reply).await.unwrap();
            }
        }
    }

    async fn assert_is_up(options: &Options) {
        let cluster = survey(&"ssh://n1".parse().unwrap(), options).await;
        assert_eq!(cluster.nodes[0].state, NodeState::Up, "{cluster:?}");
    }

    #[tokio::test]
    async fn a_login_is_kept_for_the_next_survey_and_opened_again_if_it_has_died() {
        let agents = Arc::new(Mutex::new(Vec::<JoinHandle<()>>::new()));
        let started = Arc::clone(&agents);
        let logins = Arc::new(Logins::new(move |_| {
            let (ours, theirs) = duplex(1024);
            lock(&started).push(tokio::spawn(act_as_agent(theirs)));
            Box::pin(async { Ok(Box::new(ours) as Box<dyn AgentStream>) })
        }));
        let options = Options::default().logins(Arc::clone(&logins));

        assert_is_up(&options).await;
        assert_is_up(&options).await;
        assert_eq!(lock(&agents).len(), 1);

        let first = lock(&agents).remove(0);
        first.abort();
        first.await.unwrap_err();
        assert_is_up(&options).await;

        let second = lock(&agents).remove(0);
        logins.clear();
        second.await.unwrap();
    }
}
