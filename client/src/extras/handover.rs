//! Both ends of the handover of a detached job to its one node.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use rollcall_launcher::{Attempt, Cause, Handover, Part, Pool, Service};
use rollcall_spool::{Channel, Snapshot};
use serde::{Deserialize, Serialize};

use super::inheritance::Inheritance;
use super::keeper::Keeper;
use super::logout::leave_session;
use super::node_link::NodeLink;

/// The node has a timeout of its own for each step to the start, and this is above their sum.
const START_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    pub(crate) job: Handover,
    /// The job's snapshot, which the keeper holds and releases.
    pub(crate) snapshot: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Started { ends_at_logout: bool },
    Refused(Cause, String),
    NeedsMpirun { reason: String, mpirun: String },
}

/// Has the node of `part` start and keep the job, and returns whether logind will end the job at
/// logout there. If the job has not started, it returns `None`, and the part is refused.
pub(crate) async fn hand_over(order: Order, part: &mut Part, pool: &Pool) -> Option<bool> {
    let ask = async {
        let mut link = NodeLink::open(pool, part.route(), Service::Keeper, |it| it).await?;
        let converse = move |channel: &mut Channel| {
            channel.send(&order)?;
            channel.receive()
        };
        link.call(START_TIMEOUT, converse).await
    };
    match ask.await {
        Ok(Answer::Started { ends_at_logout }) => return Some(ends_at_logout),
        Ok(Answer::Refused(cause, reason)) => part.refuse(cause, reason),
        Ok(Answer::NeedsMpirun { reason, mpirun }) => part.refuse_for_mpirun(reason, mpirun),
        Err(error) => {
            let reason = format!("{error}; if it has started after all, `rollcall jobs` shows it");
            part.refuse(error.cause, reason);
        }
    }
    None
}

/// The node's end of the handover, on standard input. It returns when the job has ended. `describe`
/// gives the last lines of the log.
pub async fn keep_for_caller(describe: impl Fn(&Attempt) -> Vec<String>) -> io::Result<()> {
    let inheritance = Inheritance::take();
    let mut caller = Channel::on_standard_input()?;
    let order: Order = caller.receive().map_err(io::Error::other)?;
    let ends_at_logout = leave_session().await;

    let job = order.job.job();
    let set_up = || {
        let hold = |path: &OsString| Snapshot::hold(Path::new(path)).map_err(io::Error::other);
        let snapshot = order.snapshot.as_ref().map(hold).transpose()?;
        let keeper = Keeper::start(&order.id, order.name.as_deref(), &job)?;
        let launcher = keeper.launcher(job.clone())?;
        io::Result::Ok((snapshot, keeper, launcher))
    };
    let (snapshot, keeper, mut launcher) = match set_up() {
        Ok(parts) => parts,
        Err(error) => {
            return refuse(
                caller,
                &Answer::Refused(Cause::NoResources, error.to_string()),
            );
        }
    };
    launcher.use_ssh(rollcall_ssh::Ssh::default().program("/proc/self/exe"));

    let nodes = [order.job.node().to_owned()];
    let start = launcher.next_start();
    let attempt = {
        let mut running = std::pin::pin!(order.job.run(&mut launcher));
        tokio::select! {
            biased;
            () = start => {}
            attempt = &mut running => {
                drop(keeper);
                return refuse(caller, &why_not_started(attempt));
            }
        }
        keeper.updates().set_nodes(&nodes);
        keeper.updates().then(move || {
            let _ = caller.send(&Answer::Started { ends_at_logout });
            let _ = inheritance.close();
        });
        running.await
    };

    for line in describe(&attempt) {
        launcher.voice()(&line);
    }
    launcher.flush().await;
    if let Some(snapshot) = snapshot
        && attempt.gone_by.is_none()
    {
        snapshot.release();
    }
    keeper.end(attempt.verdict.exit_code());
    Ok(())
}

fn why_not_started(attempt: Attempt) -> Answer {
    let mut ranks = attempt.ranks.into_iter();
    let Some((cause, rank)) = ranks.find_map(|rank| Some((rank.cause?, rank))) else {
        return Answer::Refused(Cause::Unreachable, "its keeper was stopped".into());
    };
    // The caller's own report starts the reason with these words again.
    let reason = rank.reason.trim_start_matches("never started: ").into();
    match rank.mpirun {
        Some(mpirun) => Answer::NeedsMpirun { reason, mpirun },
        None => Answer::Refused(cause, reason),
    }
}

fn refuse(mut caller: Channel, answer: &Answer) -> io::Result<()> {
    caller.send(answer).map_err(io::Error::other)
}
