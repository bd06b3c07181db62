//! The agent over ssh. A caller uses the `rollcall` that is installed on a node only if that speaks
//! the same protocol number. No release speaks today's, so each side must pass over the other's
//! program and bring its own.

use std::fs;
use std::path::PathBuf;

use rollcall_ssh::PROTOCOL;
use rollcall_testbed::{finish, finish_with_input};
use sha2::{Digest, Sha256};

use crate::harness::compare::Comparison;
use crate::harness::recording::RecordedCommand;
use crate::harness::release::{RELEASES, Release, in_project};
use crate::harness::site::{ROLLCALL, Site};

/// What the lines of a remote command start with.
const MARK: &str = "@rollcall@ ";

fn released_agent() -> PathBuf {
    in_project("tests/released/harness/released-agent")
}

/// The command that the release gave to ssh for a survey.
fn remote_command(release: &Release) -> String {
    release.text("recorded/agent/daemon.remote-command")
}

/// The remote command ends in the protocol number, the role and the hash of the caller's program.
fn protocol_of(release: &Release) -> String {
    let command = remote_command(release);
    command.split_whitespace().nth_back(2).unwrap().to_owned()
}

/// The first word of each line that the remote command has said itself.
fn steps(output: &str) -> Vec<&str> {
    let messages = output.lines().filter_map(|line| line.strip_prefix(MARK));
    messages
        .filter_map(|message| message.split(' ').next())
        .collect()
}

#[test]
fn todays_program_refuses_the_protocol_number_of_each_release() {
    for release in RELEASES {
        let site = Site::new(release);
        let ask = |number: &str| finish(site.command("rollcall").args(["agent", "fits", number]));
        assert_eq!(ask(&PROTOCOL.to_string()).success(), "fits\n");

        let refusal = ask(&protocol_of(release));
        assert_eq!(refusal.stdout, "");
        assert_eq!(refusal.failure(1), "");
    }
}

#[test]
fn a_released_caller_passes_over_todays_program_and_copies_its_own() {
    for release in RELEASES {
        let site = Site::new(release);
        site.write("agent/protocol", protocol_of(release));
        site.write("agent/answer", "the released agent answers\n");

        // The recorded caller had no program to offer, so its command ends in `none`.
        let program = fs::read(released_agent()).unwrap();
        let recorded = remote_command(release);
        let without_hash = recorded.trim_end().strip_suffix("none").unwrap();
        let command = format!("{without_hash}{:x}", Sha256::digest(&program));
        let mut size_and_program = format!("{}\n", program.len()).into_bytes();
        size_and_program.extend(program);

        let mut login = site.command("sh");
        login.args(["ssh", &command]);
        login.env("AGENT_FILES", site.path("agent"));
        let output = finish_with_input(&mut login, size_and_program).success();
        assert_eq!(steps(&output), ["bare", "send", "ready"]);
        assert!(output.ends_with("the released agent answers\n"), "{output}");
    }
}

#[test]
fn todays_caller_passes_over_a_released_agent_and_gets_the_recorded_results_with_its_own() {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        site.install_on_nodes(&released_agent());
        site.write("agent/protocol", protocol_of(release));

        // The survey's recording is left out, since today's agent reads the real machine.
        for talk in ["ranks", "refused", "bench"] {
            let mut command: RecordedCommand = site.recorded(&format!("agent/{talk}.json"));
            let variables = &mut command.variables;
            let agent_files = site.path("agent").display().to_string();
            variables.insert("AGENT_FILES".into(), agent_files);
            variables.insert("ROLLCALL_BINARY".into(), ROLLCALL.into());
            site.check(&command, Comparison::default());
        }

        // Only the first login has asked the released agent. The others have found the copy.
        assert_eq!(site.read("agent/offered"), format!("{PROTOCOL}\n"));
        let hash = Sha256::digest(fs::read(ROLLCALL).unwrap());
        let copy = site.path(&format!(".cache/rollcall/rollcall-{hash:x}"));
        assert!(copy.exists());
    }
}
