//! Writes a collector's nodes to NATS.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rollcall_schemas::model::{Node, NodeState};

use super::page::{self, BUCKET, Capabilities, States, VERSION};
use super::{Bucket, Nats, pack};
use crate::aside::aside;
use crate::store::Store;
use crate::{Client, Error};

/// Writes the nodes of one collector to NATS, where [`Client::from_url`] finds those of all.
#[derive(Debug)]
pub struct Publisher {
    bucket: Bucket,
    name: String,
    /// For each page, if its last write has worked.
    sent: Vec<Option<Sent>>,
    /// How many pages NATS has, if that is known.
    pages: Option<usize>,
}

#[derive(Debug)]
struct Sent {
    /// With their capabilities alone.
    nodes: Vec<Node>,
    capability_revision: u64,
    state_revision: u64,
}

/// A node whose report alone would overflow the page costs only itself.
fn fitted(nodes: &mut [Node], max_bytes: usize, pack: impl Fn(&[Node]) -> Vec<u8>) -> Vec<u8> {
    let packed = pack(nodes);
    if packed.len() <= max_bytes {
        return packed;
    }
    let share = max_bytes / nodes.len().max(1);
    for node in nodes
        .iter_mut()
        .filter(|node| super::pack(node).len() > share)
    {
        *node = Node::with(|bare| {
            (bare.name, bare.port, bare.state) = (node.name.clone(), node.port, NodeState::Unknown);
            bare.reason = Some("its report is too large for NATS".into());
        });
    }
    pack(nodes)
}

fn capabilities(nodes: &[Node]) -> Vec<u8> {
    let nodes = nodes
        .iter()
        .filter_map(|node| Some((page::key(node), node.capability.clone()?)))
        .collect();
    pack(&Capabilities {
        version: VERSION,
        nodes,
    })
}

/// The same value has the same address, so most are not even compared.
fn are_alike(a: &[Node], b: &[Node]) -> bool {
    let same = |(a, b): (&Node, &Node)| {
        (&a.name, a.port) == (&b.name, b.port)
            && a.capability.as_ref().map(Arc::as_ptr) == b.capability.as_ref().map(Arc::as_ptr)
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}

impl Publisher {
    /// `name` tells this collector from the others, and has letters, digits, `-` and `_`. It connects when it is
    /// first used.
    pub fn new(url: &str, name: &str) -> Result<Self, Error> {
        if !(1..=64).contains(&name.len())
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(Error::Source(
                "a collector's name has up to 64 letters, digits, '-' and '_'".into(),
            ));
        }
        let bucket = Bucket::new(Nats::new(url).map_err(Error::Source)?, BUCKET);
        Ok(Self {
            bucket,
            name: name.into(),
            sent: Vec::new(),
            pages: None,
        })
    }

    /// The claims and drains that all collectors of this NATS share.
    pub fn store(&self) -> Store {
        Store::of_nats(Arc::clone(&self.bucket.nats))
    }

    async fn write_page(
        &self,
        number: usize,
        nodes: &[Node],
        interval: Duration,
    ) -> Result<Sent, String> {
        let (max_bytes, name, failed) = (self.bucket.nats.max_bytes(), &self.name, || {
            "no thread could be started".to_owned()
        });
        let known = self
            .sent
            .get(number)
            .and_then(Option::as_ref)
            .filter(|sent| are_alike(&sent.nodes, nodes));
        let mut own = nodes.to_vec();
        let revision = match known {
            Some(sent) => sent.capability_revision,
            None => {
                let mut own = own.clone();
                let value = aside(Duration::MAX, move || {
                    fitted(&mut own, max_bytes, capabilities)
                })
                .await
                .ok_or_else(failed)?;
                self.bucket
                    .put(&format!("capability.{name}.{number}"), value)
                    .await?
            }
        };
        own.iter_mut()
            .for_each(|node| (node.capability, node.local) = (None, None));
        let states = move |nodes: &[Node]| {
            pack(&States {
                version: VERSION,
                interval_s: interval.as_secs_f64(),
                revision,
                nodes: nodes.into(),
            })
        };
        let value = aside(Duration::MAX, move || fitted(&mut own, max_bytes, states))
            .await
            .ok_or_else(failed)?;
        let state_revision = self
            .bucket
            .put(&format!("state.{name}.{number}"), value)
            .await?;
        let kept = |node: &Node| {
            Node::with(|it| {
                (it.name, it.port, it.capability) =
                    (node.name.clone(), node.port, node.capability.clone())
            })
        };
        Ok(Sent {
            nodes: nodes.iter().map(kept).collect(),
            capability_revision: revision,
            state_revision,
        })
    }

    /// Removes the pages from `count` on.
    async fn trim(&self, count: usize) -> Result<usize, String> {
        let kept: HashSet<_> = (0..count).map(|number| number.to_string()).collect();
        let mut surplus = self.bucket.keys(&format!("*.{}.*", self.name)).await?;
        surplus.retain(|key| {
            key.rsplit('.')
                .next()
                .is_some_and(|number| !kept.contains(number))
        });
        for key in surplus.iter().rev() {
            self.bucket.remove(key).await?;
        }
        Ok(surplus.len())
    }

    /// Writes the nodes that `client` has now. Call it at the client's interval: after three, they are `late`.
    pub async fn publish(&mut self, client: &Client) -> Result<(), Error> {
        // First, so that no view grows old while a connection is made.
        let (nats, now) = (Arc::clone(&self.bucket.nats), Instant::now());
        let (key, ours) = (
            format!("state.{}.0", self.name),
            self.sent
                .first()
                .and_then(|sent| Some(sent.as_ref()?.state_revision)),
        );
        let stored = nats
            .persist(now + super::TIMEOUT * 3, || self.bucket.get(&key))
            .await
            .map_err(Error::Source)?;
        let stored = stored.map(|entry| entry.revision);
        // NATS has lost our pages, or they are another's.
        if stored != ours {
            (self.sent, self.pages) = Default::default();
        }
        let (cluster, interval) = (
            client.ask(&client.options, false).await?,
            client.options.pace(),
        );
        let pages = cluster.nodes.chunks(page::NODES).enumerate();
        let written =
            join_all(pages.map(|(number, nodes)| self.write_page(number, nodes, interval))).await;
        let (mut failure, count) = (
            written.iter().find_map(|page| page.as_ref().err().cloned()),
            written.len(),
        );
        self.sent = written.into_iter().map(Result::ok).collect();
        if failure.is_none() && self.pages != Some(count) {
            failure = self.trim(count).await.err();
        }
        self.pages = failure.is_none().then_some(count);
        let rival = (ours.is_some() && stored > ours).then(|| {
            format!(
                "another collector has the name {} too; give each its own --name",
                self.name
            )
        });
        failure.or(rival).map_or(Ok(()), |cause| {
            Err(Error::Source(format!("{}: {cause}", nats.name)))
        })
    }

    /// Removes this collector's nodes, which would else stay `late` for ever. Says whether it had any.
    pub async fn retire(self) -> Result<bool, Error> {
        let trimmed = self
            .bucket
            .nats
            .persist(Instant::now() + super::TIMEOUT * 5, || self.trim(0))
            .await;
        trimmed.map(|count| count > 0).map_err(Error::Source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_a_huge_report_costs_only_itself() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut node = |bytes| {
            Node::with(|node| {
                (node.state, node.hostname) = (
                    NodeState::Up,
                    Some((0..bytes).map(|_| rng.alphanumeric()).collect()),
                )
            })
        };
        let mut nodes = [node(10), node(100_000), node(10)];
        assert!(fitted(&mut nodes, 10_000, |nodes| pack(&nodes)).len() < 10_000);
        assert_eq!(
            nodes.map(|node| node.state),
            [NodeState::Up, NodeState::Unknown, NodeState::Up]
        );
    }
}
