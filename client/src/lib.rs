//! The library that users call: survey a cluster, and map a job onto it.
//!
//! ```
//! use rollcall_client::{Client, Request};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! match Client::this_machine().map(&Request::range(1..=64)).await {
//!     Ok(placement) => println!("room for {} ranks", placement.nodes[0].slots),
//!     Err(no_fit) => println!("{no_fit}"),
//! }
//! # }
//! ```

pub use rollcall_collector::{Host, HostError, HostList, LiveView, Options};
use rollcall_daemon::{Sampler, Settings};
pub use rollcall_mapper::{Assignment, Format, NoFit, Placement, Rejection, Request, map};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::{Section, Sections};
pub use rollcall_schemas::{model, text::Bytes};

/// A set of nodes, and the way to ask them. Its methods need a tokio runtime.
pub struct Client(Nodes);

enum Nodes {
    ThisMachine(Box<Sampler>),
    Daemons(HostList, Options),
}

impl Client {
    /// The daemons on `hosts`.
    pub fn new(hosts: HostList, options: Options) -> Self {
        Self(Nodes::Daemons(hosts, options))
    }

    /// This machine alone, read in this process. It needs no daemon.
    pub fn this_machine() -> Self {
        Self(Nodes::ThisMachine(Box::new(Sampler::new(Settings::default()))))
    }

    /// The state of every node now.
    pub async fn survey(&self) -> Cluster {
        match &self.0 {
            Nodes::Daemons(hosts, options) => rollcall_collector::survey(hosts, options).await,
            Nodes::ThisMachine(sampler) => {
                let reply = sampler.sample(Sections::ANSWERS.with(Section::Identity.into())).await;
                let hostname =
                    reply.system.as_ref().and_then(|system| system.identity.as_ref()?.hostname.as_deref());
                // The kernel takes any bytes for a host name, and a launcher does not.
                let host = [hostname.unwrap_or_default(), "localhost"]
                    .into_iter()
                    .find_map(|name| name.parse().ok());
                Cluster::new(host.map(|host| rollcall_collector::node_from_reply(&host, reply)))
            }
        }
    }

    /// Surveys the nodes and places the request on them. Nothing is reserved.
    pub async fn map(&self, request: &Request) -> Result<Placement, NoFit> {
        map(&self.survey().await, request)
    }
}
