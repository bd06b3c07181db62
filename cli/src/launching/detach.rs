//! `--detach`. The command starts itself again as the job's *keeper*, which does all the work, and
//! only waits for that to print the job's id.

use std::io::{self};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rollcall_client::Event;
use rollcall_client::each::SweepEvent;
use rollcall_client::extras::{Inheritance, KeeperUpdates, leave_session, new_job_id};
use rollcall_client::run::Job;
use rollcall_support::lock;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};

use super::news::node_set;
use crate::failure::Failure;
use crate::terminal::{print_plain, tell};

const MAX_NAME_CHARS: usize = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "Detaching")]
pub struct DetachArgs {
    /// Print the job's id and leave the job running; see `jobs`, `logs`, `stop` and `fetch`
    #[arg(long)]
    detach: bool,
    /// Call the job this, in the lists of jobs and of claims
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Be the keeper of the job with this id
    #[arg(long, hide = true, value_name = "ID")]
    keep_as: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "expected up to {MAX_NAME_CHARS} letters, digits and signs such as '_', '.' and '-', with no space"
)]
pub struct NameError;

pub fn parse_name(text: &str) -> Result<String, NameError> {
    let is_plain = |c: char| c.is_alphanumeric() || "_.-+=:,@/".contains(c);
    let has_length = (1..=MAX_NAME_CHARS).contains(&text.chars().count());
    if !has_length || !text.chars().all(is_plain) || text.starts_with('-') {
        return Err(NameError);
    }
    Ok(text.into())
}

/// What this process is to a job.
pub enum Role {
    /// It runs the job, which ends with it.
    Attached,
    /// It runs the job, and has left the user's terminal.
    Keeper {
        id: String,
        ends_at_logout: bool,
        inheritance: Inheritance,
    },
}

impl DetachArgs {
    pub fn apply_name_to(&self, job: Job) -> Job {
        match &self.name {
            Some(name) => job.named(name),
            None => job,
        }
    }

    /// This process's role. It is `None` if a keeper has taken the job, and nothing is left to do.
    pub async fn take_role(&self) -> Result<Option<Role>, Failure> {
        if let Some(id) = self.keep_as.clone() {
            let inheritance = Inheritance::take();
            let ends_at_logout = leave_session().await;
            return Ok(Some(Role::Keeper {
                id,
                ends_at_logout,
                inheritance,
            }));
        }
        if !self.detach {
            return Ok(Some(Role::Attached));
        }
        start_keeper().await?;
        Ok(None)
    }
}

/// Returns once the keeper has printed the job's id. If that ends before, so does this command.
async fn start_keeper() -> Result<(), Failure> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut words = std::env::args_os().skip(1);
    let mut keeper = tokio::process::Command::new(std::env::current_exe()?)
        .args(words.next())
        .args(["--keep-as", &new_job_id()])
        .args(words)
        .stdout(Stdio::piped())
        .spawn()?;
    let (Some(pid), Some(output)) = (keeper.id(), keeper.stdout.take()) else {
        return Err(Failure::Failed("the job's keeper has not started".into()));
    };

    let mut lines = BufReader::new(output).lines();
    let line = loop {
        let caught = tokio::select! {
            line = lines.next_line() => break line?,
            _ = interrupts.recv() => Signal::SIGINT,
            _ = terminations.recv() => Signal::SIGTERM,
        };
        let _ = kill(Pid::from_raw(pid as i32), caught);
    };
    if let Some(id) = line {
        return Ok(print_plain(format!("{id}\n").as_bytes())?);
    }
    let status = keeper.wait().await?;
    match status.code().or(status.signal().map(|number| 128 + number)) {
        Some(0) => Ok(()),
        code => Err(Failure::Told(code.unwrap_or(1) as u8)),
    }
}

/// Warns if standard input is a file that the user may have meant for the job.
pub fn warn_of_unread_input() {
    let stdin = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(std::fs::File::from);
    let has_content =
        |file: std::fs::File| file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    if stdin.is_ok_and(has_content) {
        tell(&["rollcall: a detached job gets no standard input".into()]);
    }
}

/// Tells the user that the job is detached, as soon as it waits or has started. Clones share it.
#[derive(Clone)]
pub(super) struct Announcer {
    pub(super) id: String,
    pub(super) ends_at_logout: bool,
    pub(super) updates: KeeperUpdates,
    pub(super) progress: Arc<Progress>,
}

pub(super) struct Progress {
    /// It is `None` once the user has been given the id.
    inheritance: Mutex<Option<Inheritance>>,
    is_handed_over: AtomicBool,
}

impl Progress {
    pub(super) fn new(inheritance: Inheritance) -> Arc<Self> {
        Arc::new(Self {
            inheritance: Mutex::new(Some(inheritance)),
            is_handed_over: AtomicBool::new(false),
        })
    }
}

impl Announcer {
    /// Whether the user has been given the id, so that all further words belong in the log.
    pub(super) fn is_announced(&self) -> bool {
        lock(&self.progress.inheritance).is_none()
    }

    /// Whether this process's record is the job's.
    pub(super) fn keeps_job(&self) -> bool {
        self.is_announced() && !self.progress.is_handed_over.load(Ordering::Relaxed)
    }

    pub(super) fn on_event(&self, event: &Event<'_>) {
        let here = || {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned()
        };
        match event {
            Event::Waiting(..)
            | Event::WaitingAfterError(..)
            | Event::Sweep(SweepEvent::Waiting(_) | SweepEvent::AwaitingEarlierSweep) => {
                self.announce_kept_here("waits", &here());
            }
            Event::Started(nodes) => {
                self.updates.set_nodes(nodes);
                let nodes = node_set(nodes.iter().map(String::as_str));
                self.announce_kept_here(&format!("has started on {nodes}"), &here());
            }
            Event::HandedOver {
                node,
                ends_at_logout,
            } => {
                self.progress.is_handed_over.store(true, Ordering::Relaxed);
                let news = format!("has started on {node}, which keeps it");
                self.announce(&news, ends_at_logout.then_some(node));
            }
            _ => {}
        }
    }

    fn announce_kept_here(&self, news: &str, here: &str) {
        let news = format!("{news}; this machine, {here}, keeps it and must stay up");
        self.announce(&news, self.ends_at_logout.then_some(here));
    }

    /// `ends_at_logout_on` names the keeper's machine, if logind ends the keeper there.
    fn announce(&self, news: &str, ends_at_logout_on: Option<&str>) {
        let Some(inheritance) = lock(&self.progress.inheritance).take() else {
            return;
        };
        let id = self.id.clone();
        let mut lines = vec![format!("rollcall: job {id} {news}")];
        if let Some(machine) = ends_at_logout_on {
            lines.push(format!(
                "rollcall: systemd-logind on {machine} will end the job when your login there ends; \
                 run `loginctl enable-linger` on {machine}, and then start the job again"
            ));
        }
        self.updates.then(move || {
            tell(&lines);
            let _ = print_plain(format!("{id}\n").as_bytes());
            let _ = inheritance.close();
        });
    }
}
