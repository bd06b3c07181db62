//! Slurm as a second source of what is known of the nodes.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_collector::{Groups, HostFile, HostFormat, HostList};
use rollcall_schemas::model::{Node, SlurmNode};
use rollcall_support::lock;

use super::command::SlurmError;
use super::marks;
use super::report::{self, ListedNode};
use crate::os::host_name::{short_name, short_names_of};

/// How long an answer serves a client that surveys again and again.
const MAX_AGE: Duration = Duration::from_secs(10);

type Observer = Arc<dyn Fn(Option<&SlurmError>) + Send + Sync>;

/// The Slurm that `sinfo` and `squeue` on this machine talk to; see
/// [`Client::slurm`](crate::Client::slurm).
///
/// Each of the two is called once for the whole cluster, and at most every 10 s. Clones share the
/// answers.
#[derive(Clone, Default)]
pub struct Slurm {
    shared: Arc<Shared>,
    observer: Option<Observer>,
}

#[derive(Default)]
struct Shared {
    latest: Mutex<Option<Arc<Answer>>>,
    /// Whoever asks Slurm holds this.
    turn: tokio::sync::Mutex<()>,
    is_polled: AtomicBool,
}

/// What Slurm last said, and why it has not answered since.
pub(crate) struct Answer {
    received_at: Instant,
    nodes: Arc<Vec<ListedNode>>,
    /// By [`short_name`], and by the whole name in lower case.
    by_name: HashMap<String, Arc<SlurmNode>>,
    error: Option<SlurmError>,
}

impl Slurm {
    /// Calls `observer` with the cause when Slurm stops answering, and with `None` when it answers
    /// again.
    #[doc(hidden)]
    pub fn observe(
        mut self,
        observer: impl Fn(Option<&SlurmError>) + Send + Sync + 'static,
    ) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// From now on only [`Slurm::ask`] asks, and no survey does.
    #[doc(hidden)]
    pub fn leave_asking_to_caller(&self) {
        self.shared.is_polled.store(true, Ordering::Relaxed);
    }

    /// Asks Slurm now. Returns whether its nodes are others than before.
    #[doc(hidden)]
    pub async fn ask(&self) -> bool {
        let _turn = self.shared.turn.lock().await;
        let before = self.latest();
        let after = self.ask_in_turn().await;
        before.is_none_or(|before| !before.addresses().eq(after.addresses()))
    }

    /// Whether Slurm answered when it was last asked.
    #[doc(hidden)]
    pub fn is_answering(&self) -> bool {
        self.latest().is_some_and(|answer| answer.error.is_none())
    }

    /// An answer that is fresh enough.
    pub(crate) async fn answer(&self) -> Arc<Answer> {
        if let Some(answer) = self.fresh_answer() {
            return answer;
        }
        let _turn = self.shared.turn.lock().await;
        match self.fresh_answer() {
            Some(answer) => answer,
            None => self.ask_in_turn().await,
        }
    }

    /// As [`Slurm::answer`], but an old answer is returned at once while a new one is fetched.
    pub(crate) async fn answer_soon(&self) -> Arc<Answer> {
        let Some(latest) = self.latest() else {
            return self.answer().await;
        };
        if self.fresh_answer().is_none() && self.shared.turn.try_lock().is_ok() {
            let slurm = self.clone();
            tokio::spawn(async move { slurm.answer().await });
        }
        latest
    }

    /// Slurm's nodes. This blocks.
    pub(crate) fn hosts(&self) -> Result<HostList, SlurmError> {
        // This thread may be one of a runtime's, which cannot run another.
        let asked = std::thread::scope(|scope| {
            let asking = scope.spawn(|| {
                let mut builder = tokio::runtime::Builder::new_current_thread();
                let runtime = builder.enable_all().build().ok()?;
                Some(runtime.block_on(self.answer()))
            });
            asking.join().ok().flatten()
        });
        let answer = asked.ok_or_else(|| SlurmError::failed("sinfo", "it cannot be started"))?;
        match &answer.error {
            Some(error) if answer.nodes.is_empty() => Err(error.clone()),
            _ => answer.hosts(),
        }
    }

    pub(crate) fn is_polled(&self) -> bool {
        self.shared.is_polled.load(Ordering::Relaxed)
    }

    fn latest(&self) -> Option<Arc<Answer>> {
        lock(&self.shared.latest).clone()
    }

    fn fresh_answer(&self) -> Option<Arc<Answer>> {
        let latest = self.latest()?;
        (self.is_polled() || latest.received_at.elapsed() < MAX_AGE).then_some(latest)
    }

    async fn ask_in_turn(&self) -> Arc<Answer> {
        let before = self.latest();
        let answer = match report::nodes_with_jobs().await {
            Ok(nodes) => Answer::new(Arc::new(nodes), None),
            // Slurm's drains hold while its controller is away.
            Err(error) => {
                let nodes = before.as_ref().map(|before| Arc::clone(&before.nodes));
                Answer::new(nodes.unwrap_or_default(), Some(error))
            }
        };
        let had_error = before.is_some_and(|before| before.error.is_some());
        if let Some(observer) = &self.observer
            && had_error != answer.error.is_some()
        {
            observer(answer.error.as_ref());
        }
        let answer = Arc::new(answer);
        *lock(&self.shared.latest) = Some(Arc::clone(&answer));
        answer
    }
}

impl fmt::Debug for Slurm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slurm").finish_non_exhaustive()
    }
}

impl Answer {
    fn new(nodes: Arc<Vec<ListedNode>>, error: Option<SlurmError>) -> Self {
        let mut by_name = HashMap::new();
        let mut by_other_name = HashMap::<String, Vec<Arc<SlurmNode>>>::new();
        for node in nodes.iter() {
            let mut facts = node.facts.clone();
            facts.error = error.as_ref().map(ToString::to_string);
            let facts = Arc::new(facts);

            let mut other_names = [&node.name, &node.hostname, &node.address]
                .map(|name| short_name(name))
                .to_vec();
            other_names.sort();
            other_names.dedup();
            for name in other_names {
                by_other_name
                    .entry(name)
                    .or_default()
                    .push(Arc::clone(&facts));
            }
            by_name.insert(node.name.to_lowercase(), facts);
        }
        // A name that several of Slurm's nodes share means none of them.
        for (name, sharers) in by_other_name {
            if let [only] = &sharers[..] {
                by_name.entry(name).or_insert_with(|| Arc::clone(only));
            }
        }
        Self {
            received_at: Instant::now(),
            nodes,
            by_name,
            error,
        }
    }

    /// Puts Slurm's word beside each of `nodes` that Slurm knows.
    pub(crate) fn mark(&self, nodes: &mut [Node]) {
        let silence = self
            .error
            .as_ref()
            .map(|error| Arc::new(SlurmNode::with(|node| node.error = Some(error.to_string()))));
        for node in nodes {
            if let Some(facts) = self.facts_of(node).or(silence.as_ref()) {
                marks::put_beside(node, Arc::clone(facts));
            }
        }
    }

    fn facts_of(&self, node: &Node) -> Option<&Arc<SlurmNode>> {
        let by_whole_name = self.by_name.get(&node.name);
        by_whole_name.or_else(|| short_names_of(node).find_map(|name| self.by_name.get(&name)))
    }

    fn addresses(&self) -> impl Iterator<Item = (&str, &str)> {
        self.nodes.iter().map(|node| (&*node.name, &*node.address))
    }

    /// The nodes as slurm.conf would list them.
    fn hosts(&self) -> Result<HostList, SlurmError> {
        let mut config = String::new();
        for (name, address) in self.addresses() {
            config += &format!("NodeName={name}");
            if address != name {
                config += &format!(" NodeAddr={address}");
            }
            config.push('\n');
        }
        let format = Some(HostFormat::Slurm);
        match HostFile::read(config.as_bytes(), format, &mut Groups::default()) {
            Ok(file) => Ok(file.hosts),
            Err(error) => Err(SlurmError::failed("sinfo", &error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(name: &str, hostname: &str) -> ListedNode {
        ListedNode {
            name: name.into(),
            address: hostname.into(),
            hostname: hostname.into(),
            facts: SlurmNode::with(|node| node.name = Some(name.into())),
        }
    }

    #[test]
    fn a_node_is_found_by_any_name_that_only_it_has() {
        let nodes = vec![
            listed("a", "gpu7.lab"),
            listed("b", "localhost"),
            listed("c", "localhost"),
        ];
        let answer = Answer::new(Arc::new(nodes), None);
        let slurms_name = |name: &str| {
            let node = Node::with(|node| node.name = name.into());
            answer.facts_of(&node)?.name.clone()
        };
        assert_eq!(slurms_name("GPU7").as_deref(), Some("a"));
        assert_eq!(slurms_name("c.lab").as_deref(), Some("c"));
        assert_eq!(slurms_name("localhost"), None);
    }
}
