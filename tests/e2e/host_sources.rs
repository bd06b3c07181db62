//! Host files, groups, the user's config, batch jobs, and outside schedulers.

use rollcall_testbed::{Behaviour, Finished, Fleet, Machine, SimulatedNode, finish};

use crate::{json, rollcall_command};

/// Runs `map` in a home directory. `NODE` stands for the fleet's names up to their last digit, and `PORT` for its port.
fn map(
    fleet: &Fleet,
    files: &[(&str, &str)],
    variables: &[(&str, &str)],
    args: &[&str],
) -> Finished {
    let (network, host) = (&fleet.name(0)[..10], fleet.host(0));
    let filled = |text: &str| {
        text.replace("NODE", network)
            .replace("PORT", host.rsplit(':').next().unwrap())
    };
    let home = Machine::new(1);
    files
        .iter()
        .for_each(|(path, content)| home.write(path, filled(content)));
    let mut command = rollcall_command();
    command
        .current_dir(home.root())
        .env("HOME", home.root())
        .envs(variables.iter().map(|(name, value)| (name, filled(value))));
    let mut finished = finish(
        command
            .args(["map", "--timeout=60s", "--format=mpich"])
            .args(args.iter().map(|arg| filled(arg))),
    );
    finished.stdout = finished.stdout.replace(network, "n");
    finished
}

fn fleet() -> Fleet {
    Fleet::start(vec![SimulatedNode::up(8, 8.0); 3])
}

#[test]
fn the_attributes_of_genders_become_labels() {
    let files = [("hosts", "NODE[1-2]:PORT rack=a\nNODE[2-3]:PORT bigmem\n")];
    assert_eq!(
        map(
            &fleet(),
            &files,
            &[],
            &[
                "-f",
                "hosts",
                "--all-nodes",
                "--label",
                "rack=a",
                "--label",
                "bigmem"
            ]
        )
        .success(),
        "n2:1\n"
    );
}

#[test]
fn groups_come_from_the_config_and_from_clustershell() {
    let config =
        "\u{feff}HOSTS = '@all!@old'\r\n[Groups]\r\nall = ['NODE[1-2]:PORT', 'NODE3:PORT']";
    let files = [
        (".config/rollcall/config.toml", config),
        (".config/clustershell/groups.d/local.cfg", "old: NODE1\n"),
        ("groups", "old: NODE2:PORT\nnew: NODE3:PORT"),
    ];
    let mapped =
        |args: &[&str]| map(&fleet(), &files, &[], &[args, &["--all-nodes"]].concat()).success();
    assert_eq!(mapped(&[]), "n2:1\nn3:1\n");
    assert_eq!(mapped(&["-w", "@all", "-x", "@old"]), "n2:1\nn3:1\n");
    assert_eq!(mapped(&["-f", "groups", "-w", "@old"]), "n2:1\n");
    let wrong = map(
        &fleet(),
        &[(".config/rollcall/config.toml", "\nhost = 'x'")],
        &[],
        &[],
    )
    .failure(2);
    assert!(
        wrong.contains("rollcall/config.toml: line 2: unknown field `host`"),
        "{wrong}"
    );
}

#[test]
fn inside_a_slurm_job_the_map_keeps_to_it_with_or_without_daemons() {
    let busy = SimulatedNode::answering(
        "<status ready='true'/><capability><cpu cores='32' threads='64'/><gpu uuid='GPU-a'/><gpu uuid='GPU-b'/></capability>
         <availability><cpu free_cores='0'/></availability>",
    );
    let fleet = Fleet::start([
        busy,
        SimulatedNode::that(Behaviour::Refuse),
        SimulatedNode::up(8, 8.0),
    ]);
    let job = [
        ("SLURM_JOB_NODELIST", "NODE[1-2]"),
        ("SLURM_JOB_CPUS_PER_NODE", "8,1"),
        ("SLURM_JOB_GPUS", "1"),
    ];
    let mapped = |args: &[&str]| {
        map(
            &fleet,
            &[],
            &job,
            &[&["-w", "NODE[1-3]:PORT"], args].concat(),
        )
    };
    assert_eq!(mapped(&["--all-cpus"]).success(), "n1:4\nn2:1\n");
    assert!(
        mapped(&["-n", "6"])
            .failure(4)
            .contains("it is not in this batch job")
    );
    let mut with_gpus = rollcall_command();
    with_gpus.envs([
        ("SLURM_JOB_NODELIST", &*fleet.name(0)),
        job[2],
        ("SLURM_JOB_CPUS_PER_NODE", "8"),
    ]);
    let placement = finish(with_gpus.args([
        "map",
        "--timeout=60s",
        "--all-cpus",
        "--gpus=1",
        "--format=json",
        "-w",
        &fleet.host(0),
    ]))
    .success();
    assert_eq!(json(&placement)["nodes"][0]["gpus"], json("[\"GPU-b\"]"));
}

#[test]
fn inside_a_pbs_job_it_keeps_to_the_node_file() {
    let finished = map(
        &fleet(),
        &[("nodes", "NODE1\nNODE3\nNODE1\n")],
        &[("PBS_NODEFILE", "nodes")],
        &["-w", "NODE[1-3]:PORT", "--all-cpus"],
    );
    assert_eq!(finished.success(), "n1:2\nn3:1\n");
}

#[test]
fn an_outside_scheduler_chooses_and_is_checked() {
    let with = |command: &str| {
        map(
            &fleet(),
            &[],
            &[("PATH", "/usr/bin:/bin")],
            &["-w", "NODE[1-3]:PORT", "-n", "3", "--scheduler", command],
        )
    };
    assert_eq!(
        with(r#"grep -q '"room":8' && echo '{"nodes": [{"name": "NODE3", "slots": 3}]}'"#)
            .success(),
        "n3:3\n"
    );
    for (command, cause) in [
        (
            r#"echo '{"nodes": [{"name": "elsewhere", "slots": 3}]}'"#,
            "although that was not offered",
        ),
        ("echo what", "its answer is not"),
        ("exit 9", "it failed: exit status: 9"),
        ("yes", "it printed more than 64 MiB"),
        ("sleep 600", "it did not finish within 10 s"),
    ] {
        let message = with(command).failure(1);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn unmeasured_speeds_are_said() {
    assert!(
        map(&fleet(), &[], &[], &["-w", "NODE[1-3]:PORT"])
            .stderr
            .contains("speeds are unmeasured")
    );
}
