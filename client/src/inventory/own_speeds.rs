//! A copy, on the caller's machine, of the speeds that its user has measured on nodes.
//!
//! A user's results lie in that user's home on each node, where the node's daemon does not look. With
//! this copy they count all the same when the user asks the daemon.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Benchmark, Capability, Cluster, Node};
use rollcall_support::file::write_atomically;
use rollcall_support::os::{path_variable, state_home};
use rollcall_support::slow_file::{USUAL_TIMEOUT, read_within};
use serde::{Deserialize, Serialize};

use crate::os::thread::run_blocking;

const VERSION: u32 = 1;
const FILE_NAME: &str = "measured-nodes.json";
/// Nothing renews these figures, so they do not count for ever.
const MAX_AGE_S: f64 = 90.0 * 86_400.0;
/// A survey goes on without the copy, if that lies on a mount that hangs.
const SURVEY_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OwnSpeeds {
    version: u32,
    #[serde(default)]
    nodes: Vec<MeasuredNode>,
}

#[derive(Serialize, Deserialize)]
struct MeasuredNode {
    name: String,
    hostname: String,
    boot_id: String,
    hardware: Hardware,
    /// The time to which the ages of the figures refer.
    unix_s: f64,
    benchmarks: Vec<Benchmark>,
    gpus: HashMap<String, Vec<Benchmark>>,
}

/// If any of this changes, the figures are of another machine.
#[derive(PartialEq, Serialize, Deserialize)]
struct Hardware {
    cpu_model: Option<String>,
    cores: Option<u32>,
    memory_gib: Option<u64>,
}

impl Hardware {
    fn of(capability: &Capability) -> Self {
        let cpu = capability.cpu.as_ref();
        let memory_bytes = capability
            .memory
            .as_ref()
            .and_then(|memory| memory.total_bytes);
        Self {
            cpu_model: cpu.and_then(|cpu| cpu.model.clone()),
            cores: cpu.and_then(|cpu| cpu.cores),
            memory_gib: memory_bytes.map(|bytes| bytes >> 30),
        }
    }
}

fn usual_path() -> Option<PathBuf> {
    let directory = path_variable("ROLLCALL_STATE_DIR");
    let directory = directory.or_else(|| Some(state_home()?.join("rollcall")))?;
    Some(directory.join(FILE_NAME))
}

fn unix_s() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}

impl OwnSpeeds {
    /// The user's copy. It is empty if it cannot be read, since the nodes still have the results.
    pub(super) async fn load() -> Self {
        let Some(path) = usual_path() else {
            return Self::default();
        };
        match run_blocking(move || Self::read(&path, SURVEY_TIMEOUT)).await {
            Ok(Ok(speeds)) if speeds.version == VERSION => speeds,
            _ => Self::default(),
        }
    }

    /// Adds the figures of `cluster` to the user's copy. This blocks.
    pub(crate) fn store(cluster: &Cluster) -> io::Result<()> {
        let path = usual_path().ok_or_else(|| io::Error::other("HOME is not set"))?;
        let stored = Self::store_at(&path, cluster);
        stored.map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))
    }

    fn store_at(path: &Path, cluster: &Cluster) -> io::Result<()> {
        let mut speeds = match Self::read(path, USUAL_TIMEOUT) {
            Ok(speeds) if speeds.version > VERSION => {
                return Err(io::Error::other("it was written by a later release"));
            }
            Ok(speeds) => speeds,
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
                Self::default()
            }
            Err(cause) => return Err(cause),
        };
        speeds.add(cluster, unix_s());
        if let Some(directory) = path.parent() {
            std::fs::create_dir_all(directory)?;
        }
        write_atomically(path, &serde_json::to_vec(&speeds)?, None)
    }

    /// Of a file of another version, only that version is read.
    fn read(path: &Path, timeout: Duration) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let damaged = |cause| io::Error::new(ErrorKind::InvalidData, cause);
        let content = read_within(path, timeout)?;
        let Header { version } = serde_json::from_slice(&content).map_err(damaged)?;
        if version != VERSION {
            let nodes = Vec::new();
            return Ok(Self { version, nodes });
        }
        serde_json::from_slice(&content).map_err(damaged)
    }

    fn add(&mut self, cluster: &Cluster, now_s: f64) {
        let mut by_name = HashMap::new();
        let earlier = std::mem::take(&mut self.nodes).into_iter();
        let current = cluster
            .nodes
            .iter()
            .filter_map(|node| MeasuredNode::of(node, now_s));
        for node in earlier
            .filter(|node| now_s - node.unix_s < MAX_AGE_S)
            .chain(current)
        {
            by_name.insert(node.name.to_lowercase(), node);
        }
        self.version = VERSION;
        self.nodes = by_name.into_values().collect();
        self.nodes.sort_by(|one, other| one.name.cmp(&other.name));
    }

    /// Gives the nodes that were asked through daemons the figures that are newer than their own.
    pub(super) fn apply(&self, cluster: &mut Cluster) {
        let mut by_hostname = HashMap::<&str, Vec<&MeasuredNode>>::new();
        for measured in &self.nodes {
            by_hostname
                .entry(&measured.hostname)
                .or_default()
                .push(measured);
        }
        let now_s = unix_s();
        for node in cluster.nodes.iter_mut().filter(|node| node.port.is_some()) {
            let hostname = node.hostname.as_deref().unwrap_or_default();
            for measured in by_hostname.get(hostname).into_iter().flatten() {
                measured.apply(node, now_s);
            }
        }
    }
}

impl MeasuredNode {
    fn of(node: &Node, now_s: f64) -> Option<Self> {
        let (boot_id, hostname) = node.machine()?;
        let capability = node.capability.as_deref()?;
        let mut gpus = HashMap::new();
        for gpu in &capability.gpus {
            gpus.extend(gpu.uuid.clone().map(|uuid| (uuid, gpu.benchmarks.clone())));
        }
        Some(Self {
            name: node.name.clone(),
            hostname: hostname.into(),
            boot_id: boot_id.into(),
            hardware: Hardware::of(capability),
            unix_s: now_s,
            benchmarks: capability.benchmarks.clone(),
            gpus,
        })
    }

    /// `node` has this host name. Many machines are called `localhost`, so more must be alike.
    fn apply(&self, node: &mut Node, now_s: f64) {
        let is_same_boot = node
            .machine()
            .is_some_and(|(boot_id, _)| boot_id == self.boot_id);
        let is_same_machine = is_same_boot || node.name.eq_ignore_ascii_case(&self.name);
        let Some(capability) = node.capability.as_mut().filter(|_| is_same_machine) else {
            return;
        };

        let elapsed_s = (now_s - self.unix_s).max(0.0).round();
        let capability = Arc::make_mut(capability);
        if Hardware::of(capability) == self.hardware {
            merge(&mut capability.benchmarks, &self.benchmarks, elapsed_s);
        }
        for gpu in &mut capability.gpus {
            if let Some(figures) = gpu.uuid.as_ref().and_then(|uuid| self.gpus.get(uuid)) {
                merge(&mut gpu.benchmarks, figures, elapsed_s);
            }
        }
    }
}

/// Of two figures with one name, the newer holds. Those of `copied` are `elapsed_s` older than they
/// say.
fn merge(reported: &mut Vec<Benchmark>, copied: &[Benchmark], elapsed_s: f64) {
    for figure in copied {
        let age_s = figure.age_s.unwrap_or(0.0) + elapsed_s;
        if age_s > MAX_AGE_S {
            continue;
        }
        let mut figure = figure.clone();
        figure.age_s = Some(age_s);
        match reported.iter_mut().find(|own| own.name == figure.name) {
            Some(own) if own.age_s > figure.age_s => *own = figure,
            Some(_) => {}
            None => reported.push(figure),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One node that is asked through a daemon, with a figure of this value and age if there is one.
    fn cluster(name: &str, boot_id: &str, cores: u32, figure: Option<(f64, f64)>) -> Cluster {
        let benchmark = figure.map_or(String::new(), |(value, age_s)| {
            format!("<benchmark name='flops' value='{value}' age_s='{age_s}'/>")
        });
        let xml = format!(
            "<cluster><node name='{name}' state='up' hostname='h' port='7887'>
               <status boot_id='{boot_id}'/>
               <capability><cpu cores='{cores}'/>{benchmark}</capability>
             </node></cluster>"
        );
        Cluster::from_xml(xml.as_bytes()).unwrap()
    }

    #[test]
    fn a_copied_figure_counts_on_the_same_machine_unless_it_has_a_newer_one() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        std::fs::write(&path, "torn").unwrap();
        OwnSpeeds::store_at(&path, &cluster("n1", "b1", 8, Some((50.0, 1000.0)))).unwrap();
        let speeds = OwnSpeeds::read(&path, Duration::from_secs(60)).unwrap();

        let flops = |mut cluster: Cluster| {
            speeds.apply(&mut cluster);
            cluster.nodes[0]
                .capability
                .as_ref()
                .unwrap()
                .benchmark("flops")
        };
        assert_eq!(flops(cluster("n1", "rebooted", 8, None)), Some(50.0));
        assert_eq!(flops(cluster("alias", "b1", 8, None)), Some(50.0));
        assert_eq!(
            flops(cluster("n1", "b1", 8, Some((40.0, 9000.0)))),
            Some(50.0)
        );
        assert_eq!(
            flops(cluster("n1", "b1", 8, Some((40.0, 10.0)))),
            Some(40.0)
        );
        assert_eq!(flops(cluster("n2", "b2", 8, None)), None);
        assert_eq!(flops(cluster("n1", "b1", 16, None)), None);
    }

    #[test]
    fn a_file_of_a_later_release_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        let later = r#"{"version": 2, "nodes": {}}"#;
        std::fs::write(&path, later).unwrap();
        assert!(OwnSpeeds::store_at(&path, &cluster("n1", "b1", 8, None)).is_err());
        assert_eq!(std::fs::read_to_string(&path).unwrap(), later);
    }
}
