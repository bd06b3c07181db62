//! The ways to an agent: ssh, a batch system's launcher, or a child on this machine.

use std::process::Stdio;
use std::time::Duration;

use rollcall_support::Backoff;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use crate::agent::Role;
use crate::bootstrap::{self, Message};
use crate::channel::{Channel, detach};
use crate::error::{LocalError, SshError};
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

/// The options of every login. None of them touches host keys. The last three undo what a config
/// may hold for work at a terminal.
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
];
const KEEP_CONNECTION: &str = "ControlPersist=5m";

impl Ssh {
    /// Starts an agent on `target`. It never prompts for anything, and leaves host keys to the
    /// user's config.
    pub async fn open(&self, target: &Target, role: Role) -> Result<Channel, SshError> {
        let arguments = bootstrap::arguments(self, role).await?.join(" ");
        let remote_command = format!("exec sh -c '{}' {arguments}", bootstrap::script());
        let (mut channel, greeting) = self.log_in(target, &remote_command).await?;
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
        command.args(bootstrap::arguments(self, role).await?);
        let mut channel = Channel::spawn(command)?;
        let greeting = bootstrap::greeting(&mut channel, Instant::now() + self.timeout).await?;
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
        remote_command: &str,
    ) -> Result<(Channel, Message), SshError> {
        let deadline = Instant::now() + self.timeout;
        let mut delays = RETRY_DELAYS;
        loop {
            match self.log_in_once(target, remote_command, deadline).await {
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
        let route = format!("{} {target:?}", self.command);
        let permit = runtime_directory::find()
            .and_then(|directory| SessionPermit::acquire(directory, &route));

        let mut options = vec![format!("ConnectTimeout={}", self.connect_timeout_s())];
        let mut reused = None;
        if let Some(permit) = &permit {
            wait_in_line(permit.await_turn(), deadline).await?;
            if permit.is_connected() {
                reused = Some(permit);
                options.extend(sharing_through(permit));
            } else {
                options.extend(self.sharing_options(target, permit, deadline).await?);
            }
        }
        let mut command = self.ssh_command(target, options.iter().flat_map(|it| ["-o", it]))?;
        command.arg(remote_command);
        let mut channel = Channel::spawn(command)?;

        let greeting = self.await_greeting(&mut channel, reused, deadline).await?;
        if let Some(permit) = &permit {
            permit.end_turn();
        }
        channel.permit = permit;
        Ok((channel, greeting))
    }

    /// ssh's timeout for the TCP connection: a quarter of ours, or 5 s if that is more and ours
    /// allows it. A machine that is off should not hold up every command for the whole timeout.
    fn connect_timeout_s(&self) -> u64 {
        let least = self.timeout.min(Duration::from_secs(5));
        (self.timeout / 4).max(least).as_secs().max(1)
    }

    /// Waits for the script's first message, and works out what a silence means.
    async fn await_greeting(
        &self,
        channel: &mut Channel,
        reused: Option<&SessionPermit>,
        deadline: Instant,
    ) -> Result<Message, SshError> {
        // A shared connection may have died without a word, as when a laptop changes its network.
        // It gets half of the timeout, which leaves time for a new one.
        let halfway = Instant::now() + self.timeout / 2;
        if let Some(permit) = reused
            && halfway < deadline
        {
            return match bootstrap::greeting(channel, halfway).await {
                Err(SshError::Silent(_)) => {
                    permit.retire_connection();
                    Err(SshError::Dropped)
                }
                outcome => outcome,
            };
        }
        match bootstrap::greeting(channel, deadline).await {
            // The node is not to blame if most of the time went on waiting for our turn.
            Err(SshError::Silent(waited)) if waited < self.timeout / 4 => {
                Err(LocalError::TooManyLogins.into())
            }
            Err(SshError::Silent(_)) => Err(SshError::Silent(self.timeout)),
            outcome => outcome,
        }
    }

    /// The options that make a new connection a shared one.
    ///
    /// If the user's config shares connections already, that is kept. A connection of the user's
    /// own may be the only way in, as where a login needs a second factor.
    async fn sharing_options(
        &self,
        target: &Target,
        permit: &SessionPermit,
        deadline: Instant,
    ) -> Result<Vec<String>, SshError> {
        let config = self.effective_config(target, deadline).await?;
        if !config.contains("\ncontrolpath ") {
            Ok(sharing_through(permit))
        } else if config.contains("\ncontrolpersist no") {
            // Otherwise our ssh would carry the sessions of others, and end them with its own.
            Ok(vec![KEEP_CONNECTION.into()])
        } else {
            Ok(Vec::new())
        }
    }

    /// What `ssh -G` prints for `target`. It is empty if that fails, since the login that follows
    /// gives the better error.
    async fn effective_config(
        &self,
        target: &Target,
        deadline: Instant,
    ) -> Result<String, SshError> {
        let mut command = self.ssh_command(target, ["-G"])?;
        detach(&mut command).stdin(Stdio::null()).kill_on_drop(true);
        match timeout_at(deadline, command.output()).await {
            Ok(Ok(output)) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            _ => Ok(String::new()),
        }
    }

    /// The ssh command up to its destination, with `flags` after our usual options.
    fn ssh_command<'a>(
        &self,
        target: &Target,
        flags: impl IntoIterator<Item = &'a str>,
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
