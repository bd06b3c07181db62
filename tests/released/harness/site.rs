//! A copy of a release's made-up site, in which today's programs run as the release's did.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rollcall_testbed::finish;
use rustix::fs::Mode;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::compare::Comparison;
use super::recording::{Conversation, RecordedCommand};
use super::release::{Release, files_under};
use super::released_daemon::ReleasedDaemon;

pub const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");

/// Where n1, n2 and n3 listened when they were recorded.
const RECORDED_NODES: [(&str, u16); 3] = [
    ("127.0.0.11", 17101),
    ("127.0.0.12", 17102),
    ("127.0.0.13", 17103),
];
/// The port of the fourth node, 127.0.0.14, on which nothing listened.
const RECORDED_DOWN_PORT: u16 = 17104;

/// Waits until no other test may run a job. The agents of all sites run on this machine, where each
/// would count the others' claims against its made-up node.
pub fn take_turn_for_jobs() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A port of the recording, and the one that stands for it.
struct PortChange {
    recorded: u16,
    today: u16,
}

/// The directory is the programs' home and working directory. Dropping the site removes it.
pub struct Site {
    pub release: Release,
    directory: TempDir,
    ports: Vec<PortChange>,
    /// A socket that is bound and does not listen, so that its port refuses connections.
    down_node: Option<TcpSocket>,
}

impl Site {
    /// The site's files, and no node.
    pub fn new(release: &Release) -> Self {
        // The daemon refuses files that a group can write, and a job's plan holds the umask.
        rustix::process::umask(Mode::from_raw_mode(0o022));
        let site = Self {
            release: *release,
            directory: tempfile::tempdir().unwrap(),
            ports: Vec::new(),
            down_node: None,
        };
        site.copy_files();
        site.install_on_nodes(Path::new(ROLLCALL));
        site
    }

    /// The site with its four nodes, which answer as the released daemons did.
    pub fn with_released_daemons(release: &Release) -> Self {
        let mut site = Self::new(release);
        let everything: Vec<Conversation> = site.recorded("daemon/everything.json");
        let by_hand: Vec<Conversation> = site.recorded("daemon/by-hand.json");
        let refusal = by_hand
            .iter()
            .flat_map(|conversation| &conversation.replies)
            .find(|reply| reply.contains("unknown_section"))
            .unwrap();

        for ((address, port), conversation) in RECORDED_NODES.into_iter().zip(everything) {
            let listener = TcpListener::bind((address, 0)).unwrap();
            site.change_port(port, listener.local_addr().unwrap().port());
            ReleasedDaemon::new(&conversation.replies[0], refusal).serve(listener);
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.14:0".parse().unwrap()).unwrap();
        site.change_port(RECORDED_DOWN_PORT, socket.local_addr().unwrap().port());
        site.down_node = Some(socket);

        // The user's config names the nodes, so it needs the new ports.
        site.copy_files();
        site
    }

    fn copy_files(&self) {
        for name in files_under(&self.release.path("site")) {
            let text = self.release.text(&format!("site/{name}"));
            self.write(&name, self.with_todays_ports(&text));
        }
    }

    /// Makes `program` the `rollcall` that a login through the site's ssh finds.
    pub fn install_on_nodes(&self, program: &Path) {
        let installed = self.path("node/rollcall");
        fs::create_dir_all(installed.parent().unwrap()).unwrap();
        if installed.exists() {
            fs::remove_file(&installed).unwrap();
        }
        symlink(program, installed).unwrap();
    }

    /// Reads the port `recorded` as `today` in all that is loaded from here on.
    pub fn change_port(&mut self, recorded: u16, today: u16) {
        self.ports.push(PortChange { recorded, today });
    }

    pub fn with_todays_ports(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for port in &self.ports {
            text = text.replace(&port.recorded.to_string(), &port.today.to_string());
        }
        text
    }

    /// Loads a JSON file of the recording.
    pub fn recorded<T: DeserializeOwned>(&self, name: &str) -> T {
        let text = self.release.text(&format!("recorded/{name}"));
        serde_json::from_str(&self.with_todays_ports(&text)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Writes a file that is closed to others, as the service's tokens must be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }

    /// A command with the recording's environment. Rollcall's programs are today's.
    pub fn command(&self, program: &str) -> Command {
        let program = match program {
            "rollcall" => ROLLCALL,
            "rollcalld" => env!("CARGO_BIN_EXE_rollcalld"),
            "rollcall-bench" => env!("CARGO_BIN_EXE_rollcall-bench"),
            other => other,
        };
        let mut command = Command::new(program);
        command
            .current_dir(&self.directory)
            .env_clear()
            .env("HOME", self.directory.path())
            .env("PATH", "/usr/bin:/bin")
            .env("XDG_RUNTIME_DIR", self.directory.path())
            .env("ROLLCALL_BINARY", "/nonexistent")
            .env("ROLLCALL_CONFIG", "config.toml")
            .env("ROLLCALL_SSH", "sh ssh")
            .env("ROLLCALL_STATE_DIR", "claims")
            .env("ROLLCALL_TOKEN", "made-up-token-of-ana");
        command
    }

    /// Runs a recorded command with today's program, which must exit alike and hold its output.
    #[track_caller]
    pub fn check(&self, recorded: &RecordedCommand, comparison: Comparison) {
        let line = recorded.words.join(" ");
        let mut words = recorded.words.clone();
        // A busy machine may need more than the default deadline.
        if ["alloc", "doctor", "map", "run", "status"].contains(&words[1].as_str()) {
            words.insert(2, "--timeout=60s".to_owned());
        }
        let runs_job = ["alloc", "run"].contains(&words[1].as_str());
        let _turn = runs_job.then(take_turn_for_jobs);
        let mut command = self.command(&words[0]);
        let ended = finish(command.args(&words[1..]).envs(&recorded.variables));
        assert_eq!(ended.code, Some(recorded.code), "{line}: {ended:#?}");

        let output = match &recorded.file {
            Some(file) => self.read(file),
            None => ended.stdout,
        };
        if let Err(difference) = comparison.outputs(recorded.form, &recorded.output, &output) {
            panic!("{line}: {difference}");
        }
    }

    /// Checks each command of a recorded list.
    #[track_caller]
    pub fn check_all(&self, name: &str, comparison: Comparison) {
        for command in self.recorded::<Vec<RecordedCommand>>(name) {
            self.check(&command, comparison);
        }
    }

    /// Makes the claim and the drain that `record` makes, in the store that `flags` lead to.
    pub fn claim_and_drain(&self, flags: &[&str]) {
        let claim = "map --timeout 60s --gpus 1 --mem 2G --cores 3 --claim 30d";
        finish(self.command("rollcall").args(claim.split(' ')).args(flags)).success();

        let down_node = self.with_todays_ports("127.0.0.14:17104");
        let drain = ["drain", &down_node, "--reason", "new fans"];
        finish(self.command("rollcall").args(drain).args(flags)).success();
    }
}
