//! One attempt of a job whose ranks another launcher starts, such as mpirun.

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rollcall_support::os::error_text;
use tokio::process::Child;

use super::command_tree::CommandTree;
use super::launcher::Launcher;
use super::part::Part;
use super::record::{AttemptRecord, StopCause};
use super::reservation::{NodeClaim, Reservation};
use super::task_group::{Event, NodeWork, Stage, TaskGroup};
use crate::base::clock::{until, uptime};
use crate::base::outcome::{Attempt, Cause, Ending, Outcome, Refusal, Verdict};
use crate::base::signals::{Signal, is_in_foreground};
use crate::os::guard::{Guard, GuardPlan, SHELL};
use crate::os::marked;
use crate::os::program::Search;
use crate::pool::Route;
use crate::wire::Request;
use crate::wire::task::{RankEnd, TaskOrder, Work};

/// The variable that holds the job's mark. Open MPI passes on only its own variables, so this is
/// named as one.
/// Version 5 passes only the second on to its daemons.
const MARK_VARIABLES: [&str; 2] = ["OMPI_MCA_rollcall_job", "PRTE_MCA_rollcall_job"];
/// The signals that a terminal's keys send to all processes in the foreground.
const FROM_KEYS: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::CONT];

impl Launcher {
    /// Runs `command` on this machine, with this process's terminal. If this process is killed, the
    /// command is stopped.
    ///
    /// On each of the `watched` nodes, an agent tells that the node is there, and ends the command's
    /// MPI ranks on it if the job stops or its link is lost.
    pub async fn escort(&mut self, command: Command, watched: &[Part]) -> Attempt {
        self.escort_reserved(command, watched, &Reservation::default())
            .await
    }

    /// As [`Launcher::escort`], under the claims of a reservation. Either none of its nodes is
    /// watched, or all are, in the same order.
    #[doc(hidden)]
    pub async fn escort_reserved(
        &mut self,
        mut command: Command,
        watched: &[Part],
        reservation: &Reservation,
    ) -> Attempt {
        let mark = marked::new_mark();
        command.envs(MARK_VARIABLES.map(|name| (name, &mark)));
        if watched.is_empty()
            && let Some(refused) = refuse_without_claims(reservation)
        {
            return refused;
        }
        reservation.start_for_mark(&mark);

        // Each watched node has one entry in the record, and the command has the one after them.
        let mut record = AttemptRecord::default();
        let mut nodes = Vec::new();
        for part in with_this_machine(watched) {
            record.add_node(&part.name, 1);
            nodes.push(NodeWork {
                route: part.route,
                work: Work::Watch(mark.clone()),
            });
        }
        let own_node = nodes.iter().position(|node| node.route == Route::Here);
        let command_index = nodes.len();
        record.add_node("localhost", 1);

        let pool = self.new_pool();
        let mut tasks =
            TaskGroup::prepare(nodes, reservation, &pool, &self.job, &self.console).await;
        let mut hopeless = None;
        if self.start(&mut tasks, &mut record).await {
            let escort = Escort {
                deadline: self.deadline,
                launcher: self,
                tasks: &mut tasks,
                record: &mut record,
                reservation,
                mark: &mark,
                own_node,
                command_index,
                command_id: None,
                stop_signal: None,
                tree: None,
            };
            if let Err(refusal) = escort.run(command).await {
                hopeless = Some(Verdict::Hopeless(refusal.cause.exit_code()));
                record.on_refusal(command_index, &refusal);
            }
        }

        let mut ranks = record.reports();
        ranks.retain(|report| {
            let has_node_failed =
                matches!(report.outcome, Outcome::NodeLost | Outcome::NotLaunched);
            report.rank as usize == command_index || has_node_failed
        });
        Attempt {
            ranks,
            verdict: hopeless.unwrap_or_else(|| record.verdict()),
            gone_by: tasks.gone_by(),
        }
    }
}

/// The attempt of a job with a node whose agent could not tell whether there is room.
fn refuse_without_claims(reservation: &Reservation) -> Option<Attempt> {
    let mut record = AttemptRecord::default();
    let mut count = 0;
    for node in &reservation.nodes {
        if let NodeClaim::Failed(refusal) = &node.claim {
            record.add_node(&node.name, 1);
            record.on_refusal(count, refusal);
            count += 1;
        }
    }
    (count > 0).then(|| Attempt {
        ranks: record.reports(),
        verdict: record.verdict(),
        gone_by: None,
    })
}

/// If any node is watched, so is this machine, where the command itself must be stopped.
fn with_this_machine(watched: &[Part]) -> Vec<Part> {
    let mut parts = watched.to_vec();
    if !parts.is_empty() && parts.iter().all(|part| part.route != Route::Here) {
        parts.push(Part::new("this machine", Route::Here, Vec::new()));
    }
    parts
}

fn spawn(command: Command) -> Result<Child, Refusal> {
    let name = command.get_program().to_owned();
    tokio::process::Command::from(command)
        .spawn()
        .map_err(|error| {
            let path = std::env::var_os("PATH");
            let search = Search {
                directory: Path::new("."),
                path: path.as_deref(),
            };
            match search.find(&name) {
                Ok(_) => Refusal::of_exec(&name, &error),
                Err(refusal) => refusal,
            }
        })
}

/// An attempt between the start of its command and the end of all that this has started.
struct Escort<'a> {
    launcher: &'a mut Launcher,
    tasks: &'a mut TaskGroup,
    record: &'a mut AttemptRecord,
    reservation: &'a Reservation,
    mark: &'a str,
    /// The index of this machine among the watched nodes. It is `None` if no node is watched.
    own_node: Option<usize>,
    /// The command's index in the record, which is also the number of watched nodes.
    command_index: usize,
    /// The command's process id, while it runs.
    command_id: Option<i32>,
    /// The time limit, until it is reached.
    deadline: Option<Duration>,
    /// The signal that tells the job to end, once a stop has begun.
    stop_signal: Option<Signal>,
    /// The stop of the processes on this machine, once that has begun.
    tree: Option<CommandTree<'a>>,
}

impl Escort<'_> {
    async fn run(mut self, command: Command) -> Result<(), Refusal> {
        let mut guard = self.start_guard()?;
        let outcome = match spawn(command) {
            Ok(child) => {
                self.set_command_id(child.id().map(|id| id as i32));
                if let Some(guard) = &mut guard {
                    guard.keep_only(self.command_id.as_slice());
                }
                self.attend(child).await;
                self.await_steps().await;
                self.tell_of_leftover();
                Ok(())
            }
            Err(refusal) => Err(refusal),
        };
        if let Some(guard) = guard {
            guard.dismiss();
        }
        outcome
    }

    /// Tells the agent on this machine too, which otherwise knows the command only by its mark.
    fn set_command_id(&mut self, command_id: Option<i32>) {
        self.command_id = command_id;
        if let Some(claim) = self.reservation.on_this_machine() {
            claim.send(Request::ClaimForCommand(command_id));
        }
        if let Some(node) = self.own_node {
            self.tasks.tell(node, TaskOrder::Command(command_id));
        }
    }

    /// Inside a Slurm job, the `srun` of each of mpirun's daemons ends a moment after mpirun. The
    /// claim would outlast this command with it, and be in the way of the script's next one.
    async fn await_steps(&self) {
        const LONGEST_WAIT: Duration = Duration::from_secs(5);
        const POLL_INTERVAL: Duration = Duration::from_millis(20);

        let waiting = async {
            while marked::find(self.mark)
                .iter()
                .any(|process| process.is_srun)
            {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let _ = tokio::time::timeout(LONGEST_WAIT, waiting).await;
    }

    /// A process that the command has left in the background may run for days, as tmux does.
    fn tell_of_leftover(&self) {
        if self.reservation.on_this_machine().is_some()
            && let Some(process) = marked::find(self.mark).first()
        {
            self.launcher.console.say(&format!(
                "rollcall: the command has left process {} running, which keeps the claim on this \
                 machine until it ends",
                process.id
            ));
        }
    }

    /// Starts a guard that stops the command if we are killed, unless an agent here sees to that.
    fn start_guard(&self) -> Result<Option<Guard>, Refusal> {
        if self.own_node.is_some() {
            return Ok(None);
        }
        let plan = GuardPlan {
            mark: self.mark,
            stop: Some(self.launcher.job.stop),
            links: self.reservation.link_descriptors(),
            ..GuardPlan::default()
        };
        match Guard::start(&plan) {
            Ok(guard) => Ok(Some(guard)),
            Err(error) => {
                let reason = format!("{SHELL}: {}", error_text(&error));
                Err(Refusal::new(Cause::Local, reason))
            }
        }
    }

    async fn attend(&mut self, mut child: Child) {
        while self.command_id.is_some()
            || !self.tasks.have_reached(Stage::Gone)
            || self.look_at().is_some()
        {
            let look_at = self.look_at();
            tokio::select! {
                status = child.wait(), if self.command_id.is_some() => {
                    if !self.on_command_exit(status) {
                        return self.tasks.dismiss().await;
                    }
                }
                signal = self.launcher.signals.next() => self.on_signal(signal),
                () = until(self.deadline) => {
                    self.deadline = None;
                    self.stop(StopCause::TimeLimit);
                }
                () = until(look_at) => {
                    if let Some(tree) = &mut self.tree {
                        tree.look(self.command_id);
                    }
                }
                event = self.tasks.next() => self.on_event(event).await,
            }
            self.stop_command_after_ranks();
        }
    }

    /// When the stop on this machine goes on. It is `None` before that begins, and once it is over.
    fn look_at(&self) -> Option<Duration> {
        self.tree.as_ref()?.look_at()
    }

    /// Returns whether a stop must run its course. Otherwise the job is over.
    fn on_command_exit(&mut self, status: io::Result<ExitStatus>) -> bool {
        self.set_command_id(None);
        let was_stopped = self.stop_signal.is_some();
        let ending = status.map_or(Ending::Exited(125), Ending::from);
        let has_failed = self.record_end(self.command_index, ending, was_stopped);
        if was_stopped || has_failed && self.command_index > 0 {
            self.stop(StopCause::Failure);
            return true;
        }
        // After a success, no node's silence matters.
        for node in 0..self.command_index {
            self.record_end(node, Ending::Exited(0), false);
        }
        false
    }

    fn record_end(&mut self, index: usize, ending: Ending, was_stopped: bool) -> bool {
        let end = RankEnd {
            rank: index as u32,
            ending,
            was_stopped,
            finalized: 0,
        };
        self.record.on_end(index, end, uptime())
    }

    fn on_signal(&mut self, signal: Signal) {
        // The terminal has sent such a signal to the command too, which may be a shell that goes on.
        let has_reached_command = FROM_KEYS.contains(&signal) && is_in_foreground();
        if signal.asks_to_end() {
            self.launcher.told_to_end = Some(Verdict::Interrupted(signal.exit_code()));
            if !has_reached_command {
                self.stop(self.launcher.stop_by_signal(signal));
            }
            return;
        }
        if !has_reached_command && let Some(id) = self.command_id {
            signal.send_to_process(id);
        }
        match signal {
            Signal::TSTP => self.tasks.suspend(),
            Signal::CONT => {
                self.tasks.resume();
                self.reservation.resume();
            }
            _ => {}
        }
    }

    async fn on_event(&mut self, event: Event) {
        match event {
            Event::Lost(node, loss) if self.record.on_loss(node, &loss) => {
                self.stop(StopCause::Failure)
            }
            Event::Suspended => {
                // A watched node has been suspended along with its task.
                if self.own_node.is_none() {
                    self.reservation.suspend().await;
                }
                self.launcher.signals.suspend_process();
            }
            _ => {}
        }
    }

    /// Begins a stop, unless one has begun.
    fn stop(&mut self, cause: StopCause) {
        if self.record.on_stop(cause) {
            self.stop_signal = Some(cause.signal());
            self.tasks.stop(cause.signal());
        }
    }

    /// The ranks are stopped first, since mpirun would kill them within a second.
    fn stop_command_after_ranks(&mut self) {
        let Some(signal) = self.stop_signal else {
            return;
        };
        if self.tree.is_some() || !self.tasks.have_reached(Stage::Gone) {
            return;
        }
        let mut plan = self.launcher.job.stop;
        if self.tasks.had_ranks() {
            plan = plan.brief();
        }
        self.tree = Some(CommandTree::new(self.mark, plan.begin(signal, uptime())));
    }
}
