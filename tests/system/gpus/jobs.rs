//! Jobs of two users on the cards of nodes that have only sshd.

use rollcall_testbed::{
    Account, Lab, Running, StandInDriver, TestNetwork, assert_contains, nvidia_document, wait_until,
};

use crate::common::{ROLLCALL, sorted_lines};

const NODE: &str = "-w ssh://n1 --timeout 60s";

fn lab_with(driver: &StandInDriver, hosts: usize, cores: u32) -> Lab {
    let network = TestNetwork::with_idle_cores(hosts, cores);
    for host in &network.hosts {
        driver.install(host);
    }
    Lab::on(network, ROLLCALL)
}

/// Starts a job that stays, and waits until it runs.
fn start_job(user: Account<'_>, flags: &str) -> Running {
    let job = user.start(&format!(
        "rollcall run {NODE} {flags} -- sh -c 'echo runs; sleep 600'"
    ));
    wait_until("the job", || job.stdout().contains("runs"));
    job
}

#[test]
fn users_share_a_card_by_its_memory_and_nobody_gets_it_whole_meanwhile() {
    let driver = StandInDriver::new("card 0 0 ok");
    let lab = lab_with(&driver, 1, 8);
    let refusal = |flags: &str| {
        let job = format!("rollcall run {NODE} {flags} -- true");
        lab.ben().shell(&job).failure(125)
    };

    let _first = start_job(lab.ana(), "-n 2 --per-gpu 4 --gpu-mem 7G");
    driver.set("card 80 7000 ok; process 0 99999 7000 C");
    assert_contains(
        &refusal("--gpus 1 --share-gpus"),
        "0 of 1 GPU free, 1 asked; held by ana",
    );
    assert_contains(
        &refusal("--per-gpu 4 --gpu-mem 11G"),
        "10 GiB free on a GPU, 11 GiB asked",
    );
    assert_contains(&refusal("--per-gpu 2 --gpu-mem 1G"), "0 of 1 GPU free");
    let _second = start_job(lab.ben(), "--per-gpu 8 --gpu-mem 9G");

    let table = lab
        .shell(&format!("rollcall status {NODE} --view gpu"))
        .success();
    assert_contains(&table, " shared ");
    assert_contains(&table, "23 GiB claimed for 3 ranks by ana (sh), ben (sh)");
    assert_contains(&table, "0 of 1 GPU");
    // The host has process ids of its own, as a container has.
    assert_contains(&table, "a process (6.8 GiB)");
}

#[test]
fn of_many_who_race_for_shares_only_those_that_fit_get_one() {
    let driver = StandInDriver::new("card 0 0 ok");
    let lab = lab_with(&driver, 1, 16);
    let job =
        format!("rollcall run {NODE} --per-gpu 8 --gpu-mem 7G -- sh -c 'echo runs; sleep 600'");
    let users = [lab.ana(), lab.ben()];
    for user in users {
        user.shell(&format!("rollcall status {NODE}")).success();
    }

    let mut jobs: Vec<_> = (0..8).map(|number| users[number % 2].start(&job)).collect();
    wait_until("all to be decided", || {
        jobs.iter_mut()
            .all(|job| job.stdout().contains("runs") || !job.is_alive())
    });
    let winners = jobs.iter().filter(|job| job.stdout().contains("runs"));
    assert_eq!(winners.count(), 3);
}

#[test]
fn ranks_get_indices_on_request_and_a_hint_when_they_take_the_wrong_device() {
    let driver = StandInDriver::new("card 99 9000 ok; card 0 0 ok; card 0 0 ok");
    let lab = lab_with(&driver, 1, 2);
    let run = |rest: &str| lab.shell(&format!("rollcall run {NODE} -n 2 --gpus 1 {rest}"));

    let print = "sh -c 'echo $RANK $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER'";
    let output = run(&format!("--gpu-indices -- {print}")).success();
    assert_eq!(sorted_lines(&output), ["0 1 PCI_BUS_ID", "1 2 PCI_BUS_ID"]);

    let takes_local_rank = "sh -c 'test $LOCAL_RANK = 0'";
    assert_contains(
        &run(&format!("-- {takes_local_rank}")).failure(1),
        "give --node-gpus",
    );
    for other in [
        format!("--node-gpus -- {takes_local_rank}"),
        "--keep-going -- false".into(),
    ] {
        assert!(!run(&other).failure(1).contains("--node-gpus"), "{other}");
    }

    let _on_all_cores = start_job(lab.ben(), "--cores 2");
    assert_contains(
        &run("-- true").failure(125),
        "only cores are short: --oversubscribe",
    );
    run("--oversubscribe -- true").success();
}

#[test]
fn under_wsl_a_login_finds_the_driver_outside_its_path() {
    let lab = Lab::on(TestNetwork::idle(1), ROLLCALL);
    lab.network.write("cards.xml", nvidia_document(&[0]));
    // The machine may have no /usr/lib/wsl, so an overlay lets this host alone make one.
    let install = r#"
        mkdir /run/upper /run/work
        mount -t overlay -o lowerdir=/usr/lib,upperdir=/run/upper,workdir=/run/work none /usr/lib
        mkdir -p /usr/lib/wsl/lib
        printf '#!/bin/sh\ncat %s\n' "$PWD/cards.xml" >/usr/lib/wsl/lib/nvidia-smi
        chmod 755 cards.xml /usr/lib/wsl/lib/nvidia-smi"#;
    lab.network.hosts[0].shell(install).success();

    let job = format!("rollcall run {NODE} --gpus 1 -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(lab.shell(&job).success(), "GPU-0\n");
}

#[test]
fn gpu_exec_is_found_on_nodes_with_only_ssh() {
    let driver = StandInDriver::new("card 0 0 ok; card 0 0 ok");
    let lab = lab_with(&driver, 2, 2);
    let alloc = |command: &str| {
        let nodes = "-w 'ssh://n[1-2]' --timeout 60s";
        lab.shell(&format!(
            "rollcall alloc {nodes} -n 4 --gpus 1 -- {command}"
        ))
    };
    let [first, second] = [0, 1].map(StandInDriver::uuid);
    let expected = [&first, &first, &second, &second];

    let print = "printenv CUDA_VISIBLE_DEVICES";
    let open_mpi = "mpirun.openmpi --mca routed direct --mca plm_rsh_no_tree_spawn 1";
    for command in [
        format!("{open_mpi} rollcall gpu-exec {print}"),
        format!("mpirun.mpich rollcall gpu-exec {print}"),
        format!(r#"sh -c '{open_mpi} sh -c "$ROLLCALL_GPU_EXEC" gpu-exec {print}'"#),
    ] {
        assert_eq!(
            sorted_lines(&alloc(&command).success()),
            expected,
            "{command}"
        );
    }

    driver.install(&lab.network.head);
    let here = format!("rollcall alloc --gpus 1 -- {open_mpi} rollcall gpu-exec {print}");
    assert_contains(&lab.shell(&here).success(), "GPU-");

    let without_rank =
        format!("SLURM_LOCALID=0 rollcall alloc {NODE} -n 2 --gpus 1 -- rollcall gpu-exec true");
    assert_contains(
        &lab.shell(&without_rank).failure(125),
        "none of these says which this is",
    );
}
