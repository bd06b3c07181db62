//! Tells a GPU's benchmark whether its card is free, before and while it runs.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_plugins::benchmark::gpu::SUITE;
use rollcall_schemas::model::GpuCapability;
use rollcall_support::lock;
use rustix::process::Pid;

use crate::config::Settings;
use crate::config::plugin::Plugin;
use crate::plugin_host::child::TICK;
use crate::plugin_host::history::{Subject, benchmark_name};
use crate::plugin_host::values::Gpu;
use crate::plugin_host::{Host, Report, gpu};

/// The pause between two looks at the cards, for a driver that answers at once.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A card's load shows for up to a second after its work has ended, as that of the last benchmark.
const LOAD_FADES_IN: Duration = Duration::from_secs(2);

/// A card that can be measured.
#[derive(Debug, Clone)]
pub(super) struct Card {
    /// What its benchmark is called, such as `gpu0`.
    pub(super) name: String,
    pub(super) facts: GpuCapability,
}

/// Why a card must be left alone.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(super) enum CardTaken {
    #[error("a job holds a claim on it")]
    Claimed,
    #[error("it has other work")]
    Busy,
    #[error("its driver lets no job run")]
    Blocked,
    #[error("its driver does not tell whether it is free")]
    Unknown,
}

impl Card {
    pub(super) fn uuid(&self) -> &str {
        self.facts.uuid.as_deref().unwrap_or_default()
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of_gpu(&self.facts)
    }

    /// `program`, which is `rollcall-bench`, set up to measure this card.
    pub(super) fn plugin(&self, program: &Plugin) -> Plugin {
        let mut plugin = program.clone();
        plugin.name.clone_from(&self.name);
        plugin.command.push(SUITE.into());
        for (flag, value) in [
            ("uuid", &self.facts.uuid),
            ("vendor", &self.facts.vendor),
            ("pci-address", &self.facts.pci_address),
        ] {
            if let Some(value) = value {
                plugin.command.push(format!("--{flag}={value}"));
            }
        }
        plugin
    }
}

/// Asks the drivers more often than replies do, and like them never twice at once.
pub(super) struct CardWatch {
    host: Mutex<Host>,
    tools: Mutex<Vec<Arc<Plugin>>>,
}

/// The cards of a machine.
#[derive(Debug, Clone, Default)]
pub(super) struct CardList {
    pub(super) cards: Vec<Card>,
    /// Why there may be more.
    pub(super) trouble: Option<String>,
}

impl CardWatch {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            host: Mutex::new(Host::for_gpus(&settings.root)),
            tools: Mutex::default(),
        }
    }

    /// Looks for the drivers, and lists their cards. One that MIG has split is left out, since no
    /// job gets it.
    pub(super) async fn list(self: &Arc<Self>) -> CardList {
        let watch = Arc::clone(self);
        let listing = tokio::task::spawn_blocking(move || {
            let tools = gpu::find_tools()
                .iter()
                .map(|tool| hastened(tool))
                .collect();
            *lock(&watch.tools) = tools;
            list_cards(&watch.fresh_reports())
        });
        listing.await.unwrap_or_default()
    }

    /// Fails unless the card is idle. This blocks.
    pub(super) fn require_idle(&self, card: &Card) -> Result<(), CardTaken> {
        let start = Instant::now();
        loop {
            let reports = self.fresh_reports();
            let gpu = find(&reports, card).ok_or(CardTaken::Unknown)?;
            let state = &gpu.availability;
            match state.processes {
                _ if !state.takes_jobs() => return Err(CardTaken::Blocked),
                Some(0) if gpu.own_benchmarks == 0 => return Ok(()),
                Some(1..) => return Err(CardTaken::Busy),
                _ if start.elapsed() > LOAD_FADES_IN => return Err(CardTaken::Busy),
                _ => {}
            }
        }
    }

    /// Fails if the card was last seen with a process other than `benchmark`. This does not block.
    pub(super) fn require_only(&self, card: &Card, benchmark: Pid) -> Result<(), CardTaken> {
        match find(&self.latest_reports(), card) {
            Some(gpu) if has_rival(gpu, benchmark) => Err(CardTaken::Busy),
            _ => Ok(()),
        }
    }

    /// Fails if a process has come to the card while its benchmark ran, too late for the last look.
    /// This blocks.
    pub(super) fn require_no_newcomer(&self, card: &Card) -> Result<(), CardTaken> {
        let reports = self.fresh_reports();
        let gpu = find(&reports, card).ok_or(CardTaken::Unknown)?;
        match gpu.availability.processes {
            Some(1..) => Err(CardTaken::Busy),
            _ => Ok(()),
        }
    }

    fn latest_reports(&self) -> Vec<Report> {
        let mut host = lock(&self.host);
        host.refresh_gpus(&lock(&self.tools), Instant::now());
        host.reports(Instant::now(), true)
    }

    /// Waits until each driver has answered a question that was asked after this call, or fails.
    fn fresh_reports(&self) -> Vec<Report> {
        let asked = Instant::now();
        loop {
            let reports = self.latest_reports();
            if reports.iter().all(|report| report.is_final_since(asked)) {
                return reports;
            }
            std::thread::sleep(TICK);
        }
    }
}

fn hastened(tool: &Plugin) -> Arc<Plugin> {
    Arc::new(Plugin {
        every: LOOK_EVERY,
        ..tool.clone()
    })
}

fn list_cards(reports: &[Report]) -> CardList {
    let facts: Vec<_> = gpus_in(reports).map(|gpu| gpu.capability.clone()).collect();
    let mut list = CardList::default();
    for (position, card) in facts.iter().enumerate() {
        if card.mig != Some(true) {
            list.cards.push(Card {
                name: benchmark_name(&facts, position),
                facts: card.clone(),
            });
        }
    }
    list.trouble = reports
        .iter()
        .find_map(|report| Some(format!("{}: {}", report.plugin.name, report.trouble()?)));
    list
}

fn gpus_in(reports: &[Report]) -> impl Iterator<Item = &Gpu> {
    let values = reports
        .iter()
        .filter_map(|report| report.result.as_ref().ok());
    values.flat_map(|values| &values.gpus)
}

fn find<'a>(reports: &'a [Report], card: &Card) -> Option<&'a Gpu> {
    gpus_in(reports).find(|gpu| gpu.capability.uuid == card.facts.uuid)
}

/// In a container the benchmark has no id that we know, and may count as a job. So one job without
/// an id is taken for the benchmark.
fn has_rival(gpu: &Gpu, benchmark: Pid) -> bool {
    let state = &gpu.availability;
    let own_pid = benchmark.as_raw_pid().unsigned_abs();
    let mut pids = state.holders.iter().filter_map(|holder| holder.pid);
    state.processes.unwrap_or(0) + gpu.own_benchmarks > 1 || pids.any(|pid| pid != own_pid)
}
