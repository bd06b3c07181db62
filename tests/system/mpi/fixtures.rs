//! The MPIs, and a lab in which a program has been built with one.

use rollcall_testbed::{Finished, Lab, Running, TestNetwork, wait_until};

use crate::common::{ROLLCALL, sorted_lines};

/// Where `tests/install-mpis` puts what Debian lacks.
pub const INSTALLED: &str = "/opt/rollcall-tests";

/// Puts four ranks on n1, and one on n2.
pub const UNEVEN: &str = r#"-n 5 --rank 'name == "n1" ? 1 : 0' -w 'ssh://n[1-2]'"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mpi {
    /// Debian's. With TCP its `MPI_Finalize` hangs now and then, under its own mpiexec too. So it is
    /// used on one host alone, and with only shared memory.
    Mpich4,
    Mpich5,
    Intel,
    OpenMpi4,
    OpenMpi5,
}

pub struct MpiLab {
    pub lab: Lab,
    mpi: Mpi,
}

impl Mpi {
    pub fn compiler(self) -> String {
        let with = |include: &str, folder: &str| {
            let libraries = format!("{INSTALLED}/{folder}/lib");
            format!("gcc ring.c -I{include} -L{libraries} -lmpi -Wl,-rpath,{libraries}")
        };
        match self {
            Self::Mpich4 => "mpicc.mpich ring.c".into(),
            Self::OpenMpi4 => "mpicc.openmpi ring.c".into(),
            Self::Mpich5 => with(&format!("{INSTALLED}/mpich5/include"), "mpich5"),
            Self::OpenMpi5 => with(&format!("{INSTALLED}/openmpi5/include"), "openmpi5"),
            // Its package has no header, and it has MPICH's interface.
            Self::Intel => with("/usr/include/$(gcc -dumpmachine)/mpich", "intel"),
        }
    }

    pub fn mpirun(self) -> String {
        match self {
            Self::Mpich4 => "mpirun.mpich".into(),
            Self::OpenMpi4 => "mpirun.openmpi".into(),
            Self::Mpich5 => format!("{INSTALLED}/mpich5/bin/mpirun"),
            Self::OpenMpi5 => format!("{INSTALLED}/openmpi5/bin/mpirun"),
            Self::Intel => format!("{INSTALLED}/intel/bin/mpirun"),
        }
    }

    /// They choose how the ranks reach each other.
    pub fn variables(self) -> String {
        match self {
            Self::Mpich4 => "UCX_TLS=posix,self".into(),
            Self::Mpich5 => "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp".into(),
            Self::OpenMpi4 | Self::OpenMpi5 => "OMPI_MCA_btl=tcp,self OMPI_MCA_pml=ob1".into(),
            // Its mpirun starts the first `mpiexec.hydra` on the PATH, and Debian's MPICH has one too.
            Self::Intel => format!(
                "I_MPI_ROOT={INSTALLED}/intel PATH={INSTALLED}/intel/bin:$PATH FI_PROVIDER=tcp \
                 LD_LIBRARY_PATH={INSTALLED}/intel/lib FI_PROVIDER_PATH={INSTALLED}/intel/lib/libfabric"
            ),
        }
    }
}

impl MpiLab {
    /// Hosts with four made-up cores, on which `./ring` is built with `mpi`.
    pub fn new(mpi: Mpi, hosts: usize) -> Self {
        let lab = Lab::on(TestNetwork::with_idle_cores(hosts, 4), ROLLCALL);
        for host in lab.network.hosts.iter().chain([&lab.network.head]) {
            host.shell("mount -t tmpfs tmpfs /dev/shm").success();
        }
        lab.write("ring.c", include_str!("ring.c"));
        let prepare = format!(
            r#"{} -o ring
               mkdir -p ~/.config/rollcall
               echo 'env = ["UCX_*", "MPIR_*", "FI_*", "I_MPI_ROOT"]' >~/.config/rollcall/config.toml
               rollcall status --timeout 60s -w 'ssh://n[1-{hosts}]'"#,
            mpi.compiler()
        );
        lab.shell(&prepare).success();
        Self { lab, mpi }
    }

    pub fn start(&self, script: &str) -> Running {
        self.lab
            .start(&format!("export {}\n{script}", self.mpi.variables()))
    }

    pub fn shell(&self, script: &str) -> Finished {
        self.start(script).finish()
    }

    /// Starts `./ring` on two of three hosts by `start`, cuts off the host of rank 1, and checks that
    /// a second attempt on the other two gives the right sum.
    pub fn assert_recovers(&self, start: impl Fn(&str) -> String) {
        let flags = "-w 'ssh://n[1-3]' -n 2 --per-node 1 --retries 1 --link-grace 4s --grace 1s";
        let mut job = self.start(&format!("{} ./ring stay", start(flags)));
        wait_until("both ranks", || {
            job.assert_alive();
            job.stdout().matches("sum=1").count() == 2
        });
        let first = job.stdout();
        let mut hosts = self.lab.network.hosts.iter();
        let victim = hosts
            .find(|host| first.contains(&format!("1 on {}", host.name)))
            .unwrap();
        victim.cut_link();

        let output = job.finish().success();
        let second = &output[first.len()..];
        assert_eq!(second.matches("sum=1").count(), 2, "{output}");
        assert!(
            !second.contains(&format!("on {} with", victim.name)),
            "{output}"
        );
        // Intel's own proxy goes on waiting for the mpirun from which it is cut off.
        let is_cut_off_proxy = |process: &String| {
            process.starts_with(&victim.name) && process.contains("intel/bin//hydra_pmi_proxy")
        };
        wait_until("all ranks to end", || {
            self.lab.processes().iter().all(is_cut_off_proxy)
        });
    }
}

/// Checks the output of `./ring` under [`UNEVEN`].
#[track_caller]
pub fn assert_uneven_ring(output: &str) {
    let mut expected = Vec::new();
    for rank in 0..5 {
        let (host, neighbours) = if rank < 4 { ("n1", 4) } else { ("n2", 1) };
        expected.push(format!(
            "{rank} on {host} with {neighbours} sum=10 previous={}",
            (rank + 4) % 5
        ));
    }
    let mut lines = sorted_lines(output);
    lines.retain(|line| line.contains("sum="));
    assert_eq!(lines, expected);
}
