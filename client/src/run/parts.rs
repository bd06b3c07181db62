//! Turns a placement into what the launcher needs: the way to each node, and each rank's variables.

use rollcall_collector::Host;
use rollcall_launcher::{Job, Part, Route, SlurmStep};
use rollcall_mapper::Placement;
use rollcall_schemas::model::Node;
use rollcall_schemas::nodeset::fold_for_slurm;
use rollcall_ssh::Target;

use crate::allocation::Allocation;
use crate::os::user;

/// The way to the agent of `node`.
pub(crate) fn route(node: &Node, allocation: Option<&Allocation>) -> Route {
    let entry = node
        .ssh
        .as_deref()
        .and_then(|entry| entry.parse::<Host>().ok());
    let is_here =
        node.local == Some(true) && entry.as_ref().and_then(Host::user).is_none_or(is_own_name);
    // Under `salloc`, this machine may be one of the job's nodes while this process is in no step.
    if is_here && node.srun_flags.is_none() {
        return Route::Here;
    }
    if let Some(step) = allocation.and_then(|allocation| slurm_step(node, allocation)) {
        return Route::Srun(step);
    }
    match entry {
        Some(entry) => Route::Ssh(entry.target()),
        None => Route::Ssh(Target::new(node.reachable_name(), None, None)),
    }
}

/// The step on `node`, if that is one of a Slurm job's.
pub(super) fn slurm_step(node: &Node, allocation: &Allocation) -> Option<SlurmStep> {
    let flags = node.srun_flags.iter().flat_map(|flags| flags.iter());
    Some(SlurmStep {
        nodes: vec![allocation.slurm_name(node)?.to_owned()],
        gpu_flags: flags.map(str::to_owned).collect(),
    })
}

fn is_own_name(name: &str) -> bool {
    name == user::name(rustix::process::geteuid().as_raw())
}

/// Each node's part of the attempt with this number.
pub(super) fn of(
    placement: &Placement,
    attempt: u32,
    job: &Job,
    allocation: Option<&Allocation>,
) -> Vec<Part> {
    let names = placement.nodes.iter().map(|node| &*node.name);
    let mut of_job = Variables::default();
    of_job.set(&["ROLLCALL_SIZE", "WORLD_SIZE"], placement.ranks());
    of_job.set(&["ROLLCALL_ATTEMPT"], attempt);
    of_job.set(&["ROLLCALL_NODES"], fold_for_slurm(names));
    of_job.set(&["MASTER_ADDR"], meeting_point(placement));

    let mut parts = Vec::new();
    let mut first_rank = 0;
    for (index, node) in placement.nodes.iter().enumerate() {
        let mut of_node = of_job.clone();
        of_node.set(&["ROLLCALL_LOCAL_SIZE", "LOCAL_WORLD_SIZE"], node.slots);
        of_node.set(&["ROLLCALL_SHARE"], node.share / f64::from(node.slots));
        of_node.set(&["ROLLCALL_NODE"], &node.name);
        of_node.set(&["GROUP_RANK", "NODE_RANK"], index);

        let mut part = Part::new(&node.name, route(&node.node, allocation), of_node.0);
        let node_gpus = job.has_node_gpus().then(|| node.distinct_gpus());
        let mut gpus_by_rank = node.gpus_by_rank();
        for local_rank in 0..node.slots {
            let mut of_rank = Variables::default();
            of_rank.set(&["ROLLCALL_RANK", "RANK"], first_rank + local_rank);
            of_rank.set(&["ROLLCALL_LOCAL_RANK", "LOCAL_RANK"], local_rank);
            if let Some(own_gpus) = gpus_by_rank.next() {
                let visible = node_gpus.as_deref().unwrap_or(own_gpus);
                for (name, value) in node.gpu_variables(visible) {
                    of_rank.set(&[name], value);
                }
            }
            part = part.rank(of_rank.0);
        }
        if job.is_bound() {
            let by_rank = node
                .core_ids
                .chunks(placement.cores_per_rank.max(1) as usize);
            part.bind(by_rank.map(Vec::from).collect());
        }
        first_rank += node.slots;
        parts.push(part);
    }
    parts
}

/// Where the ranks find rank 0. Its listed name may be an alias that only this machine's ssh knows.
fn meeting_point(placement: &Placement) -> String {
    let [first, _, ..] = &placement.nodes[..] else {
        return "127.0.0.1".into();
    };
    match placement.addresses()[0] {
        Some(address) => address.to_string(),
        None => first.node.reachable_name().into(),
    }
}

#[derive(Clone, Default)]
struct Variables(Vec<(String, String)>);

impl Variables {
    /// Gives one value to each of `names`.
    fn set(&mut self, names: &[&str], value: impl ToString) {
        for name in names {
            self.0.push(((*name).into(), value.to_string()));
        }
    }
}
