//! The real tools that take a placement.

use std::fs;

use rollcall_schemas::nodeset;
use rollcall_testbed::{Finished, TestNetwork, nvidia_document, wait_until};

use crate::{ROLLCALL, ROLLCALLD, cluster};

/// Runs a script on the head, where `rollcall` and `rsh` work.
fn on_head(network: &TestNetwork, script: &str) -> Finished {
    let setup = format!(
        "ln -sf '{ROLLCALL}' rollcall; printf '#!/bin/sh\\nexec ssh -F %s/ssh_config \"$@\"\\n' $PWD > rsh; chmod +x rsh
         export PATH=$PWD:$PATH ROLLCALL_STATE_DIR=$PWD/state SLURM_CONF=$PWD/slurm.conf HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC=$PWD/rsh
         export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=tcp,self OMPI_MCA_plm_rsh_agent=$PWD/rsh"
    );
    network.head.shell(&format!("{setup}\n{script}"))
}

fn sorted(finished: Finished) -> String {
    let output = finished.success();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines.join(" ")
}

#[test]
fn a_plain_mpirun_under_alloc_uses_the_nodes_and_binds_no_rank() {
    let network = cluster(3);
    network.start_sshd();
    let unbound = network.head.shell("nproc").success();
    for mpirun in ["mpirun.openmpi", "mpirun.mpich"] {
        let ranks = on_head(
            &network,
            &format!(
                "rollcall alloc -w 'n[1,3]' -n 2 --per-node 1 -- {mpirun} sh -c 'echo $(hostname):$(nproc)'"
            ),
        );
        assert_eq!(
            sorted(ranks),
            format!("n1:{0} n3:{0}", unbound.trim()),
            "{mpirun}"
        );
    }
}

#[test]
fn each_rank_gets_its_own_gpu() {
    let network = TestNetwork::idle(2);
    network.start_sshd();
    for host in &network.hosts {
        let cards = nvidia_document(&[0, 1, 0]).replace("GPU-", &format!("GPU-{}-", host.name));
        fs::write(network.directory().join(&host.name), cards).unwrap();
        host.shell(
            "printf '#!/bin/sh\\ncat $(hostname)\\n' > /run/nvidia-smi; chmod +x /run/nvidia-smi",
        )
        .success();
        let daemon = [
            "PATH=/run:/usr/bin",
            ROLLCALLD,
            "--user=root",
            "-d7887",
            "--no-benchmarks",
            "--allow",
            TestNetwork::CIDR,
        ];
        host.start(host.command("env").args(daemon), "listening on");
    }
    for mpirun in ["mpirun.openmpi", "mpirun.mpich"] {
        let job = format!(
            "rollcall alloc -w 'n[1-2]' -n 4 --gpus 1 --oversubscribe -- {mpirun} $PWD/rollcall gpu-exec printenv CUDA_VISIBLE_DEVICES"
        );
        assert_eq!(
            sorted(on_head(&network, &job)),
            "GPU-n1-0 GPU-n1-2 GPU-n2-0 GPU-n2-2",
            "{mpirun}"
        );
    }
}

#[test]
fn open_mpi_binds_two_claimed_jobs_to_different_cores_by_their_rankfiles() {
    let network = cluster(1);
    network.start_sshd();
    let job = |name| {
        format!(
            "rollcall map -w n1 --claim 1h --format rankfile --oversubscribe > {name}; mpirun.openmpi -H n1 -rf {name} -np 1 grep Cpus_allowed_list /proc/self/status"
        )
    };
    let [first, second] = ["a", "b"].map(|name| on_head(&network, &job(name)).success());
    assert!(
        first.starts_with("Cpus_allowed_list")
            && second.starts_with("Cpus_allowed_list")
            && first != second,
        "{first}{second}"
    );
}

#[test]
fn gnu_parallel_takes_the_login_file() {
    let network = cluster(2);
    network.start_sshd();
    let script = "rollcall map -w 'n[1-2]' -n 2 --per-node 1 --format parallel > logins; HOME=$PWD parallel --ssh $PWD/rsh --slf ./logins --nonall hostname";
    assert_eq!(sorted(on_head(&network, script)), "n1 n2");
}

fn slurm() -> TestNetwork {
    let network = cluster(3);
    let here = network.directory().display();
    let config = format!(
        "ClusterName=test\nSlurmctldHost=head\nSlurmUser=root\nAuthInfo=socket={here}/munge.socket\nMpiDefault=none\n\
         ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
         SlurmdParameters=config_overrides\nStateSaveLocation={here}/saved\nSlurmdSpoolDir=/run/spool\nReturnToService=2\n\
         NodeName=n[1-3] CPUs=8\nPartitionName=all Nodes=ALL Default=YES\n"
    );
    fs::write(network.directory().join("slurm.conf"), config).unwrap();
    network
        .head
        .shell("chmod 755 .; head -c 64 /dev/urandom > munge.key; chmod 600 munge.key")
        .success();
    let munged = format!(
        "exec munged -F -f --key-file={here}/munge.key --socket={here}/munge.socket --pid-file=/run/munge.pid --seed-file=/run/seed"
    );
    network.head.start(
        network.head.command("sh").args(["-c", &munged]),
        "Created 2 work threads",
    );
    let file = format!("{here}/slurm.conf");
    network.head.start(
        network.head.command("slurmctld").args(["-D", "-f", &file]),
        "Running as primary",
    );
    network.hosts.iter().for_each(|host| {
        host.start(
            host.command("slurmd").args(["-D", "-f", &file]),
            "slurmd started",
        )
    });
    wait_until("idle nodes", || {
        on_head(&network, "sinfo -h -o %D%t").stdout == "3idle\n"
    });
    network
}

#[test]
fn slurm_takes_our_node_sets_and_a_map_inside_a_job_keeps_to_it() {
    let network = slurm();
    let chosen = "$(rollcall map -w 'n[2-3]' -n 2 --per-node 1 --format nodeset)";
    assert_eq!(
        sorted(on_head(
            &network,
            &format!("set={chosen}; srun --nodelist=$set -N2 hostname")
        )),
        "n2 n3"
    );
    assert_eq!(
        sorted(on_head(
            &network,
            &format!("set={chosen}; srun --exclude=$set hostname")
        )),
        "n1"
    );

    let threads: u32 = network
        .head
        .shell("lscpu | awk '/^Thread/ {print $NF}'")
        .success()
        .trim()
        .parse()
        .unwrap();
    let job =
        format!("salloc -w 'n[1,3]' --ntasks-per-node=3 -c {threads} rollcall map --all-cpus");
    for hosts in ["", "-w 'n[1-3]'", "-w 'n[1-3]:9999'"] {
        assert_eq!(
            on_head(&network, &format!("{job} {hosts}")).success(),
            "n1 slots=3\nn3 slots=3\n"
        );
    }
    let drain = "rollcall doctor -w n2:9999 --format scontrol | sh; sinfo -h -R -o '%N %E'";
    assert_eq!(
        on_head(&network, drain).success(),
        "n2 rollcall doctor: down\n"
    );

    let mut rng = fastrand::Rng::with_seed(2);
    let mut name = |_| {
        format!(
            "{}{:0width$}{}",
            ["n", "r1c", "a-"][rng.usize(..3)],
            rng.u32(..120),
            ["", ".ib"][rng.usize(..9) / 8],
            width = rng.usize(1..4)
        )
    };
    for round in 0..10 {
        let names: std::collections::BTreeSet<String> =
            (0..20 * round + 1).map(&mut name).collect();
        let (listed, expected) = (
            names.iter().cloned().collect::<Vec<_>>().join(","),
            names.iter().cloned().collect::<Vec<_>>().join(" "),
        );
        let ours = nodeset::fold_for_slurm(names.iter().map(String::as_str));
        assert_eq!(
            sorted(on_head(
                &network,
                &format!("scontrol show hostnames '{ours}'")
            )),
            expected,
            "{ours}"
        );
        assert_eq!(
            sorted(on_head(&network, &format!("nodeset -e -S '\\n' '{ours}'"))),
            expected,
            "{ours}"
        );
        for fold in ["scontrol show hostlistsorted", "nodeset -f"] {
            let theirs = on_head(&network, &format!("{fold} {listed}")).success();
            assert_eq!(
                nodeset::expand(&theirs)
                    .unwrap()
                    .into_iter()
                    .collect::<std::collections::BTreeSet<_>>(),
                names,
                "{theirs}"
            );
        }
    }
}

#[test]
fn in_a_shared_store_a_claim_binds_everyone_and_only_its_owner_or_an_admin_ends_it() {
    let network = cluster(1);
    network
        .head
        .shell(&format!(
            "install -m 755 '{ROLLCALL}' /run/rollcall; mkdir -m 1777 /run/lab"
        ))
        .success();
    let by = |uid: u32, args: &str| {
        network.head.shell(&format!("umask 077; ROLLCALL_STATE_DIR=/run/lab setpriv --reuid={uid} --regid={uid} --clear-groups /run/rollcall {args}"))
    };
    by(2001, "map -w n1 -n 999 --oversubscribe --claim 1h").success();
    assert!(
        by(2002, "map -w n1 --claim 1h")
            .failure(3)
            .contains("(999 claimed)")
    );
    let listing = by(2002, "claims").success();
    let release = format!(
        "claims --release {}",
        &listing.lines().nth(1).unwrap()[..10]
    );
    assert!(
        by(2002, &release)
            .failure(1)
            .contains("it belongs to the user 2001")
    );
    by(0, &release).success();
    by(2002, "drain n1 --reason mine").success();
    by(2001, "resume n1").failure(1);
    by(2002, "resume n1").success();
}

#[test]
fn inside_a_slurm_job_run_leaves_remote_ranks_to_srun() {
    let network = slurm();
    let job = "sh -c 'echo $ROLLCALL_RANK $(hostname) ${SLURM_STEP_ID:+step} $(wc -c); exit 7'";
    let run = format!(
        "HOME=$PWD ROLLCALL_SSH=/no/ssh salloc -Q -w 'n[2-3]' rollcall run --all-nodes --keep-going -- {job}"
    );
    let ended = on_head(&network, &format!("head -c 300000 /dev/urandom | {run}"));
    let mut lines: Vec<_> = ended.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["0 n2 step 300000", "1 n3 step 0"], "{ended:?}");
    assert!(ended.failure(7).contains("left to srun"));
}
