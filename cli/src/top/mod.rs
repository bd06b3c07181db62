//! `rollcall top`. The nodes are asked beside the keys, so that neither waits for the other.

mod draw;
mod keys;
mod screen;
mod state;

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event};
use rollcall_client::Client;
use rollcall_client::model::Cluster;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

use self::keys::Action;
use self::screen::Screen;
use self::state::State;
use crate::choices::one_of;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::views::TABS;

/// While nodes have yet to answer for the first time.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// Watch the nodes live
#[derive(clap::Args)]
pub struct Args {
    /// The view to open with
    #[arg(long, default_value = "overview", value_parser = one_of(TABS.iter().enumerate().map(|(place, view)| (view.name, place)).collect()))]
    view: usize,
    /// How often nodes report
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = crate::commands::interval)]
    interval: Duration,
    #[command(flatten)]
    nodes: NodeArgs,
}

async fn ask(
    client: Client,
    interval: Duration,
    mut processes: watch::Receiver<bool>,
    news: mpsc::Sender<Result<Cluster, String>>,
) -> Infallible {
    let mut pause = FIRST_PAUSE.min(interval);
    loop {
        let (started, wanted) = (Instant::now(), *processes.borrow_and_update());
        let asking = client.clone().adjust(|options| options.processes(wanted));
        let _ = news
            .send(asking.survey().await.map_err(|error| error.to_string()))
            .await;
        // A service with many nodes is not kept busy by us alone.
        let rest = pause
            .saturating_sub(started.elapsed())
            .max(started.elapsed().min(Duration::from_secs(2)));
        let _ = tokio::time::timeout(rest, processes.changed()).await;
        pause = (pause * 2).min(interval);
    }
}

/// It ends when the terminal has gone.
fn keys() -> io::Result<mpsc::Receiver<Event>> {
    let (send, events) = mpsc::channel(256);
    std::thread::Builder::new().spawn(move || {
        while event::read().is_ok_and(|event| send.blocking_send(event).is_ok()) {}
    })?;
    Ok(events)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args
        .nodes
        .open(|options| options.interval(args.interval).patience(Duration::ZERO))?;
    if !io::stdout().is_terminal() {
        return Err(Failure::Usage(
            "top needs a terminal; `rollcall status --every 1s` does not".into(),
        ));
    }
    let [terminate, interrupt, hangup, quit] = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ]
    .map(signal);
    let (mut terminate, mut interrupt, mut hangup, mut quit) =
        (terminate?, interrupt?, hangup?, quit?);
    let mut stop = signal(SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw()))?;
    let (mut screen, mut state, mut events) = (Screen::take()?, State::new(args.view), keys()?);
    let (processes, (news, mut told)) = (
        watch::Sender::new(state.view().needs_processes),
        mpsc::channel(1),
    );
    let mut asking = std::pin::pin!(ask(
        client.live()?,
        args.interval,
        processes.subscribe(),
        news
    ));
    loop {
        if events.is_empty() {
            screen.draw(|frame| draw::all(frame, &mut state))?;
        }
        let action = tokio::select! {
            never = &mut asking => match never {},
            Some(news) = told.recv() => {
                state.on_news(news);
                Action::Draw
            }
            event = events.recv() => match event {
                Some(Event::Key(key)) if key.is_press() => keys::on_key(&mut state, key),
                Some(_) => Action::Draw,
                None => Action::Quit,
            },
            _ = stop.recv() => Action::Suspend,
            _ = terminate.recv() => Action::Quit,
            _ = interrupt.recv() => Action::Quit,
            _ = hangup.recv() => Action::Quit,
            _ = quit.recv() => Action::Quit,
        };
        match action {
            Action::Quit => return Ok(()),
            Action::Suspend => screen.suspend()?,
            Action::Repaint => screen.repaint()?,
            Action::Draw => {}
        }
        processes.send_if_modified(|wanted| {
            std::mem::replace(wanted, state.view().needs_processes) != *wanted
        });
    }
}
