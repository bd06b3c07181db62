//! Measures machines, and stores the results on them for the mapper and the doctor.
//!
//! A [`Benchmarker`] measures this machine. [`measure_node`] measures another, through ssh.
//!
//! ```no_run
//! use rollcall_client::benchmark::{Plan, measure_node};
//! use rollcall_client::{Host, Ssh};
//!
//! # async fn measure() -> Result<(), Box<dyn std::error::Error>> {
//! let host: Host = "ssh://n1".parse()?;
//! let report = measure_node(&host, &Ssh::default(), &Plan::default()).await?;
//! println!("{} figures, exit code {}", report.results.len(), report.exit_code);
//! # Ok(())
//! # }
//! ```

// Both ends of the agent's protocol for benchmarks are in this file. The caller sends a plan as one
// line of JSON. The agent sends empty lines while it works, and then its report as a line of JSON.
// It stops as soon as the caller closes the connection.

use std::io;
use std::time::Duration;

use rollcall_collector::{Host, HostList, Options};
pub use rollcall_daemon::benchmark::{
    Benchmarker, HistoryError, Outcome, Plan, PlanError, Problem, Step,
};
use rollcall_schemas::model::Benchmark;
use rollcall_ssh::{Role, Ssh};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::inventory::{Inventory, OwnSpeeds, Source, UnlistedHosts};
use crate::os::thread::run_blocking;

/// The agent sends an empty line this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A node that sends nothing for this long is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// Neither end reads more than this from the other.
const MAX_BYTES: u64 = 16 << 20;

/// What `rollcall bench` gave on a node. All its texts are the node's, and may hold anything.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeReport {
    /// The command's exit code: 0 if all was stored, 1 after a failure, 2 for a plan that the node
    /// cannot carry out, and 3 if the node was not idle.
    pub exit_code: u8,
    /// The figures that were measured, whether or not they were stored.
    pub results: Vec<Benchmark>,
    /// What went wrong, and where the results were stored, for a person.
    pub messages: Vec<String>,
}

/// Why a node gave no [`NodeReport`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// The plan cannot be sent, because one of its paths is not UTF-8.
    #[error(transparent)]
    Unsendable(Box<dyn std::error::Error + Send + Sync>),
    /// The login failed, or Rollcall could not be started on the node.
    #[error(transparent)]
    Login(Box<dyn std::error::Error + Send + Sync>),
    /// The node stopped answering.
    #[error("silent for {} s while it was measured", SILENCE_TIMEOUT.as_secs())]
    Silent,
    /// Rollcall ended on the node without a report.
    #[error("Rollcall ended there: {}", last_words.as_deref().unwrap_or("it did not say why"))]
    #[non_exhaustive]
    Ended {
        /// The last line of its standard error.
        last_words: Option<String>,
    },
}

/// Logs in to `host`, and carries out `plan` there. The plan's paths are paths on that node.
///
/// Dropping the future stops the benchmarks on the node.
pub async fn measure_node(host: &Host, ssh: &Ssh, plan: &Plan) -> Result<NodeReport, NodeError> {
    let plan = serde_json::to_string(plan).map_err(|error| NodeError::Unsendable(error.into()))?;
    let mut channel = ssh
        .open(&host.target(), Role::Bench)
        .await
        .map_err(|error| NodeError::Login(error.into()))?;
    // If the agent has already ended, reading tells more about that than this write does.
    let _ = channel.write_all(format!("{plan}\n").as_bytes()).await;

    match read_report(&mut channel).await? {
        Some(report) => Ok(report),
        None => Err(NodeError::Ended {
            last_words: channel.last_words().await,
        }),
    }
}

/// Copies to this machine the results that the user has stored on `hosts`, or on this machine if
/// that is `None`. A daemon sees only what root has measured, but the user's surveys of daemons then
/// count these results too.
pub async fn keep_copy(hosts: Option<&HostList>, ssh: &Ssh) -> io::Result<()> {
    let source = match hosts {
        Some(hosts) => Source::Daemons(hosts.iter().map(Host::by_login).collect()),
        None => Source::this_machine(),
    };
    let options = Options::default().ssh(ssh.clone());
    let nodes = Inventory::new(source)
        .nodes(&options, UnlistedHosts::Omitted)
        .await;
    let cluster = nodes.map_err(io::Error::other)?;
    run_blocking(move || OwnSpeeds::store(&cluster))
        .await
        .map_err(io::Error::other)?
}

/// Skips the heartbeats and any other line. Returns `None` if the agent ends without a report.
async fn read_report(agent: impl AsyncRead + Unpin) -> Result<Option<NodeReport>, NodeError> {
    let mut lines = BufReader::new(agent.take(MAX_BYTES)).split(b'\n');
    loop {
        let next = timeout(SILENCE_TIMEOUT, lines.next_segment()).await;
        let Ok(Some(line)) = next.map_err(|_| NodeError::Silent)? else {
            return Ok(None);
        };
        if let Ok(report) = serde_json::from_slice::<WireReport>(&line) {
            return Ok(Some(report.into()));
        }
    }
}

/// The node's end of [`measure_node`]. It reads a plan from `input`, has `measure` carry it out,
/// and reports through `send`. A line that is no plan is an error of the kind `InvalidData`.
// This is public for `rollcall agent bench`, which supplies the wording of the messages.
#[doc(hidden)]
pub async fn serve_caller(
    input: impl AsyncRead + Unpin,
    mut send: impl FnMut(&[u8]) -> io::Result<()>,
    measure: impl AsyncFnOnce(Plan) -> NodeReport,
) -> io::Result<()> {
    let mut input = BufReader::new(input.take(MAX_BYTES));
    let mut line = String::new();
    input.read_line(&mut line).await?;
    let plan = serde_json::from_str(&line)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;

    let heartbeats = async {
        while send(b"\n").is_ok() {
            sleep(HEARTBEAT).await;
        }
    };
    // The caller has gone if the input ends, or a heartbeat cannot be sent.
    let report = tokio::select! {
        report = measure(plan) => report,
        _ = input.read_u8() => return Ok(()),
        () = heartbeats => return Ok(()),
    };
    let json = serde_json::to_string(&WireReport::from(report))?;
    send(format!("\n{json}\n").as_bytes())
}

/// A [`NodeReport`] as it travels. Nodes of every release speak this, so the names stay.
#[derive(Serialize, Deserialize)]
struct WireReport {
    code: u8,
    benchmarks: Vec<WireFigure>,
    messages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct WireFigure {
    name: Option<String>,
    value: Option<f64>,
    unit: Option<String>,
    spread: Option<f64>,
}

impl From<NodeReport> for WireReport {
    fn from(report: NodeReport) -> Self {
        let figures = report.results.into_iter().map(|result| WireFigure {
            name: result.name,
            value: result.value,
            unit: result.unit,
            spread: result.spread,
        });
        Self {
            code: report.exit_code,
            benchmarks: figures.collect(),
            messages: report.messages,
        }
    }
}

impl From<WireReport> for NodeReport {
    fn from(report: WireReport) -> Self {
        let results = report.benchmarks.into_iter().map(|figure| {
            Benchmark::with(|result| {
                result.name = figure.name;
                result.value = figure.value;
                result.unit = figure.unit;
                result.spread = figure.spread;
            })
        });
        Self {
            exit_code: report.code,
            results: results.collect(),
            messages: report.messages,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // These are lines of the first release.
    const PLAN: &str = concat!(
        r#"{"suites":["flops"],"plugins":[],"runs":3,"if_idle":false,"force":true,"#,
        r#""scratch":null,"state_dir":"/s","config":null}"#,
    );
    const REPORT: &str = concat!(
        r#"{"code":3,"benchmarks":[{"name":"x","value":1.5,"unit":"s","spread":null}],"#,
        r#""messages":["not idle"]}"#,
    );

    fn report() -> NodeReport {
        let result = Benchmark::with(|result| {
            result.name = Some("x".into());
            result.value = Some(1.5);
            result.unit = Some("s".into());
        });
        NodeReport {
            exit_code: 3,
            results: vec![result],
            messages: vec!["not idle".into()],
        }
    }

    #[tokio::test]
    async fn the_agent_speaks_as_the_first_release_does() {
        let (mut caller, input) = tokio::io::duplex(1024);
        let request = format!("{PLAN}\n");
        caller.write_all(request.as_bytes()).await.unwrap();

        let mut sent = Vec::new();
        let send = |bytes: &[u8]| io::Write::write_all(&mut sent, bytes);
        let measure = async |plan: Plan| {
            assert_eq!(serde_json::to_string(&plan).unwrap(), PLAN);
            report()
        };
        serve_caller(input, send, measure).await.unwrap();
        assert_eq!(String::from_utf8(sent).unwrap().trim(), REPORT);
    }

    #[tokio::test]
    async fn the_agent_stops_when_its_caller_has_gone() {
        let request = format!("{PLAN}\n");
        let never_ends = async |_: Plan| std::future::pending().await;
        let served = serve_caller(request.as_bytes(), |_| Ok(()), never_ends).await;
        assert!(served.is_ok());
    }

    #[tokio::test]
    async fn the_caller_finds_the_report_among_other_lines() {
        let lines = format!("\n\nWelcome to n1\n{REPORT}\n");
        assert_eq!(read_report(lines.as_bytes()).await.unwrap(), Some(report()));
        assert_eq!(read_report(&b"\n\n"[..]).await.unwrap(), None);
    }
}
