//! One look at the nodes and at who holds them, as one viewer may have it.

use std::collections::HashMap;

use rollcall_client::api::{Extra, Query, Refusal};
use rollcall_client::engine::{Findings, Holders, run_blocking, unix_s};
use rollcall_schemas::model::{Cluster, Node};

use crate::reply::Answer;
use crate::routes::call::Call;
use crate::routes::node_set::no_node;

/// To ask for processes makes every node report them, which a large cluster is spared.
pub(super) const MAX_NODES_WITH_PROCESSES: usize = 500;

/// Whether a survey should have the processes that use no GPU.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Processes {
    Unwanted,
    /// It has them if the viewer may see them, and the cluster is small enough.
    Wanted,
}

pub(super) struct Survey {
    pub(super) cluster: Cluster,
    pub(super) findings: Findings,
    /// Whether the viewer may learn who runs what on the nodes.
    pub(super) shows_users: bool,
    /// Why the store's claims and drains are missing, if they are.
    pub(super) store_error: Option<String>,
    /// These two are in the order of the nodes.
    holders: Vec<Holders>,
    labels: Vec<String>,
    now_unix_s: f64,
}

/// One node of a survey.
#[derive(Clone, Copy)]
pub(super) struct SurveyedNode<'a> {
    pub(super) node: &'a Node,
    /// What the page calls the node. No other node has this label.
    pub(super) label: &'a str,
    pub(super) holders: &'a Holders,
    now_unix_s: f64,
}

impl SurveyedNode<'_> {
    /// The time since a moment. The page is told ages, since a browser's clock may be wrong.
    pub(super) fn age_s(&self, then_unix_s: f64) -> f64 {
        (self.now_unix_s - then_unix_s).max(0.0)
    }
}

impl Survey {
    /// Waits for a turn, looks at the nodes, and gives the survey to `render` on a thread.
    pub(super) async fn render(
        call: &Call,
        processes: Processes,
        render: impl FnOnce(&Self) -> Answer + Send + 'static,
    ) -> Answer {
        let mut engine = call.engine_for(Query::default()).await?;
        let caller = call.caller(None);
        let shows_users = call.may_see_users();

        let _turn = call.state.limits.views.enter().await?;
        let mut found = engine.survey_holders(&caller).await?;
        let is_small = found.cluster.nodes.len() <= MAX_NODES_WITH_PROCESSES;
        if processes == Processes::Wanted && shows_users && is_small {
            engine.options = Extra::Processes.add_to(engine.options);
            found = engine.survey_holders(&caller).await?;
        }

        let findings = engine.inventory.findings;
        run_blocking(move || {
            render(&Self {
                labels: labels_of(&found.cluster.nodes),
                now_unix_s: unix_s(),
                cluster: found.cluster,
                findings,
                shows_users,
                holders: found.holders,
                store_error: found.store_error,
            })
        })
        .await?
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = SurveyedNode<'_>> {
        let nodes = self.cluster.nodes.iter().enumerate();
        nodes.map(|(index, node)| SurveyedNode {
            node,
            label: &self.labels[index],
            holders: &self.holders[index],
            now_unix_s: self.now_unix_s,
        })
    }

    pub(super) fn find(&self, label: &str) -> Result<SurveyedNode<'_>, Refusal> {
        let found = self.entries().find(|entry| entry.label == label);
        found.ok_or_else(|| no_node(label))
    }
}

/// A node's label is its name, with its port or its login only where several nodes have that name.
fn labels_of(nodes: &[Node]) -> Vec<String> {
    let mut counts = HashMap::<&str, usize>::with_capacity(nodes.len());
    for node in nodes {
        *counts.entry(&node.name).or_default() += 1;
    }

    let label_of = |node: &Node| {
        let name = &node.name;
        match (&node.ssh, node.port) {
            _ if counts[name.as_str()] == 1 => name.clone(),
            (Some(login), _) => login.clone(),
            (None, Some(port)) if name.contains(':') => format!("[{name}]:{port}"),
            (None, Some(port)) => format!("{name}:{port}"),
            (None, None) => name.clone(),
        }
    };
    nodes.iter().map(label_of).collect()
}
