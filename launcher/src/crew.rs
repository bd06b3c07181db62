//! The links to an attempt's supervisors: opens them, answers their beats, and finds those that are lost.

use std::convert::Infallible;
use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_ssh::{Channel, Role, Ssh, SshError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use crate::console::Console;
use crate::job::{Job, Route};
use crate::ladder::{until, uptime};
use crate::outcome::{Cause, Ending, Refusal};
use crate::signals::Signal;
use crate::wire::{self, Notice, Order, Plan, Work};

/// For a kill to take effect and be reported, and for clocks that run at unlike speeds.
const MARGIN: Duration = Duration::from_secs(2);
/// How long a node may be overdue with the end of a stop.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const SUSPEND_PATIENCE: Duration = Duration::from_secs(1);

/// What a driver has to act on. Nodes are named by their place.
#[derive(Debug)]
pub(crate) enum Event {
    Refused(usize, Refusal),
    /// With when it was last heard.
    Lost(usize, String, Duration),
    Ended {
        node: usize,
        rank: u32,
        ending: Ending,
        was_stopped: bool,
    },
    Fed,
    /// The ranks are stopped, as far as their nodes answer.
    Suspended,
    /// A node has come to another [`Stage`].
    Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Opening,
    Checking,
    Ready,
    Running,
    /// Only output is left.
    Gone,
    Closed,
}

enum FromLink {
    Opened,
    NotOpened(SshError),
    Notice(Notice),
    Broken(String),
}

struct Member {
    stage: Stage,
    heard_at: Duration,
    is_suspended: bool,
    orders: UnboundedSender<Order>,
    link: AbortHandle,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link.abort();
    }
}

pub(crate) struct Crew {
    members: Vec<Member>,
    heard: UnboundedReceiver<(usize, FromLink)>,
    console: Console,
    link_grace: Duration,
    stop_length: Duration,
    check_patience: Duration,
    looked_at: Duration,
    /// Whether the job is suspended, and until when the nodes' word of that is awaited.
    suspension: Option<Option<Duration>>,
    stop_by: Option<Duration>,
    gone_by: Duration,
    port: u16,
    pub(crate) had_ranks: bool,
}

async fn open(ssh: &Ssh, route: &Route) -> Result<Channel, SshError> {
    match route {
        Route::Here => ssh.open_here(Role::Node),
        Route::Ssh(target) => ssh.open(target, Role::Node).await,
        Route::Srun(node) => {
            let mut srun = Command::new("srun");
            srun.args([
                "--overlap",
                "--whole",
                "--cpu-bind=none",
                "--nodes=1",
                "--ntasks=1",
                "--nodelist",
                node,
            ]);
            ssh.open_through(srun, node, Role::Node).await
        }
    }
}

/// Says why the link has ended.
async fn carry(
    mut channel: Channel,
    mut orders: UnboundedReceiver<Order>,
    tell: &impl Fn(FromLink),
) -> String {
    let (mut reader, mut writer) = tokio::io::split(&mut channel);
    let send = async {
        while let Some(Ok(bytes)) = orders.recv().await.as_ref().map(wire::encode) {
            let _ = writer.write_all(&bytes).await;
        }
        std::future::pending::<Infallible>().await
    };
    let receive = async {
        let mut buffer = Vec::with_capacity(4096);
        while reader
            .read_buf(&mut buffer)
            .await
            .is_ok_and(|count| count > 0)
        {
            while let Some(notice) = wire::decode(&mut buffer)? {
                tell(FromLink::Notice(notice));
            }
        }
        Ok::<(), std::io::Error>(())
    };
    let received = tokio::select! {
        never = send => match never {},
        received = receive => received,
    };
    match received {
        Ok(()) => format!(
            "its link closed{}",
            channel
                .last_words()
                .await
                .map(|words| format!(" ({words})"))
                .unwrap_or_default()
        ),
        Err(_) => "its messages are garbled; does a login script print in the background?".into(),
    }
}

impl Crew {
    pub(crate) fn assemble(
        ssh: &Ssh,
        job: &Job,
        console: &Console,
        nodes: impl Iterator<Item = (Route, Work)>,
    ) -> Self {
        let (sender, heard) = unbounded_channel();
        let member = |(node, (route, work)): (usize, (Route, Work))| {
            let ((orders, to_send), ssh, sender) =
                (unbounded_channel(), ssh.clone(), sender.clone());
            let _ = orders.send(Order::Plan(Box::new(Plan {
                link_grace: job.link_grace,
                stop: job.stop,
                work,
            })));
            let link = tokio::spawn(async move {
                let tell = |what| _ = sender.send((node, what));
                match open(&ssh, &route).await {
                    Ok(channel) => {
                        tell(FromLink::Opened);
                        tell(FromLink::Broken(carry(channel, to_send, &tell).await));
                    }
                    Err(error) => tell(FromLink::NotOpened(error)),
                }
            });
            Member {
                stage: Stage::Opening,
                heard_at: uptime(),
                is_suspended: false,
                orders,
                link: link.abort_handle(),
            }
        };
        Self {
            members: nodes.enumerate().map(member).collect(),
            heard,
            console: console.clone(),
            link_grace: job.link_grace,
            stop_length: job.stop.length(),
            check_patience: ssh.get_timeout().max(STOP_PATIENCE),
            looked_at: uptime(),
            suspension: None,
            stop_by: None,
            gone_by: Duration::ZERO,
            port: 0,
            had_ranks: false,
        }
    }

    pub(crate) fn have_reached(&self, stage: Stage) -> bool {
        self.members.iter().all(|member| member.stage >= stage)
    }

    /// When ranks that may be left on lost nodes must have ended.
    pub(crate) fn gone_by(&self) -> Option<Instant> {
        self.gone_by
            .checked_sub(uptime())
            .map(|left| Instant::now() + left)
    }

    pub(crate) fn tell(&self, node: usize, order: Order) {
        let _ = self.members[node].orders.send(order);
    }

    pub(crate) fn tell_all(&self, order: impl Fn() -> Order) {
        (0..self.members.len()).for_each(|node| self.tell(node, order()));
    }

    pub(crate) fn go(&mut self) {
        self.members
            .iter_mut()
            .for_each(|member| member.stage = Stage::Running);
        self.tell_all(|| Order::Go { port: self.port });
    }

    pub(crate) fn stop(&mut self, signal: Signal) {
        if self.suspension.is_some() {
            self.resume();
        }
        self.stop_by = Some(uptime() + self.stop_length + STOP_PATIENCE);
        self.tell_all(|| Order::Stop(signal));
    }

    /// Lets the supervisors go, without waiting long for any.
    pub(crate) async fn dismiss(&mut self) {
        self.stop(Signal::TERM);
        let gone = async {
            while !self.have_reached(Stage::Gone) {
                self.next().await;
            }
        };
        let _ = tokio::time::timeout(MARGIN, gone).await;
    }

    pub(crate) fn hurry(&mut self) {
        self.stop_by = self.stop_by.min(Some(uptime() + MARGIN * 2));
        self.tell_all(|| Order::Hurry);
    }

    pub(crate) fn suspend(&mut self) {
        self.members
            .iter_mut()
            .for_each(|member| member.is_suspended = member.stage != Stage::Running);
        self.suspension = Some(Some(uptime() + SUSPEND_PATIENCE));
        self.tell_all(|| Order::Suspend);
    }

    pub(crate) fn resume(&mut self) {
        if self.suspension.take().is_some() {
            self.start_afresh();
        }
        self.tell_all(|| Order::Resume);
    }

    /// Time in which we did not listen is not held against a node.
    fn start_afresh(&mut self) {
        let now = uptime();
        self.members
            .iter_mut()
            .for_each(|member| member.heard_at = now);
        self.stop_by = self.stop_by.map(|by| by.max(now + STOP_PATIENCE));
    }

    fn close(&mut self, node: usize) -> Stage {
        self.members[node].link.abort();
        std::mem::replace(&mut self.members[node].stage, Stage::Closed)
    }

    /// No echo is sent after this, so the node's lease runs from a beat that was sent before it was last heard.
    fn lose(&mut self, node: usize, cause: Cause, reason: String) -> Event {
        let (stage, heard_at) = (self.close(node), self.members[node].heard_at);
        match stage {
            Stage::Running => {
                let length = wire::lease(self.link_grace) + self.stop_length;
                self.gone_by = self.gone_by.max(heard_at + length + length / 1000 + MARGIN);
                Event::Lost(node, reason, heard_at)
            }
            Stage::Gone => Event::Lost(node, reason, heard_at),
            _ => Event::Refused(node, Refusal::new(cause, reason)),
        }
    }

    fn on_notice(&mut self, node: usize, notice: Notice) -> Option<Event> {
        let member = &mut self.members[node];
        match notice {
            Notice::Beat(time) => _ = member.orders.send(Order::Echo(time)),
            Notice::Output(stream, bytes) => {
                self.console
                    .write(stream, bytes.into_vec(), Some(member.orders.clone()))
            }
            Notice::Suspended => member.is_suspended = true,
            Notice::Fed => return Some(Event::Fed),
            Notice::Ended {
                rank,
                ending,
                was_stopped,
            } => {
                return Some(Event::Ended {
                    node,
                    rank,
                    ending,
                    was_stopped,
                });
            }
            Notice::Ready { port } => {
                (member.stage, self.port) =
                    (Stage::Ready, if node == 0 { port } else { self.port });
                return Some(Event::Progress);
            }
            Notice::Refused(refusal) => {
                self.close(node);
                return Some(Event::Refused(node, refusal));
            }
            Notice::Leaving(reason) if member.stage < Stage::Running => {
                return Some(self.lose(node, Cause::Unreachable, reason));
            }
            // Its ranks may have had the same signal, and been reported first.
            Notice::Leaving(reason) => {
                return Some(Event::Lost(
                    node,
                    reason,
                    member.heard_at.saturating_sub(MARGIN),
                ));
            }
            Notice::Gone { had_ranks } => {
                (member.stage, self.had_ranks) = (Stage::Gone, self.had_ranks || had_ranks);
                return Some(Event::Progress);
            }
            Notice::Done => {
                self.close(node);
                return Some(Event::Progress);
            }
        }
        None
    }

    fn on_link(&mut self, node: usize, what: FromLink) -> Option<Event> {
        match what {
            _ if self.members[node].stage == Stage::Closed => None,
            FromLink::Opened => {
                (self.members[node].stage, self.members[node].heard_at) =
                    (Stage::Checking, uptime());
                None
            }
            FromLink::Notice(notice) => {
                self.members[node].heard_at = uptime();
                self.on_notice(node, notice)
            }
            FromLink::NotOpened(error) => {
                let Refusal { cause, reason } = error.into();
                Some(self.lose(node, cause, reason))
            }
            FromLink::Broken(reason) => Some(self.lose(node, Cause::Unreachable, reason)),
        }
    }

    fn overdue(&self, member: &Member, now: Duration) -> Option<String> {
        let silence = now.saturating_sub(member.heard_at);
        let silent = || format!("silent for {} s", silence.as_secs());
        match member.stage {
            Stage::Opening | Stage::Closed => None,
            Stage::Checking => (silence > self.check_patience)
                .then(|| silent() + "; does a file system hang there?"),
            _ if silence > wire::lease(self.link_grace) => Some(silent()),
            Stage::Running if self.stop_by.is_some_and(|by| now > by) => {
                Some(if silence > MARGIN {
                    silent()
                } else {
                    "its ranks do not end".into()
                })
            }
            _ => None,
        }
    }

    fn look(&mut self) -> Option<Event> {
        let now = uptime();
        if now - self.looked_at > MARGIN {
            self.start_afresh();
        }
        let late = |(node, member)| Some((node, self.overdue(member, now)?));
        let late = self
            .members
            .iter()
            .enumerate()
            .find_map(late)
            .filter(|_| self.suspension.is_none());
        if late.is_none() {
            self.looked_at = now;
        }
        late.map(|(node, reason)| self.lose(node, Cause::Unreachable, reason))
    }

    /// It can be cancelled and called again.
    pub(crate) async fn next(&mut self) -> Event {
        loop {
            if let Some(Some(by)) = self.suspension
                && (uptime() > by || self.members.iter().all(|member| member.is_suspended))
            {
                self.suspension = Some(None);
                return Event::Suspended;
            }
            let due = self.looked_at + wire::beat(self.link_grace) / 2;
            let event = if uptime() >= due {
                self.look()
            } else {
                tokio::select! {
                    Some((node, what)) = self.heard.recv() => self.on_link(node, what),
                    () = until(Some(due)) => None,
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }
}
