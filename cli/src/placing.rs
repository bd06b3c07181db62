//! Gets a placement for a command: waits for it if asked to, and says why it is as it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_client::store::{Claim, Lease, Ledger, Store};
use rollcall_client::{Client, CommandScheduler, Error, NoFit, Placement, Rejection};
use rollcall_schemas::nodeset;
use rollcall_schemas::text::{counted, excerpt, parse_duration};

use crate::failure::Failure;
use crate::nodes::{NodeArgs, none_left};
use crate::request::RequestArgs;
use crate::terminal::{fold_by, tell};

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
    explain: bool,
    /// Name the nodes by their addresses
    #[arg(long)]
    addresses: bool,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    nodes: NodeArgs,
}

impl PlacingArgs {
    pub async fn place(&self, lease: Option<Lease>) -> Result<(Placement, Option<Claim>), Failure> {
        let (request, client) = (self.request.request()?, self.nodes.open(|options| options)?);
        let scheduler =
            self.request.scheduler.as_deref().map(|command| Arc::new(CommandScheduler::new(command)) as _);
        let client = scheduler.into_iter().fold(client, Client::scheduler);
        warn_of_unreadable(&Store::usual().read().await?);
        let (start, mut told) = (Instant::now(), None::<(String, Instant)>);
        loop {
            let outcome = match lease.clone() {
                Some(lease) => {
                    client.claim(&request, lease).await.map(|(placement, claim)| (placement, Some(claim)))
                }
                None => client.map(&request).await.map(|placement| (placement, None)),
            };
            let left = self.wait.unwrap_or_default().saturating_sub(start.elapsed());
            match outcome {
                Ok((placement, claim)) => {
                    self.explain(&placement);
                    return Ok((if self.addresses { placement.by_address() } else { placement }, claim));
                }
                Err(Error::NoFit(no_fit)) if no_fit.rejected.is_empty() => return Err(none_left()),
                Err(Error::NoFit(no_fit)) if !no_fit.is_never() && !left.is_zero() => {
                    let news = no_fit.to_string();
                    if told.as_ref().is_none_or(|(old, at)| {
                        at.elapsed() > if *old == news { REMINDER } else { REMINDER / 6 }
                    }) {
                        let left =
                            humantime::format_duration(Duration::from_secs(left.as_secs_f64().ceil() as u64));
                        tell(&[format!("rollcall: {news}; waiting up to {left}")]);
                        told = Some((news, Instant::now()));
                    }
                    // Slower as the wait grows, and not in step with others who wait.
                    let pause =
                        (start.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(5));
                    tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64()).min(left)).await;
                }
                Err(Error::NoFit(no_fit)) => return Err(self.refuse(no_fit)),
                Err(error) => return Err(Failure::Failed(error.to_string())),
            }
        }
    }

    fn refuse(&self, no_fit: NoFit) -> Failure {
        let mut lines = reasons(&no_fit.rejected);
        if !self.explain && lines.len() > SHOWN_REASONS {
            let more = lines.drain(SHOWN_REASONS..).count();
            lines.push(format!("and {}; --explain shows all", counted(more as u64, "more reason")));
        }
        tell(&lines);
        Failure::NoFit(Box::new(no_fit))
    }

    fn explain(&self, placement: &Placement) {
        if self.explain {
            let taken = placement.nodes.iter().map(|node| {
                (
                    &*node.name,
                    format!("takes {}, with room for {}", counted(node.slots.into(), "rank"), node.room),
                )
            });
            let summary = format!(
                "{} on {}",
                counted(placement.ranks().into(), "rank"),
                counted(placement.nodes.len() as u64, "node")
            );
            tell(
                &[folded(taken), reasons(&placement.spare), reasons(&placement.rejected), vec![summary]]
                    .concat(),
            );
        }
        // With one node to choose from, speed makes no difference.
        let had_choice = placement.nodes.len() + placement.spare.len() > 1;
        if placement.unmeasured && self.request.wants_speed() && (had_choice || self.explain) {
            let names = excerpt(&nodeset::fold(placement.nodes.iter().map(|node| &*node.name)), 60);
            tell(&[format!(
                "rollcall: speeds are unmeasured on some or all of {names}; `rollcall bench` there measures them"
            )]);
        }
    }
}

pub fn warn_of_unreadable(ledger: &Ledger) {
    tell(
        &ledger.unreadable.iter().take(20).map(|why| format!("rollcall: ignored: {why}")).collect::<Vec<_>>(),
    );
}

fn folded<'a>(named: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    fold_by(named).into_iter().map(|(names, text)| format!("{names}: {text}")).collect()
}

fn reasons(rejections: &[Rejection]) -> Vec<String> {
    folded(rejections.iter().map(|rejection| (&*rejection.name, rejection.reason())))
}
