//! `rollcall agent`: what this program does on a node, for another copy of it on standard input and output.

use std::path::Path;

use rollcall_daemon::{Server, Settings};

use crate::failure::Failure;
use crate::terminal::print_plain;

#[derive(clap::Subcommand)]
pub enum Role {
    /// Print `fits` if this program speaks that version
    Fits { protocol: u32 },
    /// Hold one conversation, as `rollcalld --stdio` does
    Daemon,
    /// Look after a job's ranks
    Ranks,
    /// Run benchmarks
    Bench,
}

pub async fn run(role: Role) -> Result<(), Failure> {
    match role {
        Role::Fits {
            protocol: rollcall_ssh::PROTOCOL,
        } => Ok(print_plain(b"fits\n")?),
        Role::Fits { .. } => Err(Failure::Told(1)),
        Role::Daemon => {
            let settings = Settings::load(None, Path::new("/"))
                .map_err(|error| Failure::Usage(error.to_string()))?;
            Ok(Server::new(settings).serve_stdio().await?)
        }
        Role::Ranks => Ok(rollcall_launcher::supervise().await?),
        Role::Bench => super::bench::serve().await,
    }
}
