//! Starts the ranks of one attempt, with all that the job takes along.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use rollcall_launcher::{Attempt, Handover, Launcher, Part, Pool, Reservation, Route};
use rollcall_spool::Readiness;
use tokio::task::JoinSet;

use crate::client::Client;
use crate::event::Event;
use crate::extras::{JobFiles, Order, hand_over};

/// How an attempt has left this process.
pub(super) enum Conclusion {
    Ended(Attempt),
    /// Its node keeps the job from now on.
    HandedOver,
    /// A signal or the time limit has ended the job while its files were copied.
    Stopped(rollcall_launcher::Verdict),
}

pub(super) struct Start<'a> {
    pub(super) client: &'a Client,
    pub(super) launcher: &'a mut Launcher,
    pub(super) pool: &'a Pool,
    pub(super) reservation: &'a Reservation,
    pub(super) parts: Vec<Part>,
    /// Whether the job could start again, which only this machine can make it do.
    pub(super) may_restart: bool,
}

impl Start<'_> {
    /// The error is a fault on this machine.
    pub(super) async fn run(mut self) -> io::Result<Conclusion> {
        let extras = &self.client.extras;
        let observer = &self.client.engine.observer;
        let mut tunnels = JoinSet::new();
        for forward in &extras.forwards {
            if self.can_start() {
                let started = forward.start(&mut self.parts[0], self.pool, observer, &mut tunnels);
                started.await.map_err(io::Error::other)?;
            }
        }

        let mut snapshot = None;
        if let Some(files) = &extras.files
            && self.can_start()
        {
            self.reservation.settle();
            let copying = give_snapshots(files, &mut self.parts, self.pool, self.client);
            match self.launcher.meanwhile(copying).await {
                Ok(last) => snapshot = last,
                Err(verdict) => return Ok(Conclusion::Stopped(verdict)),
            }
        }

        if let Some(id) = &extras.detached_id
            && self.can_start()
            && self.suits_a_handover()
            && self.hand_over(id, snapshot).await?
        {
            return Ok(Conclusion::HandedOver);
        }
        Ok(Conclusion::Ended(self.launch().await))
    }

    /// If the attempt cannot start, the launcher only tells why.
    fn can_start(&self) -> bool {
        self.reservation.is_whole() && !self.parts.iter().any(Part::is_refused)
    }

    /// A step of a batch job would take the keeper with it when it ends.
    fn suits_a_handover(&self) -> bool {
        let is_one_login =
            matches!(&self.parts[..], [only] if matches!(only.route(), Route::Ssh(_)));
        is_one_login && !self.may_restart
    }

    /// Returns whether the node has started the job.
    async fn hand_over(&mut self, id: &str, snapshot: Option<Readiness>) -> io::Result<bool> {
        let job = self.launcher.job();
        let part = &mut self.parts[0];
        let order = Order {
            id: id.into(),
            name: job.name().map(Into::into),
            job: Handover::new(job, part, self.reservation, id)?,
            snapshot: snapshot.map(|readiness| readiness.snapshot),
        };
        let Some(ends_at_logout) = hand_over(order, part, self.pool).await else {
            return Ok(false);
        };
        if let Some(files) = &self.client.extras.files {
            files.leave_to_node();
        }
        self.client.notify(Event::HandedOver {
            node: part.name(),
            ends_at_logout,
        });
        Ok(true)
    }

    async fn launch(self) -> Attempt {
        let start = self.launcher.next_start();
        let tell_of_start = async {
            start.await;
            let nodes: Vec<_> = self.parts.iter().map(|part| part.name().into()).collect();
            self.client.notify(Event::Started(&nodes));
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            never = tell_of_start => match never {},
            attempt = self.launcher.launch_reserved(&self.parts, self.reservation) => attempt,
        }
    }
}

/// Builds the snapshots of all nodes at once, and returns that of the last.
async fn give_snapshots(
    files: &JobFiles,
    parts: &mut [Part],
    pool: &Pool,
    client: &Client,
) -> Option<Readiness> {
    let mut building = JoinSet::new();
    for (index, part) in parts.iter().enumerate() {
        let build = files.clone().snapshot_on(
            part.name().into(),
            part.route().clone(),
            pool.clone(),
            parts.len() == 1,
            Arc::clone(&client.engine.observer),
        );
        building.spawn(async move { (index, build.await) });
    }

    let mut last = None;
    for (index, built) in building.join_all().await {
        match built {
            Ok(snapshot) => {
                if let Some(directory) = files.directory_in(&snapshot) {
                    parts[index].start_in(directory);
                }
                last = Some(snapshot);
            }
            Err((cause, reason)) => parts[index].refuse(cause, reason),
        }
    }
    last
}
