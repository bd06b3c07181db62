//! Hands a placement to a command that starts its own ranks, such as mpirun.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rollcall_mapper::{Format, Placement};
use rollcall_schemas::nodeset::fold_for_slurm;
use rollcall_ssh::Ssh;

use super::{mpi_logins, mpi_steps, rank_gpus};
use crate::allocation::Allocation;
use crate::store::Claim;

/// Where Open MPI 4 and 5 look for a hostfile.
const OPEN_MPI_HOSTFILE: [&str; 2] = [
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
];
/// Where MPICH and Intel MPI look for a hostfile. Intel MPI takes only the names from its own
/// variable. It takes the slots too from a batch system's, so it is also told in the way of Cobalt,
/// which few other programs heed.
const HYDRA_HOSTFILE: [&str; 3] = [
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "COBALT_NODEFILE",
];
const INTEL_READS_COBALT: [(&str, &str); 1] = [("I_MPI_HYDRA_RMK", "cobalt")];
/// MPI would bind ranks from core 0 on, where another job's ranks may be. The kernel keeps unbound
/// ranks apart.
const NO_BINDING: [(&str, &str); 3] = [
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("I_MPI_PIN", "0"),
];
/// Open MPI would cut the domains off, and take `n1.a` and `n1.b` for one host.
const KEEP_DOMAINS: [(&str, &str); 2] = [
    ("OMPI_MCA_orte_keep_fqdn_hostnames", "1"),
    ("PRTE_MCA_prte_keep_fqdn_hostnames", "1"),
];

const GPU_EXEC: &str = "gpu-exec";

/// A command for [`Client::alloc`](crate::Client::alloc), set up as `rollcall alloc` does it.
///
/// In its words, `{hostfile}` and `{np}` are filled in. Its environment points Open MPI, MPICH and
/// Intel MPI at the placement, and holds `ROLLCALL_HOSTFILE`, `ROLLCALL_PLACEMENT`, `ROLLCALL_NP`,
/// `ROLLCALL_NODES`, `ROLLCALL_CLAIM` and `ROLLCALL_ATTEMPT`. Its ranks find their GPUs with
/// [`RankGpus`](crate::run::RankGpus).
#[derive(Debug, Clone)]
pub struct MpiCommand {
    words: Vec<OsString>,
    format: Format,
    /// A script for `sh -c` that runs `rollcall gpu-exec` on any of the job's nodes.
    gpu_exec_script: Option<String>,
    ssh: Ssh,
    threads: Option<u32>,
}

impl MpiCommand {
    /// The command with this program and these arguments.
    pub fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            words: words.into_iter().map(Into::into).collect(),
            format: Format::OpenMpi,
            gpu_exec_script: None,
            ssh: Ssh::default(),
            threads: None,
        }
    }

    /// Sets the format of the file that `{hostfile}` stands for. The default is Open MPI's.
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// Makes mpirun log in as `ssh` does, where nodes have only ssh. The default is [`Ssh::default`].
    pub fn ssh(mut self, ssh: Ssh) -> Self {
        self.ssh = ssh;
        self
    }

    /// Sets `OMP_NUM_THREADS` for the command, unless this process has that.
    pub fn threads(mut self, count: u32) -> Self {
        self.threads = Some(count);
        self
    }

    /// Makes the words `rollcall gpu-exec` work on nodes that have only the copy that `ssh` puts
    /// there. A script gets the same as `sh -c "$ROLLCALL_GPU_EXEC" gpu-exec PROGRAM...`.
    pub async fn find_gpu_exec_through(mut self, ssh: &Ssh) -> Self {
        let script = ssh.script_that_runs(GPU_EXEC).await;
        // As the first word, `rollcall` runs on this machine.
        let mut index = 1;
        while let Some(pair) = self.words.get(index..index + 2) {
            if pair == ["rollcall", GPU_EXEC] {
                // The word `gpu-exec` stays, as the name that the shell runs under.
                let shell = ["/bin/sh", "-c", &script].map(OsString::from);
                self.words.splice(index..=index, shell);
            }
            index += 1;
        }
        self.gpu_exec_script = Some(script);
        self
    }

    /// Makes the command for the attempt with this number. It writes the hostfiles to `directory`,
    /// which must last until the command has ended.
    pub fn prepare(
        &self,
        placement: &Placement,
        claim: &Claim,
        attempt: u32,
        directory: &Path,
    ) -> io::Result<Command> {
        let hostfile = write_placement(placement, self.format, directory)?;
        let open_mpi_file = write_placement(placement, Format::OpenMpi, directory)?;
        let hydra_file = write_placement(placement, Format::Mpich, directory)?;
        let json_file = write_placement(placement, Format::Json, directory)?;
        let ranks = placement.ranks().to_string();
        let nodes = fold_for_slurm(placement.nodes.iter().map(|node| &*node.name));

        let placeholders = [
            ("{hostfile}", hostfile.as_os_str()),
            ("{np}", OsStr::new(&ranks)),
        ];
        let mut words = self.words.iter().map(|word| fill_in(word, &placeholders));
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .env("ROLLCALL_HOSTFILE", &hostfile)
            .env("ROLLCALL_PLACEMENT", json_file)
            .env("ROLLCALL_NP", &ranks)
            .env("ROLLCALL_NODES", nodes)
            .env("ROLLCALL_CLAIM", &claim.id)
            .env("ROLLCALL_ATTEMPT", attempt.to_string())
            .envs(OPEN_MPI_HOSTFILE.map(|name| (name, &open_mpi_file)))
            .envs(HYDRA_HOSTFILE.map(|name| (name, &hydra_file)))
            .envs(rank_gpus::variables(placement));

        // A batch script has a rank of its own, which every process would else take for its.
        if placement.nodes.iter().any(|node| !node.gpus.is_empty()) {
            for name in rank_gpus::LOCAL_RANK_VARIABLES {
                command.env_remove(name);
            }
        }
        if let Some(script) = &self.gpu_exec_script {
            command.env("ROLLCALL_GPU_EXEC", script);
        }
        if let Some(count) = self.threads {
            set_defaults(&mut command, &[("OMP_NUM_THREADS", &count.to_string())]);
        }
        match Allocation::current().map_err(io::Error::other)? {
            None => {
                set_defaults(&mut command, &INTEL_READS_COBALT);
                mpi_logins::arrange(&mut command, placement, &self.ssh, directory)?;
            }
            Some(job) if job.is_slurms() => {
                command.envs(INTEL_READS_COBALT);
                mpi_steps::arrange(&mut command, placement, &job, directory)?;
            }
            // Under PBS, MPI starts its ranks through the batch system.
            Some(_) => {}
        }
        // Open MPI 5 would else ignore the cores in a rankfile.
        if self.format != Format::Rankfile {
            set_defaults(&mut command, &NO_BINDING);
        }
        if placement.short_name_clash().is_some() {
            set_defaults(&mut command, &KEEP_DOMAINS);
        }
        Ok(command)
    }
}

/// Writes the placement to a file that is named after its format.
fn write_placement(placement: &Placement, format: Format, directory: &Path) -> io::Result<PathBuf> {
    let mut text = Vec::new();
    placement.write(format, &mut text)?;
    let path = directory.join(format.name());
    std::fs::write(&path, text)?;
    Ok(path)
}

/// Sets those of `variables` that the user has not set.
fn set_defaults(command: &mut Command, variables: &[(&str, &str)]) {
    for (name, value) in variables {
        if std::env::var_os(name).is_none() {
            command.env(name, value);
        }
    }
}

/// Replaces each placeholder in `word` with its value. It works on bytes, since an argument need
/// not be UTF-8, and in one pass, since a value may look like a placeholder.
fn fill_in(word: &OsStr, placeholders: &[(&str, &OsStr)]) -> OsString {
    let mut filled = Vec::new();
    let mut rest = word.as_bytes();
    while !rest.is_empty() {
        let found = placeholders
            .iter()
            .find(|(name, _)| rest.starts_with(name.as_bytes()));
        match found {
            Some((name, value)) => {
                filled.extend_from_slice(value.as_bytes());
                rest = &rest[name.len()..];
            }
            None => {
                filled.push(rest[0]);
                rest = &rest[1..];
            }
        }
    }
    OsString::from_vec(filled)
}
