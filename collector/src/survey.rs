//! Asks every node once, side by side, under one deadline.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Cluster, Document};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::{Connection, resolve};
use crate::fault::Fault;
use crate::options::max_reply_bytes;
use crate::tracker::Tracker;
use crate::{Host, HostList, Options, descriptors};

/// An ssh takes a socket, a pipe, a lock and a handle to the process, and more while it starts.
const DESCRIPTORS_PER_LOGIN: usize = 6;

/// A host that is to be asked.
struct Asked {
    place: usize,
    host: Host,
    /// Over ssh. It is kept, since the checks that are `pending` run only as long as it does.
    conversation: Option<Connection>,
}

type Answers = [Option<Box<Tracker>>];

/// The state of every host. It returns when all have answered, or at the timeout. While a node says that an
/// answer is `pending`, all that answered are asked again, so that none is stale by the end.
///
/// Logins by ssh come first, so that they show in no node's load, and all answers are of one moment.
///
/// If there are more hosts than descriptors they are asked in waves, and those that had no fair chance to
/// answer are `unknown`, not `down`.
pub async fn survey(hosts: &HostList, options: &Options) -> Cluster {
    descriptors::raise_limit();
    let mut answers: Vec<_> = hosts.iter().map(|_| None).collect();
    let all = hosts
        .iter()
        .cloned()
        .enumerate()
        .map(|(place, host)| Asked {
            place,
            host,
            conversation: None,
        });
    let (mut by_ssh, mut last_wave): (Vec<_>, Vec<_>) = all.partition(|asked| asked.host.is_ssh());
    while !by_ssh.is_empty() {
        let count = (descriptors::available() / DESCRIPTORS_PER_LOGIN).clamp(1, by_ssh.len());
        let wave = log_in(by_ssh.drain(..count), options, &mut answers).await;
        if by_ssh.is_empty() {
            last_wave.extend(wave)
        } else {
            rounds(wave, options, &mut answers).await
        }
    }
    rounds(last_wave, options, &mut answers).await;
    let now = Instant::now().into_std();
    Cluster::new(
        hosts
            .iter()
            .zip(answers)
            .zip(0..)
            .map(|((host, answer), place)| {
                let mut node = answer
                    .unwrap_or_else(|| failed(host, Fault::NotAsked))
                    .node(now, Duration::MAX);
                node.place = Some(place);
                node
            }),
    )
}

fn failed(host: &Host, fault: Fault) -> Box<Tracker> {
    let mut tracker = Box::new(Tracker::new(host));
    tracker.on_fault(fault);
    tracker
}

/// Gives those that let us in.
async fn log_in(
    wave: impl Iterator<Item = Asked>,
    options: &Options,
    answers: &mut Answers,
) -> Vec<Asked> {
    let log_in = |asked: Asked| {
        let ssh = options.logins().clone();
        async move { (Connection::log_in(&asked.host, &ssh).await, asked) }
    };
    let mut connected = Vec::new();
    for (outcome, asked) in wave.map(log_in).collect::<JoinSet<_>>().join_all().await {
        match outcome {
            Ok(connection) => connected.push(Asked {
                conversation: Some(connection),
                ..asked
            }),
            Err(fault) => answers[asked.place] = Some(failed(&asked.host, fault)),
        }
    }
    connected
}

async fn rounds(mut wave: Vec<Asked>, options: &Options, answers: &mut Answers) {
    let (give_up, mut pause) = (
        Instant::now() + options.waiting().1,
        Duration::from_millis(50),
    );
    while round(&mut wave, options, answers).await && Instant::now() + pause < give_up {
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

/// Asks each of `wave` once, and keeps those that answer. Says whether any answer is pending.
async fn round(wave: &mut Vec<Asked>, options: &Options, answers: &mut Answers) -> bool {
    let connections = Arc::new(Semaphore::new(descriptors::available()));
    let deadline = Instant::now() + options.timeout;
    let mut asking = JoinSet::new();
    wave.sort_by_key(|asked| (asked.conversation.is_none(), asked.place));
    for mut asked in std::mem::take(wave) {
        let needed = asked.conversation.is_none().into();
        let permit = timeout_at(
            deadline,
            Arc::clone(&connections).acquire_many_owned(needed),
        )
        .await;
        if permit.is_err() || Instant::now() >= deadline {
            break;
        }
        let options = options.clone();
        asking.spawn(async move {
            let outcome = match &mut asked.conversation {
                Some(connection) => {
                    ask_again(connection, &options, options.answer_time(&asked.host)).await
                }
                None => ask(&asked.host, &options, deadline).await,
            };
            drop(permit);
            let is_pending = outcome
                .as_ref()
                .is_ok_and(|document| document.is_pending(options.waiting().0));
            let mut tracker = Box::new(Tracker::new(&asked.host));
            match outcome {
                Ok(document) => {
                    tracker.on_clock(&document, SystemTime::now);
                    tracker.on_document(document, Instant::now().into_std());
                }
                Err(fault) => tracker.on_fault(fault),
            }
            (asked, tracker, is_pending)
        });
    }
    let mut is_any_pending = false;
    while let Some(joined) = asking.join_next().await {
        if let Ok((asked, tracker, is_pending)) = joined {
            is_any_pending |= is_pending;
            let place = asked.place;
            wave.extend(tracker.is_heard().then_some(asked));
            answers[place] = Some(tracker);
        }
    }
    is_any_pending
}

async fn ask_again(
    connection: &mut Connection,
    options: &Options,
    time: Duration,
) -> Result<Document, Fault> {
    connection
        .send(&format!("off whitespace\nsend {}\n", options.sections()))
        .await;
    let received = timeout_at(
        Instant::now() + time,
        connection.receive(max_reply_bytes(options.sections())),
    )
    .await;
    received.map_err(|_| connection.silence(time))?
}

async fn ask(host: &Host, options: &Options, deadline: Instant) -> Result<Document, Fault> {
    loop {
        match try_asking(host, options, deadline).await {
            // Something else in this process took the descriptors that we counted on.
            Err(fault) if fault.is_out_of_descriptors() && Instant::now() < deadline => {
                sleep(Duration::from_millis(10)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn try_asking(host: &Host, options: &Options, deadline: Instant) -> Result<Document, Fault> {
    let timeout = options.timeout;
    let addresses = resolve(host, deadline).await?;
    let had_fair_chance = deadline - Instant::now() >= timeout / 2;
    let at_deadline = |fault| {
        if had_fair_chance {
            fault
        } else {
            Fault::NotAsked
        }
    };
    let mut connection = Connection::open(host, &addresses, options, deadline)
        .await
        .map_err(|fault| match fault {
            Fault::NoConnection(..) | Fault::Silent(_) => at_deadline(fault),
            _ => fault,
        })?;
    connection
        .send(&format!(
            "off whitespace\nsend {}\nquit\n",
            options.sections()
        ))
        .await;
    let received = timeout_at(
        deadline,
        connection.receive(max_reply_bytes(options.sections())),
    )
    .await;
    received.map_err(|_| at_deadline(connection.silence(timeout)))?
}
