//! Our side of the talk with `bootstrap.sh`.

use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout_at};

use crate::binary::Binary;
use crate::channel::Channel;
use crate::error::{SshError, quote};
use crate::{Copying, PROTOCOL, Role, Ssh};

const MARK: &str = "@rollcall@ ";
const MAX_LINE_BYTES: u64 = 4096;
/// How long a copy may stand still.
const COPY_PATIENCE: Duration = Duration::from_secs(60);
const ELSEWHERE: &str = "set ROLLCALL_REMOTE_CACHE to another directory there";

/// The script on one line.
pub(crate) fn script() -> String {
    let lines = include_str!("bootstrap.sh").lines().map(str::trim);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    code.flat_map(|line| [line, if line.ends_with(" do") { " " } else { "; " }])
        .collect()
}

/// Its `$0` and its arguments, none of which needs quotes.
pub(crate) async fn arguments(ssh: &Ssh, role: Role) -> Result<Vec<String>, SshError> {
    let is_plain = |path: &str| {
        path.chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c))
    };
    if ssh
        .cache
        .as_deref()
        .is_some_and(|path| !path.starts_with('/') || !is_plain(path))
    {
        let cause =
            "ROLLCALL_REMOTE_CACHE must start with '/', and have only letters, digits and /._-+@";
        return Err(SshError::Local(cause.into()));
    }
    // A node that has Rollcall does not need ours.
    let hash = ssh.binary().await.map_or("none", |binary| &binary.sha256);
    let fixed = ["rollcall", &PROTOCOL.to_string(), role.word(), hash].map(str::to_owned);
    Ok(fixed.into_iter().chain(ssh.cache.clone()).collect())
}

/// A line of the script's.
pub(crate) struct Said {
    word: String,
    rest: String,
}

impl Said {
    pub(crate) fn is_ready(&self) -> bool {
        self.word == "ready"
    }
}

/// Skips what login scripts print, and keeps its last line in `chatter`. `None` at the end.
async fn next(from: &mut (impl AsyncBufRead + Unpin), chatter: &mut String) -> Option<Said> {
    loop {
        let mut line = Vec::new();
        from.take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .ok()
            .filter(|count| *count > 0)?;
        let line = String::from_utf8_lossy(&line);
        match line
            .trim_end()
            .strip_prefix(MARK)
            .map(|said| said.split_once(' ').unwrap_or((said, "")))
        {
            Some((word, rest)) => {
                return Some(Said {
                    word: word.into(),
                    rest: rest.into(),
                });
            }
            None if line.trim().is_empty() => {}
            None => *chatter = line.into_owned(),
        }
    }
}

/// The script's first line, which shows that the login has worked.
pub(crate) async fn greeting(channel: &mut Channel, deadline: Instant) -> Result<Said, SshError> {
    let (mut chatter, allowed) = (String::new(), deadline - Instant::now());
    match timeout_at(deadline, next(&mut channel.reader, &mut chatter)).await {
        Ok(Some(said)) => Ok(said),
        Ok(None) => Err(channel.failure(&chatter).await),
        Err(_) => Err(SshError::Silent(allowed)),
    }
}

async fn offer<'a>(ssh: &'a Ssh, system: &str) -> Result<&'a Binary, SshError> {
    let (kernel, machine) = system.split_once(' ').unwrap_or((system, ""));
    if kernel != "Linux" {
        return Err(SshError::Software(format!(
            "it runs {}, and Rollcall needs Linux",
            quote(kernel)
        )));
    }
    if !ssh.may_copy {
        let cause = "it has no Rollcall that fits, and copying is forbidden; install it there, or allow the copy";
        return Err(SshError::Software(cause.into()));
    }
    let binary = ssh.binary().await?;
    match binary.machine.filter(|own| !machine.starts_with(own)) {
        Some(own) => Err(SshError::Software(format!(
            "it is {}, and this program is for {own}; put a build for it in PATH or ~/.local/bin there",
            quote(machine)
        ))),
        None => Ok(binary),
    }
}

fn refusal(Said { word, rest }: &Said) -> SshError {
    let cause = quote(rest.rsplit(": ").next().unwrap_or_default()).to_lowercase();
    let use_static = "use the static build, or name it in ROLLCALL_BINARY";
    SshError::Software(match &**word {
        "unwritable" => {
            format!("Rollcall cannot be copied to its cache: {cause}; make room, or {ELSEWHERE}")
        }
        "unchecked" => {
            "a copy of Rollcall cannot be checked without sha256sum; install either there".into()
        }
        "damaged" => {
            "the copy of Rollcall arrived with the wrong hash; does a login script read its input?"
                .into()
        }
        "unfit" if rest.contains("GLIBC_") => {
            format!("its glibc is older than this program's; {use_static}")
        }
        "unfit" if cause == "permission denied" => {
            format!("programs may not run from its cache (noexec); {ELSEWHERE}")
        }
        "unfit" if cause.contains("not found") || cause.contains("no such file") => {
            format!("it lacks the libraries that this program needs; {use_static}")
        }
        _ => format!("the copy of Rollcall does not run there: {cause}"),
    })
}

/// Goes on from the greeting until the agent runs.
pub(crate) async fn finish(
    ssh: &Ssh,
    host: &str,
    channel: &mut Channel,
    mut said: Said,
) -> Result<(), SshError> {
    let mut chatter = String::new();
    loop {
        let mut to_send = None;
        match &*said.word {
            "ready" => return Ok(()),
            "waiting" => {}
            "bare" => {
                let bytes = offer(ssh, &said.rest).await?.bytes;
                let _ = channel
                    .writer
                    .write_all(format!("{bytes}\n").as_bytes())
                    .await;
            }
            "send" if ssh.may_copy => {
                let (binary, directory) = (ssh.binary().await?, quote(&said.rest));
                ssh.announce.iter().for_each(|tell| {
                    tell(&Copying {
                        host,
                        directory: &directory,
                        bytes: binary.bytes,
                    })
                });
                to_send = Some(binary);
            }
            _ => return Err(refusal(&said)),
        }
        // The script may give up in mid-copy, and then reads no more.
        let send = async {
            let sent = match to_send {
                Some(binary) => binary.send(&mut channel.writer, COPY_PATIENCE).await,
                None => Ok(()),
            };
            let patience = if sent.is_ok() {
                COPY_PATIENCE
            } else {
                Duration::from_secs(2)
            };
            sleep(patience).await;
        };
        let heard = tokio::select! {
            heard = next(&mut channel.reader, &mut chatter) => heard,
            () = send => return Err(SshError::Unreachable("the copy of Rollcall stood still".into())),
        };
        said = match heard {
            Some(said) => said,
            None => return Err(channel.failure(&chatter).await),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_holds_nothing_that_shells_read_differently() {
        assert!(!script().contains(['\'', '\\', '!', '\n']));
    }

    #[tokio::test]
    async fn chatter_of_any_kind_is_skipped_and_nothing_after_the_mark_is_taken() {
        let text = [
            &b"Welcome\n\xff\x00"[..],
            &[b'x'; 10_000],
            b"no newline\n@rollcall@ bare Linux x86_64\nrest",
        ];
        let (bytes, mut chatter) = (text.concat(), String::new());
        let mut input = &bytes[..];
        let said = next(&mut input, &mut chatter).await.unwrap();
        assert_eq!(
            (&*said.word, &*said.rest, input),
            ("bare", "Linux x86_64", &b"rest"[..])
        );
    }
}
