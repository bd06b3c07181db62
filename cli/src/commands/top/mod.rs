//! `rollcall top`. Surveys run beside the handling of keys, so that neither waits for the other.

mod draw;
mod keys;
mod node_list;
mod screen;
mod state;

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use clap::builder::TypedValueParser;
use ratatui::crossterm::event::{self, Event};
use rollcall_client::model::Cluster;
use rollcall_client::{Client, Error};
use rollcall_support::Backoff;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};

use self::keys::Action;
use self::screen::Screen;
use self::state::{SLURM_TAB, State};
use crate::choices::one_of;
use crate::durations;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::views::TOP_VIEWS;

/// The time between the first two surveys. It is short, since nodes are still giving their first
/// answers, and doubles until it reaches the interval.
const FIRST_PERIOD: Duration = Duration::from_millis(250);
/// After a survey, `top` rests as long as the survey took, up to this. That keeps it from occupying
/// a service with many nodes.
const LONGEST_FORCED_REST: Duration = Duration::from_secs(2);

/// Watch the nodes live
#[derive(clap::Args)]
pub struct Args {
    /// The view to open with [default: overview, or slurm with --slurm]
    #[arg(long, value_parser = tab_parser())]
    view: Option<usize>,
    /// How often nodes report
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = durations::interval)]
    interval: Duration,
    #[command(flatten)]
    nodes: NodeArgs,
}

/// Takes a view's name, and gives the index of its tab.
fn tab_parser() -> impl TypedValueParser<Value = usize> {
    let names = TOP_VIEWS.iter().map(|view| view.name);
    one_of(names.zip(0..).collect())
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args
        .nodes
        .open(|options| options.interval(args.interval).patience(Duration::ZERO))?;
    if !io::stdout().is_terminal() {
        let flags = args.nodes.repeated().unwrap_or_default();
        return Err(Failure::Usage(format!(
            "top needs a terminal; `rollcall status --every 1s{flags}` does not"
        )));
    }
    let mut signals = Signals::catch()?;
    let mut screen = Screen::take()?;
    let mut events = read_terminal_events()?;
    let usual_tab = if args.nodes.asks_slurm() {
        SLURM_TAB
    } else {
        0
    };
    let mut state = State::new(args.view.unwrap_or(usual_tab));

    let (needs_processes, processes_wanted) = watch::channel(state.view().needs_processes);
    let (survey_sender, mut surveys) = mpsc::channel(1);
    let surveying = keep_surveying(
        client.live()?,
        args.interval,
        processes_wanted,
        survey_sender,
    );
    let mut surveying = std::pin::pin!(surveying);

    loop {
        // Keys that are waiting come first, so that a held key does not lag behind.
        if events.is_empty() {
            screen.draw(|frame| draw::whole_screen(frame, &mut state))?;
        }
        let action = tokio::select! {
            never = &mut surveying => match never {},
            Some(survey) = surveys.recv() => {
                state.on_survey(survey);
                Action::Draw
            }
            event = events.recv() => match event {
                Some(Event::Key(key)) if key.is_press() => keys::on_key(&mut state, key),
                Some(_) => Action::Draw,
                None => Action::Quit,
            },
            action = signals.next_action() => action,
        };
        match action {
            Action::Quit => return Ok(()),
            Action::Suspend => screen.suspend()?,
            Action::Repaint => screen.repaint()?,
            Action::Draw => {}
        }
        if *needs_processes.borrow() != state.view().needs_processes {
            needs_processes.send_replace(state.view().needs_processes);
        }
    }
}

/// Sends a survey at each interval, and at once when `processes_wanted` changes.
async fn keep_surveying(
    client: Client,
    interval: Duration,
    mut processes_wanted: watch::Receiver<bool>,
    surveys: mpsc::Sender<Result<Cluster, Error>>,
) -> Infallible {
    let mut periods = Backoff::new(FIRST_PERIOD, interval).jitter(1.0, 1.0);
    loop {
        let started = Instant::now();
        let processes = *processes_wanted.borrow_and_update();
        let client = client
            .clone()
            .adjust(|options| options.processes(processes));
        let _ = surveys.send(client.survey().await).await;

        let took = started.elapsed();
        let rest_of_period = periods.next_delay().saturating_sub(took);
        let rest = rest_of_period.max(took.min(LONGEST_FORCED_REST));
        let _ = tokio::time::timeout(rest, processes_wanted.changed()).await;
    }
}

/// Reads keys and resizes on a thread of their own. The channel closes when the terminal has gone.
fn read_terminal_events() -> io::Result<mpsc::Receiver<Event>> {
    let (sender, events) = mpsc::channel(256);
    std::thread::Builder::new().spawn(move || {
        while let Ok(event) = event::read() {
            if sender.blocking_send(event).is_err() {
                break;
            }
        }
    })?;
    Ok(events)
}

/// The signals that would otherwise end or stop `top` with the terminal still in raw mode.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    quit: Signal,
    stop: Signal,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            quit: signal(SignalKind::quit())?,
            stop: signal(SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw()))?,
        })
    }

    async fn next_action(&mut self) -> Action {
        tokio::select! {
            _ = self.stop.recv() => Action::Suspend,
            _ = self.terminate.recv() => Action::Quit,
            _ = self.interrupt.recv() => Action::Quit,
            _ = self.hangup.recv() => Action::Quit,
            _ = self.quit.recv() => Action::Quit,
        }
    }
}
