//! Host files, groups, the user's config, batch jobs, and outside schedulers.

use std::process::Command;

use rollcall_testbed::{Behaviour, Finished, Fleet, Machine, SimulatedNode, finish};
use serde_json::json;

use crate::fixtures::client::{LONG_TIMEOUT, rollcall_command};
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::text::{assert_contains, parse_json};

const USER_CONFIG: &str = ".config/rollcall/config.toml";

/// A user with a home directory, who maps onto a fleet.
///
/// The fleet's addresses are random. So in files, variables and arguments, `NODE` stands for the
/// nodes' names up to their last digit, and `PORT` for their port. In the output, `n` does.
struct User {
    fleet: Fleet,
    home: Machine,
    variables: Vec<(&'static str, String)>,
}

impl User {
    fn of(fleet: Fleet) -> Self {
        Self {
            fleet,
            home: Machine::new(1),
            variables: Vec::new(),
        }
    }

    fn of_three_idle_nodes() -> Self {
        Self::of(Fleet::start(vec![SimulatedNode::up(8, 8.0); 3]))
    }

    fn network(&self) -> String {
        self.fleet.name(0).trim_end_matches('1').to_owned()
    }

    fn fill_in(&self, text: &str) -> String {
        let host = self.fleet.host(0);
        let (_, port) = host.rsplit_once(':').unwrap();
        text.replace("NODE", &self.network()).replace("PORT", port)
    }

    fn write(&self, path: &str, content: &str) {
        self.home.write(path, self.fill_in(content));
    }

    fn export(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, self.fill_in(value)));
    }

    /// `rollcall map` with these flags, which are split at their spaces.
    fn map_command(&self, flags: &str) -> Command {
        let mut command = rollcall_command();
        command
            .current_dir(self.home.root())
            .env("HOME", self.home.root())
            .envs(self.variables.clone())
            .args(["map", LONG_TIMEOUT])
            .args(self.fill_in(flags).split_whitespace());
        command
    }

    /// Runs a `map` for a hostfile of MPICH.
    fn finish_map(&self, mut command: Command) -> Finished {
        let mut finished = finish(command.arg("--format=mpich"));
        finished.stdout = finished.stdout.replace(&self.network(), "n");
        finished
    }

    fn map(&self, flags: &str) -> Finished {
        self.finish_map(self.map_command(flags))
    }

    fn map_three_ranks_with(&self, scheduler: &str) -> Finished {
        let mut command = self.map_command("-w NODE[1-3]:PORT -n 3 --scheduler");
        command
            .arg(self.fill_in(scheduler))
            .env("PATH", SYSTEM_PATH);
        self.finish_map(command)
    }
}

#[test]
fn the_attributes_of_genders_become_labels() {
    let user = User::of_three_idle_nodes();
    user.write("hosts", "NODE[1-2]:PORT rack=a\nNODE[2-3]:PORT bigmem\n");
    let hostfile = user
        .map("-f hosts --all-nodes --label rack=a --label bigmem")
        .success();
    assert_eq!(hostfile, "n2:1\n");
}

#[test]
fn groups_come_from_the_config_and_from_clustershell() {
    let user = User::of_three_idle_nodes();
    // The config is saved as on Windows, and its keys have capitals.
    let config =
        "\u{feff}HOSTS = '@all!@old'\r\n[Groups]\r\nall = ['NODE[1-2]:PORT', 'NODE3:PORT']";
    user.write(USER_CONFIG, config);
    user.write(".config/clustershell/groups.d/local.cfg", "old: NODE1\n");
    user.write("groups", "old: NODE2:PORT\nnew: NODE3:PORT");
    assert_eq!(user.map("--all-nodes").success(), "n2:1\nn3:1\n");
    assert_eq!(
        user.map("--all-nodes -w @all -x @old").success(),
        "n2:1\nn3:1\n"
    );
    assert_eq!(
        user.map("--all-nodes -f groups -w @old").success(),
        "n2:1\n"
    );

    user.write(USER_CONFIG, "\nhost = 'x'");
    let message = user.map("").failure(2);
    assert_contains(
        &message,
        "rollcall/config.toml: line 2: unknown field `host`",
    );
}

#[test]
fn inside_a_slurm_job_the_map_keeps_to_it_with_or_without_daemons() {
    let busy = SimulatedNode::answering(
        "<status ready='true'/>
         <capability>
           <cpu cores='32' threads='64'/><gpu uuid='GPU-a'/><gpu uuid='GPU-b' index='1'/>
         </capability>
         <availability><cpu free_cores='0'/><gpu uuid='GPU-a' needs_reset='true'/></availability>",
    );
    let without_daemon = SimulatedNode::that(Behaviour::Refuse);
    let outside_the_job = SimulatedNode::up(8, 8.0);
    let mut user = User::of(Fleet::start([busy, without_daemon, outside_the_job]));
    user.export("SLURM_JOB_NODELIST", "NODE[1-2]");
    user.export("SLURM_JOB_CPUS_PER_NODE", "8,1");
    user.export("SLURM_JOB_GPUS", "1");
    assert_eq!(
        user.map("-w NODE[1-3]:PORT --all-cpus").success(),
        "n1:4\nn2:1\n"
    );
    let refusal = user.map("-w NODE[1-3]:PORT -n 6").failure(4);
    assert_contains(&refusal, "it is not in this batch job");

    // In a job of one node, SLURM_JOB_GPUS names its second card.
    user.export("SLURM_JOB_NODELIST", "NODE1");
    user.export("SLURM_JOB_CPUS_PER_NODE", "8");
    let mut with_gpus = user.map_command("-w NODE1:PORT --all-cpus --gpus=1 --format=json");
    let placement = parse_json(&finish(&mut with_gpus).success());
    assert_eq!(placement["nodes"][0]["gpus"], json!(["GPU-b"]));

    // Its index is the one that Slurm gives CUDA, and not the node's.
    let by_index = "-w NODE1:PORT --gpus=1 --gpu-indices";
    assert_contains(
        &user.map(by_index).failure(3),
        "an index might mean another",
    );
    user.export("CUDA_VISIBLE_DEVICES", "0");
    let mut by_index = user.map_command(&format!("{by_index} --format=xml"));
    assert_contains(&finish(&mut by_index).success(), r#"gpu_indices="0""#);

    user.export("SLURM_JOB_NODELIST", "NODE2");
    let mut without_daemon = user.map_command("-w NODE2:PORT --gpus=1 --format=json");
    let placement = parse_json(&finish(&mut without_daemon).success());
    assert_eq!(placement["nodes"][0]["gpus"], json!(["0"]));

    user.export("SLURM_JOB_NODELIST", "NODE1");
    user.export("SLURM_JOB_GPUS", "0");
    let refusal = user.map("-w NODE1:PORT --gpus=1").failure(3);
    assert_contains(&refusal, "a card needs a reset");
}

#[test]
fn inside_a_pbs_job_it_keeps_to_the_node_file() {
    let mut user = User::of_three_idle_nodes();
    user.write("nodes", "NODE1\nNODE3\nNODE1\n");
    user.export("PBS_NODEFILE", "nodes");
    assert_eq!(
        user.map("-w NODE[1-3]:PORT --all-cpus").success(),
        "n1:2\nn3:1\n"
    );
}

#[test]
fn an_outside_scheduler_chooses_and_is_checked() {
    let user = User::of_three_idle_nodes();
    let sound = r#"grep -q '"room":8' && echo '{"nodes": [{"name": "NODE3", "slots": 3}]}'"#;
    assert_eq!(user.map_three_ranks_with(sound).success(), "n3:3\n");

    let names_a_stranger = r#"echo '{"nodes": [{"name": "elsewhere", "slots": 3}]}'"#;
    let cases = [
        (names_a_stranger, "although that was not offered"),
        ("echo what", "its answer is not"),
        ("exit 9", "it failed: exit status: 9"),
        ("yes", "it printed more than 64 MiB"),
        ("sleep 600", "it did not finish within 10 s"),
    ];
    for (scheduler, cause) in cases {
        assert_contains(&user.map_three_ranks_with(scheduler).failure(1), cause);
    }
}

#[test]
fn unmeasured_speeds_are_said() {
    let finished = User::of_three_idle_nodes().map("-w NODE[1-3]:PORT");
    assert_contains(&finished.stderr, "speeds are unmeasured");
}
