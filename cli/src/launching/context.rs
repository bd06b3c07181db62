//! What surrounds a job of `run`, `shell` or `each`: its files, and its keeper if it is detached.

use std::path::Path;
use std::sync::Arc;

use rollcall_client::Event;
use rollcall_client::extras::{JobExtras, JobFiles, JobOutput, Keeper, new_job_id};
use rollcall_client::run::{Job, Launcher, Signals};

use super::detach::{Announcer, Progress, Role};
use super::files::FilesArgs;
use super::news::node_set;
use crate::failure::Failure;
use crate::placing::{Narrator, PlacingArgs};
use crate::results;
use crate::terminal::tell;

/// A smaller copy is over too soon to be worth a line.
const ANNOUNCED_BYTES: u64 = 32 << 20;

/// What the flags say of a job's surroundings.
pub struct ContextPlan<'a> {
    pub role: Role,
    pub files: &'a FilesArgs,
    pub chdir: Option<&'a Path>,
}

pub struct JobContext {
    pub narrator: Arc<Narrator>,
    files: Option<JobFiles>,
    keeper: Option<(Keeper, Announcer)>,
    /// The flags that name the same nodes in another command.
    node_flags: String,
    explains: bool,
}

/// How the fetching of a job's results has gone.
#[derive(PartialEq)]
pub enum Fetching {
    Whole,
    Failed,
}

impl JobContext {
    /// Sets the surroundings up, and gives the job's launcher with them.
    pub fn new(
        plan: ContextPlan<'_>,
        placing: &PlacingArgs,
        job: Job,
    ) -> Result<(Self, Launcher), Failure> {
        let id = match &plan.role {
            Role::Keeper { id, .. } => id.clone(),
            Role::Attached => new_job_id(),
        };
        let job = match placing.request.cores() {
            Some(cores) => job.threads(cores),
            None => job,
        };
        let files = plan.files.open(&job, &id, plan.chdir)?;

        let mut keeper = None;
        let launcher = match plan.role {
            Role::Attached => Launcher::new(job, Signals::of_process()?)?,
            Role::Keeper {
                ends_at_logout,
                inheritance,
                ..
            } => {
                let started = Keeper::start(&id, job.name(), &job)?;
                let announcer = Announcer {
                    id,
                    ends_at_logout,
                    updates: started.updates(),
                    progress: Progress::new(inheritance),
                };
                keeper.insert((started, announcer)).0.launcher(job)?
            }
        };

        let announcer = keeper.as_ref().map(|(_, announcer)| announcer.clone());
        let voice = launcher.voice();
        let narrator = placing.narrator(move |line| match &announcer {
            Some(announcer) if !announcer.is_announced() => tell(&[line.into()]),
            _ => voice(line),
        });
        let context = Self {
            narrator,
            files,
            keeper,
            node_flags: placing.nodes.repeated().unwrap_or(" -w HOSTS".into()),
            explains: placing.explain,
        };
        Ok((context, launcher))
    }

    pub fn extras(&self) -> JobExtras {
        JobExtras {
            files: self.files.clone(),
            detached_id: self
                .keeper
                .as_ref()
                .map(|(_, announcer)| announcer.id.clone()),
            forwards: Vec::new(),
        }
    }

    /// Gives a function that tells of the placing, the copying and the detaching.
    pub fn observer(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let narrator = Arc::clone(&self.narrator);
        let announcer = self.keeper.as_ref().map(|(_, announcer)| announcer.clone());
        let explains = self.explains;
        move |event| {
            narrator.on_event(event);
            if let Event::SendingFiles { node, files, bytes } = *event
                && (explains || bytes >= ANNOUNCED_BYTES)
            {
                narrator.say(&format!(
                    "copying {} to {node}",
                    results::amount(files, bytes)
                ));
            }
            if let Some(announcer) = &announcer {
                announcer.on_event(event);
            }
        }
    }

    /// Fetches the results of a job that is over, unless it is detached, and tells of those that
    /// stay on its nodes.
    pub async fn settle_files(&self, launcher: &mut Launcher) -> Fetching {
        let Some(files) = &self.files else {
            return Fetching::Whole;
        };
        let plan = files.plan();
        let fetches = self.keeper.is_none() && !plan.destination.paths.is_empty();
        let command = |verb| format!("`rollcall {verb}{} {}", self.node_flags, plan.job_id);
        let fetch_all = if plan.copy_limit.is_some() {
            " .`"
        } else {
            "`"
        };
        let fetch_all = command("fetch") + fetch_all;

        let Ok(output) = launcher.afterwards(files.settle(fetches)).await else {
            self.narrator.say(&format!(
                "the results stay on the nodes; {fetch_all} brings them"
            ));
            return if fetches {
                Fetching::Failed
            } else {
                Fetching::Whole
            };
        };
        let Some(JobOutput {
            fetched,
            left,
            unasked,
        }) = output
        else {
            return Fetching::Whole;
        };
        if fetches {
            for line in results::of_fetch(&fetched, &plan.destination) {
                self.narrator.say(&line);
            }
        }
        if let Some(left) = results::of_leftovers(left.iter().map(|(node, left)| (&**node, left))) {
            let forget = command("forget");
            self.narrator.say(&format!("the job leaves {left}"));
            self.narrator.say(&format!(
                "{fetch_all} brings that, and {forget}` removes it"
            ));
        }
        if !unasked.is_empty() {
            let nodes = node_set(unasked.iter().map(String::as_str));
            self.narrator.say(&format!(
                "any results stay on {nodes}; {fetch_all} brings them"
            ));
        }
        if fetched.is_whole() {
            Fetching::Whole
        } else {
            Fetching::Failed
        }
    }

    /// Records the end of a detached job that this process has kept, and gives the command's own.
    pub fn end(self, exit_code: u8) -> Result<(), Failure> {
        if let Some((keeper, announcer)) = self.keeper
            && announcer.keeps_job()
        {
            keeper.end(exit_code);
        }
        match exit_code {
            0 => Ok(()),
            code => Err(Failure::Told(code)),
        }
    }
}
