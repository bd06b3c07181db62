//! How long to wait, and how often to ask.

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::{Section, Sections};
use rollcall_ssh::Ssh;
use rollcall_tls::Tls;

const LONGEST: Duration = Duration::from_secs(86_400);

/// The three answers of a large node take some 20 KiB, and 20,000 processes with command lines 8 MiB.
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
    tls: Tls,
    patience: Duration,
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
            patience: Duration::from_secs(15),
            ssh: Arc::default(),
            tls: Tls::default(),
            gpus: true,
            processes: false,
            mounts: false,
            clocks: false,
        }
    }
}

impl Options {
    /// The deadline of a survey, and of a live view's first answer from a node. The default is 2 s, and the
    /// most is a day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(LONGEST),
            ..self
        }
    }

    /// Sets that deadline, that of a login, and [`Options::patience`], as `--timeout` does.
    pub fn all_timeouts(self, timeout: Duration) -> Self {
        let ssh = Ssh::clone(&self.ssh).timeout(timeout);
        self.ssh(ssh).timeout(timeout).patience(timeout)
    }

    /// How hosts with `ssh://` are reached. A login has a timeout of its own, and comes before the deadline above.
    pub fn ssh(self, ssh: Ssh) -> Self {
        Self {
            ssh: Arc::new(ssh),
            ..self
        }
    }

    /// The certificates for hosts with `tls://`. The default is the user's own.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// What `tls` has set.
    #[doc(hidden)]
    pub fn certificates(&self) -> &Tls {
        &self.tls
    }

    /// What `interval` has set.
    #[doc(hidden)]
    pub fn pace(&self) -> Duration {
        self.interval
    }

    /// What `timeout` has set.
    #[doc(hidden)]
    pub fn deadline(&self) -> Duration {
        self.timeout
    }

    /// What `ssh` has set.
    #[doc(hidden)]
    pub fn logins(&self) -> &Ssh {
        &self.ssh
    }

    /// How long `host` has for an answer, once it is connected. An agent has to start first.
    pub(crate) fn answer_time(&self, host: &crate::Host) -> Duration {
        if host.is_ssh() {
            self.timeout.max(self.ssh.patience() / 4)
        } else {
            self.timeout
        }
    }

    /// How often nodes report to a live view. The default is 1 s, and it is kept between 0.1 s and a day.
    pub fn interval(self, interval: Duration) -> Self {
        Self {
            interval: interval.clamp(Duration::from_millis(100), LONGEST),
            ..self
        }
    }

    /// Whether to ask for each node's processes too. The default is not to.
    pub fn processes(self, processes: bool) -> Self {
        Self { processes, ..self }
    }

    /// Whether to ask for each node's mounts too. The default is not to.
    pub fn mounts(self, mounts: bool) -> Self {
        Self { mounts, ..self }
    }

    /// Whether a survey reads each node's clock too. The default is not to.
    pub fn clocks(self, clocks: bool) -> Self {
        Self { clocks, ..self }
    }

    /// How long a survey asks again while a node says that a check, a probe, a slow read or its GPUs are
    /// `pending`. The default is 15 s, and the most is a day.
    pub fn patience(self, patience: Duration) -> Self {
        Self {
            patience: patience.min(LONGEST),
            ..self
        }
    }

    /// Whether GPUs are worth that wait. The default is that they are.
    pub fn gpus(self, gpus: bool) -> Self {
        Self { gpus, ..self }
    }

    /// What [`Options::gpus`] and [`Options::patience`] have set.
    #[doc(hidden)]
    pub fn waiting(&self) -> (bool, Duration) {
        (self.gpus, self.patience)
    }

    /// What a node is asked for at first. After that, `identity` and `capability` are left out.
    #[doc(hidden)]
    pub fn sections(&self) -> Sections {
        let wanted = [
            (true, Section::Identity),
            (self.processes, Section::Pids),
            (self.mounts, Section::Mounts),
            (self.clocks, Section::Time),
        ];
        wanted
            .into_iter()
            .filter(|(is_wanted, _)| *is_wanted)
            .fold(Sections::ANSWERS, |all, (_, one)| all.with(one.into()))
    }

    /// One report may be lost or slow; at the second, the node is late.
    pub(crate) fn late_after(&self) -> Duration {
        (self.interval * 5 / 2).max(Duration::from_millis(500))
    }

    /// Long, because a node under full load answers late and is not down.
    pub(crate) fn down_after(&self) -> Duration {
        (self.interval * 10).max(self.timeout * 2)
    }
}
