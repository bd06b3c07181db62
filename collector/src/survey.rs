//! Asks every node once, side by side, under one deadline.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Cluster, Document};
use rollcall_support::Backoff;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::hosts::{Host, HostList};
use crate::link::{Connection, LinkFault, descriptors, resolve};
use crate::options::{Options, max_reply_bytes};
use crate::tracker::Tracker;

/// An ssh takes a socket, a pipe, a lock and a handle to the process, and more while it starts.
const DESCRIPTORS_PER_LOGIN: usize = 6;
/// The pauses between rounds, while some node's answer is `pending`.
const ROUND_DELAYS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));

/// The state of every host. It returns when all have answered, or at the timeout.
///
/// While a node says that an answer is `pending`, all nodes that have answered are asked again, so
/// that none is stale by the end. Logins by ssh come first, so that they show in no node's load,
/// and all answers are of one moment.
///
/// If there are more hosts than descriptors, they are asked in waves. Those that had no fair chance
/// to answer are `unknown`, not `down`.
pub async fn survey(hosts: &HostList, options: &Options) -> Cluster {
    rollcall_support::os::raise_descriptor_limit();
    let mut survey = Survey {
        options,
        results: hosts.iter().map(|_| None).collect(),
    };

    let respondents = hosts.iter().enumerate().map(|(index, host)| Respondent {
        index,
        host: host.clone(),
        login: None,
    });
    let (mut by_ssh, mut last_wave): (Vec<_>, Vec<_>) =
        respondents.partition(|respondent| respondent.host.is_ssh());
    while !by_ssh.is_empty() {
        let count = (descriptors::available() / DESCRIPTORS_PER_LOGIN).clamp(1, by_ssh.len());
        let wave = survey.log_in(by_ssh.drain(..count)).await;
        if by_ssh.is_empty() {
            last_wave.extend(wave);
        } else {
            survey.ask_until_settled(wave).await;
        }
    }
    survey.ask_until_settled(last_wave).await;
    survey.into_cluster(hosts)
}

/// A survey that is under way.
struct Survey<'a> {
    options: &'a Options,
    /// What is known of each host, in the order of the list. `None` has not been asked.
    results: Vec<Option<Box<Tracker>>>,
}

/// A host that is to be asked.
struct Respondent {
    /// The host's index in the list.
    index: usize,
    host: Host,
    /// The connection through ssh. It is kept from round to round, since the checks that are
    /// `pending` run only as long as it lasts.
    login: Option<Connection>,
}

/// The outcome of asking a host once.
struct Response {
    respondent: Respondent,
    tracker: Box<Tracker>,
    is_pending: bool,
}

impl Survey<'_> {
    /// Logs in to all of `wave` at once, and returns those that have let us in.
    async fn log_in(&mut self, wave: impl Iterator<Item = Respondent>) -> Vec<Respondent> {
        let mut logins = JoinSet::new();
        for respondent in wave {
            let options = self.options.clone();
            logins.spawn(async move {
                let login = match Connection::kept_login(&respondent.host, &options) {
                    Some(login) => Ok(login),
                    None => Connection::log_in(&respondent.host, &options).await,
                };
                (respondent, login)
            });
        }

        let mut logged_in = Vec::new();
        for (mut respondent, login) in logins.join_all().await {
            match login {
                Ok(connection) => {
                    respondent.login = Some(connection);
                    logged_in.push(respondent);
                }
                Err(fault) => {
                    self.results[respondent.index] = Some(failed(&respondent.host, fault));
                }
            }
        }
        logged_in
    }

    /// Asks `wave` in rounds, until no answer is pending or the patience has run out.
    async fn ask_until_settled(&mut self, mut wave: Vec<Respondent>) {
        let give_up_at = Instant::now() + self.options.get_patience();
        let mut delays = ROUND_DELAYS;
        loop {
            let is_any_pending = self.ask_round(&mut wave).await;
            let delay = delays.next_delay();
            if !is_any_pending || Instant::now() + delay >= give_up_at {
                break;
            }
            sleep(delay).await;
        }
        for respondent in wave {
            if let Some(login) = respondent.login {
                login.put_away(&respondent.host, self.options);
            }
        }
    }

    /// Asks each of `wave` once, and leaves in it those that answer. Returns whether any answer is
    /// pending.
    async fn ask_round(&mut self, wave: &mut Vec<Respondent>) -> bool {
        let mut responses = self.start_asking(std::mem::take(wave)).await;
        let mut is_any_pending = false;
        while let Some(joined) = responses.join_next().await {
            // A task that has panicked costs only its own node.
            let Ok(response) = joined else { continue };
            is_any_pending |= response.is_pending;
            let index = response.respondent.index;
            if response.tracker.is_answering() {
                wave.push(response.respondent);
            }
            self.results[index] = Some(response.tracker);
        }
        is_any_pending
    }

    /// Starts a task for each of `wave` as descriptors become free, until the deadline.
    async fn start_asking(&self, mut wave: Vec<Respondent>) -> JoinSet<Response> {
        let free_descriptors = Arc::new(Semaphore::new(descriptors::available()));
        let deadline = Instant::now() + self.options.timeout;
        // Hosts that are logged in to need no descriptor, and so go first.
        wave.sort_by_key(|respondent| (respondent.login.is_none(), respondent.index));

        let mut responses = JoinSet::new();
        for respondent in wave {
            let needed = if respondent.login.is_some() { 0 } else { 1 };
            let acquiring = Arc::clone(&free_descriptors).acquire_many_owned(needed);
            let permit = timeout_at(deadline, acquiring).await;
            if permit.is_err() || Instant::now() >= deadline {
                break;
            }
            let options = self.options.clone();
            responses.spawn(async move {
                let response = respondent.ask(&options, deadline).await;
                drop(permit);
                response
            });
        }
        responses
    }

    fn into_cluster(self, hosts: &HostList) -> Cluster {
        let now = Instant::now().into_std();
        let results = hosts.iter().zip(self.results).zip(0..);
        Cluster::new(results.map(|((host, result), place)| {
            let tracker = result.unwrap_or_else(|| failed(host, LinkFault::NotAsked));
            let mut node = tracker.node(now, Duration::MAX);
            node.place = Some(place);
            node
        }))
    }
}

impl Respondent {
    async fn ask(mut self, options: &Options, deadline: Instant) -> Response {
        let answer = match &mut self.login {
            Some(login) => ask_agent(login, options, options.answer_time(&self.host)).await,
            None => ask_daemon(&self.host, options, deadline).await,
        };
        let mut tracker = Box::new(Tracker::new(&self.host));
        let mut is_pending = false;
        match answer {
            Ok(document) => {
                is_pending = document.is_pending(options.get_gpus());
                tracker.on_clock(&document, SystemTime::now);
                tracker.on_document(document, Instant::now().into_std());
            }
            Err(fault) => tracker.on_fault(fault),
        }
        Response {
            respondent: self,
            tracker,
            is_pending,
        }
    }
}

fn failed(host: &Host, fault: LinkFault) -> Box<Tracker> {
    let mut tracker = Box::new(Tracker::new(host));
    tracker.on_fault(fault);
    tracker
}

/// Asks through a login, which stays open.
async fn ask_agent(
    login: &mut Connection,
    options: &Options,
    answer_time: Duration,
) -> Result<Document, LinkFault> {
    let sections = options.sections();
    let commands = format!("off whitespace\nsend {sections}\n");
    login.send(&commands).await;
    let answer = timeout(answer_time, login.receive(max_reply_bytes(sections))).await;
    answer.unwrap_or_else(|_| Err(login.silence(answer_time)))
}

/// Asks over a connection of its own.
async fn ask_daemon(
    host: &Host,
    options: &Options,
    deadline: Instant,
) -> Result<Document, LinkFault> {
    loop {
        match ask_daemon_once(host, options, deadline).await {
            // Something else in this process has taken the descriptors that we counted on.
            Err(fault) if fault.is_out_of_descriptors() && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn ask_daemon_once(
    host: &Host,
    options: &Options,
    deadline: Instant,
) -> Result<Document, LinkFault> {
    let addresses = resolve(host, deadline).await?;
    // A node that is asked with less than half of the time left is not blamed for missing it.
    let has_fair_chance = deadline - Instant::now() >= options.timeout / 2;

    let mut connection = match Connection::open(host, &addresses, options, deadline).await {
        Err(LinkFault::NoConnection { .. } | LinkFault::Silent(_)) if !has_fair_chance => {
            return Err(LinkFault::NotAsked);
        }
        opened => opened?,
    };
    let sections = options.sections();
    let commands = format!("off whitespace\nsend {sections}\nquit\n");
    connection.send(&commands).await;
    match timeout_at(deadline, connection.receive(max_reply_bytes(sections))).await {
        Ok(answer) => answer,
        Err(_) if has_fair_chance => Err(connection.silence(options.timeout)),
        Err(_) => Err(LinkFault::NotAsked),
    }
}
