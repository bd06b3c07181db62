//! How long to wait, how often to ask, and what to ask for.

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Cluster;
use rollcall_schemas::shared::{UNWEIGHED, Weigh};
use rollcall_schemas::{Section, Sections};
use rollcall_ssh::Ssh;
use rollcall_tls::Tls;

use crate::hosts::Host;
use crate::logins::Logins;
use crate::sufficiency::Sufficiency;

/// The limit of every duration here. It keeps sums of instants and durations from overflowing.
const LONGEST: Duration = Duration::from_secs(86_400);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(15);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// The size limit of a reply that holds `sections`.
///
/// The three answers of a large node take some 20 KiB, and 20,000 processes with their command
/// lines take 8 MiB.
pub(crate) fn max_reply_bytes(sections: Sections) -> usize {
    if sections.contains(Section::Pids) {
        32 << 20
    } else {
        4 << 20
    }
}

/// How nodes are asked.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) timeout: Duration,
    pub(crate) interval: Duration,
    ssh: Arc<Ssh>,
    pub(crate) logins: Option<Arc<Logins>>,
    pub(crate) tls: Tls,
    pub(crate) weigh: Weigh,
    /// `None` stands for the default.
    patience: Option<Duration>,
    sufficiency: Option<Sufficiency>,
    gpus: bool,
    processes: bool,
    mounts: bool,
    clocks: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            interval: Duration::from_secs(1),
            patience: None,
            ssh: Arc::default(),
            logins: None,
            tls: Tls::default(),
            weigh: UNWEIGHED,
            sufficiency: None,
            gpus: true,
            processes: false,
            mounts: false,
            clocks: false,
        }
    }
}

impl Options {
    /// Sets the deadline of a survey, and of a node's first answer to a live view. The default is
    /// 2 s, and the most is a day.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST);
        self
    }

    /// Sets [`Options::timeout`], [`Options::patience`] and the timeout of a login by ssh
    /// together, as `--timeout` does.
    pub fn all_timeouts(self, timeout: Duration) -> Self {
        let ssh = Ssh::clone(&self.ssh).timeout(timeout);
        self.ssh(ssh).timeout(timeout).patience(timeout)
    }

    /// Sets how hosts with `ssh://` are reached. A login has a timeout of its own, and does not
    /// count against [`Options::timeout`].
    pub fn ssh(mut self, ssh: Ssh) -> Self {
        self.ssh = Arc::new(ssh);
        self
    }

    /// Makes a survey reach hosts with `ssh://` through `logins`, instead of logging in by itself.
    #[doc(hidden)]
    pub fn logins(mut self, logins: Arc<Logins>) -> Self {
        self.logins = Some(logins);
        self
    }

    /// Makes a live view weigh each node when it reports.
    #[doc(hidden)]
    pub fn weigh(mut self, weigh: Weigh) -> Self {
        self.weigh = weigh;
        self
    }

    /// Sets the certificates for hosts with `tls://`. The default is the user's own.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// Sets how often nodes report to a live view. The default is 1 s, and the interval is kept
    /// between 0.1 s and a day.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.clamp(SHORTEST_INTERVAL, LONGEST);
        self
    }

    /// Sets whether to ask for each node's processes too. The default is not to.
    pub fn processes(mut self, processes: bool) -> Self {
        self.processes = processes;
        self
    }

    /// Sets whether to ask for each node's mounts too. The default is not to.
    pub fn mounts(mut self, mounts: bool) -> Self {
        self.mounts = mounts;
        self
    }

    /// Sets whether a survey reads each node's clock too. The default is not to.
    pub fn clocks(mut self, clocks: bool) -> Self {
        self.clocks = clocks;
        self
    }

    /// Sets how long a survey keeps asking while a node says that a check, a probe, a slow read or
    /// its GPUs are `pending`. The most is a day.
    ///
    /// The default is 15 s, less the time for which the node says that it has been pending already.
    /// With the default, a map that fits on the other nodes waits 1 s, or 3 s if it needs GPUs.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = Some(patience.min(LONGEST));
        self
    }

    /// Lets a survey stop waiting for the nodes that are `pending`, once `is_enough` accepts a view
    /// in which those are `unready`. That holds only for the default patience.
    #[doc(hidden)]
    pub fn stop_waiting_when<F>(
        mut self,
        is_enough: impl Fn(Cluster) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.sufficiency = Some(Sufficiency::new(is_enough));
        self
    }

    /// Sets whether a survey waits for GPUs that are `pending`. The default is that it does.
    pub fn gpus(mut self, gpus: bool) -> Self {
        self.gpus = gpus;
        self
    }

    /// The value of [`Options::timeout`].
    pub fn get_timeout(&self) -> Duration {
        self.timeout
    }

    /// The value of [`Options::interval`].
    pub fn get_interval(&self) -> Duration {
        self.interval
    }

    /// The value of [`Options::patience`].
    pub fn get_patience(&self) -> Duration {
        self.patience.unwrap_or(DEFAULT_PATIENCE)
    }

    /// The value of [`Options::gpus`].
    pub fn get_gpus(&self) -> bool {
        self.gpus
    }

    /// The value of [`Options::ssh`].
    pub fn get_ssh(&self) -> &Ssh {
        &self.ssh
    }

    /// The sections of the protocol that a node is asked for. A live view leaves `identity` and
    /// `capability` out of the reports that follow the first answer.
    pub fn sections(&self) -> Sections {
        let mut sections = Sections::ANSWERS.with(Section::Identity.into());
        if self.processes {
            sections = sections.with(Section::Pids.into());
        }
        if self.mounts {
            sections = sections.with(Section::Mounts.into());
        }
        if self.clocks {
            sections = sections.with(Section::Time.into());
        }
        sections
    }

    /// How long `host` has for an answer, once it is connected. Over ssh, an agent has to start
    /// first.
    pub(crate) fn answer_time(&self, host: &Host) -> Duration {
        if host.has_agent() {
            self.timeout.max(self.ssh.get_timeout() / 4)
        } else {
            self.timeout
        }
    }

    /// Whether a node that has been pending for this long is not worth waiting for. A caller who
    /// has set a patience gets all of it.
    pub(crate) fn is_stuck(&self, pending_for: Duration) -> bool {
        self.patience.is_none() && pending_for >= DEFAULT_PATIENCE
    }

    /// The test that may end a wait early, unless the caller has set a patience.
    pub(crate) fn sufficiency(&self) -> Option<&Sufficiency> {
        self.sufficiency
            .as_ref()
            .filter(|_| self.patience.is_none())
    }

    /// The silence after which a node is late. One report may be lost or slow, but not two.
    pub(crate) fn late_after(&self) -> Duration {
        (self.interval * 5 / 2).max(Duration::from_millis(500))
    }

    /// The silence after which a node is down. It is long, because a node under full load answers
    /// late and is not down.
    pub(crate) fn down_after(&self) -> Duration {
        (self.interval * 10).max(self.timeout * 2)
    }
}
