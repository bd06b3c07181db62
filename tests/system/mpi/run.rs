//! MPI programs under `rollcall run`.

use rollcall_testbed::{assert_contains, wait_until};

use super::fixtures::{INSTALLED, Mpi, MpiLab, UNEVEN, assert_uneven_ring};
use crate::common::sorted_lines;

const PAIR: &str = "-n 2 --per-node 1 -w 'ssh://n[1-2]'";

fn is_one_job_that_ends_with_a_cause_and_recovers(mpi: Mpi) {
    let site = MpiLab::new(mpi, 3);
    assert_uneven_ring(
        &site
            .shell(&format!("rollcall run {UNEVEN} ./ring"))
            .success(),
    );

    let aborted = site.shell(&format!("rollcall run {PAIR} --keep-going ./ring abort"));
    assert_contains(&aborted.failure(42), "called MPI_Abort with code 42");
    site.assert_recovers(|flags| format!("rollcall run {flags}"));
}

#[test]
fn a_program_of_mpich_5_is_one_job() {
    is_one_job_that_ends_with_a_cause_and_recovers(Mpi::Mpich5);
}

#[test]
fn a_program_of_intel_mpi_is_one_job() {
    is_one_job_that_ends_with_a_cause_and_recovers(Mpi::Intel);
}

#[test]
fn a_rank_that_is_gone_before_or_after_mpi_init_ends_the_job_even_with_keep_going() {
    let site = MpiLab::new(Mpi::Mpich5, 2);
    let run = |script: &str| {
        site.shell(&format!(
            "rollcall run {PAIR} --keep-going sh -c '{script}'"
        ))
    };
    let cause = "exited with code 0 before MPI_Finalize";
    assert_contains(&run("[ $RANK = 1 ] || ./ring").failure(1), cause);
    assert_contains(
        &run("[ $RANK = 0 ] || exit 3; ./ring").failure(3),
        "ran and exited with code 3",
    );
    let left = site.shell(&format!("rollcall run {PAIR} --keep-going ./ring leave"));
    assert_ne!(left.code, Some(0));
    assert_contains(&left.stderr, cause);

    let endless = r#"rollcall run -n 2 -w ssh://n1 bash -c 'yes | tr -d "\n" >&$PMI_FD'"#;
    assert_contains(
        &site.shell(endless).failure(1),
        "sent a line of more than 2048 bytes",
    );
}

#[test]
fn a_node_that_is_lost_while_the_others_are_in_mpi_init_ends_the_job() {
    let site = MpiLab::new(Mpi::Mpich5, 2);
    let script = "[ $ROLLCALL_NODE = n1 ] && exec ./ring; sleep 600";
    let mut job = site.start(&format!(
        "rollcall run {PAIR} --link-grace 3s sh -c '{script}'"
    ));
    job.wait_for_log("some ranks wait in MPI_Init for the others");
    site.lab.network.hosts[1].cut_link();
    assert_contains(&job.finish().failure(125), "on n2: node lost");
}

#[test]
fn a_rank_starts_its_own_mpirun_and_no_mpi_keeps_ranks_apart() {
    let site = MpiLab::new(Mpi::Mpich5, 2);
    let count = |script: &str, sum: &str| site.shell(script).success().matches(sum).count();
    assert_eq!(
        count(
            &format!("rollcall run {PAIR} {INSTALLED}/mpich5/bin/mpirun -n 3 ./ring"),
            "sum=3 "
        ),
        6
    );
    assert_eq!(
        count(&format!("rollcall run {PAIR} --no-mpi ./ring"), "sum=0 "),
        2
    );
}

#[test]
fn a_job_of_mpich_4_is_synced_and_detached_and_each_rank_has_its_own_card() {
    let site = MpiLab::new(Mpi::Mpich4, 1);
    site.lab.network.hosts[0].give_gpus(&[0, 0]);
    let script = "mkdir ~/project; cp ring ~/project; cd ~/project
        export ROLLCALL_HOSTS=ssh://n1
        id=$(rollcall run -n 2 --gpus 1 --sync --detach -- sh -c 'echo $CUDA_VISIBLE_DEVICES $(./ring)')
        rollcall logs --follow $id";
    let output = site.shell(script).success();
    let mut lines = sorted_lines(&output);
    lines.retain(|line| line.contains("sum="));
    assert_eq!(
        lines,
        [
            "GPU-0 0 on n1 with 2 sum=1 previous=1",
            "GPU-1 1 on n1 with 2 sum=1 previous=0"
        ]
    );
}

#[test]
fn a_program_of_open_mpi_is_refused_before_it_starts_with_a_line_that_works() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let site = MpiLab::new(mpi, 2);
        let refused = site.shell(&format!("rollcall run {UNEVEN} --retries 2 ./ring"));
        assert_eq!(refused.stdout, "");
        let refusal = refused.failure(125);
        assert_contains(&refusal, "./ring: it is built with Open MPI");
        let line = refusal
            .lines()
            .find_map(|line| line.split_once("as one job: "))
            .unwrap()
            .1;
        assert_contains(line, &mpi.mpirun());
        assert_uneven_ring(&site.shell(line).success());

        // No search finds this one, so it must fail by itself.
        let hidden = site.shell(&format!("rollcall run {PAIR} sh -c 'name=ring; ./$name'"));
        assert_eq!(hidden.stdout, "");
        assert_ne!(hidden.code, Some(0));
        let nested = site.shell(&format!(
            "rollcall run {PAIR} {} --oversubscribe -n 3 ./ring",
            mpi.mpirun()
        ));
        assert_eq!(nested.success().matches("sum=3").count(), 6);
    }
}

#[test]
fn open_mpi_is_found_behind_wrappers_scripts_and_python_but_not_where_it_is_only_named() {
    let site = MpiLab::new(Mpi::OpenMpi4, 2);
    let write = r#"printf '#!/usr/bin/env bash\nif true; then A=1 time ./ring >log; fi\n' >job.sh
        printf '#!/usr/bin/python3\nfrom mpi4py import MPI\n' >job.py
        chmod +x job.*"#;
    site.shell(write).success();
    let run = |command: &str| site.shell(&format!("rollcall run {PAIR} {command}"));
    for command in [
        "env A=1 nice -n 5 ./ring",
        "bash -ec 'cd .; ./ring'",
        "./job.sh",
        "bash -o pipefail job.sh --static",
        "sh -c 'echo no mpirun; ./ring'",
        "./job.py",
        "/usr/bin/python3 -u job.py",
    ] {
        assert_contains(&run(command).failure(125), "built with Open MPI");
    }
    for command in [
        "cksum ./ring",
        "sh -c 'command -v ./ring'",
        "/usr/bin/python3 -c 'import mpi4py'",
        "sh -c 'ls ./ring # ./ring'",
        "--no-mpi ./ring",
    ] {
        run(command).success();
    }
    let detached = site
        .shell("rollcall run -n 2 -w ssh://n1 --detach ./ring")
        .failure(125);
    assert_contains(
        &detached,
        "rollcall alloc -n 2 -w ssh://n1 -- mpirun.openmpi ./ring",
    );
}

#[test]
fn netpipe_and_an_all_reduce_of_torch_run() {
    let site = MpiLab::new(Mpi::Mpich5, 2);
    site.shell(&format!(
        "rollcall run {PAIR} -e LD_PRELOAD={INSTALLED}/mpich5/lib/libmpi.so.12 NPmpich2 -u 8 -n 5 -o netpipe"
    ))
    .success();
    assert!(site.lab.read("netpipe").unwrap().lines().count() > 3);

    let program = "import torch, torch.distributed as dist
dist.init_process_group('gloo')
value = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(value)
print(value.item(), torch.get_num_threads())
dist.destroy_process_group()";
    site.lab.write("reduce.py", program);
    let run = format!("rollcall run {PAIR} --cores 1 {INSTALLED}/torch/bin/python reduce.py");
    let output = site.shell(&run).success();
    assert_eq!(
        output.lines().filter(|line| *line == "3 1").count(),
        2,
        "{output}"
    );
    wait_until("all ranks to end", || site.lab.processes().is_empty());
}

#[test]
fn a_second_mpi_program_of_a_rank_is_told_why_it_cannot_join() {
    let site = MpiLab::new(Mpi::Mpich4, 1);
    let second = site.shell("rollcall run -n 2 -w ssh://n1 sh -c './ring && ./ring'");
    assert_eq!(second.stdout.matches("sum=1").count(), 2);
    assert_contains(&second.failure(141), "a rank can run only one MPI program");
}
