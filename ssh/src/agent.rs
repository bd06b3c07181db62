//! What a caller and the agent that it starts must agree on.

/// The version of all that an agent and its caller say to each other. A node's own Rollcall is used
/// only if it speaks this one.
pub const PROTOCOL: u32 = 6;

/// What an agent prints first when it is started with `--greet`, to show that its program runs.
pub const GREETING: &str = "\n@rollcall@ ready\n";

/// What an agent is started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It speaks the daemon's protocol.
    Daemon,
    /// It holds claims, runs a job's processes, and carries byte streams.
    Node,
    /// It runs benchmarks.
    Bench,
}

impl Role {
    /// The word that follows `rollcall agent`.
    pub(crate) fn subcommand(self) -> &'static str {
        match self {
            Self::Daemon => "daemon",
            Self::Node => "node",
            Self::Bench => "bench",
        }
    }
}
