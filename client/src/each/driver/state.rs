//! All that a running sweep knows, and how it is set up.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rollcall_launcher::{Launcher, Pool, Slots};
use rollcall_mapper::Request;
use rollcall_support::Backoff;

use crate::client::Client;
use crate::each::journal::{Keys, Successes};
use crate::each::list::{TaskList, ValueError};
use crate::each::logs::Logs;
use crate::each::report::SweepReport;
use crate::each::room::RoomFinder;
use crate::each::slot_table::SlotTable;
use crate::each::surveys::Surveys;
use crate::each::suspicion::Suspicion;
use crate::each::sweep::{RetryRule, Sweep};
use crate::each::task::Place;
use crate::each::template::Template;
use crate::engine::Snapshot;
use crate::error::Error;
use crate::event::Event;
use crate::os::thread::run_blocking;
use crate::run::asking::SweepAsker;
use crate::run::placer::name_for_claims;
use crate::run::samples::logins_through;
use crate::sweep_event::SweepEvent;

/// The most tasks that run at a time, on all nodes together.
const MAX_SLOTS: u32 = 10_000;

pub(in crate::each) struct Driver<'a> {
    pub(super) client: &'a Client,
    pub(super) template: Template,
    pub(super) retry: RetryRule,
    pub(super) list: TaskList,
    pub(super) logs: Option<Logs>,
    pub(super) slots: Slots<'a>,
    pub(super) table: SlotTable,
    pub(super) suspicion: Suspicion,
    /// The places that are set aside.
    pub(super) closed_places: Vec<Place>,
    pub(super) search: Search,
    pub(super) report: SweepReport,
}

/// The state of the search for room.
pub(super) struct Search {
    pub(super) most_slots: usize,
    pub(super) started_at: Instant,
    pub(super) pool: Pool,
    pub(super) surveys: Surveys,
    pub(super) finder: RoomFinder,
    pub(super) snapshot: Option<Snapshot>,
    /// Whether anything has changed that may call for more slots, or allow them.
    pub(super) is_due: bool,
    /// A snapshot from before this moment still shows the load of a slot that was just given up.
    pub(super) settled_at: Instant,
    /// The nodes that have lately refused a slot.
    pub(super) setbacks: HashMap<String, Setback>,
    /// It is `Some` while tasks are ready and the sweep has no slot.
    pub(super) stall: Option<Stall>,
    /// Whether room has ever been found.
    pub(super) has_placed: bool,
    /// The nodes on which a slot has ever been ready.
    pub(super) proven_nodes: HashSet<String>,
}

pub(super) struct Setback {
    /// The node is not tried before this moment.
    pub(super) until: Instant,
    /// How often in a row it could not be reached.
    pub(super) failures: u32,
    pub(super) pauses: Backoff,
}

pub(super) struct Stall {
    pub(super) since: Instant,
    pub(super) asker: SweepAsker,
}

impl<'a> Driver<'a> {
    /// Checks the sweep, takes its folder of logs, and begins to read its list and to survey.
    pub(in crate::each) async fn new(
        client: &'a Client,
        request: &Request,
        launcher: &'a mut Launcher,
        sweep: Sweep,
    ) -> Result<Self, Box<SweepReport>> {
        let template = Template::new(launcher.job().command());
        check(request, &template, &sweep)?;
        let mut logs = None;
        let mut successes = None;
        if let Some(folder) = sweep.logs {
            let (opened, recorded) = open_logs(launcher, folder, sweep.resumes).await?;
            logs = Some(opened);
            successes = Some(recorded);
        }

        launcher.use_ssh(client.current_options().get_ssh().clone());
        let pool = launcher.new_pool();
        let logins = Arc::new(logins_through(&pool));
        let engine = client
            .clone()
            .adjust(|options| options.logins(logins))
            .engine;
        let name = name_for_claims(launcher.job());
        let started_at = Instant::now();
        let search = Search {
            most_slots: sweep.most_running.unwrap_or(MAX_SLOTS).min(MAX_SLOTS) as usize,
            started_at,
            pool: pool.clone(),
            surveys: Surveys::start(engine, request.clone()),
            finder: RoomFinder::new(
                name,
                logs.as_ref().map(Logs::folder_id),
                client.allocation(),
                sweep.most_running.is_some(),
            ),
            snapshot: None,
            is_due: false,
            settled_at: started_at,
            setbacks: HashMap::new(),
            stall: None,
            has_placed: false,
            proven_nodes: HashSet::new(),
        };

        let slots = Slots::new(launcher, pool, template.program(), logs.is_none());
        let slots = slots.map_err(|_| usage("the working directory no longer exists"))?;
        let list = TaskList::start(sweep.values, template.values_needed(), successes);
        Ok(Self {
            client,
            template,
            retry: sweep.retry,
            list: list.map_err(|cause| SweepReport::of_error(Error::System(cause)))?,
            logs,
            slots,
            table: SlotTable::new(),
            suspicion: Suspicion::default(),
            closed_places: Vec::new(),
            search,
            report: SweepReport::default(),
        })
    }

    pub(super) fn notify(&self, event: SweepEvent<'_>) {
        self.client.notify(Event::Sweep(event));
    }

    /// Lets no more tasks start. Those that run go on.
    pub(super) fn abandon(&mut self, error: Error) {
        if !self.list.is_given_up() && self.has_running_tasks() {
            self.notify(SweepEvent::Abandoned(&error.to_string()));
        }
        self.list.give_up();
        self.report.on_error(error);
    }

    pub(super) fn has_running_tasks(&self) -> bool {
        self.table
            .values()
            .any(|slot| slot.current_task().is_some())
    }

    pub(super) fn is_set_aside(&self, place: &Place) -> bool {
        self.closed_places.iter().any(|closed| closed.covers(place))
    }
}

fn usage(message: impl ToString) -> Box<SweepReport> {
    Box::new(SweepReport::of_error(Error::Usage(message.to_string())))
}

fn check(request: &Request, template: &Template, sweep: &Sweep) -> Result<(), Box<SweepReport>> {
    if !request.is_for_one_rank() {
        return Err(usage(
            "a task is one process; give it more with --cores or --gpus, and bound the tasks with -j",
        ));
    }
    if sweep.resumes && sweep.logs.is_none() {
        return Err(usage(
            "--resume needs --logs, which names the folder of the earlier sweep",
        ));
    }
    let needed = template.values_needed();
    match sweep.values.width {
        Some(given) if given < needed => Err(usage(ValueError::TooFew { needed, given })),
        _ => Ok(()),
    }
}

async fn open_logs(
    launcher: &mut Launcher,
    folder: PathBuf,
    resumes: bool,
) -> Result<(Logs, Successes), Box<SweepReport>> {
    let keys = Keys::of_command(launcher.job().command());
    let opening = run_blocking(move || Logs::open(&folder, keys, resumes));
    match launcher.meanwhile(opening).await {
        Ok(Ok(opened)) => opened.map_err(usage),
        Ok(Err(no_thread)) => Err(usage(no_thread)),
        Err(verdict) => Err(Box::new(SweepReport::of_verdict(&verdict))),
    }
}
