//! A scheduler that is another program: JSON in, JSON out.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rollcall_mapper::{Offer, Scheduler};
use rollcall_support::text::excerpt;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// A scheduler that runs a shell command.
///
/// The command reads `{"ranks", "nodes": [{"name", "room", "speed", ...}]}`, and has 10 s to print
/// `{"nodes": [{"name", "slots"}]}`.
#[derive(Debug, Clone)]
pub struct CommandScheduler(String);

#[derive(Serialize)]
struct Question<'a> {
    ranks: u32,
    nodes: &'a [Offer<'a>],
}

#[derive(Deserialize)]
struct Answer {
    nodes: Vec<Given>,
}

/// How many ranks the command gives to one node.
#[derive(Deserialize)]
struct Given {
    name: String,
    slots: u32,
}

/// Why the command gave no choice. Each message follows "the scheduler:".
#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("it cannot be started: {0}")]
    Start(io::Error),
    #[error("it printed more than {} MiB", MAX_ANSWER_BYTES >> 20)]
    AnswerTooLong,
    #[error("it did not finish within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("it failed: {0}")]
    Exit(ExitStatus),
    #[error("it failed: {0}")]
    Wait(io::Error),
    #[error(
        r#"its answer is not {{"nodes": [{{"name", "slots"}}]}}: {}"#,
        excerpt(&.0.to_string(), 200)
    )]
    NotAnAnswer(serde_json::Error),
    #[error("it chose '{}' although that was not offered", excerpt(.0, 100))]
    NotOffered(String),
    #[error("it chose '{}' twice", excerpt(.0, 100))]
    ChosenTwice(String),
}

impl CommandScheduler {
    /// A scheduler that gives `command` to `/bin/sh`.
    pub fn new(command: &str) -> Self {
        Self(command.into())
    }

    fn ask(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, CommandError> {
        let question = Question {
            ranks,
            nodes: offers,
        };
        // Every key is a string, so this cannot fail.
        let question = serde_json::to_vec(&question).unwrap_or_default();
        let output = self.run(question)?;
        let answer = serde_json::from_slice(&output).map_err(CommandError::NotAnAnswer)?;
        slots_by_offer(offers, answer)
    }

    /// Runs the command on `input`, and returns its output. Nothing that it started outlives it.
    fn run(&self, input: Vec<u8>) -> Result<Vec<u8>, CommandError> {
        let mut child = self.spawn().map_err(CommandError::Start)?;
        let pid = Pid::from_child(&child);
        let output = exchange(&mut child, input);

        let _ = kill_process_group(pid, Signal::KILL);
        let status = child.wait();
        let output = output?;
        match status {
            Ok(status) if status.success() => Ok(output),
            Ok(status) => Err(CommandError::Exit(status)),
            Err(error) => Err(CommandError::Wait(error)),
        }
    }

    /// Starts the command in a process group of its own.
    #[allow(unsafe_code)]
    fn spawn(&self) -> io::Result<Child> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &self.0])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        // This thread may block every signal, and the child would inherit that.
        // SAFETY: setting the signal mask is async-signal-safe.
        unsafe { shell.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        shell.spawn()
    }
}

impl Scheduler for CommandScheduler {
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String> {
        self.ask(offers, ranks).map_err(|error| error.to_string())
    }
}

/// Feeds `input` to the child, and returns its output once it has exited.
fn exchange(child: &mut Child, input: Vec<u8>) -> Result<Vec<u8>, CommandError> {
    let deadline = Instant::now() + TIMEOUT;
    // Each pipe has a thread, since the child need not read its input and may answer before it has.
    if let Some(mut stdin) = child.stdin.take() {
        let _ = thread::Builder::new().spawn(move || stdin.write_all(&input));
    }
    let (sender, receiver) = mpsc::channel();
    if let Some(stdout) = child.stdout.take() {
        let _ = thread::Builder::new().spawn(move || {
            let mut output = Vec::new();
            let _ = stdout.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut output);
            sender.send(output)
        });
    }

    let output = receiver
        .recv_timeout(TIMEOUT)
        .map_err(|_| CommandError::Timeout)?;
    if output.len() as u64 > MAX_ANSWER_BYTES {
        return Err(CommandError::AnswerTooLong);
    }
    while !has_exited(child) {
        if Instant::now() >= deadline {
            return Err(CommandError::Timeout);
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(output)
}

/// Leaves the child a zombie, so that the id of its process group is not reused before the kill.
fn has_exited(child: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let status = waitid(WaitId::Pid(Pid::from_child(child)), options);
    matches!(status, Ok(Some(_)))
}

/// The slots that `answer` gives to each of `offers`. Daemons on one host share a name, so each
/// mention of a name stands for the next offer that has it.
fn slots_by_offer(offers: &[Offer<'_>], answer: Answer) -> Result<Vec<u32>, CommandError> {
    let mut indexes_by_name = HashMap::<&str, VecDeque<usize>>::new();
    for (index, offer) in offers.iter().enumerate() {
        let indexes = indexes_by_name.entry(&offer.node.name).or_default();
        indexes.push_back(index);
    }

    let mut slots = vec![0; offers.len()];
    for given in answer.nodes {
        let Some(indexes) = indexes_by_name.get_mut(given.name.as_str()) else {
            return Err(CommandError::NotOffered(given.name));
        };
        let Some(index) = indexes.pop_front() else {
            return Err(CommandError::ChosenTwice(given.name));
        };
        slots[index] = given.slots;
    }
    Ok(slots)
}
