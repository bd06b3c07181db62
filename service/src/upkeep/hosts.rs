//! Reads the host list again when its files change, or Slurm's nodes.

use std::convert::Infallible;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rollcall_client::HostList;
use rollcall_support::text::{counted, printable};

use super::file_watch::FileWatch;
use crate::state::State;

/// Where a service's host list comes from. Its methods may block.
pub trait HostListSource: Send + Sync + 'static {
    /// The files that the list depends on.
    fn files(&self) -> Vec<PathBuf>;
    /// Reads the list again.
    fn hosts(&self) -> Result<HostList, Box<dyn Error + Send + Sync>>;
}

/// Keeps the live view's hosts in step with `source`. A list that is wrong or empty is not taken.
pub(crate) async fn follow_hosts(state: Arc<State>, source: Arc<dyn HostListSource>) -> Infallible {
    let mut watch = FileWatch::new(source.files());
    let mut has_had_hosts = false;
    loop {
        tokio::select! {
            () = watch.changed() => {}
            () = state.slurms_nodes_changed.notified() => {}
        }
        let source = Arc::clone(&source);
        let reading = tokio::task::spawn_blocking(move || (source.files(), source.hosts()));
        let Ok((files, hosts)) = reading.await else {
            continue;
        };
        // The config may have come to name another host file.
        if files != watch.files() {
            watch = FileWatch::new(files);
        }

        let hosts = match hosts {
            Ok(hosts) if !hosts.is_empty() => hosts,
            // A service of this machine alone has never had a list.
            Ok(_) if !has_had_hosts => continue,
            Ok(_) => {
                keep_old_hosts(&state, "no host is listed any more");
                continue;
            }
            Err(error) => {
                keep_old_hosts(&state, &error.to_string());
                continue;
            }
        };

        state.is_host_list_ok.store(true, Ordering::Relaxed);
        let host_count = counted(hosts.iter().len() as u64, "host");
        if !state.engine.inventory.replace_live_hosts(hosts) {
            let advice = "a service that began without any needs a restart";
            tracing::warn!("hosts are listed now; {advice}");
            continue;
        }
        // The first reading only repeats the one at the start.
        if has_had_hosts {
            tracing::info!("the host list is read again, and has {host_count}");
        }
        has_had_hosts = true;
    }
}

fn keep_old_hosts(state: &State, cause: &str) {
    state.is_host_list_ok.store(false, Ordering::Relaxed);
    tracing::error!("{}; the old hosts stay", printable(cause));
}
