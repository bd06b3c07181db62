//! The flags of a command that places a job, and what such a command says of the placement.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clap::builder::TypedValueParser;
use rollcall_client::each::SweepEvent;
use rollcall_client::{
    Allocation, Client, CommandScheduler, Error, Event, Format, Placement, Request,
};
use rollcall_schemas::nodeset::fold;
use rollcall_schemas::text::parse_duration;
use rollcall_support::lock;
use rollcall_support::text::{counted, excerpt};

use crate::choices::one_of;
use crate::explanation::{self, reasons};
use crate::failure::Failure;
use crate::hints;
use crate::nodes::{NodeArgs, none_left, store_created};
use crate::request::RequestArgs;
use crate::terminal::rounded;

/// How many kinds of reason a refusal shows without `--explain`.
const SHOWN_REASONS: usize = 10;
const REASONS_WHILE_WAITING: usize = 3;
/// How often a wait says that it goes on, while its reason stays the same.
const REMIND_EVERY: Duration = Duration::from_secs(30);
/// How soon a wait speaks again when its reason has changed.
const TELL_NEW_REASON_AFTER: Duration = Duration::from_secs(5);

const OVERSUBSCRIBE_HINT: &str =
    "the GPUs are free, and only cores are short: --oversubscribe lets the ranks share cores";

#[derive(clap::Args)]
pub struct PlacingArgs {
    /// If the job does not fit now but could, or an error may pass, ask again for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Say on standard error why each node was taken or not
    #[arg(long)]
    pub explain: bool,
    /// Name the nodes by their addresses in a hostfile
    #[arg(long)]
    addresses: bool,
    #[command(flatten)]
    pub request: RequestArgs,
    #[command(flatten)]
    pub nodes: NodeArgs,
}

/// The parser of a flag that names a format of placements.
pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    let choices = Format::ALL.iter().map(|format| (format.name(), *format));
    one_of(choices.collect())
}

impl PlacingArgs {
    /// The client that places the job, and the request to give it.
    pub fn open(&self) -> Result<(Client, Request), Failure> {
        let request = self.request.request()?;
        let mut client = self.nodes.open(|options| options)?.reasons(self.explain);
        if let Some(command) = self.request.scheduler.as_deref() {
            client = client.scheduler(Arc::new(CommandScheduler::new(command)));
        }
        Ok((client.wait(self.wait.unwrap_or_default()), request))
    }

    /// A narrator that gives each of its lines to `print_line`.
    pub fn narrator(&self, print_line: impl Fn(&str) + Send + Sync + 'static) -> Arc<Narrator> {
        Arc::new(Narrator {
            explains: self.explain,
            wants_speed: self.request.wants_speed(),
            measuring_command: self.request.measuring_command(),
            node_flags: self.nodes.repeated(),
            can_measure: self.nodes.from.url().is_none()
                && matches!(Allocation::current(), Ok(None)),
            print_line: Box::new(print_line),
            last_reminder: Mutex::default(),
        })
    }

    /// The placement with its nodes named as a hostfile should name them.
    pub fn for_hostfile(&self, placement: Placement) -> Placement {
        if self.addresses || placement.network.is_some() {
            placement.by_address()
        } else {
            placement
        }
    }
}

/// Tells a person how the placing goes.
pub struct Narrator {
    explains: bool,
    wants_speed: bool,
    measuring_command: &'static str,
    /// The flags that name the same nodes in another command, if there are such.
    node_flags: Option<String>,
    /// False if the nodes are a service's or a batch job's, which a user's results do not reach.
    can_measure: bool,
    print_line: Box<dyn Fn(&str) + Send + Sync>,
    last_reminder: Mutex<Option<Reminder>>,
}

/// A line that said why the request is still waiting.
struct Reminder {
    reason: String,
    told_at: Instant,
}

impl Narrator {
    pub fn tell(&self, lines: &[String]) {
        for line in lines {
            (self.print_line)(line);
        }
    }

    /// Tells one line, after the program's name.
    pub fn say(&self, line: &str) {
        (self.print_line)(&format!("rollcall: {line}"));
    }

    pub fn on_event(&self, event: &Event<'_>) {
        match event {
            Event::Waiting(no_fit, time_left) if no_fit.lacks_only_cores() => {
                self.remind(format!("{no_fit}; {OVERSUBSCRIBE_HINT}"), Some(*time_left));
            }
            Event::Waiting(no_fit, time_left) => self.remind(no_fit.to_string(), Some(*time_left)),
            Event::WaitingAfterError(error, time_left) => {
                self.remind(error.to_string(), Some(*time_left));
            }
            Event::Sweep(SweepEvent::Waiting(error)) => self.remind(why_no_task_runs(error), None),
            Event::Sweep(SweepEvent::AwaitingEarlierSweep) => {
                self.remind(
                    "tasks of the earlier sweep are still being stopped".into(),
                    None,
                );
            }
            Event::SlurmSilent(cause) => {
                self.say(&format!("Slurm does not tell what this job holds: {cause}"));
            }
            Event::StoreCreated(path) => self.tell(&[format!("rollcall: {}", store_created(path))]),
            Event::Placed(_, placement) | Event::Sweep(SweepEvent::Placed(placement)) => {
                self.explain(placement);
            }
            _ => {}
        }
    }

    /// Says why the request waits, unless that was said a moment ago.
    fn remind(&self, reason: String, time_left: Option<Duration>) {
        let mut last_reminder = lock(&self.last_reminder);
        let is_due = match &*last_reminder {
            Some(last) if last.reason == reason => last.told_at.elapsed() > REMIND_EVERY,
            Some(last) => last.told_at.elapsed() > TELL_NEW_REASON_AFTER,
            None => true,
        };
        if is_due {
            let limit = time_left.map(|time| format!(" up to {}", rounded(time)));
            self.tell(&[format!(
                "rollcall: {reason}; waiting{}",
                limit.unwrap_or_default()
            )]);
            let told_at = Instant::now();
            *last_reminder = Some(Reminder { reason, told_at });
        }
    }

    /// Tells why each node was rejected. The failure that it returns holds the summary.
    pub fn refuse(&self, error: Error) -> Failure {
        let no_fit = match error {
            Error::NoFit(no_fit) if no_fit.rejected.is_empty() => return none_left(),
            Error::NoFit(no_fit) => no_fit,
            other => return Failure::Failed(other.to_string()),
        };
        let mut lines = reasons(&no_fit.rejected);
        if !self.explains && lines.len() > SHOWN_REASONS {
            let more = counted((lines.len() - SHOWN_REASONS) as u64, "more reason");
            lines.truncate(SHOWN_REASONS);
            lines.push(format!("and {more}; --explain shows all"));
        }
        if no_fit.lacks_only_cores() {
            lines.push(OVERSUBSCRIBE_HINT.into());
        }
        self.tell(&lines);
        Failure::NoFit(Box::new(no_fit))
    }

    /// Explains a placement if that was asked for, and warns if it was chosen without speeds.
    pub fn explain(&self, placement: &Placement) {
        if self.explains {
            self.tell(&explanation::of(placement));
        }
        self.tell(&explanation::warnings(
            placement,
            self.node_flags.as_deref().unwrap_or_default(),
        ));
        // With one node to choose from, speed makes no difference.
        let had_choice = placement.nodes.len() + placement.spare.len() > 1;
        let is_unmeasured = placement.unmeasured || placement.unmeasured_gpus;
        if is_unmeasured && self.wants_speed && (had_choice || self.explains) {
            self.suggest_measuring(placement);
        }
    }

    /// Says once for each list of nodes how to measure them, and with `--explain` every time.
    fn suggest_measuring(&self, placement: &Placement) {
        let chosen = placement.nodes.iter().map(|assignment| &assignment.node);
        let flags = match &self.node_flags {
            Some(flags) => flags.clone(),
            None => hints::flag("-w", &hints::node_set(chosen)),
        };
        let remedy = if self.can_measure {
            format!("`rollcall {}{flags}` measures them", self.measuring_command)
        } else if self.measuring_command == "links" {
            "root measures them with `rollcall links`".into()
        } else {
            "a daemon measures its node when that is idle, and so can root".into()
        };
        if hints::is_new(&remedy) || self.explains {
            let names = fold(placement.nodes.iter().map(|node| &*node.name));
            let names = excerpt(&names, 60);
            self.tell(&[format!(
                "rollcall: speeds are unmeasured on some or all of {names}; {remedy}"
            )]);
        }
    }
}

/// A sweep may wait for hours, so this names what is in the way on the first few nodes.
fn why_no_task_runs(error: &Error) -> String {
    let Error::NoFit(no_fit) = error else {
        return error.to_string();
    };
    let mut lines = reasons(&no_fit.rejected);
    lines.truncate(REASONS_WHILE_WAITING);
    if no_fit.lacks_only_cores() {
        lines.push(OVERSUBSCRIBE_HINT.into());
    }
    format!("there is no room for a task ({})", lines.join("; "))
}

/// The warning that a hostfile for MPI has other names than the placement, if it has.
pub fn ipv6_warning(placement: &Placement) -> Option<String> {
    let mut renamed = placement.nodes.iter().filter_map(|node| {
        let address = node.reachable_name();
        let name = node.name_for_mpi().filter(|name| name != address)?;
        Some(format!("{address} is written as {name}"))
    });
    let first = renamed.next()?;
    let others = match renamed.count() {
        0 => String::new(),
        count => format!(", and {count} more alike"),
    };
    Some(format!(
        "rollcall: MPI's hostfiles take no IPv6 address, so {first}{others}; the nodes must know \
         each other by that"
    ))
}
