//! The ways to an agent: ssh, a batch system's launcher, or a child on this machine.

use std::ffi::OsString;
use std::time::Duration;

use rollcall_support::Backoff;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::agent::Role;
use crate::bootstrap::{self, Message, Trust};
use crate::channel::Channel;
use crate::config::EffectiveConfig;
use crate::error::{LocalError, SshError};
use crate::jump::JumpPermit;
use crate::runtime_directory;
use crate::settings::Ssh;
use crate::sharing::SessionPermit;
use crate::target::Target;

/// Limits the logins that this process has under way.
static LOGINS: Semaphore = Semaphore::const_new(64);
/// Limits the copies of the program that this process has under way.
static COPIES: Semaphore = Semaphore::const_new(32);

/// The pauses before another login, after sshd has dropped one.
const RETRY_DELAYS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

const KEEP_CONNECTION: &str = "ControlPersist=5m";

impl Ssh {
    /// Starts an agent on `target`. It never prompts for anything, and leaves host keys to the
    /// user's config.
    pub async fn open(&self, target: &Target, role: Role) -> Result<Channel, SshError> {
        if target.is_this_machine() {
            return self.open_here(role);
        }
        let (mut channel, mut greeting) = self.log_in(target, role, Trust::Trusting).await?;
        if greeting == Message::Trying {
            // The node's copy does not run. A script that tests it replaces it, or says why not.
            drop(channel);
            (channel, greeting) = self.log_in(target, role, Trust::Testing).await?;
        }
        let _copy_permit = match greeting {
            Message::Ready => None,
            _ => Some(COPIES.acquire().await),
        };
        bootstrap::finish(self, &target.host, &mut channel, greeting).await?;
        Ok(channel)
    }

    /// As [`Ssh::open`], through a program such as `srun`, which runs its arguments on `host`
    /// without a shell.
    pub async fn open_through(
        &self,
        starter: std::process::Command,
        host: &str,
        role: Role,
    ) -> Result<Channel, SshError> {
        let mut command = Command::from(starter);
        command.args(["sh", "-c", &bootstrap::script()]);
        command.args(bootstrap::arguments(self, role, Trust::Testing).await?);
        let mut channel = Channel::spawn(command)?;
        let greeting = timeout(self.timeout, bootstrap::greeting(&mut channel))
            .await
            .map_err(|_| SshError::Silent(self.timeout))??;
        bootstrap::finish(self, host, &mut channel, greeting).await?;
        channel.kills_child_on_drop = false;
        Ok(channel)
    }

    /// Starts an agent on this machine, without ssh.
    pub fn open_here(&self, role: Role) -> Result<Channel, SshError> {
        let mut command = Command::new(self.local_program()?);
        command.arg0("rollcall").args(["agent", role.subcommand()]);
        let mut channel = Channel::spawn(command)?;
        channel.kills_child_on_drop = false;
        Ok(channel)
    }

    /// Logs in, and gives the script's first message. A login that sshd drops is tried again, as
    /// long as a third of the timeout is left for it.
    async fn log_in(
        &self,
        target: &Target,
        role: Role,
        trust: Trust,
    ) -> Result<(Channel, Message), SshError> {
        let arguments = bootstrap::arguments(self, role, trust).await?.join(" ");
        let remote_command = format!("exec sh -c '{}' {arguments}", bootstrap::script());
        let deadline = Instant::now() + self.timeout;
        let mut delays = RETRY_DELAYS;
        loop {
            match self.log_in_once(target, &remote_command, deadline).await {
                Err(SshError::Dropped) => {}
                outcome => return outcome,
            }
            let delay = delays.next_delay();
            if Instant::now() + delay + self.timeout / 3 >= deadline {
                return Err(SshError::Dropped);
            }
            sleep(delay).await;
        }
    }

    async fn log_in_once(
        &self,
        target: &Target,
        remote_command: &str,
        deadline: Instant,
    ) -> Result<(Channel, Message), SshError> {
        let _login_permit = wait_in_line(LOGINS.acquire(), deadline).await?;
        let permit = self.acquire_session(target);

        let mut is_connected = false;
        if let Some(permit) = &permit {
            wait_in_line(permit.await_turn(), deadline).await?;
            is_connected = permit.is_connected();
        }

        // Only a new connection passes through the jump hosts.
        let mut config = EffectiveConfig::default();
        if !is_connected {
            let asked = timeout_at(deadline, self.effective_config(target)).await;
            config = asked.map_err(|_| SshError::Silent(self.timeout))?;
        }
        // Without a permit, this machine has no place for locks, or no such locks.
        let jump_hosts = match permit {
            Some(_) => config.jump_hosts(),
            None => Vec::new(),
        };
        let jump_permit = wait_in_line(JumpPermit::acquire(jump_hosts), deadline).await?;

        let waiting_ended = Instant::now();
        let halfway = waiting_ended + self.timeout / 2;
        let login = async {
            let mut channel = match &permit {
                Some(permit) if is_connected => self.reuse(target, permit, remote_command).await?,
                Some(permit) => self.connect(target, permit, &config, remote_command)?,
                None => self.run_ssh(target, Vec::new(), remote_command)?,
            };
            let greeting = bootstrap::greeting(&mut channel).await?;
            Ok::<_, SshError>((channel, greeting))
        };
        let login = jump_permit.during(login);
        // A shared connection may have died without a word, as when a laptop changes its network.
        // It gets half of the timeout, which leaves time for a new one.
        let (mut channel, greeting) = if let Some(permit) = &permit
            && is_connected
            && halfway < deadline
        {
            let Ok(outcome) = timeout_at(halfway, login).await else {
                permit.retire_connection();
                return Err(SshError::Dropped);
            };
            outcome?
        } else {
            let Ok(outcome) = timeout_at(deadline, login).await else {
                return Err(self.why_silent(deadline - waiting_ended));
            };
            outcome?
        };

        if let Some(permit) = &permit {
            permit.end_turn();
        }
        channel.permit = permit;
        Ok((channel, greeting))
    }

    fn acquire_session(&self, target: &Target) -> Option<SessionPermit> {
        let route = format!("{} {target:?}", self.command);
        SessionPermit::acquire(runtime_directory::find()?, &route)
    }

    /// The words with which another program logs in to `target` as we do, of which the last is the
    /// host. They use our connection if that is open and has room, and else make their own.
    #[doc(hidden)]
    pub fn words_to_log_in(&self, target: &Target) -> Result<Vec<OsString>, SshError> {
        // An ssh that carries no other session can be ended with its job.
        let mut options = vec!["ControlMaster=no".into()];
        if let Some(permit) = self
            .acquire_session(target)
            .filter(SessionPermit::is_connected)
        {
            options.push(format!("ControlPath={}", permit.control_path()));
        }
        let command = self.ssh_command(target, &[], &options)?.into_std();
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        Ok(words.map(Into::into).collect())
    }

    /// The error for a login that has had no answer within the time that was `allowed` to it.
    fn why_silent(&self, allowed: Duration) -> SshError {
        // The node is not to blame if most of the time went on waiting for our turn.
        if allowed < self.timeout / 4 {
            LocalError::TooManyLogins.into()
        } else {
            SshError::Silent(self.timeout)
        }
    }

    /// Starts `remote_command` over the connection of `permit`, which is open.
    async fn reuse(
        &self,
        target: &Target,
        permit: &SessionPermit,
        remote_command: &str,
    ) -> Result<Channel, SshError> {
        let options = sharing_through(permit);
        if let Some(settings) = self.session_settings(target, &options).await
            && let Ok(channel) = Channel::open_session(&settings, remote_command).await
        {
            return Ok(channel);
        }
        // Whatever has stood in the way, ssh deals with it or says what it is.
        self.run_ssh(target, options, remote_command)
    }

    /// Starts `remote_command` over a new connection, which becomes that of `permit`.
    ///
    /// If the user's config shares connections already, that is kept. A connection of the user's
    /// own may be the only way in, as where a login needs a second factor.
    fn connect(
        &self,
        target: &Target,
        permit: &SessionPermit,
        config: &EffectiveConfig,
        remote_command: &str,
    ) -> Result<Channel, SshError> {
        let options = if !config.shares_connections() {
            sharing_through(permit)
        } else if !config.keeps_connections() {
            // Otherwise our ssh would carry the sessions of others, and end them with its own.
            vec![KEEP_CONNECTION.into()]
        } else {
            Vec::new()
        };
        self.run_ssh(target, options, remote_command)
    }

    fn run_ssh(
        &self,
        target: &Target,
        mut options: Vec<String>,
        remote_command: &str,
    ) -> Result<Channel, SshError> {
        options.push(format!("ConnectTimeout={}", self.connect_timeout_s()));
        let mut command = self.ssh_command(target, &[], &options)?;
        command.arg(remote_command);
        Ok(Channel::spawn(command)?)
    }

    /// ssh's timeout for the TCP connection: a quarter of ours, or 5 s if that is more and ours
    /// allows it. A machine that is off should not hold up every command for the whole timeout.
    fn connect_timeout_s(&self) -> u64 {
        let least = self.timeout.min(Duration::from_secs(5));
        (self.timeout / 4).max(least).as_secs().max(1)
    }
}

/// The options that make ssh use the connection of `permit`, or become it.
fn sharing_through(permit: &SessionPermit) -> Vec<String> {
    vec![
        "ControlMaster=auto".into(),
        format!("ControlPath={}", permit.control_path()),
        KEEP_CONNECTION.into(),
    ]
}

/// Waits for `turn`, which comes when other logins have made room.
async fn wait_in_line<T>(
    turn: impl Future<Output = T>,
    deadline: Instant,
) -> Result<T, LocalError> {
    timeout_at(deadline, turn)
        .await
        .map_err(|_| LocalError::TooManyLogins)
}
