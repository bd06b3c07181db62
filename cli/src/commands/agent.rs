//! `rollcall agent`: what this program does on a node for another copy of it, which has started it
//! over ssh and speaks to it on standard input and output.

use std::path::Path;

use rollcall_client::extras::keep_for_caller;
use rollcall_client::links;
use rollcall_daemon::{Server, Settings};
use rollcall_spool::{Channel, Spool};

use crate::failure::Failure;
use crate::launching::lines_for_log;
use crate::terminal::print_plain;

#[derive(clap::Subcommand)]
pub enum Role {
    /// Print `fits` if this program speaks that version
    Fits { protocol: u32 },
    /// Hold one conversation, as `rollcalld --stdio` does
    Daemon,
    /// Hold claims and run jobs for the caller
    Node,
    /// Run benchmarks
    Bench,
    /// Take part in tests of the network
    Links,
    /// Answer for the user's snapshots and detached jobs
    Spool,
    /// Take a detached job over from the caller
    Keeper,
}

pub async fn run(role: Role) -> Result<(), Failure> {
    match role {
        Role::Fits { protocol } => confirm_protocol(protocol),
        Role::Daemon => serve_samples().await,
        Role::Node => Ok(rollcall_launcher::serve_as_agent().await?),
        Role::Bench => super::bench::serve().await,
        Role::Links => Ok(links::serve_caller(tokio::io::stdin(), print_plain).await?),
        Role::Spool => {
            rollcall_spool::serve(Channel::on_standard_input()?, Spool::usual());
            Ok(())
        }
        Role::Keeper => Ok(keep_for_caller(lines_for_log).await?),
    }
}

/// Tells the caller whether it can use this copy. If not, it brings its own.
fn confirm_protocol(protocol: u32) -> Result<(), Failure> {
    if protocol != rollcall_ssh::PROTOCOL {
        return Err(Failure::Told(1));
    }
    print_plain(b"fits\n")?;
    Ok(())
}

async fn serve_samples() -> Result<(), Failure> {
    let settings =
        Settings::load(None, Path::new("/")).map_err(|error| Failure::Usage(error.to_string()))?;
    Server::new(settings).serve_stdio().await?;
    Ok(())
}
