//! Asks every node once, side by side, under one deadline.

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Cluster, Document};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::{Connection, resolve};
use crate::fault::Fault;
use crate::tracker::Tracker;
use crate::{Host, HostList, Options, descriptors};

/// The state of every host. It returns when all have answered, or at the timeout.
///
/// If there are more hosts than descriptors they are asked in waves, and those that had no fair chance to
/// answer are `unknown`, not `down`.
pub async fn survey(hosts: &HostList, options: &Options) -> Cluster {
    descriptors::raise_limit();
    let connections = Arc::new(Semaphore::new(descriptors::available()));
    let deadline = Instant::now() + options.timeout;
    let mut asking = JoinSet::new();
    for (index, host) in hosts.iter().cloned().enumerate() {
        let permit = timeout_at(deadline, Arc::clone(&connections).acquire_owned()).await;
        if permit.is_err() || Instant::now() >= deadline {
            break;
        }
        let options = options.clone();
        asking.spawn(async move {
            let outcome = ask(&host, &options, deadline).await;
            drop(permit);
            let mut tracker = Box::new(Tracker::new(&host));
            match outcome {
                Ok(document) => _ = tracker.on_document(document, Instant::now().into_std()),
                Err(fault) => tracker.on_fault(fault),
            }
            (index, tracker)
        });
    }
    let mut trackers: Vec<_> = hosts.iter().map(|_| None).collect();
    while let Some(asked) = asking.join_next().await {
        if let Ok((index, tracker)) = asked {
            trackers[index] = Some(tracker);
        }
    }
    let now = Instant::now().into_std();
    Cluster::new(hosts.iter().zip(trackers).map(|(host, tracker)| {
        let not_asked = || {
            let mut tracker = Tracker::new(host);
            tracker.on_fault(Fault::NotAsked);
            tracker
        };
        tracker.map_or_else(not_asked, |tracker| *tracker).node(now, Duration::MAX)
    }))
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
