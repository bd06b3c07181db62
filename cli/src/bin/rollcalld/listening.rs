//! The life of a daemon that listens: its start, its reloads, and its end.

#[path = "../../systemd.rs"]
mod systemd;

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use listenfd::ListenFd;
use rollcall_daemon::{Listeners, Server, Settings, StartError, check_authority, check_settings};
use rustix::fs::Access;
use rustix::io::Errno;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::Args;
use crate::privileges;
use crate::signals::StopSignals;

/// Serves clients until a signal stops the daemon.
pub async fn serve(args: Args, settings: Settings) -> anyhow::Result<()> {
    let mut stop = StopSignals::catch()?;
    let hangups = signal(SignalKind::hangup())?;

    // The sockets come first, since a port below 1024 needs root.
    let inherited = inherited_sockets().context("the sockets from systemd")?;
    let server = Server::new(settings.clone());
    let listeners = if inherited.is_empty() {
        server.listen()?
    } else {
        Listeners::adopt(inherited, &settings)?
    };
    privileges::give_up_root(&settings)?;

    // Check as the new user, or a key that only root can read would fail only at the first reload.
    check_settings(&settings)?;
    check_authority(settings.tls.as_ref())?;
    // A certificate may seem out of date because the clock is wrong at boot. That must not keep the
    // daemon down.
    if let Err(flaw) = check_strictly(&settings) {
        tracing::warn!("{flaw}");
    }
    warn_if_unreadable(&args.config_path());

    tokio::spawn(reload_on_hangup(hangups, args, Arc::clone(&server)));
    for address in listeners.addresses() {
        tracing::info!("listening on {address}");
    }
    systemd::report_ready();

    tokio::select! {
        never = Arc::clone(&server).serve(listeners) => match never {},
        () = stop.wait() => {}
    }
    server.stop();
    tracing::info!("stopping");
    Ok(())
}

/// Checks all that a reload by this user would, which includes that the certificate can serve now.
pub fn check_strictly(settings: &Settings) -> Result<(), StartError> {
    check_settings(settings)?;
    check_authority(settings.tls.as_ref())?;
    if let Some(tls) = &settings.tls {
        tls.load_to_serve()?;
    }
    Ok(())
}

/// The sockets that systemd has bound for the daemon, if any.
fn inherited_sockets() -> io::Result<Vec<TcpListener>> {
    let mut inherited = ListenFd::from_env();
    let mut sockets = Vec::new();
    for index in 0..inherited.len() {
        sockets.extend(inherited.take_tcp_listener(index)?);
    }
    Ok(sockets)
}

fn warn_if_unreadable(config: &Path) {
    if rustix::fs::access(config, Access::READ_OK) == Err(Errno::ACCESS) {
        let config = config.display();
        tracing::warn!("this user cannot read {config}, so a reload will fail");
    }
}

async fn reload_on_hangup(mut hangups: Signal, args: Args, server: Arc<Server>) {
    while hangups.recv().await.is_some() {
        match reload(args.clone(), &server).await {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => tracing::error!("{error}; the old settings stay"),
        }
    }
}

async fn reload(args: Args, server: &Server) -> anyhow::Result<()> {
    // The files may lie on a mount that hangs, so another thread reads them.
    let loading = tokio::task::spawn_blocking(move || load_checked_settings(&args));
    let settings = loading.await??;
    server.reload(settings)?;
    Ok(())
}

fn load_checked_settings(args: &Args) -> anyhow::Result<Settings> {
    let settings = args.load_settings()?;
    check_strictly(&settings)?;
    Ok(settings)
}
