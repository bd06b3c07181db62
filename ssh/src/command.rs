//! The ssh commands that are run: one logs in, and one tells what the config says.

use std::ffi::OsString;
use std::process::Stdio;

use tokio::process::Command;

use crate::channel::detach;
use crate::config::{CacheEntry, EffectiveConfig};
use crate::error::{LocalError, SshError};
use crate::mux::SessionSettings;
use crate::settings::{PLAIN_SSH, Ssh};
use crate::target::Target;

/// The options of every login. None of them touches host keys. The last three undo what a config
/// may hold for work at a terminal.
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
];

impl Ssh {
    /// The ssh command up to its destination, with `flags` and `options` after our usual options.
    pub(crate) fn ssh_command(
        &self,
        target: &Target,
        flags: &[&str],
        options: &[String],
    ) -> Result<Command, SshError> {
        let words = shlex::split(&self.command).unwrap_or_default();
        let (program, users_flags) = words.split_first().ok_or(LocalError::UnclosedQuote)?;
        // ssh would take such a name for a flag.
        if target.host.starts_with('-') {
            return Err(SshError::Lookup);
        }

        let mut command = Command::new(program);
        // The first value of an option holds, so the user's own come first.
        command.args(users_flags).arg("-T");
        for option in OPTIONS {
            command.args(["-o", option]);
        }
        command.args(flags);
        for option in options {
            command.args(["-o", option]);
        }
        if let Some(user) = &target.user {
            command.args(["-l", user]);
        }
        if let Some(port) = target.port {
            command.args(["-p", &port.to_string()]);
        }
        command.arg(&target.host);
        // BatchMode does not reach a jump host's ssh, which could open a window to ask.
        command.env("SSH_ASKPASS_REQUIRE", "never");
        command.env_remove("DISPLAY");
        Ok(command)
    }

    /// What the user's config says of `target`. It is empty if ssh fails, since the login that
    /// follows gives the better error.
    pub(crate) async fn effective_config(&self, target: &Target) -> EffectiveConfig {
        if let Some(config) = self.cached_config(target, &[]).await {
            return config;
        }
        let Ok(query) = self.ssh_command(target, &["-G"], &[]) else {
            return EffectiveConfig::default();
        };
        match ask(query).await {
            Some(answer) => answer.config,
            None => EffectiveConfig::default(),
        }
    }

    /// What an ssh with `options` would ask of its shared connection to `target`. It is `None` if
    /// only running that ssh is sure to do what the user has set up.
    pub(crate) async fn session_settings(
        &self,
        target: &Target,
        options: &[String],
    ) -> Option<SessionSettings> {
        let config = self.cached_config(target, options).await?;
        config.session_settings(environment_for_ssh())
    }

    /// What `ssh -G` prints with `options`, provided that the answer is of a kind that can be kept.
    async fn cached_config(&self, target: &Target, options: &[String]) -> Option<EffectiveConfig> {
        // There is no telling what another command does, or what it depends on.
        if self.command != PLAIN_SSH {
            return None;
        }
        let query = self.ssh_command(target, &["-G", "-v"], options).ok()?;
        let entry = CacheEntry::find(&query).await?;
        if let Some(config) = entry.load() {
            return Some(config);
        }
        let answer = ask(query).await?;
        entry.store(&answer.config, &answer.log).await;
        Some(answer.config)
    }
}

/// The variables from which `SendEnv` picks, when [`Ssh::ssh_command`] runs.
fn environment_for_ssh() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name != "DISPLAY")
}

/// What an `ssh -G` has printed.
struct Answer {
    config: EffectiveConfig,
    /// Its standard error.
    log: String,
}

async fn ask(mut query: Command) -> Option<Answer> {
    detach(&mut query).stdin(Stdio::null()).kill_on_drop(true);
    let output = query.output().await.ok()?;
    output.status.success().then(|| Answer {
        config: EffectiveConfig::parse(&String::from_utf8_lossy(&output.stdout)),
        log: String::from_utf8_lossy(&output.stderr).into_owned(),
    })
}
