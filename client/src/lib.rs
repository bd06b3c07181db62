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

pub mod doctor;
mod this_machine;
mod user;

pub use rollcall_collector::{Host, HostError, HostList, LiveView, Options};
pub use rollcall_mapper::{Assignment, Format, NoFit, Placement, Rejection, Request, map};
use rollcall_schemas::model::Cluster;
pub use rollcall_schemas::{model, text::Bytes};

use crate::this_machine::ThisMachine;

/// A set of nodes, and the way to ask them. Its methods need a tokio runtime.
pub struct Client {
    nodes: Nodes,
    options: Options,
}

enum Nodes {
    ThisMachine(Box<ThisMachine>),
    Daemons(HostList),
}

impl Client {
    /// The daemons on `hosts`.
    pub fn new(hosts: HostList, options: Options) -> Self {
        Self { nodes: Nodes::Daemons(hosts), options }
    }

    /// This machine alone, read in this process as its daemon's config says. It needs no daemon.
    pub fn this_machine() -> Self {
        Self { nodes: Nodes::ThisMachine(Box::new(ThisMachine::new())), options: Options::default() }
    }

    /// Asks in another way.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The state of every node now.
    pub async fn survey(&self) -> Cluster {
        match &self.nodes {
            Nodes::Daemons(hosts) => rollcall_collector::survey(hosts, &self.options).await,
            Nodes::ThisMachine(machine) => Cluster::new(machine.sample(&self.options).await),
        }
    }

    /// Surveys the nodes and places the request on them. Nothing is reserved.
    pub async fn map(&self, request: &Request) -> Result<Placement, NoFit> {
        map_as_this_user(&self.survey().await, request.clone()).await
    }
}

/// As [`map`], but a request that names no user is that of this process's.
pub async fn map_as_this_user(cluster: &Cluster, mut request: Request) -> Result<Placement, NoFit> {
    let matters =
        cluster.nodes.iter().any(|node| node.status.as_ref().is_some_and(|status| status.admit.is_some()));
    if matters
        && !request.has_user()
        && let Some((name, groups)) = user::current().await
    {
        request = request.user(&name, &groups);
    }
    map(cluster, &request)
}
