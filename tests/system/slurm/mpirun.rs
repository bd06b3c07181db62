//! Real MPI programs inside a job, under `rollcall alloc` and `rollcall run`.

use rollcall_testbed::{SlurmPlan, SlurmSite};

use crate::common::ROLLCALL;
use crate::mpi::fixtures::{Mpi, assert_uneven_ring};

/// Of the job's five tasks on each of three nodes, this takes four on n1 and one on n2.
const UNEVEN: &str = r#"-n 5 --per-node 4 -x n3 --rank 'name == "n1" ? 1 : 0'"#;

fn mpirun_keeps_to_the_map(is_newer: bool) {
    let plan = SlurmPlan {
        is_newer,
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    let lab = &site.lab;
    lab.write("ring.c", include_str!("../mpi/ring.c"));

    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Intel] {
        let script = format!(
            r#"#!/bin/sh
               export {}
               rollcall alloc {UNEVEN} -- {} ./ring"#,
            mpi.variables(),
            mpi.mpirun()
        );
        lab.write("job", script);
        lab.shell(&format!("{} -o ring", mpi.compiler())).success();

        let flags = "-Q -N 3 --ntasks-per-node=5";
        eprintln!("{mpi:?}");
        assert_uneven_ring(&lab.shell(&format!("salloc {flags} sh job")).success());
        let batch = format!(
            "sbatch {flags} -o out job; until [ -z \"$(squeue -h)\" ]; do sleep 0.1; done; cat out"
        );
        assert_uneven_ring(&lab.shell(&batch).success());

        if let Mpi::Mpich5 | Mpi::Intel = mpi {
            let run = format!(
                "export {}\nsalloc {flags} rollcall run {UNEVEN} ./ring",
                mpi.variables()
            );
            assert_uneven_ring(&lab.shell(&run).success());
        }
    }
}

#[test]
fn mpirun_keeps_to_the_map_under_debians_slurm() {
    mpirun_keeps_to_the_map(false);
}

#[test]
fn mpirun_keeps_to_the_map_under_a_newer_slurm() {
    mpirun_keeps_to_the_map(true);
}
