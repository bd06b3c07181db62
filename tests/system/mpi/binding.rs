//! `--bind`, Open MPI's rankfile, and `OMP_NUM_THREADS`.

use rollcall_testbed::{Lab, TestNetwork, assert_contains, wait_until};

use super::fixtures::Mpi;
use crate::common::{ROLLCALL, sorted_lines};

const PRINT_CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

#[test]
fn two_bound_jobs_get_different_cores_and_a_rank_is_near_its_card() {
    // The two made-up cores are real CPUs, and each is a NUMA node.
    let lab = Lab::on(TestNetwork::with_idle_cores(1, 2), ROLLCALL);
    let node = &lab.network.hosts[0];
    node.give_gpus(&[0]);
    let make_numa = "
        mount -t tmpfs tmpfs /sys/devices/system/node
        for id in 0 1; do
            mkdir /sys/devices/system/node/node$id
            echo $id >/sys/devices/system/node/node$id/cpulist
        done
        mount -t tmpfs tmpfs /sys/bus/pci/devices
        mkdir /sys/bus/pci/devices/0000:3b:00.0
        echo 1 >/sys/bus/pci/devices/0000:3b:00.0/numa_node
        sed -i 's|<uuid>|<pci><pci_bus_id>00000000:3B:00.0</pci_bus_id></pci>&|' /run/gpus.xml";
    node.shell(make_numa).success();

    let run = "rollcall run -w ssh://n1 --bind";
    let both = lab
        .shell(&format!("{run} -n 2 sh -c '{PRINT_CPUS}'"))
        .success();
    assert_eq!(sorted_lines(&both), ["0", "1"]);
    let first = lab.start(&format!("{run} --gpus 1 sh -c '{PRINT_CPUS}; sleep 600'"));
    wait_until("the first job", || !first.stdout().is_empty());
    assert_eq!(first.stdout(), "1\n");
    assert_eq!(
        lab.ben()
            .shell(&format!("{run} sh -c '{PRINT_CPUS}'"))
            .success(),
        "0\n"
    );

    let refusal = lab
        .shell(&format!("{run} --oversubscribe true"))
        .failure(125);
    assert_contains(&refusal, "--bind cannot be used with --oversubscribe");
}

#[test]
fn a_rank_that_cannot_be_bound_does_not_start() {
    let lab = Lab::on(TestNetwork::with_idle_cores(1, 512), ROLLCALL);
    let refusal = lab
        .shell("rollcall run -w ssh://n1 --bind --cores 512 true")
        .failure(126);
    assert_contains(&refusal, "never started: it cannot be bound to CPU 0-511");
}

#[test]
fn both_versions_of_open_mpi_take_the_rankfile() {
    let lab = Lab::on(TestNetwork::idle(2), ROLLCALL);
    // Open MPI 5 sometimes hangs after a program that ends at once.
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let alloc = format!(
            "rollcall alloc -w 'ssh://n[1-2]' -n 2 --per-node 1 --format rankfile -- \
             {} --rankfile {{hostfile}} --report-bindings sh -c '{PRINT_CPUS}; sleep 1'",
            mpi.mpirun()
        );
        let ran = lab.shell(&alloc);
        assert_eq!(ran.stderr.matches("not bound").count(), 0, "{ran:?}");
        assert_eq!(ran.success(), "0\n0\n");
    }
}

#[test]
fn cores_set_the_number_of_threads_unless_the_user_has() {
    let lab = Lab::on(TestNetwork::with_idle_cores(1, 4), ROLLCALL);
    let threads = |before: &str, command: &str| {
        let print = "sh -c 'echo ${OMP_NUM_THREADS-none}'";
        let script = format!("echo x | {before} rollcall {command} -w ssh://n1 -- {print}");
        lab.shell(&script).success().replace("[1] ", "")
    };
    assert_eq!(threads("", "run"), "none\n");
    for command in ["run", "each", "alloc"] {
        assert_eq!(threads("", &format!("{command} --cores 3")), "3\n");
        assert_eq!(
            threads("OMP_NUM_THREADS=7", &format!("{command} --cores 3")),
            "7\n"
        );
    }
    assert_eq!(threads("", "run --cores 3 -e OMP_NUM_THREADS=5"), "5\n");
    let in_login = "echo export OMP_NUM_THREADS=6 >/run/ana/.bashrc";
    lab.network.hosts[0].shell(in_login).success();
    assert_eq!(threads("", "run --cores 3"), "6\n");
}
