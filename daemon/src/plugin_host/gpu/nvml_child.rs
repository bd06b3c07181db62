//! Keeps the child that has NVML loaded, for as long as it is asked.
//!
//! The child has a thread of its own, since the kernel kills it when the thread that started it
//! ends. Between requests that thread sleeps.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rollcall_plugins::gpu::{Inventory, nvml};
use rollcall_support::helper_threads;

use crate::plugin_host::child::{Canceller, ChildLimits, Runner, TICK};
use crate::plugin_host::error::PluginError;

/// How long the child stays after a request. While it does, the cards cannot sleep, and the driver
/// cannot be unloaded.
const LINGER: Duration = Duration::from_secs(20);

type Answer = Result<Inventory, PluginError>;

/// Dropping this kills the child.
#[derive(Default)]
pub(super) struct NvmlChild(Option<Keeper>);

/// The way to the thread that keeps a child.
struct Keeper {
    /// A request is the sender for its answer.
    requests: Sender<Sender<Answer>>,
    /// Nothing is sent on this. It closes when the child is gone.
    child_alive: Receiver<()>,
    canceller: Arc<Canceller>,
}

impl NvmlChild {
    /// Asks the child, and first starts one if there is none. This blocks.
    pub(super) fn ask(
        &mut self,
        command: &[String],
        limits: ChildLimits,
        caller: &Canceller,
    ) -> Answer {
        let wait = Wait {
            started: Instant::now(),
            timeout: limits.timeout,
            caller,
        };
        if let Some(keeper) = &self.0 {
            let (request, answer) = mpsc::channel();
            let _ = keeper.requests.send(request);
            if let Some(answer) = keeper.receive(&answer, &wait)? {
                return answer;
            }
            // A child that is stuck in the driver cannot be killed, and must get no successor.
            keeper.receive(&keeper.child_alive, &wait)?;
        }

        let (request, answer) = mpsc::channel();
        let keeper = self.0.insert(Keeper::start(command, limits, request)?);
        let answer = keeper.receive(&answer, &wait)?;
        answer.unwrap_or(Err(PluginError::Stopped))
    }
}

struct Wait<'a> {
    started: Instant,
    timeout: Duration,
    caller: &'a Canceller,
}

impl Keeper {
    fn start(
        command: &[String],
        limits: ChildLimits,
        first_request: Sender<Answer>,
    ) -> Result<Self, PluginError> {
        let (requests, later_requests) = mpsc::channel();
        let (alive, child_alive) = mpsc::channel();
        let canceller = Arc::<Canceller>::default();
        let mut runner = Runner::new(Arc::clone(&canceller));
        let command = command.to_vec();
        let work = move || {
            serve(&mut runner, &command, limits, first_request, later_requests);
            drop(runner);
            drop(alive);
        };
        helper_threads::spawn("nvml", Box::new(work))
            .map_err(|cause| PluginError::NoThread(Arc::new(cause)))?;
        Ok(Self {
            requests,
            child_alive,
            canceller,
        })
    }

    /// Waits for a message, and returns `None` if its sender has gone. If the wait is in vain, the
    /// child is killed.
    fn receive<T>(&self, channel: &Receiver<T>, wait: &Wait<'_>) -> Result<Option<T>, PluginError> {
        let error = loop {
            match channel.recv_timeout(TICK) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(_) if wait.caller.is_cancelled() => break PluginError::Stopped,
                Err(_) if wait.started.elapsed() > wait.timeout => {
                    break PluginError::Timeout(wait.timeout);
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        self.canceller.cancel();
        Err(error)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

/// Starts the child, and answers requests until none comes or something is amiss.
fn serve(
    runner: &mut Runner,
    command: &[String],
    limits: ChildLimits,
    mut request: Sender<Answer>,
    later_requests: Receiver<Sender<Answer>>,
) {
    let mut child = match runner.start_conversation(command) {
        Ok(child) => child,
        Err(error) => {
            let _ = request.send(Err(error));
            return;
        }
    };
    loop {
        let answer = match child.ask(limits, nvml::read_answer) {
            Ok(answer) => answer.map_err(PluginError::Gpu),
            Err(error) => Err(error),
        };
        // A card can be reset only while nobody has it open, and only a new start finds it again.
        let may_stay = answer.as_ref().is_ok_and(is_sound);
        let _ = request.send(answer);
        if !may_stay {
            return;
        }
        match later_requests.recv_timeout(LINGER) {
            Ok(next) => request = next,
            Err(_) => return,
        }
    }
}

fn is_sound(inventory: &Inventory) -> bool {
    inventory.incomplete.is_none() && !inventory.cards.iter().any(|card| card.needs_reset)
}
