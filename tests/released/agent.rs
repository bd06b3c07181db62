//! The agent over ssh. A caller uses the `rollcall` that is installed on a node if that speaks the
//! same protocol number, so each side must understand the other's release until the number rises.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use rollcall_schemas::model::Document;
use rollcall_testbed::{PATIENCE, finish};

use crate::harness::compare::{Comparison, Form};
use crate::harness::recording::RecordedCommand;
use crate::harness::release::{RELEASES, Release, in_project};
use crate::harness::site::Site;

/// A message of the job wire has four bytes of magic, its length, its content and a line feed.
const HEADER_BYTES: usize = 8;

// The first byte of a message's content tells its kind.
const ORDER_PLAN: u8 = 0;
const ORDER_GO: u8 = 1;
const ORDER_INPUT: u8 = 8;
const NOTICE_BEAT: u8 = 0;
const NOTICE_READY: u8 = 1;
const NOTICE_REFUSED: u8 = 2;
const NOTICE_DONE: u8 = 9;

/// One recorded login, such as `ranks`.
struct Talk {
    site: Site,
    name: &'static str,
}

impl Talk {
    /// The talk of each release whose protocol number is still today's.
    fn of_each_release(name: &'static str) -> Vec<Self> {
        let talk = |release: &Release| Self {
            site: Site::with_released_daemons(release),
            name,
        };
        RELEASES.iter().map(talk).filter(Self::still_fits).collect()
    }

    fn bytes(&self, part: &str) -> Vec<u8> {
        let file = format!("recorded/agent/{}.{part}", self.name);
        self.site.release.bytes(&file)
    }

    fn text(&self, part: &str) -> String {
        String::from_utf8(self.bytes(part)).unwrap()
    }

    /// The remote command ends in the protocol number, the role and a hash.
    fn protocol(&self) -> String {
        let line = self.text("remote-command");
        line.split_whitespace().rev().nth(2).unwrap().to_owned()
    }

    /// Today's program must either say that it fits, or clearly refuse.
    fn still_fits(&self) -> bool {
        let question = ["agent", "fits", &self.protocol()];
        let answer = finish(self.site.command("rollcall").args(question));
        match (answer.code, answer.stdout.as_str()) {
            (Some(0), "fits\n") => true,
            (Some(1), "") => false,
            _ => panic!("{answer:?}"),
        }
    }

    /// Runs the release's remote command on a node that has today's program.
    fn log_in(&self) -> Login {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = self.site.command("sh");
        let agent = command
            .args(["ssh", &self.text("remote-command")])
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let mut login = Login {
            agent,
            output: BufReader::new(ours),
        };
        assert_eq!(login.next_line(), "@rollcall@ ready\n");
        login
    }

    /// Runs the recorded command with today's program, against a stand-in for the released agent.
    /// Gives what the agent was asked.
    fn call_released_agent(&self, answer: &[u8]) -> Vec<u8> {
        let site = &self.site;
        site.install_on_nodes(&in_project("tests/released/harness/released-agent"));
        site.write("agent/protocol", self.protocol());
        site.write("agent/answer", answer);
        site.write("agent/asked", "");

        let mut command: RecordedCommand = site.recorded(&format!("agent/{}.json", self.name));
        let files = site.path("agent").display().to_string();
        command.variables.insert("AGENT_FILES".into(), files);
        site.check(&command, Comparison::default());
        std::fs::read(site.path("agent/asked")).unwrap()
    }
}

/// Today's agent. Dropping it kills it.
struct Login {
    agent: Child,
    output: BufReader<UnixStream>,
}

impl Login {
    fn send(&mut self, bytes: &[u8]) {
        self.agent.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// The next line that is not empty.
    fn next_line(&mut self) -> String {
        loop {
            let mut line = String::new();
            self.output.read_line(&mut line).unwrap();
            if line != "\n" {
                return line;
            }
        }
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        let _ = self.agent.kill();
        let _ = self.agent.wait();
    }
}

/// A whole message of the job wire.
struct Message(Vec<u8>);

impl Message {
    fn read(from: &mut impl Read) -> Option<Self> {
        let mut bytes = vec![0; HEADER_BYTES];
        from.read_exact(&mut bytes).ok()?;
        assert_eq!(&bytes[..4], b"\0rc\x01");
        let length = u32::from_le_bytes(bytes[4..].try_into().unwrap());
        from.take(u64::from(length) + 1)
            .read_to_end(&mut bytes)
            .unwrap();
        Some(Self(bytes))
    }

    fn all_of(mut bytes: &[u8]) -> Vec<Self> {
        std::iter::from_fn(|| Self::read(&mut bytes)).collect()
    }

    fn kind(&self) -> u8 {
        self.0[HEADER_BYTES]
    }

    /// The part of a notice that is the same in each run: not a time, a port or a wording.
    fn lasting_part(&self) -> &[u8] {
        let content = &self.0[HEADER_BYTES..];
        match self.kind() {
            NOTICE_BEAT | NOTICE_READY => &content[..1],
            NOTICE_REFUSED => &content[..2],
            _ => content,
        }
    }
}

fn jobs() -> impl Iterator<Item = Talk> {
    ["ranks", "refused"]
        .into_iter()
        .flat_map(Talk::of_each_release)
}

#[test]
fn todays_agent_runs_or_refuses_the_job_of_a_released_caller() {
    for talk in jobs() {
        let mut login = talk.log_in();
        for order in Message::all_of(&talk.bytes("asked")) {
            // The other orders answer notices that today's agent has not sent yet.
            if [ORDER_PLAN, ORDER_GO, ORDER_INPUT].contains(&order.kind()) {
                login.send(&order.0);
            }
        }
        let mut notices = Vec::new();
        while let Some(notice) = Message::read(&mut login.output) {
            let is_last = notice.kind() == NOTICE_DONE;
            notices.push(notice);
            if is_last {
                break;
            }
        }
        let today: Vec<&[u8]> = notices.iter().map(Message::lasting_part).collect();
        for recorded in Message::all_of(&talk.bytes("answered")) {
            let part = recorded.lasting_part();
            // A job this short may end before the first beat.
            let is_there = recorded.kind() == NOTICE_BEAT || today.contains(&part);
            assert!(is_there, "{}: {part:?} is not in {today:?}", talk.name);
        }
    }
}

#[test]
fn todays_caller_gives_a_released_agent_the_same_orders_and_reads_its_notices() {
    for talk in jobs() {
        let orders = Message::all_of(&talk.bytes("asked"));
        let plan = &orders[0].0[..];
        let go = orders.iter().find(|order| order.kind() == ORDER_GO);
        let go = go.map_or(&[][..], |order| &order.0);
        let answered = talk.bytes("answered");
        let first_answer = Message::all_of(&answered).remove(0).0;
        talk.site.write("agent/plan-bytes", plan.len().to_string());
        talk.site.write("agent/go-bytes", go.len().to_string());
        talk.site.write("agent/first-answer", &first_answer);

        let asked = talk.call_released_agent(&answered[first_answer.len()..]);
        assert_eq!(
            asked.escape_ascii().to_string(),
            [plan, go].concat().escape_ascii().to_string()
        );
    }
}

#[test]
fn todays_agent_answers_the_survey_of_a_released_caller() {
    for talk in Talk::of_each_release("daemon") {
        let mut login = talk.log_in();
        login.send(&talk.bytes("asked"));
        let header = login.next_line();
        let length = header.strip_prefix("Content-Length: ").unwrap();
        // The length does not count the empty line before the document.
        let mut rest = vec![0; length.trim().parse::<usize>().unwrap() + 1];
        login.output.read_exact(&mut rest).unwrap();
        // An agent reads the real machine, so its figures cannot be compared.
        let document = Document::from_xml(&rest[1..]).unwrap();
        assert!(document.status.is_some() && document.capability.is_some());
    }
}

#[test]
fn todays_caller_surveys_through_a_released_agent() {
    for talk in Talk::of_each_release("daemon") {
        talk.call_released_agent(&talk.bytes("answered"));
    }
}

#[test]
fn todays_agent_measures_for_a_released_caller() {
    for talk in Talk::of_each_release("bench") {
        let mut login = talk.log_in();
        login.send(&talk.bytes("asked"));
        let answer = login.next_line();
        let outcome = Comparison::default().outputs(Form::Json, &talk.text("answered"), &answer);
        if let Err(difference) = outcome {
            panic!("the answer: {difference}");
        }
    }
}

#[test]
fn todays_caller_has_a_released_agent_measure() {
    for talk in Talk::of_each_release("bench") {
        let order = talk.call_released_agent(&talk.bytes("answered"));
        let order = String::from_utf8(order).unwrap();
        let outcome = Comparison::default().outputs(Form::Json, &talk.text("asked"), &order);
        if let Err(difference) = outcome {
            panic!("the order: {difference}");
        }
    }
}
