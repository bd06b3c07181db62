//! The flags of a command that places a job, and what it says of the placement.

use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use rollcall_client::{
    Client, CommandScheduler, Error, Event, NoFit, Placement, Rejection, Request,
};
use rollcall_schemas::nodeset;
use rollcall_schemas::nodeset::fold_by;
use rollcall_schemas::text::parse_duration;
use rollcall_support::text::{counted, excerpt};

use crate::failure::Failure;
use crate::nodes::{NodeArgs, none_left};
use crate::request::RequestArgs;
use crate::terminal::rounded;

/// How many kinds of reason a refusal shows unasked.
const SHOWN_REASONS: usize = 10;
/// How often a wait says that it goes on.
const REMINDER: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct PlacingArgs {
    /// If the job does not fit now but could, ask again for this long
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
    nodes: NodeArgs,
}

/// Tells a person how the placing goes.
pub struct Narrator {
    explains: bool,
    wants_speed: bool,
    say: Box<dyn Fn(&str) + Send + Sync>,
    /// Why the request waited, when that was last said.
    waited: Mutex<Option<(String, Instant)>>,
    unreadable: Once,
}

impl PlacingArgs {
    pub fn open(&self) -> Result<(Client, Request), Failure> {
        let (request, client) = (self.request.request()?, self.nodes.open(|options| options)?);
        let scheduler = self
            .request
            .scheduler
            .as_deref()
            .map(|command| Arc::new(CommandScheduler::new(command)) as _);
        Ok((
            scheduler
                .into_iter()
                .fold(client, Client::scheduler)
                .wait(self.wait.unwrap_or_default()),
            request,
        ))
    }

    pub fn narrator(&self, say: impl Fn(&str) + Send + Sync + 'static) -> Arc<Narrator> {
        let (explains, wants_speed, say) =
            (self.explain, self.request.wants_speed(), Box::new(say));
        Arc::new(Narrator {
            explains,
            wants_speed,
            say,
            waited: Mutex::default(),
            unreadable: Once::new(),
        })
    }

    pub fn for_hostfile(&self, placement: Placement) -> Placement {
        if self.addresses {
            placement.by_address()
        } else {
            placement
        }
    }
}

impl Narrator {
    pub fn tell(&self, lines: &[String]) {
        lines.iter().for_each(|line| (self.say)(line));
    }

    pub fn on_event(&self, event: &Event<'_>) {
        match event {
            Event::Unreadable(files) => self.unreadable.call_once(|| self.tell(&ignored(files))),
            Event::Waiting(no_fit, left) => self.remind(no_fit, *left),
            Event::Placed(_, placement) => self.explain(placement),
            _ => {}
        }
    }

    fn remind(&self, no_fit: &NoFit, left: Duration) {
        let (news, mut waited) = (
            no_fit.to_string(),
            self.waited.lock().unwrap_or_else(PoisonError::into_inner),
        );
        let is_due = |(old, at): &(String, Instant)| {
            at.elapsed() > if *old == news { REMINDER } else { REMINDER / 6 }
        };
        if waited.as_ref().is_none_or(is_due) {
            self.tell(&[format!("rollcall: {news}; waiting up to {}", rounded(left))]);
            *waited = Some((news, Instant::now()));
        }
    }

    /// Gives each node's reason, and leaves the sum of them to the caller.
    pub fn refuse(&self, error: Error) -> Failure {
        let no_fit = match error {
            Error::NoFit(no_fit) if no_fit.rejected.is_empty() => return none_left(),
            Error::NoFit(no_fit) => no_fit,
            other => return Failure::Failed(other.to_string()),
        };
        let mut lines = reasons(&no_fit.rejected);
        if !self.explains && lines.len() > SHOWN_REASONS {
            let more = lines.drain(SHOWN_REASONS..).count();
            lines.push(format!(
                "and {}; --explain shows all",
                counted(more as u64, "more reason")
            ));
        }
        self.tell(&lines);
        Failure::NoFit(Box::new(no_fit))
    }

    pub fn explain(&self, placement: &Placement) {
        if self.explains {
            let taken = placement.nodes.iter().map(|node| {
                (
                    &*node.name,
                    format!(
                        "takes {}, with room for {}",
                        counted(node.slots.into(), "rank"),
                        node.room
                    ),
                )
            });
            let summary = format!(
                "{} on {}",
                counted(placement.ranks().into(), "rank"),
                counted(placement.nodes.len() as u64, "node")
            );
            self.tell(
                &[
                    folded(taken),
                    reasons(&placement.spare),
                    reasons(&placement.rejected),
                    vec![summary],
                ]
                .concat(),
            );
        }
        // With one node to choose from, speed makes no difference.
        let had_choice = placement.nodes.len() + placement.spare.len() > 1;
        if placement.unmeasured && self.wants_speed && (had_choice || self.explains) {
            let names = excerpt(
                &nodeset::fold(placement.nodes.iter().map(|node| &*node.name)),
                60,
            );
            self.tell(&[format!(
                "rollcall: speeds are unmeasured on some or all of {names}; `rollcall bench -w` measures them"
            )]);
        }
    }
}

/// The lines about a store's files that count for nothing.
pub fn ignored(files: &[String]) -> Vec<String> {
    files
        .iter()
        .take(20)
        .map(|why| format!("rollcall: ignored: {why}"))
        .collect()
}

fn folded<'a>(named: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    fold_by(named)
        .into_iter()
        .map(|(names, text)| format!("{names}: {text}"))
        .collect()
}

fn reasons(rejections: &[Rejection]) -> Vec<String> {
    folded(
        rejections
            .iter()
            .map(|rejection| (&*rejection.name, rejection.reason())),
    )
}
