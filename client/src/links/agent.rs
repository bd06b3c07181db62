//! The node's end of `rollcall links`.

use std::io;
use std::path::Path;
use std::time::Duration;

use rollcall_daemon::{Sampler, Settings};
use rollcall_links::probe::{self, Receiver};
use rollcall_support::os::error_text;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::sleep;

use super::protocol::{Answer, MAX_LINE_BYTES, Order};
use crate::os::thread::run_blocking;

/// No test takes this long, so a caller that is silent meanwhile has been cut off.
const LONGEST_LISTENING: Duration = Duration::from_secs(40);

struct Agent {
    sampler: Sampler,
    receiver: Option<Receiver>,
}

/// Carries out the orders on `input`, and answers through `send`. It returns as soon as the input
/// ends, even during a test, and the process must then end too.
pub async fn serve_caller(
    input: impl AsyncRead + Unpin,
    mut send: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let settings = Settings::load(None, Path::new("/")).map_err(io::Error::other)?;
    let mut agent = Agent {
        sampler: Sampler::new(settings),
        receiver: None,
    };
    let mut input = BufReader::new(input);
    loop {
        tokio::select! {
            filled = input.fill_buf() => {
                if filled?.is_empty() {
                    return Ok(());
                }
            }
            () = sleep(LONGEST_LISTENING), if agent.receiver.is_some() => {
                agent.receiver = None;
                continue;
            }
        }
        let mut line = String::new();
        (&mut input)
            .take(MAX_LINE_BYTES)
            .read_line(&mut line)
            .await?;
        let order = serde_json::from_str(&line)?;

        // The caller sends nothing while it waits for an answer.
        let answer = tokio::select! {
            answer = agent.carry_out(order) => answer,
            _ = input.fill_buf() => return Ok(()),
        };
        send((serde_json::to_string(&answer)? + "\n").as_bytes())?;
    }
}

impl Agent {
    async fn carry_out(&mut self, order: Order) -> Answer {
        self.receiver = None;
        match order {
            Order::Describe => {
                let capability = self.sampler.plain_capability().await;
                Answer::Described(Box::new(capability.as_ref().clone()))
            }
            Order::Listen {
                address,
                partner,
                token,
            } => match Receiver::start(address, partner, token) {
                Ok(receiver) => Answer::Listening(self.receiver.insert(receiver).port()),
                Err(error) => Answer::Failed(format!(
                    "it cannot listen on {address}: {}",
                    error_text(&error)
                )),
            },
            Order::StopListening => Answer::Stopped,
            Order::Send { from, to, token } => {
                match run_blocking(move || probe::send(from, to, token)).await {
                    Ok(Ok(transfer)) => Answer::Sent(transfer),
                    Ok(Err(error)) => Answer::Failed(error.to_string()),
                    Err(error) => Answer::Failed(error.to_string()),
                }
            }
            Order::Store(results) => match self.sampler.store_results("network", results).await {
                Ok(path) => Answer::Stored(path),
                Err(error) => Answer::Failed(error.to_string()),
            },
        }
    }
}
