//! Asks every node once, side by side, under one deadline.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Cluster, Document};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::{Connection, resolve};
use crate::fault::Fault;
use crate::tracker::Tracker;
use crate::{Host, HostList, Options, descriptors};

/// A node's state, and whether it is worth asking again.
type Answer = (Box<Tracker>, bool);

/// The state of every host. It returns when all have answered, or at the timeout. While a node says that an
/// answer is `pending`, all that answered are asked again, so that none is stale by the end.
///
/// If there are more hosts than descriptors they are asked in waves, and those that had no fair chance to
/// answer are `unknown`, not `down`.
pub async fn survey(hosts: &HostList, options: &Options) -> Cluster {
    descriptors::raise_limit();
    let (give_up, mut pause) = (Instant::now() + options.waiting().1, Duration::from_millis(50));
    let mut answers: Vec<Option<Answer>> = hosts.iter().map(|_| None).collect();
    round(hosts.iter().enumerate().collect(), options, &mut answers).await;
    while answers.iter().flatten().any(|(_, is_pending)| *is_pending) && Instant::now() + pause < give_up {
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
        let has_answered =
            |index: usize| answers[index].as_ref().is_some_and(|(tracker, _)| tracker.is_heard());
        round(
            hosts.iter().enumerate().filter(|(index, _)| has_answered(*index)).collect(),
            options,
            &mut answers,
        )
        .await;
    }
    let now = Instant::now().into_std();
    Cluster::new(hosts.iter().zip(answers).zip(0..).map(|((host, answer), place)| {
        let not_asked = || {
            let mut tracker = Tracker::new(host);
            tracker.on_fault(Fault::NotAsked);
            tracker
        };
        let mut node = answer.map_or_else(not_asked, |(tracker, _)| *tracker).node(now, Duration::MAX);
        node.place = Some(place);
        node
    }))
}

/// Asks each of `hosts` once, and puts its answer at its index.
async fn round(hosts: Vec<(usize, &Host)>, options: &Options, answers: &mut [Option<Answer>]) {
    let connections = Arc::new(Semaphore::new(descriptors::available()));
    let deadline = Instant::now() + options.timeout;
    let mut asking = JoinSet::new();
    for (index, host) in hosts {
        let permit = timeout_at(deadline, Arc::clone(&connections).acquire_owned()).await;
        if permit.is_err() || Instant::now() >= deadline {
            break;
        }
        let (host, options) = (host.clone(), options.clone());
        asking.spawn(async move {
            let outcome = ask(&host, &options, deadline).await;
            drop(permit);
            let is_pending = outcome.as_ref().is_ok_and(|document| document.is_pending(options.waiting().0));
            let mut tracker = Box::new(Tracker::new(&host));
            match outcome {
                Ok(document) => {
                    tracker.on_clock(&document, SystemTime::now());
                    tracker.on_document(document, Instant::now().into_std());
                }
                Err(fault) => tracker.on_fault(fault),
            }
            (index, (tracker, is_pending))
        });
    }
    while let Some(asked) = asking.join_next().await {
        if let Ok((index, answer)) = asked {
            answers[index] = Some(answer);
        }
    }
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
    let at_deadline = |fault| if had_fair_chance { fault } else { Fault::NotAsked };
    let opened = timeout_at(deadline, Connection::open(&addresses)).await;
    let mut connection = opened.map_err(|_| at_deadline(Fault::NoConnection(host.port(), timeout)))??;
    connection.send(&format!("off whitespace\nsend {}\nquit\n", options.sections())).await;
    let received = timeout_at(deadline, connection.receive(options.max_reply_bytes())).await;
    received.map_err(|_| at_deadline(connection.silence(timeout)))?
}
