//! Lets another program, such as mpirun, start Rollcall on nodes where it is not installed.

use crate::settings::Ssh;

const SCRIPT: &str = include_str!("finder.sh");

impl Ssh {
    /// A script for `sh -c` that runs `rollcall SUBCOMMAND` with its arguments, on this machine or on
    /// any node where an agent has been started.
    #[doc(hidden)]
    pub async fn script_that_runs(&self, subcommand: &str) -> String {
        let hash = self.binary().await.map_or("none", |binary| &binary.sha256);
        // The program may be named /proc/self/exe, which to the script would be the shell.
        let program = self.local_program().unwrap_or_default();
        let program = program.canonicalize().unwrap_or_default();
        let system = rustix::system::uname();
        let variables = [
            ("subcommand", subcommand),
            ("hash", hash),
            ("cache", self.remote_cache.as_deref().unwrap_or_default()),
            ("program", program.to_str().unwrap_or_default()),
            ("caller", system.nodename().to_str().unwrap_or_default()),
        ];

        let mut lines = Vec::new();
        for (name, value) in variables {
            let quoted = shlex::try_quote(value).unwrap_or_default();
            lines.push(format!("rollcall_{name}={quoted}"));
        }
        let code = SCRIPT.lines().filter(|line| !line.starts_with('#'));
        lines.extend(code.map(|line| line.trim().to_owned()));
        lines.join("; ").replace("do;", "do")
    }
}
