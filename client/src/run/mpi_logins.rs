//! Makes mpirun log in to the nodes as Rollcall has: with the same user, port, address and options.
//!
//! MPI's hostfiles have no place for those. So each MPI is given a script in place of ssh, which
//! looks the host up, and starts the right ssh for it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rollcall_launcher::Route;
use rollcall_mapper::Placement;
use rollcall_ssh::Ssh;
use rustix::fs::{Access, access};

use super::parts;

/// How one MPI is told which ssh to use.
struct Variables {
    /// The variable for the path of the program.
    program: &'static str,
    /// These make every login start on this machine, which alone has the script.
    others: &'static [(&'static str, &'static str)],
    /// Other names that a user may have chosen a launcher under.
    aliases: &'static [&'static str],
}

/// Open MPI 4 and 5, MPICH, and Intel MPI.
const MPIS: [Variables; 4] = [
    Variables {
        program: "OMPI_MCA_plm_rsh_agent",
        others: &[("OMPI_MCA_plm_rsh_no_tree_spawn", "1")],
        aliases: &["OMPI_MCA_orte_rsh_agent"],
    },
    Variables {
        program: "PRTE_MCA_plm_ssh_agent",
        others: &[("PRTE_MCA_plm_ssh_no_tree_spawn", "1")],
        aliases: &["OMPI_MCA_plm_rsh_agent", "OMPI_MCA_plm_ssh_agent"],
    },
    Variables {
        program: "HYDRA_LAUNCHER_EXEC",
        others: &[("HYDRA_LAUNCHER", "ssh")],
        aliases: &["HYDRA_BOOTSTRAP", "HYDRA_BOOTSTRAP_EXEC"],
    },
    Variables {
        program: "I_MPI_HYDRA_BOOTSTRAP_EXEC",
        others: &[
            ("I_MPI_HYDRA_BOOTSTRAP", "ssh"),
            ("I_MPI_HYDRA_BRANCH_COUNT", "0"),
        ],
        aliases: &[],
    },
];

/// Each MPI puts a few flags before the host, and the remote command after it. The lines that follow
/// this know each node by MPI's name for it, and put ssh's name in its place.
const SCRIPT_START: &str = r#"#!/bin/sh
node=
for word do
    shift
    [ -n "$node" ] || case $word in
"#;
/// The lines that follow this start each node's ssh.
const SCRIPT_MIDDLE: &str = r#"    esac
    set -- "$@" "$word"
done
case $node in
"#;
const SCRIPT_END: &str = r#"esac
exec ssh "$@"
"#;

/// Writes the script into `directory`, and points `command` at it, if any node has only ssh.
pub(super) fn arrange(
    command: &mut Command,
    placement: &Placement,
    ssh: &Ssh,
    directory: &Path,
) -> io::Result<()> {
    if placement
        .nodes
        .iter()
        .all(|assignment| assignment.node.ssh.is_none())
    {
        return Ok(());
    }
    // Without the script, MPI logs in as the user's ssh config says.
    let Some(path) = write_script(&script(placement, ssh)?, directory)? else {
        return Ok(());
    };

    for mpi in MPIS {
        let others = mpi.others.iter().map(|(name, _)| name);
        let mut names = others.chain(mpi.aliases).chain([&mpi.program]);
        if names.all(|name| std::env::var_os(name).is_none()) {
            command
                .env(mpi.program, &path)
                .envs(mpi.others.iter().copied());
        }
    }
    Ok(())
}

/// Writes a stand-in for ssh, and returns its path, or `None` if the file system forbids programs.
pub(super) fn write_script(script: &str, directory: &Path) -> io::Result<Option<PathBuf>> {
    // Some MPIs go by this name to choose their flags.
    let path = directory.join("ssh");
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o700)
        .open(&path)?;
    file.write_all(script.as_bytes())?;
    Ok(access(&path, Access::EXEC_OK).is_ok().then_some(path))
}

fn script(placement: &Placement, ssh: &Ssh) -> io::Result<String> {
    let mut renames = String::new();
    let mut renames_of_short_names = String::new();
    let mut logins = String::new();
    for (index, assignment) in placement.nodes.iter().enumerate() {
        let route = parts::route(&assignment.node, None);
        let (Route::Ssh(target), Some(name)) = (route, assignment.name_for_mpi()) else {
            continue;
        };
        let words = ssh.words_to_log_in(&target).map_err(io::Error::other)?;
        let mut words: Vec<_> = words
            .iter()
            .map(|word| quote(&word.to_string_lossy()))
            .collect();
        let host = words.pop().unwrap_or_default();
        logins += &format!("{index}) exec {} \"$@\" ;;\n", words.join(" "));

        let rename = |name| format!("    {}) node={index} word={host} ;;\n", quote(name));
        renames += &rename(&name);
        // Open MPI cuts the domain off, where that leaves the names apart.
        if let Some((short_name, _)) = name.split_once('.')
            && name.parse::<IpAddr>().is_err()
        {
            renames_of_short_names += &rename(short_name);
        }
    }
    renames += &renames_of_short_names;
    Ok(format!(
        "{SCRIPT_START}{renames}{SCRIPT_MIDDLE}{logins}{SCRIPT_END}"
    ))
}

pub(super) fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
