//! `rollcall map`.

use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollcall_client::{Bytes, Format, Placement, Rejection, Request, map_as_this_user};
use rollcall_schemas::text::{counted, printable};

use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::{fold_by, on_stdout};

/// How many kinds of reason a refusal shows unasked.
const SHOWN_REASONS: usize = 10;

/// Pick the nodes for a job, and print them for its launcher
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 placed, 1 failed, 2 bad usage, 3 does not fit now, 4 can never fit.")]
pub struct Args {
    /// Ranks; with a range, as many as fit [default: 1]
    #[arg(short = 'n', long, value_name = "N|MIN..MAX", value_parser = ranks, allow_negative_numbers = true)]
    np: Option<RangeInclusive<u32>>,
    /// As many ranks as fit
    #[arg(long, conflicts_with = "np")]
    all_cpus: bool,
    /// One rank on each node that fits
    #[arg(long, conflicts_with_all = ["np", "all_cpus", "per_node"])]
    all_nodes: bool,
    /// Physical cores for each rank
    #[arg(long, value_name = "C", default_value = "1", value_parser = count, allow_negative_numbers = true)]
    cores: u32,
    /// Memory for each rank, such as 512M or 8G
    #[arg(long, value_name = "SIZE")]
    mem: Option<Bytes>,
    /// At most K ranks on a node
    #[arg(long, value_name = "K", value_parser = count, allow_negative_numbers = true)]
    per_node: Option<u32>,
    /// Break ties the same way each time
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Say on standard error why each node was taken or not
    #[arg(long)]
    explain: bool,
    /// How to print the placement
    #[arg(long, default_value = "openmpi", value_parser = format())]
    format: Format,
    #[command(flatten)]
    nodes: NodeArgs,
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=Request::MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("expected a whole number from 1 to {}", Request::MAX_RANKS))
}

fn ranks(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    let count = |text| count(text).map_err(|expected| format!("{expected}, or a range such as 4..16"));
    Some(count(min)?..=count(max)?).filter(|range| !range.is_empty()).ok_or_else(|| "MIN is above MAX".into())
}

fn format() -> impl TypedValueParser<Value = Format> {
    let named = |name: String| {
        Format::ALL.iter().copied().find(|format| format.name() == name).ok_or("no such format")
    };
    PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name())).try_map(named)
}

impl Args {
    fn request(&self) -> Request {
        let most = if self.all_cpus || self.all_nodes { Request::MAX_RANKS } else { 1 };
        let mut request = Request::range(self.np.clone().unwrap_or(1..=most)).cores(self.cores);
        if let Some(memory) = self.mem {
            request = request.memory(memory);
        }
        if let Some(ranks) = self.per_node.or(self.all_nodes.then_some(1)) {
            request = request.per_node(ranks);
        }
        self.seed.into_iter().fold(request, Request::seed)
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let request = args.request();
    let cluster = args.nodes.open_with(|options| options.gpus(false))?.survey().await?;
    let mut out = BufWriter::new(io::stdout().lock());
    match map_as_this_user(&cluster, request).await {
        Ok(placement) => {
            if args.explain {
                tell(&explanation(&placement));
            }
            Ok(placement.write(args.format, &mut out).and_then(|()| out.flush()).map_err(on_stdout)?)
        }
        Err(no_fit) => {
            let mut lines = reasons(&no_fit.rejected);
            if !args.explain && lines.len() > SHOWN_REASONS {
                let more = lines.drain(SHOWN_REASONS..).count();
                lines.push(format!("and {}; --explain shows all", counted(more as u64, "more reason")));
            }
            tell(&lines);
            // The exit code matters more than a reader that has gone.
            let _ = no_fit.write(args.format, &mut out).and_then(|()| out.flush());
            Err(Failure::NoFit(no_fit))
        }
    }
}

fn tell(lines: &[String]) {
    let text: String = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

fn folded<'a>(named: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    fold_by(named).into_iter().map(|(names, text)| format!("{names}: {text}")).collect()
}

fn reasons(rejections: &[Rejection]) -> Vec<String> {
    folded(rejections.iter().map(|rejection| (&*rejection.name, rejection.reason())))
}

fn explanation(placement: &Placement) -> Vec<String> {
    let taken = placement.nodes.iter().map(|node| {
        (&*node.name, format!("takes {}, with room for {}", counted(node.slots.into(), "rank"), node.room))
    });
    let ranks = placement.nodes.iter().map(|node| u64::from(node.slots)).sum();
    let summary = format!("{} on {}", counted(ranks, "rank"), counted(placement.nodes.len() as u64, "node"));
    [folded(taken), reasons(&placement.spare), reasons(&placement.rejected), vec![summary]].concat()
}
