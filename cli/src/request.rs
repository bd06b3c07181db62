//! The flags that say what a job needs.

use std::ops::RangeInclusive;

use rollcall_client::{Bound, Bytes, Expression, Policy, Request, Shape};

use crate::choices::one_of;
use crate::failure::Failure;

const FILTERS: &str = "Filters";
const CHOICE: &str = "The choice among the nodes that fit";

#[derive(clap::Args)]
#[command(next_help_heading = "What the job needs")]
pub struct RequestArgs {
    /// Ranks; with a range, as many as fit [default: 1]
    #[arg(short = 'n', long, value_name = "N|MIN..MAX", value_parser = ranks, allow_negative_numbers = true)]
    np: Option<Ranks>,
    /// As many ranks as fit
    #[arg(long, conflicts_with = "np")]
    all_cpus: bool,
    /// One rank on each node that fits
    #[arg(long, conflicts_with_all = ["np", "all_cpus", "per_node"])]
    all_nodes: bool,
    /// The counts that the job can use; without -n, as many as fit
    #[arg(long, value_name = "square|cube|pow2|multiple:K")]
    shape: Option<Shape>,
    /// Physical cores for each rank
    #[arg(long, value_name = "C", default_value = "1", value_parser = count, allow_negative_numbers = true)]
    cores: u32,
    /// Memory for each rank, such as 512M or 8G
    #[arg(long, value_name = "SIZE")]
    mem: Option<Bytes>,
    /// GPUs for each rank
    #[arg(long, value_name = "G", value_parser = clap::value_parser!(u32).range(..=4096), allow_negative_numbers = true)]
    gpus: Option<u32>,
    /// Free memory on each GPU; it implies one
    #[arg(long, value_name = "SIZE")]
    gpu_mem: Option<Bytes>,
    /// Also take GPUs that have compute processes
    #[arg(long)]
    share_gpus: bool,
    /// At most K ranks on a node
    #[arg(long, value_name = "K", value_parser = count, allow_negative_numbers = true)]
    per_node: Option<u32>,
    /// Let ranks share cores if too few are free
    #[arg(long)]
    oversubscribe: bool,
    /// Only CPUs with this flag, such as avx512f; may be repeated
    #[arg(long, value_name = "F", value_delimiter = ',', help_heading = FILTERS)]
    cpu_flag: Vec<String>,
    /// Only nodes with this label; may be repeated
    #[arg(long, value_name = "K[=V]", help_heading = FILTERS)]
    label: Vec<String>,
    /// Only nodes where this path is mounted and responds; may be repeated
    #[arg(long, value_name = "PATH", value_parser = absolute, help_heading = FILTERS)]
    mount: Vec<String>,
    /// Only nodes for which this holds, such as 'capability.cpu.cores >= 32'
    #[arg(long = "where", value_name = "CEL", allow_hyphen_values = true, help_heading = FILTERS)]
    conditions: Vec<Expression>,
    /// Leave out this machine
    #[arg(long, help_heading = FILTERS)]
    no_local: bool,
    /// [default: fastest]
    #[arg(long, value_parser = one_of(Policy::ALL.iter().map(|policy| (policy.name(), *policy)).collect()), help_heading = CHOICE)]
    policy: Option<Policy>,
    /// What limits the job's speed
    #[arg(long, default_value = "compute", value_parser = one_of(vec![("compute", Bound::Compute), ("memory", Bound::Memory)]), help_heading = CHOICE)]
    bound: Bound,
    /// Keep the job to one value of this label, such as rack
    #[arg(long, value_name = "LABEL", help_heading = CHOICE)]
    within: Option<String>,
    /// Fill nodes by this number, highest first, such as '-availability.cpu.load1'
    #[arg(long, value_name = "CEL", allow_hyphen_values = true, conflicts_with = "policy", help_heading = CHOICE)]
    rank: Option<Expression>,
    /// Let this shell command choose: JSON in and out
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["policy", "rank"], help_heading = CHOICE)]
    pub scheduler: Option<String>,
    /// Break ties the same way each time
    #[arg(long, value_name = "N", help_heading = CHOICE)]
    seed: Option<u64>,
}

fn count(text: &str) -> Result<u32, String> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=Request::MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("expected a whole number from 1 to {}", Request::MAX_RANKS))
}

#[derive(Clone)]
struct Ranks {
    range: RangeInclusive<u32>,
    has_min: bool,
}

fn ranks(text: &str) -> Result<Ranks, String> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    let count =
        |text| count(text).map_err(|expected| format!("{expected}, or a range such as 4..16"));
    let ranks = Ranks {
        range: count(min)?..=count(max)?,
        has_min: text.contains(".."),
    };
    if ranks.range.is_empty() {
        Err("MIN is above MAX".into())
    } else {
        Ok(ranks)
    }
}

fn absolute(path: &str) -> Result<String, &'static str> {
    if path.starts_with('/') {
        Ok(path.into())
    } else {
        Err("it must start with '/'")
    }
}

impl RequestArgs {
    /// Whether the choice goes by measured speed.
    pub fn wants_speed(&self) -> bool {
        self.rank.is_none()
            && self.scheduler.is_none()
            && self.policy.is_none_or(|policy| policy == Policy::Fastest)
    }

    /// The MIN of `-n MIN..MAX`, or else 1.
    pub fn min(&self) -> u32 {
        self.np
            .as_ref()
            .filter(|np| np.has_min)
            .map_or(1, |np| *np.range.start())
    }

    pub fn request(&self) -> Result<Request, Failure> {
        let most = if self.all_cpus || self.all_nodes || self.shape.is_some() {
            Request::MAX_RANKS
        } else {
            1
        };
        let mut request = Request::range(self.np.clone().map_or(1..=most, |np| np.range))
            .cores(self.cores)
            .bound(self.bound);
        request = request
            .share_gpus(self.share_gpus)
            .oversubscribe(self.oversubscribe)
            .no_local(self.no_local);
        request = self.shape.into_iter().fold(request, Request::shape);
        request = self.mem.into_iter().fold(request, Request::memory);
        request = self.gpus.into_iter().fold(request, Request::gpus);
        request = self.gpu_mem.into_iter().fold(request, Request::gpu_memory);
        request = self
            .per_node
            .or(self.all_nodes.then_some(1))
            .into_iter()
            .fold(request, Request::per_node);
        request = self
            .cpu_flag
            .iter()
            .map(|flag| flag.trim())
            .fold(request, Request::cpu_flag);
        request = self
            .mount
            .iter()
            .map(String::as_str)
            .fold(request, Request::mount);
        request = self
            .conditions
            .iter()
            .cloned()
            .fold(request, Request::condition);
        request = self.policy.into_iter().fold(request, Request::policy);
        request = self
            .within
            .as_deref()
            .into_iter()
            .fold(request, Request::within);
        request = self.rank.clone().into_iter().fold(request, Request::rank);
        request = self.seed.into_iter().fold(request, Request::seed);
        for label in &self.label {
            let (name, value) = label
                .split_once('=')
                .map_or((&**label, None), |(name, value)| (name, Some(value.trim())));
            request = request.label(name.trim(), value);
        }
        request
            .fewest_ranks()
            .ok_or_else(|| Failure::Usage("no count that -n allows has that --shape".into()))?;
        Ok(request)
    }
}
