//! Makes mpirun keep to the map inside a Slurm job.
//!
//! Each MPI would read the job's variables in place of its hostfile, and start its daemons in a step
//! that has only one task's share of each node. So it is told to ignore Slurm, and is given a script
//! in place of ssh, which starts a step with all that the job has on the node.

use std::io;
use std::path::Path;
use std::process::Command;

use rollcall_launcher::SlurmStep;
use rollcall_mapper::Placement;

use super::mpi_logins::{quote, write_script};
use super::parts;
use crate::allocation::Allocation;
use crate::os::host_name::short_name;

/// Where Open MPI 4 and 5, MPICH and Intel MPI take the path of their ssh from.
const SSH_PATH: [&str; 4] = [
    "OMPI_MCA_plm_rsh_agent",
    "PRTE_MCA_plm_ssh_agent",
    "HYDRA_LAUNCHER_EXEC",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC",
];

const SETTINGS: [(&str, &str); 15] = [
    // The nodes are those of the hostfile.
    ("OMPI_MCA_ras", "^slurm"),
    ("PRTE_MCA_ras", "^slurm"),
    ("HYDRA_RMK", "user"),
    // Every daemon is started from this machine, which alone has the script.
    ("OMPI_MCA_plm", "^slurm"),
    ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
    ("PRTE_MCA_plm", "^slurm"),
    ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
    ("HYDRA_LAUNCHER", "ssh"),
    ("HYDRA_BOOTSTRAP", "ssh"),
    ("I_MPI_HYDRA_BOOTSTRAP", "ssh"),
    ("I_MPI_HYDRA_BRANCH_COUNT", "0"),
    // A daemon that put itself into the background would end its step.
    ("OMPI_MCA_orte_leave_session_attached", "1"),
    ("PRTE_MCA_prte_leave_session_attached", "1"),
    // Ranks inherit their step's variables, which name the job's cards on their own node.
    ("HYDRA_ENV", "none"),
    ("I_MPI_HYDRA_ENV", "none"),
];

/// Since 23.11, Slurm sets these to a flag that only srun takes.
const FLAGS_FOR_SRUN: [&str; 2] = [
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
];

/// Each MPI puts a few flags before the host, and the remote command after it.
const LOOP_START: &str = r#"while [ $# != 0 ]; do
    host=$1
    shift
    case $host in
"#;
const LOOP_END: &str = r#"    esac
done
echo "rollcall: MPI has asked for a node that is not in the placement" >&2
exit 255
"#;

/// Writes the script into `directory`, and points `command` at it.
pub(super) fn arrange(
    command: &mut Command,
    placement: &Placement,
    allocation: &Allocation,
    directory: &Path,
) -> io::Result<()> {
    let Some(path) = write_script(&script(placement, allocation), directory)? else {
        return Err(io::Error::other(format!(
            "no program may run in {}, and mpirun needs one there to keep to the map; TMPDIR \
             names another place",
            directory.display()
        )));
    };
    command.envs(SSH_PATH.map(|name| (name, &path)));
    command.envs(SETTINGS);
    for name in FLAGS_FOR_SRUN {
        command.env_remove(name);
    }
    Ok(())
}

fn script(placement: &Placement, allocation: &Allocation) -> String {
    let mut script = String::from("#!/bin/sh\n");
    for name in SlurmStep::unwanted_variables() {
        script += &format!("unset {}\n", quote(&name.to_string_lossy()));
    }
    script += LOOP_START;
    for assignment in &placement.nodes {
        let step = parts::slurm_step(&assignment.node, allocation);
        let (Some(step), Some(name)) = (step, assignment.name_for_mpi()) else {
            continue;
        };
        let srun = step.srun();
        let flags = srun.get_args().map(|flag| quote(&flag.to_string_lossy()));
        let flags = flags.collect::<Vec<_>>().join(" ");
        // Open MPI cuts the domain off.
        let names = [quote(&name), quote(&short_name(&name))].join(" | ");
        script += &format!("    {names}) exec srun {flags} /bin/sh -c \"$*\" ;;\n");
    }
    script + LOOP_END
}
