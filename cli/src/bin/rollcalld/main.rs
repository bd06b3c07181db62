//! The daemon.

mod args;
mod privileges;
#[path = "../../static_libc.rs"]
mod static_libc;
#[path = "../../systemd.rs"]
mod systemd;
#[path = "../../usage.rs"]
mod usage;

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rollcall_daemon::{
    ConfigError, Listeners, Sampler, Server, Settings, StartError, Tls, TrialError, check_authority,
};
use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, Sections};
use rustix::fs::Access;
use rustix::io::Errno;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::Args;

/// Every plug-in has a deadline of its own.
async fn once(settings: Settings) -> anyhow::Result<()> {
    let mut document = Sampler::new(settings)
        .sample_in_full(Sections::ALL, true, Duration::MAX)
        .await;
    document.init = Some(1);
    print(&document)
}

fn print(document: &Document) -> anyhow::Result<()> {
    let mut xml = Vec::new();
    document.write_xml(Layout::Indented, &mut xml);
    io::stdout().write_all(&xml).context("standard output")
}

async fn capture(settings: Settings, path: &Path) -> anyhow::Result<()> {
    let gzip = path
        .extension()
        .is_some_and(|extension| extension == "gz" || extension == "tgz");
    let archive = rollcall_daemon::capture(settings, gzip).await?;
    if path == Path::new("-") {
        return io::stdout().write_all(&archive).context("standard output");
    }
    std::fs::write(path, archive).with_context(|| path.display().to_string())
}

/// What a daemon that runs as this user would take in a reload.
fn check(settings: &Settings) -> Result<(), StartError> {
    settings.check()?;
    check_authority(settings.tls.as_ref())?;
    Ok(settings.tls.iter().try_for_each(Tls::load_to_serve)?)
}

/// The file is read on the side, since it may lie on a mount that hangs.
async fn reload_at(mut hangups: Signal, args: Args, server: Arc<Server>) {
    while hangups.recv().await.is_some() {
        let args = args.clone();
        let read = move || -> anyhow::Result<Settings> {
            let settings = args.settings()?;
            check(&settings)?;
            Ok(settings)
        };
        let read = tokio::task::spawn_blocking(read)
            .await
            .unwrap_or_else(|error| Err(error.into()));
        match read.and_then(|settings| Ok(server.reload(settings)?)) {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => tracing::error!("{error}; the old settings stay"),
        }
    }
}

async fn serve(args: Args, settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let (hangups, mut passed) = (
        signal(SignalKind::hangup())?,
        listenfd::ListenFd::from_env(),
    );
    let sockets = (0..passed.len()).filter_map(|place| passed.take_tcp_listener(place).transpose());
    let sockets: Vec<_> = sockets
        .collect::<Result<_, _>>()
        .context("the sockets from systemd")?;
    let server = Server::new(settings.clone());
    let listeners = if sockets.is_empty() {
        server.listen()
    } else {
        Listeners::adopt(sockets, &settings)
    }?;
    privileges::give_up(&settings)?;
    // A key that only root can read would otherwise fail at the first reload.
    settings.check()?;
    check_authority(settings.tls.as_ref())?;
    // A clock that is wrong at boot must not keep the daemon down.
    if let Err(flaw) = check(&settings) {
        tracing::warn!("{flaw}");
    }
    if rustix::fs::access(args.config_path(), Access::READ_OK) == Err(Errno::ACCESS) {
        tracing::warn!(
            "this user cannot read {}, so a reload will fail",
            args.config_path().display()
        );
    }
    tokio::spawn(reload_at(hangups, args, Arc::clone(&server)));
    listeners
        .addresses()
        .for_each(|address| tracing::info!("listening on {address}"));
    systemd::report_ready();
    tokio::select! {
        never = Arc::clone(&server).serve(listeners) => match never {},
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    server.stop();
    tracing::info!("stopping");
    Ok(())
}

/// Dropping the work kills its plug-ins, which a signal's default action would not.
async fn unless_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

async fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.settings()?;
    if args.needs_no_root() {
        privileges::give_up(&settings)?;
        check_authority(settings.tls.as_ref())?;
    }
    if args.check_config {
        let path = args.config_path();
        let verdict = if path.exists() {
            "valid"
        } else {
            "there is no such file, so the defaults hold"
        };
        // The daemon reads its certificates as that user.
        privileges::user(&settings)?
            .iter()
            .try_for_each(privileges::act_as)?;
        check(&settings)?;
        writeln!(io::stdout(), "{}: {verdict}", path.display()).context("standard output")
    } else if args.once {
        unless_stopped(once(settings)).await
    } else if let Some(path) = &args.capture {
        capture(settings, path).await
    } else if let Some(name) = &args.try_plugin {
        print(&rollcall_daemon::try_plugin(
            &settings,
            name,
            args.kind.as_deref(),
        )?)
    } else if args.is_stdio() {
        unless_stopped(async { Ok(Server::new(settings).serve_stdio().await?) }).await
    } else {
        serve(args, settings).await
    }
}

fn main() -> ExitCode {
    static_libc::prepare();
    let args: Args = usage::parse(|_| 2);
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(args.log_level());
    log.with_target(false).log_internal_errors(false).init();
    // `build` would link the scheduler for many threads too, and libm with it.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default());
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(args));
        // A read of standard input cannot be cancelled, and must not be waited for.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "rollcalld: {error:#}");
    let is_bad_input = error.is::<ConfigError>()
        || matches!(error.downcast_ref(), Some(TrialError::Unknown(_)))
        || matches!(
            error.downcast_ref(),
            Some(StartError::NoAllowList(_) | StartError::Tls(_) | StartError::Untrusted(_))
        )
        || error.is::<privileges::NoUser>();
    ExitCode::from(if is_bad_input { 2 } else { 1 })
}
