//! Gathers the state of many nodes: once with [`survey`], or continuously with a [`LiveView`].
//!
//! Both need a tokio runtime, and both raise the process's soft limit on descriptors to the hard one.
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

mod connection;
mod descriptors;
mod extras;
mod fault;
mod groups;
mod host;
mod host_file;
mod host_list;
mod live;
mod options;
mod survey;
mod tracker;

pub use groups::Groups;
pub use host::{Host, HostError};
pub use host_file::{HostFile, HostFormat};
pub use host_list::HostList;
pub use live::LiveView;
pub use options::Options;
pub use survey::survey;
#[doc(hidden)]
pub use tracker::node_from_reply;
