//! The real tools that take a placement: Open MPI, MPICH, GNU parallel and Slurm.

use std::collections::BTreeSet;

use rollcall_schemas::nodeset;
use rollcall_testbed::{Finished, TestNetwork, assert_contains, nvidia_document, wait_until};

use crate::common::{ROLLCALL, ROLLCALLD, cluster, sorted_lines};

const MPIRUNS: [&str; 2] = ["mpirun.openmpi", "mpirun.mpich"];

/// Runs a script on the head, with `rollcall` on the PATH, and with both MPIs and Slurm set up.
/// There, `rsh` is an ssh that uses the test's keys.
fn on_head(network: &TestNetwork, script: &str) -> Finished {
    let setup = format!(
        r#"ln -sf '{ROLLCALL}' rollcall
           printf '#!/bin/sh\nexec ssh -F %s/ssh_config "$@"\n' $PWD > rsh
           chmod +x rsh
           export PATH=$PWD:$PATH
           export ROLLCALL_STATE_DIR=$PWD/state
           export SLURM_CONF=$PWD/slurm.conf
           export HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC=$PWD/rsh
           export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
           export OMPI_MCA_btl=tcp,self OMPI_MCA_plm_rsh_agent=$PWD/rsh"#
    );
    network.head.shell(&format!("{setup}\n{script}"))
}

/// Runs a script that must succeed on the head. Returns its lines, sorted and joined by spaces.
#[track_caller]
fn sorted_output(network: &TestNetwork, script: &str) -> String {
    let output = on_head(network, script).success();
    sorted_lines(&output).join(" ")
}

#[test]
fn a_plain_mpirun_under_alloc_uses_the_nodes_and_binds_no_rank() {
    let network = cluster(3);
    network.start_sshd();
    let all_cpus = network.head.shell("nproc").success();
    let expected = format!("n1:{0} n3:{0}", all_cpus.trim());
    for mpirun in MPIRUNS {
        let job = format!(
            "rollcall alloc -w 'n[1,3]' -n 2 --per-node 1 -- \
                 {mpirun} sh -c 'echo $(hostname):$(nproc)'"
        );
        assert_eq!(sorted_output(&network, &job), expected, "{mpirun}");
    }
}

#[test]
fn each_rank_gets_its_own_gpu() {
    let network = TestNetwork::idle(2);
    network.start_sshd();
    let cidr = TestNetwork::CIDR;
    // This nvidia-smi prints the file that is named after the host.
    let daemon_with_gpus = format!(
        r"printf '#!/bin/sh\ncat $(hostname)\n' > /run/nvidia-smi
          chmod +x /run/nvidia-smi
          export PATH=/run:/usr/bin
          exec '{ROLLCALLD}' --user=root -d7887 --no-benchmarks --allow {cidr}"
    );
    for host in &network.hosts {
        let cards = nvidia_document(&[0, 1, 0]).replace("GPU-", &format!("GPU-{}-", host.name));
        network.write(&host.name, cards);
        host.start_server(&daemon_with_gpus);
    }

    for mpirun in MPIRUNS {
        let job = format!(
            "rollcall alloc -w 'n[1-2]' -n 4 --gpus 1 --oversubscribe -- \
                 {mpirun} $PWD/rollcall gpu-exec printenv CUDA_VISIBLE_DEVICES"
        );
        let gpus = sorted_output(&network, &job);
        assert_eq!(gpus, "GPU-n1-0 GPU-n1-2 GPU-n2-0 GPU-n2-2", "{mpirun}");
    }
}

#[test]
fn open_mpi_binds_two_claimed_jobs_to_different_cores_by_their_rankfiles() {
    let network = cluster(1);
    network.start_sshd();
    let cpus_of_job = |rankfile: &str| {
        let script = format!(
            "rollcall map -w n1 --claim 1h --format rankfile --oversubscribe > {rankfile}
             mpirun.openmpi -H n1 -rf {rankfile} -np 1 grep Cpus_allowed_list /proc/self/status"
        );
        on_head(&network, &script).success()
    };
    let first = cpus_of_job("a");
    let second = cpus_of_job("b");
    assert!(first.starts_with("Cpus_allowed_list"), "{first}");
    assert!(second.starts_with("Cpus_allowed_list"), "{second}");
    assert_ne!(first, second);
}

#[test]
fn gnu_parallel_takes_the_login_file() {
    let network = cluster(2);
    network.start_sshd();
    let script = "
        rollcall map -w 'n[1-2]' -n 2 --per-node 1 --format parallel > logins
        HOME=$PWD parallel --ssh $PWD/rsh --slf ./logins --nonall hostname";
    assert_eq!(sorted_output(&network, script), "n1 n2");
}

/// Makes three hosts with daemons, which are also the idle nodes of a real Slurm.
fn slurm_cluster() -> TestNetwork {
    let network = cluster(3);
    let here = network.directory().display();
    let config = format!(
        "ClusterName=test\n\
         SlurmctldHost=head\n\
         SlurmUser=root\n\
         AuthInfo=socket={here}/munge.socket\n\
         MpiDefault=none\n\
         ProctrackType=proctrack/linuxproc\n\
         TaskPlugin=task/none\n\
         SelectType=select/cons_tres\n\
         SelectTypeParameters=CR_CPU\n\
         SlurmdParameters=config_overrides\n\
         StateSaveLocation={here}/saved\n\
         SlurmdSpoolDir=/run/spool\n\
         ReturnToService=2\n\
         NodeName=n[1-3] CPUs=8\n\
         PartitionName=all Nodes=ALL Default=YES\n"
    );
    network.write("slurm.conf", config);

    let munged = format!(
        "chmod 755 .
         head -c 64 /dev/urandom > munge.key
         chmod 600 munge.key
         exec munged -F -f --key-file={here}/munge.key --socket={here}/munge.socket \
             --pid-file=/run/munge.pid --seed-file=/run/seed"
    );
    let head = &network.head;
    head.start_script(&munged, "Created 2 work threads");

    let flags = ["-D", "-f", &format!("{here}/slurm.conf")];
    head.start(head.command("slurmctld").args(flags), "Running as primary");
    for host in &network.hosts {
        host.start(host.command("slurmd").args(flags), "slurmd started");
    }
    wait_until("idle nodes", || {
        on_head(&network, "sinfo -h -o %D%t").stdout == "3idle\n"
    });
    network
}

#[test]
fn slurm_takes_our_node_sets_and_a_map_inside_a_job_keeps_to_it() {
    let network = slurm_cluster();
    check_that_srun_takes_a_mapped_node_set(&network);
    check_that_a_map_keeps_to_its_job(&network);
    check_that_doctor_drains_through_scontrol(&network);

    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..10 {
        let count = 20 * round + 1;
        let names: BTreeSet<String> = (0..count).map(|_| random_host_name(&mut rng)).collect();
        check_that_others_expand_our_node_set(&network, &names);
        check_that_we_expand_their_node_sets(&network, &names);
    }
}

fn check_that_srun_takes_a_mapped_node_set(network: &TestNetwork) {
    let map = "set=$(rollcall map -w 'n[2-3]' -n 2 --per-node 1 --format nodeset)";
    let on_the_set = format!("{map}\nsrun --nodelist=$set -N2 hostname");
    assert_eq!(sorted_output(network, &on_the_set), "n2 n3");
    let off_the_set = format!("{map}\nsrun --exclude=$set hostname");
    assert_eq!(sorted_output(network, &off_the_set), "n1");
}

fn check_that_a_map_keeps_to_its_job(network: &TestNetwork) {
    let lscpu = network.head.shell("lscpu | awk '/^Thread/ {print $NF}'");
    let threads_per_core: u32 = lscpu.success().trim().parse().unwrap();
    let salloc = format!("salloc -w 'n[1,3]' --ntasks-per-node=3 -c {threads_per_core}");
    for hosts in ["", "-w 'n[1-3]'", "-w 'n[1-3]:9999'"] {
        let script = format!("{salloc} rollcall map --all-cpus {hosts}");
        let hostfile = on_head(network, &script).success();
        assert_eq!(hostfile, "n1 slots=3\nn3 slots=3\n");
    }
}

fn check_that_doctor_drains_through_scontrol(network: &TestNetwork) {
    let script = "
        rollcall doctor -w n2:9999 --format scontrol | sh
        sinfo -h -R -o '%N %E'";
    let reasons = on_head(network, script).success();
    assert_eq!(reasons, "n2 rollcall: doctor: down\n");
}

/// A name such as `n7`, `r1c007` or `a-42.ib`.
fn random_host_name(rng: &mut fastrand::Rng) -> String {
    let prefix = ["n", "r1c", "a-"][rng.usize(..3)];
    let number = rng.u32(..120);
    let suffix = if rng.usize(..9) == 8 { ".ib" } else { "" };
    let width = rng.usize(1..4);
    format!("{prefix}{number:0width$}{suffix}")
}

fn join(names: &BTreeSet<String>, separator: &str) -> String {
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    names.join(separator)
}

fn check_that_others_expand_our_node_set(network: &TestNetwork, names: &BTreeSet<String>) {
    let ours = nodeset::fold_for_slurm(names.iter().map(String::as_str));
    for expand in ["scontrol show hostnames", r"nodeset -e -S '\n'"] {
        let expanded = sorted_output(network, &format!("{expand} '{ours}'"));
        assert_eq!(expanded, join(names, " "), "{ours}");
    }
}

fn check_that_we_expand_their_node_sets(network: &TestNetwork, names: &BTreeSet<String>) {
    let list = join(names, ",");
    for fold in ["scontrol show hostlistsorted", "nodeset -f"] {
        let theirs = on_head(network, &format!("{fold} {list}")).success();
        let expanded = BTreeSet::from_iter(nodeset::expand(&theirs).unwrap());
        assert_eq!(&expanded, names, "{theirs}");
    }
}

#[test]
fn in_a_shared_store_a_claim_binds_everyone_and_only_its_owner_or_an_admin_ends_it() {
    const ROOT: u32 = 0;
    const FIRST_USER: u32 = 2001;
    const SECOND_USER: u32 = 2002;
    let network = cluster(1);
    let setup = format!(
        "install -m 755 '{ROLLCALL}' /run/rollcall
         mkdir -m 1777 /run/lab"
    );
    network.head.shell(&setup).success();
    let run_as = |uid: u32, arguments: &str| {
        network.head.shell(&format!(
            "umask 077
             export ROLLCALL_STATE_DIR=/run/lab
             setpriv --reuid={uid} --regid={uid} --clear-groups /run/rollcall {arguments}"
        ))
    };

    run_as(FIRST_USER, "map -w n1 -n 999 --oversubscribe --claim 1h").success();
    let refusal = run_as(SECOND_USER, "map -w n1 --claim 1h").failure(3);
    assert_contains(&refusal, "(999 claimed)");

    let listing = run_as(SECOND_USER, "claims").success();
    let claim_id = &listing.lines().nth(1).unwrap()[..10];
    let release = format!("claims --release {claim_id}");
    let refusal = run_as(SECOND_USER, &release).failure(1);
    assert_contains(&refusal, "it belongs to the user 2001");
    run_as(ROOT, &release).success();

    run_as(SECOND_USER, "drain n1 --reason mine").success();
    run_as(FIRST_USER, "resume n1").failure(1);
    run_as(SECOND_USER, "resume n1").success();
}

#[test]
fn inside_a_slurm_job_run_leaves_remote_ranks_to_srun() {
    let network = slurm_cluster();
    let job = "sh -c 'echo $ROLLCALL_RANK $(hostname) ${SLURM_STEP_ID:+step} $(wc -c); exit 7'";
    let script = format!(
        "head -c 300000 /dev/urandom |
             HOME=$PWD ROLLCALL_SSH=/no/ssh salloc -Q -w 'n[2-3]' \
             rollcall run --all-nodes --keep-going -- {job}"
    );
    let ended = on_head(&network, &script);
    let ranks = sorted_lines(&ended.stdout);
    assert_eq!(ranks, ["0 n2 step 300000", "1 n3 step 0"], "{ended:?}");
    assert_contains(&ended.failure(7), "left to srun");
}

#[test]
fn inside_a_slurm_job_a_sweep_uses_the_jobs_nodes_and_no_ssh() {
    let network = slurm_cluster();
    // Each task waits until both nodes have had one.
    let task = "touch on.$(hostname); until [ -e on.n2 -a -e on.n3 ]; do sleep 0.1; done; echo $SLURM_STEP_ID";
    let script = format!(
        "seq 12 | HOME=$PWD ROLLCALL_SSH=/no/ssh salloc -Q -w 'n[2-3]' rollcall each -- sh -c '{task}'
         ls on.*"
    );
    let output = on_head(&network, &script).success();
    assert_eq!(
        output
            .lines()
            .filter(|line| line.ends_with([']', ' ']))
            .count(),
        0,
        "{output}"
    );
    assert_eq!(
        output.lines().skip(12).collect::<Vec<_>>(),
        ["on.n2", "on.n3"]
    );
}
