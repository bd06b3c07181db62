//! The ways to an agent: ssh, a batch system's launcher, or a child on this machine.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use crate::bootstrap::{self, Said};
use crate::channel::{Channel, detach};
use crate::error::SshError;
use crate::sharing::{self, Seat};
use crate::{Role, Ssh};

/// How many logins this process has under way.
static LOGINS: Semaphore = Semaphore::const_new(64);
/// How many copies it has.
static COPIES: Semaphore = Semaphore::const_new(32);

/// None of them touches host keys. The last three undo what a config may hold for work at a terminal.
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
];
const KEEP_CONNECTION: &str = "ControlPersist=5m";

/// Whom ssh logs in as, and where. What is left open is up to the user's ssh config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    host: String,
    user: Option<String>,
    port: Option<u16>,
}

impl Target {
    /// `host` may be an alias in the user's ssh config.
    pub fn new(host: &str, user: Option<&str>, port: Option<u16>) -> Self {
        Self {
            host: host.into(),
            user: user.map(str::to_owned),
            port,
        }
    }
}

fn our_sharing(seat: &Seat) -> Vec<String> {
    vec![
        "ControlMaster=auto".into(),
        format!("ControlPath={}", seat.control_path()),
        KEEP_CONNECTION.into(),
    ]
}

fn no_turn() -> SshError {
    SshError::Local(
        "not asked in time, since too many logins were under way; raise --timeout".into(),
    )
}

impl Ssh {
    fn ssh(&self, target: &Target, options: &[String]) -> Result<Command, SshError> {
        let words = shlex::split(&self.command).unwrap_or_default();
        let [program, own @ ..] = &words[..] else {
            return Err(SshError::Local(
                "ROLLCALL_SSH has a quote that does not end".into(),
            ));
        };
        if target.host.starts_with('-') {
            return Err(SshError::Lookup);
        }
        // The first value of an option holds, so the user's own come first.
        let mut command = Command::new(program);
        command
            .args(own)
            .arg("-T")
            .args(OPTIONS.iter().flat_map(|option| ["-o", option]))
            .args(options);
        command.args(target.user.iter().flat_map(|user| ["-l", user]));
        command.args(
            target
                .port
                .iter()
                .flat_map(|port| ["-p".into(), port.to_string()]),
        );
        // BatchMode does not reach a jump host's ssh, which could open a window to ask.
        command
            .arg(&target.host)
            .env("SSH_ASKPASS_REQUIRE", "never")
            .env_remove("DISPLAY");
        Ok(command)
    }

    /// A connection of the user's own may be the only way in, as where a login needs a second factor.
    async fn sharing(
        &self,
        target: &Target,
        seat: &Seat,
        deadline: Instant,
    ) -> Result<Vec<String>, SshError> {
        let mut command = self.ssh(target, &["-G".into()])?;
        let output = detach(&mut command)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output();
        let config = timeout_at(deadline, output)
            .await
            .ok()
            .and_then(Result::ok)
            .map(|output| output.stdout);
        let config = String::from_utf8_lossy(&config.unwrap_or_default()).into_owned();
        Ok(
            match (
                config.contains("\ncontrolpath "),
                config.contains("\ncontrolpersist no"),
            ) {
                (false, _) => our_sharing(seat),
                // Or our ssh would carry the sessions of others, and end them with its own.
                (true, true) => vec![KEEP_CONNECTION.into()],
                (true, false) => Vec::new(),
            },
        )
    }

    async fn try_login(
        &self,
        target: &Target,
        line: &str,
        deadline: Instant,
    ) -> Result<(Channel, Said), SshError> {
        let _turn = timeout_at(deadline, LOGINS.acquire())
            .await
            .map_err(|_| no_turn())?;
        let route = format!("{} {target:?}", self.command);
        let seat = sharing::directory().and_then(|directory| Seat::take(directory, &route));
        // A machine that is off should not hold up every command for the whole timeout.
        let connect = (self.timeout / 4)
            .max(self.timeout.min(Duration::from_secs(5)))
            .as_secs()
            .max(1);
        let (mut options, mut reused) = (vec![format!("ConnectTimeout={connect}")], None);
        if let Some(seat) = &seat {
            timeout_at(deadline, seat.await_turn())
                .await
                .map_err(|_| no_turn())?;
            reused = seat.is_connected().then_some(seat);
            options.extend(if reused.is_some() {
                our_sharing(seat)
            } else {
                self.sharing(target, seat, deadline).await?
            });
        }
        let options: Vec<_> = options
            .into_iter()
            .flat_map(|option| ["-o".into(), option])
            .collect();
        let mut command = self.ssh(target, &options)?;
        command.arg(line);
        let (mut channel, start) = (Channel::spawn(command)?, Instant::now());
        let until = if reused.is_some() {
            deadline.min(start + self.timeout / 2)
        } else {
            deadline
        };
        let said = match (bootstrap::greeting(&mut channel, until).await, reused) {
            // The connection may have died without a word, as when a laptop changes its network.
            (Err(SshError::Silent(_)), Some(seat)) if until < deadline => {
                seat.retire();
                Err(SshError::Dropped)
            }
            (Err(SshError::Silent(waited)), _) if waited < self.timeout / 4 => Err(no_turn()),
            (Err(SshError::Silent(_)), _) => Err(SshError::Silent(self.timeout)),
            (said, _) => said,
        }?;
        seat.iter().for_each(Seat::end_turn);
        channel.seat = seat;
        Ok((channel, said))
    }

    /// Starts an agent on `target`. It never asks for anything, and leaves host keys to the user's config.
    pub async fn open(&self, target: &Target, role: Role) -> Result<Channel, SshError> {
        let line = format!(
            "exec sh -c '{}' {}",
            bootstrap::script(),
            bootstrap::arguments(self, role).await?.join(" ")
        );
        let (deadline, mut pause) = (Instant::now() + self.timeout, Duration::from_millis(100));
        let (mut channel, said) = loop {
            match self.try_login(target, &line, deadline).await {
                Err(SshError::Dropped) if Instant::now() + pause + self.timeout / 3 < deadline => {
                    sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                    pause = (pause * 2).min(Duration::from_secs(2));
                }
                outcome => break outcome?,
            }
        };
        let _turn = if said.is_ready() {
            None
        } else {
            Some(COPIES.acquire().await)
        };
        bootstrap::finish(self, &target.host, &mut channel, said)
            .await
            .map(|()| channel)
    }

    /// As [`Ssh::open`], through a program such as `srun`, which runs its arguments on `host` without a shell.
    pub async fn open_through(
        &self,
        starter: std::process::Command,
        host: &str,
        role: Role,
    ) -> Result<Channel, SshError> {
        let mut command = Command::from(starter);
        command
            .args(["sh", "-c", &bootstrap::script()])
            .args(bootstrap::arguments(self, role).await?);
        let mut channel = Channel::spawn(command)?;
        let said = bootstrap::greeting(&mut channel, Instant::now() + self.timeout).await?;
        bootstrap::finish(self, host, &mut channel, said).await?;
        channel.kills_child = false;
        Ok(channel)
    }

    /// Starts an agent on this machine, without ssh.
    pub fn open_here(&self, role: Role) -> Result<Channel, SshError> {
        let mut command = Command::new(self.own_program()?);
        command.arg0("rollcall").args(["agent", role.word()]);
        let mut channel = Channel::spawn(command)?;
        channel.kills_child = false;
        Ok(channel)
    }
}
