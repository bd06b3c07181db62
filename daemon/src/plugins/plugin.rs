//! What a plug-in is, and one run of it.

use std::time::Duration;

use rollcall_schemas::model::CheckState;

use super::benchmark::schedule::BUILT_IN;
use super::child::{Exit, Failure, Runner, Watch};
use super::gpu::Vendor;
use super::values::Values;

/// How a plug-in is run, and how its answer is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Check,
    Probe,
    Benchmark,
    Gpu(Vendor),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// Never empty.
    pub(crate) command: Vec<String>,
    pub(crate) every: Duration,
    pub(crate) timeout: Duration,
    /// For a check that, like NHC, fails with exit code 1.
    pub(crate) warning_fails: bool,
    /// For a probe whose exit code alone says whether this label holds.
    pub(crate) label: Option<String>,
    /// Whether it lies beside this program, and so is as trusted.
    pub(crate) is_ours: bool,
}

impl Kind {
    pub(crate) const WORDS: &str = "check, probe or benchmark";

    pub(crate) fn named(word: &str) -> Option<Self> {
        let kinds = [
            ("check", Self::Check),
            ("probe", Self::Probe),
            ("benchmark", Self::Benchmark),
        ];
        kinds
            .into_iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(word))
            .map(|(_, kind)| kind)
    }
}

impl Plugin {
    pub(crate) fn new(name: &str, kind: Kind, command: Vec<String>) -> Self {
        let (every_s, timeout_s) = match kind {
            Kind::Check | Kind::Probe => (60, 10),
            Kind::Benchmark => (86_400, 300),
            // Without persistence mode, nvidia-smi takes seconds for each card.
            Kind::Gpu(_) => (2, 30),
        };
        let [every, timeout] = [every_s, timeout_s].map(Duration::from_secs);
        Self {
            name: name.into(),
            kind,
            command,
            every,
            timeout,
            warning_fails: false,
            label: None,
            is_ours: false,
        }
    }

    /// How long its values are served. A benchmark waits for an idle node, so its values must last.
    pub(crate) fn lifetime(&self) -> Duration {
        self.every * if self.kind == Kind::Benchmark { 30 } else { 2 } + self.timeout
    }

    pub(crate) fn run(&self, runner: &mut Runner, watch: Watch<'_>) -> Result<Values, Failure> {
        if !self.is_ours {
            crate::trust::check_program(&self.command[0]).map_err(Failure::new)?;
        }
        if let Kind::Gpu(vendor) = self.kind {
            return vendor.probe(self, runner);
        }
        let exit = runner.run(&self.command, self.timeout, MAX_OUTPUT_BYTES, watch)?;
        let mut values = match (self.kind, &self.label) {
            (Kind::Check, _) => self.verdict(&exit),
            (_, Some(label)) => Values::claim(label, exit.code == 0),
            _ if exit.code == 0 => Values::parse(&exit.stdout, self.kind)?,
            // Its suites check themselves, so one that fails does not spoil the others.
            (Kind::Benchmark, _) if self.name == BUILT_IN => Values {
                complaint: Some(exit.failure().reason),
                ..Values::parse(&exit.stdout, self.kind).map_err(|_| exit.failure())?
            },
            _ => return Err(exit.failure()),
        };
        if exit.left_a_process {
            values.complain("it left a process behind, which held its output open");
        }
        Ok(values)
    }

    fn verdict(&self, exit: &Exit) -> Values {
        let state = match exit.code {
            0 => CheckState::Ok,
            1 if !self.warning_fails => CheckState::Warning,
            1 | 2 => CheckState::Failed,
            _ => CheckState::Unknown,
        };
        // After a bar, a Nagios plug-in has figures for graphs.
        let said = exit
            .first_line()
            .split('|')
            .next()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(str::to_owned);
        let reason = said.or_else(|| (state != CheckState::Ok).then(|| exit.failure().reason));
        Values {
            verdict: Some((state, reason)),
            ..Values::default()
        }
    }
}

const MAX_OUTPUT_BYTES: usize = 1 << 20;
