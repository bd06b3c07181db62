//! Which nodes there are, and what they report before claims and drains are counted.

mod findings;
mod own_speeds;
mod source;
mod this_machine;
mod uncopied;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use rollcall_collector::{Host, HostList, LiveView, Options};
use rollcall_schemas::model::{Cluster, Node};
use rollcall_schemas::shared::{SharedNode, copy_all, may_have_a_machine_twice};

pub use self::findings::Findings;
pub(crate) use self::own_speeds::OwnSpeeds;
pub(crate) use self::source::Source;
pub(crate) use self::this_machine::ThisMachine;
pub(crate) use self::uncopied::Uncopied;
use crate::error::Error;
use crate::slurm::{Answer as SlurmAnswer, Slurm};
use crate::weighing::weigh_if_unmarked;

/// A source of nodes, and a selection among them. Clones share the source.
#[derive(Clone)]
pub struct Inventory {
    pub(crate) source: Arc<Source>,
    /// The hosts that are selected. `None` selects all that the source has.
    pub(crate) only: Option<HostList>,
    pub(crate) excluded: HostList,
    /// The Slurm whose word is put beside the nodes.
    pub slurm: Option<Slurm>,
    /// What the doctor has last found on the source's nodes.
    pub findings: Findings,
}

/// What a view has for a host that is selected, but that the source does not list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnlistedHosts {
    /// A node in the state `unknown`, so that a mistyped name shows.
    Shown,
    /// Nothing.
    Omitted,
}

/// What the source and Slurm have said, before any node is copied or marked.
pub(crate) struct Answers {
    nodes: SourceNodes,
    slurm: Option<Arc<SlurmAnswer>>,
    /// The moment from which the ages in the nodes' reports count on.
    pub(crate) made_at: Instant,
}

enum SourceNodes {
    Owned(Cluster),
    Shared(Vec<SharedNode>),
}

impl Inventory {
    pub(crate) fn new(source: Source) -> Self {
        Self {
            source: Arc::new(source),
            only: None,
            excluded: HostList::default(),
            slurm: None,
            findings: Findings::default(),
        }
    }

    /// Selects these hosts, in place of any earlier selection.
    pub fn select(&mut self, hosts: HostList) {
        self.only = Some(hosts);
    }

    /// Leaves these hosts out too.
    pub fn exclude(&mut self, more: HostList) {
        let earlier = std::mem::take(&mut self.excluded);
        self.excluded = earlier.into_iter().chain(more).collect();
    }

    /// Whether the selection is empty, which differs from there being no selection.
    pub(crate) fn selects_none(&self) -> bool {
        self.only.as_ref().is_some_and(HostList::is_empty)
    }

    /// The live view, if the nodes come from one.
    pub(crate) fn live_view(&self) -> Option<&LiveView> {
        match &*self.source {
            Source::Live(view) => Some(view),
            _ => None,
        }
    }

    /// Keeps the view current from now on, if the source is of a kind that can be.
    pub(crate) fn go_live(&mut self, options: &Options) -> io::Result<()> {
        match &*self.source {
            Source::Daemons(hosts) => self.start_live_view(hosts.clone(), options)?,
            #[cfg(feature = "nats")]
            Source::Nats(view) => view.keep_fresh(options.get_interval()),
            Source::ThisMachine(_) | Source::Live(_) | Source::Service(_) => {}
        }
        Ok(())
    }

    /// Replaces the source with a new live view of `hosts`.
    pub(crate) fn start_live_view(&mut self, hosts: HostList, options: &Options) -> io::Result<()> {
        let view = LiveView::on_own_thread(options.clone().weigh(weigh_if_unmarked))?;
        self.source = Arc::new(Source::Live(view));
        self.replace_live_hosts(hosts);
        Ok(())
    }

    /// Gives the live view another host list, for all clones. Returns false if there is no such
    /// view.
    pub fn replace_live_hosts(&self, mut hosts: HostList) -> bool {
        let Some(view) = self.live_view() else {
            return false;
        };
        hosts.exclude(&self.excluded);
        view.replace(&hosts);
        true
    }

    /// Changes the selection if there is one, and otherwise the source's own host list.
    pub(crate) fn change_hosts(&mut self, change: impl FnOnce(&mut HostList)) -> Result<(), Error> {
        if let Some(selection) = &mut self.only {
            change(selection);
            return Ok(());
        }
        match &*self.source {
            Source::Daemons(hosts) => {
                let mut hosts = hosts.clone();
                change(&mut hosts);
                self.source = Arc::new(Source::Daemons(hosts));
            }
            Source::Live(view) => {
                let mut hosts = view.hosts();
                change(&mut hosts);
                self.replace_live_hosts(hosts);
            }
            _ => {
                let message = "only a cluster that was opened with a node set can change its hosts";
                return Err(Error::Usage(message.into()));
            }
        }
        Ok(())
    }

    /// The selected nodes, as their source has them now.
    pub(crate) async fn nodes(
        &self,
        options: &Options,
        unlisted: UnlistedHosts,
    ) -> Result<Cluster, Error> {
        let answers = self.ask(options).await?;
        Ok(self.nodes_in(answers, unlisted))
    }

    /// The part of [`Inventory::nodes`] that waits.
    pub(crate) async fn ask(&self, options: &Options) -> Result<Answers, Error> {
        // The box keeps the sources' large and deeply nested futures out of every caller's.
        let asking = Box::pin(self.ask_source(options));
        let asking_slurm = Box::pin(self.slurms_answer());
        let (of_source, slurm) = tokio::join!(asking, asking_slurm);
        let (nodes, made_at) = of_source?;
        Ok(Answers {
            nodes,
            slurm,
            made_at,
        })
    }

    /// The part of [`Inventory::nodes`] that computes. It takes tenths of a second on 100,000 nodes.
    pub(crate) fn nodes_in(&self, answers: Answers, unlisted: UnlistedHosts) -> Cluster {
        let mut cluster = match answers.nodes {
            SourceNodes::Owned(cluster) => cluster,
            SourceNodes::Shared(nodes) => copy_all(&nodes),
        };
        if let Some(answer) = answers.slurm {
            answer.mark(&mut cluster.nodes);
        }
        // A service has compared the nodes with all of its others.
        if !matches!(*self.source, Source::Service(_)) {
            self.findings
                .mark(&mut cluster, answers.made_at, self.is_live());
        }
        self.selected(cluster, unlisted)
    }

    /// As [`Inventory::nodes`], with copies of only the nodes that have findings or no weight. Gives
    /// `None` where all nodes would have to be read anyway.
    pub(crate) async fn few_copies(
        &self,
        options: &Options,
    ) -> Result<Option<(Cluster, Uncopied)>, Error> {
        if self.slurm.is_some() || self.only.is_some() {
            return Ok(None);
        }
        let mut nodes = match &*self.source {
            Source::Live(view) => view.shared_nodes(options).await,
            #[cfg(feature = "nats")]
            Source::Nats(view) if view.is_kept_fresh() => nodes_in_nats(view).await?,
            _ => return Ok(None),
        };
        let answer_count = nodes.iter().filter(|node| node.has_capability()).count();
        if !self.findings.are_current(answer_count, true) || may_have_a_machine_twice(&nodes) {
            return Ok(None);
        }

        if !self.excluded.is_empty() {
            let is_excluded = self.excluded.names();
            nodes.retain(|node| !is_excluded(node.node()));
        }
        let mut copies = Cluster::default();
        let mut uncopied = Uncopied::new(nodes, &mut copies);
        self.findings.copy_and_mark(&mut uncopied, &mut copies);
        Ok(Some((copies, uncopied)))
    }

    /// What Slurm says, if it is to be asked.
    pub(crate) async fn slurms_answer(&self) -> Option<Arc<SlurmAnswer>> {
        let slurm = self.slurm.as_ref()?;
        if self.is_live() {
            Some(slurm.answer_soon().await)
        } else {
            Some(slurm.answer().await)
        }
    }

    /// Whether a view is there at once, without a question to any node.
    fn is_live(&self) -> bool {
        !matches!(*self.source, Source::ThisMachine(_) | Source::Daemons(_))
    }

    /// The selected ones among the source's nodes.
    pub(crate) fn selected(&self, mut cluster: Cluster, unlisted: UnlistedHosts) -> Cluster {
        if let Some(only) = &self.only {
            if unlisted == UnlistedHosts::Shown {
                let missing = only.missing_from(&cluster.nodes);
                cluster.nodes.extend(missing.map(unlisted_node));
            }
            cluster.nodes.retain(only.names());
        }
        // A host may be excluded by the name that it reports, which is known only now.
        let is_excluded = self.excluded.names();
        cluster.nodes.retain(|node| !is_excluded(node));
        cluster
    }

    /// The source's nodes, and the moment for [`Answers::made_at`].
    async fn ask_source(&self, options: &Options) -> Result<(SourceNodes, Instant), Error> {
        use SourceNodes::{Owned, Shared};

        let nodes = match &*self.source {
            Source::ThisMachine(_) if self.excludes_localhost() => Owned(Cluster::default()),
            Source::ThisMachine(machine) => Owned(Cluster::new(machine.sample(options).await)),
            Source::Daemons(hosts) => {
                let survey = survey_without(hosts, &self.excluded, options);
                let (mut cluster, own_speeds) = tokio::join!(survey, OwnSpeeds::load());
                own_speeds.apply(&mut cluster);
                Owned(cluster)
            }
            Source::Live(view) => Shared(view.shared_nodes(options).await),
            Source::Service(remote) => {
                // The service works out the ages at some time between the question and the answer.
                let asked_at = Instant::now();
                let cluster = remote.nodes(self.only.as_ref(), options).await?;
                return Ok((Owned(cluster), asked_at));
            }
            #[cfg(feature = "nats")]
            Source::Nats(view) => Shared(nodes_in_nats(view).await?),
        };
        Ok((nodes, Instant::now()))
    }

    fn excludes_localhost(&self) -> bool {
        let mut hosts = self.excluded.iter();
        hosts.any(|host| host.name() == "localhost" && !host.has_port())
    }
}

#[cfg(feature = "nats")]
async fn nodes_in_nats(view: &crate::nats::NatsView) -> Result<Vec<SharedNode>, Error> {
    let nodes = view.nodes().await;
    nodes.map_err(|error| Error::of_call(&error, error.may_pass()))
}

fn unlisted_node(host: &Host) -> Node {
    Node::with(|node| {
        node.name = host.name().into();
        node.port = Some(host.port().into());
        node.reason = Some("no collector lists it".into());
    })
}

/// Surveys the `hosts` that are not `excluded`. Each node keeps its place in the whole list.
async fn survey_without(hosts: &HostList, excluded: &HostList, options: &Options) -> Cluster {
    if excluded.is_empty() {
        return rollcall_collector::survey(hosts, options).await;
    }
    let mut asked = hosts.clone();
    asked.exclude(excluded);
    let mut cluster = rollcall_collector::survey(&asked, options).await;

    let places_in_whole_list: HashMap<_, _> = hosts
        .iter()
        .map(|host| (host.name(), host.port()))
        .zip(0..)
        .collect();
    for node in &mut cluster.nodes {
        node.place = node.place.and_then(|place_among_asked| {
            let host = asked.iter().nth(place_among_asked as usize)?;
            places_in_whole_list
                .get(&(host.name(), host.port()))
                .copied()
        });
    }
    cluster
}
