//! A scheduler that is another program: JSON in, JSON out.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rollcall_mapper::{Offer, Scheduler};
use rollcall_support::text::excerpt;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde_json::json;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// Runs a shell command, which reads `{"ranks", "nodes": [{"name", "room", "speed", ...}]}` and has 10 s to print
/// `{"nodes": [{"name", "slots"}]}`.
#[derive(Debug, Clone)]
pub struct CommandScheduler(String);

#[derive(serde::Deserialize)]
struct Answer {
    nodes: Vec<Given>,
}

#[derive(serde::Deserialize)]
struct Given {
    name: String,
    slots: u32,
}

impl CommandScheduler {
    /// For this command.
    pub fn new(command: &str) -> Self {
        Self(command.into())
    }

    #[allow(unsafe_code)]
    fn run(&self, question: Vec<u8>) -> Result<Vec<u8>, String> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &self.0])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        // SAFETY: the call is async-signal-safe. It is there since this thread may block every signal.
        unsafe { shell.pre_exec(|| Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)) };
        let mut child = shell
            .spawn()
            .map_err(|cause| format!("it cannot be started: {cause}"))?;
        let (input, output, pid) = (
            child.stdin.take(),
            child.stdout.take(),
            Pid::from_child(&child),
        );
        let ((send, answer), deadline) = (mpsc::channel(), Instant::now() + DEADLINE);
        // It need not read the question, and may answer before it has.
        let _ = std::thread::Builder::new()
            .spawn(move || input.map(|mut input| input.write_all(&question)));
        let _ = std::thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            output.map(|output| output.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut bytes));
            send.send(bytes)
        });
        let answer = answer.recv_timeout(DEADLINE).ok();
        let is_too_long = answer
            .as_ref()
            .is_some_and(|bytes| bytes.len() as u64 > MAX_ANSWER_BYTES);
        let has_ended = || {
            waitid(
                WaitId::Pid(pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
            )
            .is_ok_and(|status| status.is_some())
        };
        while !is_too_long && !has_ended() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let answer = answer.filter(|_| has_ended());
        let _ = kill_process_group(pid, Signal::KILL);
        match (child.wait(), answer) {
            _ if is_too_long => Err(format!(
                "it printed more than {} MiB",
                MAX_ANSWER_BYTES >> 20
            )),
            (_, None) => Err(format!("it did not finish within {} s", DEADLINE.as_secs())),
            (Ok(status), Some(answer)) if status.success() => Ok(answer),
            (status, _) => Err(format!(
                "it failed: {}",
                status.map_or_else(|cause| cause.to_string(), |status| status.to_string())
            )),
        }
    }
}

impl Scheduler for CommandScheduler {
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String> {
        let answer = self.run(json!({"ranks": ranks, "nodes": offers}).to_string().into())?;
        let unreadable = |error: serde_json::Error| {
            format!(
                "its answer is not {{\"nodes\": [{{\"name\", \"slots\"}}]}}: {}",
                excerpt(&error.to_string(), 200)
            )
        };
        let mut places = HashMap::<_, Vec<_>>::new();
        offers
            .iter()
            .enumerate()
            .rev()
            .for_each(|(place, offer)| places.entry(&offer.node.name).or_default().push(place));
        let mut given = vec![0; offers.len()];
        for Given { name, slots } in serde_json::from_slice::<Answer>(&answer)
            .map_err(unreadable)?
            .nodes
        {
            let wrong = |how| format!("it chose '{}' {how}", excerpt(&name, 100));
            given[places
                .get_mut(&name)
                .ok_or_else(|| wrong("although that was not offered"))?
                .pop()
                .ok_or_else(|| wrong("twice"))?] = slots;
        }
        Ok(given)
    }
}
