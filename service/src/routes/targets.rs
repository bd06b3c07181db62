//! Lists the daemons for Prometheus's HTTP service discovery.

use std::collections::BTreeMap;

use rollcall_client::api::Parameter;
use rollcall_schemas::model::Node;
use serde::Serialize;

use super::call::Call;
use crate::reply::{Answer, Reply};

/// One daemon, in Prometheus's format.
#[derive(Serialize)]
struct TargetGroup {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// A node that is down stays in the list, so that Prometheus gives it an `up` of 0.
pub(super) async fn list(call: Call) -> Answer {
    let query = call.query(&[Parameter::Hosts])?;
    let engine = call.engine_for(query).await?;
    call.view(&engine, |cluster| {
        let groups: Vec<_> = cluster.nodes.iter().filter_map(target_group).collect();
        Ok(Reply::json(&groups))
    })
    .await
}

/// Returns `None` for a node without a port, which has no daemon to scrape.
fn target_group(node: &Node) -> Option<TargetGroup> {
    let port = node.port?;
    let is_ipv6 = node.name.contains(':');
    let target = if is_ipv6 {
        format!("[{}]:{port}", node.name)
    } else {
        format!("{}:{port}", node.name)
    };
    Some(TargetGroup {
        targets: [target],
        labels: labels(node),
    })
}

fn labels(node: &Node) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    if let Some(capability) = &node.capability {
        for label in &capability.labels {
            if let (Some(name), Some(value)) = (&label.name, &label.value) {
                // Prometheus allows only letters, digits and `_` in a label's name.
                let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                labels.insert(format!("__meta_rollcall_label_{name}"), value.clone());
            }
        }
    }
    labels.insert("node".into(), node.name.clone());
    labels.insert("__meta_rollcall_state".into(), node.state.to_string());
    if node.tls.is_some() {
        labels.insert("__scheme__".into(), "https".into());
    }
    labels
}
