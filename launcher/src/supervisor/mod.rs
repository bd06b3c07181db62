//! The process that looks after a job on one node, and ends it when its launcher is gone.

mod charge;
mod guard;
mod lease;
mod lines;
mod link;
pub(crate) mod marked;
mod pipes;
mod processes;
pub(crate) mod program;
mod ranks;

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::charge::Charge;
use self::lease::Lease;
use self::link::{Link, Notices};
use self::marked::Marked;
use self::ranks::Ranks;
use crate::ladder::{Ladder, StopPlan, until, uptime};
use crate::signals::{PASSED_ON, Signal, Signals};
use crate::wire::{self, Notice, Order, Plan, Work};

const PLAN_PATIENCE: Duration = Duration::from_secs(60);
/// How long what the ranks have left in the background may take to end by itself.
const LINGER: Duration = Duration::from_secs(1);
const SUSPENDED_BEAT: Duration = Duration::from_secs(30);
/// How often a stop looks for processes that are left.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long processes that a kill does not end are waited for, when there is nobody to tell.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

struct Supervisor {
    charge: Box<dyn Charge>,
    notices: Notices,
    stop: StopPlan,
    lease: Lease,
    /// An order to stop that waits for the lease to be confirmed.
    deferred: Option<Signal>,
    ladder: Option<Ladder>,
    /// When the ranks had all ended.
    ended_at: Option<Duration>,
    killed_at: Option<Duration>,
    orphaned_at: Option<Duration>,
    is_gone: bool,
}

fn free_port() -> u16 {
    let listener = TcpListener::bind("[::]:0").or_else(|_| TcpListener::bind("0.0.0.0:0"));
    listener
        .and_then(|listener| listener.local_addr())
        .map_or(29500, |address| address.port())
}

impl Supervisor {
    /// A stop that starts after the lease has ended has only the time that is left.
    fn begin_stop(&mut self, signal: Signal) {
        let start = uptime().min(self.lease.end());
        self.ladder
            .get_or_insert_with(|| self.stop.ladder(signal, start));
    }

    fn orphan(&mut self) {
        self.orphaned_at.get_or_insert_with(uptime);
        self.charge.orphan();
        self.begin_stop(Signal::TERM);
    }

    fn on_order(&mut self, order: Order) {
        match order {
            Order::Echo(time) if self.lease.on_echo(time) => {
                self.charge.signal_all(Signal::CONT);
                self.deferred
                    .take()
                    .into_iter()
                    .for_each(|signal| self.begin_stop(signal));
            }
            Order::Suspend => {
                if self.ladder.is_none() {
                    // Twice, for what was forked meanwhile.
                    (0..2).for_each(|_| self.charge.signal_all(Signal::STOP));
                    self.lease.suspend();
                }
                self.notices.send(Notice::Suspended);
            }
            Order::Resume if self.lease.resume(uptime()) => {
                self.notices.send(Notice::Beat(uptime()))
            }
            Order::Resume if self.lease.is_running() => self.charge.signal_all(Signal::CONT),
            Order::Signal(signal) => self.charge.signal_ranks(signal),
            Order::Stop(signal) if self.lease.is_running() => self.begin_stop(signal),
            Order::Stop(signal) => self.deferred = Some(signal),
            Order::Hurry => self
                .ladder
                .iter_mut()
                .for_each(|ladder| ladder.hurry(uptime())),
            other => self.charge.on_order(other),
        }
    }

    /// Does what is due, and says when to come again. `None` is never.
    fn advance(&mut self) -> Option<Duration> {
        let now = uptime();
        if self.orphaned_at.is_none() && self.lease.is_over(now) {
            self.notices.send(Notice::Leaving(
                "it heard nothing from us for the link's grace time".into(),
            ));
            self.orphan();
        }
        if self.is_gone {
            return None;
        }
        if self.ladder.is_none() && self.lease.is_running() && self.charge.start_next() {
            return Some(now);
        }
        let have_ended = self.charge.reap(self.ladder.is_some());
        let linger_until = have_ended.then(|| *self.ended_at.get_or_insert(now) + LINGER);
        if linger_until.is_some_and(|until| now >= until) {
            self.begin_stop(Signal::TERM);
        }
        match self
            .ladder
            .as_mut()
            .map(|ladder| (ladder.due(now), ladder.next_at()))
        {
            // Again at each look, for what was forked meanwhile.
            Some((_, None)) => {
                self.killed_at.get_or_insert(now);
                self.charge.signal_all(Signal::KILL);
            }
            Some((Some(signal), _)) => {
                self.charge.signal_all(signal);
                self.charge.signal_all(Signal::CONT);
            }
            _ => {}
        }
        if !have_ended && self.ladder.is_none() {
            return Some(self.lease.end()).filter(|_| self.lease.is_running());
        }
        self.is_gone = self.charge.finish_if_gone();
        self.ladder
            .as_ref()
            .and_then(Ladder::next_at)
            .into_iter()
            .chain([now + LOOK_EVERY])
            .min()
    }

    fn has_given_up(&self) -> bool {
        let since =
            |moment: Option<Duration>| moment.map_or(Duration::ZERO, |moment| uptime() - moment);
        since(self.orphaned_at) > LINGER && (self.is_gone || since(self.killed_at) > KILL_PATIENCE)
    }
}

/// Looks after a job on this node, for the launcher on standard input and output. It takes over the process: its
/// working directory, its signals, and its children. It needs a tokio runtime with one thread.
pub async fn supervise() -> io::Result<()> {
    // It may have been started as /proc/self/exe.
    let _ = nix::sys::prctl::set_name(c"rollcall");
    // A handler, unlike an ignored signal, is not inherited, so the ranks get the default actions.
    let (mut signals, mut children) = (Signals::catching(PASSED_ON)?, signal(SignalKind::child())?);
    let Link {
        mut orders,
        notices,
        mut finished,
    } = Link::open()?;
    let Ok(Some(Order::Plan(plan))) = timeout(PLAN_PATIENCE, orders.recv()).await else {
        return Ok(());
    };
    let Plan {
        link_grace,
        stop,
        work,
    } = *plan;
    let charge: Box<dyn Charge> = match work {
        Work::Watch(mark) => Box::new(Marked::new(mark, notices.clone())),
        Work::Start(plan) => match Ranks::prepare(plan, stop, notices.clone()) {
            Ok(ranks) => Box::new(ranks),
            Err(refusal) => {
                [Notice::Refused(refusal), Notice::Done]
                    .into_iter()
                    .for_each(|notice| notices.send(notice));
                let _ = timeout(PLAN_PATIENCE, finished).await;
                return Ok(());
            }
        },
    };
    let mut own = Supervisor {
        charge,
        notices,
        stop,
        lease: Lease::new(uptime(), wire::lease(link_grace)),
        deferred: None,
        ladder: None,
        ended_at: None,
        killed_at: None,
        orphaned_at: None,
        is_gone: false,
    };
    own.notices.send(Notice::Ready { port: free_port() });
    let (mut beats, mut beat_at, mut is_linked) =
        (interval(wire::beat(link_grace)), uptime(), true);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !own.has_given_up() {
        let due = own.advance();
        tokio::select! {
            order = orders.recv(), if is_linked => match order {
                Some(order) if own.orphaned_at.is_none() => own.on_order(order),
                Some(_) => {}
                None => {
                    is_linked = false;
                    own.orphan();
                }
            },
            signal = signals.next() => match signal {
                Signal::USR1 | Signal::USR2 => own.charge.signal_ranks(signal),
                _ if signal.asks_to_end() && own.ladder.is_none() => {
                    own.notices.send(Notice::Leaving(format!("its supervisor got {signal}")));
                    own.begin_stop(Signal::TERM);
                }
                _ => {}
            },
            _ = beats.tick() => {
                own.charge.on_beat();
                // While suspended, a rare beat is there for TCP to find a launcher that has gone.
                let is_due = own.lease.is_counting() || uptime() > beat_at + SUSPENDED_BEAT;
                if is_due && own.orphaned_at.is_none() {
                    beat_at = uptime();
                    own.notices.send(Notice::Beat(uptime()));
                }
            }
            _ = children.recv() => {}
            () = until(due) => {}
            _ = &mut finished => break,
        }
    }
    Ok(())
}
