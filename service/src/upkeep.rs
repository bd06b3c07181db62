//! What the service does unasked: it follows its files, and publishes.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rollcall_client::HostList;
use rollcall_support::text::{counted, printable};
use tokio::task::spawn_blocking;

use crate::service::Shared;
use crate::tokens::Tokens;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Where a service's hosts come from. Its methods may block.
pub trait HostSource: Send + Sync + 'static {
    /// The files that the list depends on.
    fn files(&self) -> Vec<PathBuf>;
    /// The list, or what is wrong with it.
    fn hosts(&self) -> Result<HostList, String>;
}

/// Where a service's host list comes from. Its methods may block.
pub trait HostListSource: Send + Sync + 'static {
    /// The files that the list depends on.
    fn files(&self) -> Vec<PathBuf>;
    /// Reads the list again.
    fn hosts(&self) -> Result<HostList, Box<dyn std::error::Error + Send + Sync>>;
}

impl<T: HostSource> HostListSource for T {
    fn files(&self) -> Vec<PathBuf> {
        HostSource::files(self)
    }

    fn hosts(&self) -> Result<HostList, Box<dyn std::error::Error + Send + Sync>> {
        Ok(HostSource::hosts(self)?)
    }
}

/// Files that are looked at, since inotify misses changes over NFS.
struct Watch {
    files: Arc<[PathBuf]>,
    seen: Vec<Option<(u64, u64, i64, i64)>>,
}

impl Watch {
    /// It counts as changed at first, since the files were read before it began.
    fn new(files: Vec<PathBuf>) -> Self {
        Self {
            files: files.into(),
            seen: Vec::new(),
        }
    }

    /// Returns when they have changed and then stood still, so that none is read while it is written.
    async fn changed(&mut self) {
        let mut before = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let files = Arc::clone(&self.files);
            let stamp = |file: &PathBuf| {
                file.metadata()
                    .ok()
                    .map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
            };
            let now: Vec<_> = spawn_blocking(move || files.iter().map(stamp).collect())
                .await
                .unwrap_or_default();
            if now != self.seen && before.replace(now.clone()).as_ref() == Some(&now) {
                self.seen = now;
                return;
            }
        }
    }
}

pub(crate) async fn follow_hosts(
    shared: Arc<Shared>,
    source: Arc<dyn HostListSource>,
) -> Infallible {
    // Without files, nothing ever changes.
    let (mut watch, mut last) = (Watch::new(source.files()), None);
    loop {
        watch.changed().await;
        let source = Arc::clone(&source);
        let Ok((files, hosts)) = spawn_blocking(move || (source.files(), source.hosts())).await
        else {
            continue;
        };
        if *files != *watch.files {
            watch = Watch::new(files);
        }
        // A service of this machine alone has never had a list.
        let hosts = match hosts {
            Ok(hosts) if hosts.is_empty() && last.is_none() => continue,
            Ok(hosts) if hosts.is_empty() => Err("no host is listed any more".into()),
            hosts => hosts,
        };
        shared
            .has_good_hosts
            .store(hosts.is_ok(), Ordering::Relaxed);
        match hosts {
            Ok(hosts) => {
                let count = hosts.iter().len();
                if !shared.client.follow(hosts) {
                    tracing::warn!(
                        "hosts are listed now; a service that began without any needs a restart"
                    );
                } else if last.replace(count).is_some() {
                    tracing::info!(
                        "the host list is read again, and has {}",
                        counted(count as u64, "host")
                    );
                }
            }
            Err(cause) => tracing::error!("{}; the old hosts stay", printable(&cause.to_string())),
        }
    }
}

/// A file that has gone wrong may have been meant to take a token away, so none of it stays.
pub(crate) async fn follow_tokens(shared: Arc<Shared>) -> Infallible {
    let Some(path) = shared.settings.token_file.clone() else {
        return std::future::pending().await;
    };
    let mut watch = Watch::new(vec![path.clone()]);
    loop {
        watch.changed().await;
        let path = path.clone();
        let Ok(tokens) = spawn_blocking(move || Tokens::read(&path)).await else {
            continue;
        };
        *rollcall_support::lock(&shared.tokens) = tokens
            .inspect_err(|cause| tracing::error!("{cause}; no token holds until it is mended"))
            .unwrap_or_default();
    }
}

#[cfg(feature = "nats")]
pub(crate) async fn publish(
    shared: Arc<Shared>,
    mut publisher: rollcall_client::Publisher,
    interval: Duration,
) -> Infallible {
    let mut pace = tokio::time::interval(interval);
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    // Nodes that have yet to answer would replace what an earlier run has published.
    tokio::time::sleep(LOOK_EVERY).await;
    loop {
        pace.tick().await;
        let outcome = publisher.publish(&shared.client).await;
        match (
            rollcall_support::lock(&shared.is_publishing).replace(outcome.is_ok()),
            outcome,
        ) {
            (None | Some(false), Ok(())) => tracing::info!("publishing"),
            (None | Some(true), Err(cause)) => tracing::warn!("cannot publish: {cause}"),
            _ => {}
        }
    }
}
