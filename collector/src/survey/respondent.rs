//! Asks one host, as often as a survey needs to.

use std::time::{Duration, SystemTime};

use rollcall_schemas::model::Document;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::hosts::Host;
use crate::link::{Connection, LinkFault, resolve};
use crate::options::{Options, max_reply_bytes};
use crate::tracker::Tracker;

/// A host that is being surveyed.
pub(super) struct Respondent {
    /// The host's index in the list.
    pub(super) index: usize,
    pub(super) host: Host,
    /// The connection, if it is kept from round to round. One through ssh always is, since the
    /// checks that are `pending` run only as long as it lasts.
    connection: Option<Connection>,
    /// Whether the login is one that an earlier survey has left, and is yet to answer this one.
    is_login_untried: bool,
}

/// What becomes of a new connection to a daemon, once that has answered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterReply {
    Close,
    Keep,
}

impl Respondent {
    pub(super) fn new(index: usize, host: &Host) -> Self {
        Self {
            index,
            host: host.clone(),
            connection: None,
            is_login_untried: false,
        }
    }

    /// Whether it can be asked without another descriptor.
    pub(super) fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Logs in by ssh, unless an earlier survey has left a login.
    pub(super) async fn log_in(&mut self, options: &Options) -> Result<(), LinkFault> {
        self.connection = Connection::kept_login(&self.host, options);
        self.is_login_untried = self.connection.is_some();
        if self.connection.is_none() {
            self.connection = Some(Connection::log_in(&self.host, options).await?);
        }
        Ok(())
    }

    /// Ends the survey of a host that has answered.
    pub(super) fn finish(self, options: &Options) {
        if let Some(connection) = self.connection {
            connection.put_away(&self.host, options);
        }
    }

    /// Asks once. A host with `ssh://` must have been logged in to, and has a deadline of its own.
    pub(super) async fn ask(
        &mut self,
        options: &Options,
        deadline: Instant,
        after_reply: AfterReply,
    ) -> Box<Tracker> {
        let answer = match self.ask_if_connected(options).await {
            Some(answer) => answer,
            None if self.host.has_agent() => Box::pin(self.ask_after_new_login(options)).await,
            None => self.ask_daemon(options, deadline, after_reply).await,
        };
        match answer {
            Ok(document) => {
                let mut tracker = Box::new(Tracker::new(&self.host));
                tracker.on_clock(&document, SystemTime::now);
                tracker.on_document(document, Instant::now().into_std());
                tracker
            }
            Err(fault) => failed(&self.host, fault),
        }
    }

    /// Asks over the connection that has been kept. Returns `None` if a new one is to be tried: a
    /// daemon closes idle connections, and an agent may have ended since the last survey.
    async fn ask_if_connected(&mut self, options: &Options) -> Option<Result<Document, LinkFault>> {
        let mut connection = self.connection.take()?;
        let may_reconnect = !self.host.has_agent() || self.is_login_untried;
        self.is_login_untried = false;

        match ask_over(&mut connection, options, options.answer_time(&self.host)).await {
            Ok(document) => {
                self.connection = Some(connection);
                Some(Ok(document))
            }
            Err(fault) if may_reconnect && !fault.is_silence() => None,
            Err(fault) => Some(Err(fault)),
        }
    }

    async fn ask_after_new_login(&mut self, options: &Options) -> Result<Document, LinkFault> {
        let mut login = Connection::log_in(&self.host, options).await?;
        let document = ask_over(&mut login, options, options.answer_time(&self.host)).await?;
        self.connection = Some(login);
        Ok(document)
    }

    /// Asks over a new connection.
    async fn ask_daemon(
        &mut self,
        options: &Options,
        deadline: Instant,
        after_reply: AfterReply,
    ) -> Result<Document, LinkFault> {
        loop {
            match self.ask_daemon_once(options, deadline, after_reply).await {
                // Something else in this process has taken the descriptors that we counted on.
                Err(fault) if fault.is_out_of_descriptors() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn ask_daemon_once(
        &mut self,
        options: &Options,
        deadline: Instant,
        after_reply: AfterReply,
    ) -> Result<Document, LinkFault> {
        let host = &self.host;
        let addresses = resolve(host, deadline).await?;
        // A node that is asked with less than half of the time left is not blamed for missing it.
        let has_fair_chance = deadline - Instant::now() >= options.timeout / 2;

        let mut connection = match Connection::open(host, &addresses, options, deadline).await {
            Err(LinkFault::NoConnection { .. } | LinkFault::Silent(_)) if !has_fair_chance => {
                return Err(LinkFault::NotAsked);
            }
            opened => opened?,
        };
        let mut commands = question(options);
        if after_reply == AfterReply::Close {
            commands.push_str("quit\n");
        }
        connection.send(&commands).await;

        let max_bytes = max_reply_bytes(options.sections());
        let document = match timeout_at(deadline, connection.receive(max_bytes)).await {
            Ok(answer) => answer?,
            Err(_) if has_fair_chance => return Err(connection.silence(options.timeout)),
            Err(_) => return Err(LinkFault::NotAsked),
        };
        if after_reply == AfterReply::Keep {
            self.connection = Some(connection);
        }
        Ok(document)
    }
}

/// What is known of a host that has given no answer.
pub(super) fn failed(host: &Host, fault: LinkFault) -> Box<Tracker> {
    let mut tracker = Box::new(Tracker::new(host));
    tracker.on_fault(fault);
    tracker
}

fn question(options: &Options) -> String {
    format!("off whitespace\nsend {}\n", options.sections())
}

/// Asks over a connection that stays open.
async fn ask_over(
    connection: &mut Connection,
    options: &Options,
    answer_time: Duration,
) -> Result<Document, LinkFault> {
    let exchange = async {
        connection.send(&question(options)).await;
        connection
            .receive(max_reply_bytes(options.sections()))
            .await
    };
    let answer = timeout(answer_time, exchange).await;
    answer.unwrap_or_else(|_| Err(connection.silence(answer_time)))
}
