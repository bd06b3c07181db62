//! Gathers the state of many nodes: once with [`survey`], or continuously with a [`LiveView`].
//!
//! Both need a tokio runtime. Both raise the process's soft limit on open files to the hard one,
//! since they hold a connection to each node.
//!
//! ```
//! use rollcall_collector::{HostList, Options, survey};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! # let silent_node = std::net::TcpListener::bind("127.0.0.1:0")?;
//! # let list = silent_node.local_addr()?.to_string();
//! let hosts: HostList = list.parse()?; // such as "n[01-16]"
//! let options = Options::default().timeout(std::time::Duration::from_millis(100));
//! for node in survey(&hosts, &options).await.nodes {
//!     println!("{} is {}", node.name, node.state);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// From the top down: `survey` and `live` ask the nodes, `tracker` turns a node's replies into its
// state, `link` carries commands and replies, and `hosts` reads the lists of whom to ask.
mod hosts;
mod link;
mod live;
mod logins;
mod options;
mod report;
mod sufficiency;
mod survey;
mod tracker;

pub use hosts::{Groups, Host, HostError, HostFile, HostFormat, HostList};
// The client reads the files that a slurm.conf includes.
#[doc(hidden)]
pub use hosts::ReadInclude;
pub use live::LiveView;
// The launcher lends its connections to a survey with these.
#[doc(hidden)]
pub use logins::{AgentStream, Logins};
pub use options::Options;
pub use survey::survey;
pub use tracker::node_from_reply;
