//! Each MPI's own mpirun under `rollcall alloc`.

use super::fixtures::{Mpi, MpiLab, UNEVEN, assert_uneven_ring};

fn keeps_to_the_map_logs_in_as_rollcall_does_and_recovers(mpi: Mpi) {
    let site = MpiLab::new(mpi, 3);
    let mpirun = mpi.mpirun();
    assert_uneven_ring(
        &site
            .shell(&format!("rollcall alloc {UNEVEN} -- {mpirun} ./ring"))
            .success(),
    );

    // Open MPI 5 sometimes hangs after a program that ends at once, so each rank runs the ring too.
    // Only another user, port and config than ana's own let her in.
    for host in &site.lab.network.hosts {
        let sshd = "exec /usr/sbin/sshd -D -e -f sshd_config -p 2222 -o AllowUsers=ben";
        host.start_script(sshd, "Server listening");
    }
    let as_ben = format!(
        "mv ~/.ssh/config ~/lab.conf
         ROLLCALL_SSH='ssh -F /run/ana/lab.conf' rollcall alloc -n 2 --per-node 1 \
             -w 'ssh://ben@n[1-2]:2222' -- {mpirun} sh -c 'id -un; exec ./ring >/dev/null'
         mv ~/lab.conf ~/.ssh/config"
    );
    assert_eq!(site.shell(&as_ben).success(), "ben\nben\n");

    // Open MPI passes on only the variables that it is told to.
    let is_open_mpi = matches!(mpi, Mpi::OpenMpi4 | Mpi::OpenMpi5);
    let pass_on = if is_open_mpi {
        "-x ROLLCALL_ATTEMPT"
    } else {
        ""
    };
    site.assert_recovers(|flags| format!("rollcall alloc {flags} -- {mpirun} {pass_on}"));
}

#[test]
fn mpich_is_right() {
    keeps_to_the_map_logs_in_as_rollcall_does_and_recovers(Mpi::Mpich5);
}

#[test]
fn intel_mpi_is_right() {
    keeps_to_the_map_logs_in_as_rollcall_does_and_recovers(Mpi::Intel);
}

#[test]
fn open_mpi_4_is_right() {
    keeps_to_the_map_logs_in_as_rollcall_does_and_recovers(Mpi::OpenMpi4);
}

#[test]
fn open_mpi_5_is_right() {
    keeps_to_the_map_logs_in_as_rollcall_does_and_recovers(Mpi::OpenMpi5);
}
