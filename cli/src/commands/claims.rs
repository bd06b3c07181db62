//! `rollcall claims`.

use rollcall_client::Bytes;
use rollcall_client::store::{ListedClaim, ListedDrain, ListedNode, Listing, Store};
use rollcall_schemas::{Layout, nodeset};
use rollcall_support::text::{counted, excerpt, printable};

use crate::failure::Failure;
use crate::nodes::FromArg;
use crate::terminal::{self, BOLD, tell};
use crate::views::Cell;

/// List the claims and drains, or release claims
#[derive(clap::Args)]
pub struct Args {
    /// End this claim, or with `mine` all of yours; may be repeated
    #[arg(long, value_name = "ID|mine", num_args = 1..)]
    release: Vec<String>,
    /// How to list them
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    from: FromArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn claim_row(claim: &ListedClaim) -> String {
    let sum = |amount: fn(&ListedNode) -> u64| {
        claim.nodes.iter().map(amount).fold(0, u64::saturating_add)
    };
    let (cores, bytes, gpus) = (
        sum(|node| node.cores.into()),
        sum(|node| node.bytes),
        sum(|node| node.gpus.len() as u64),
    );
    let (nodes, note) = (
        nodeset::fold(claim.nodes.iter().map(|node| &*node.name)),
        claim
            .note
            .as_ref()
            .map(|note| format!("  ({})", excerpt(note, 200))),
    );
    let left = Cell::Seconds(claim.expires_in_s.ceil() as u64).for_people();
    printable(&format!(
        "{:10}  {:10}  {left:>7}  {cores:>5}  {:>8}  {gpus:>4}  {nodes}{}",
        claim.id,
        claim.user,
        Bytes(bytes),
        note.unwrap_or_default()
    ))
    .into_owned()
        + "\n"
}

fn drain_row(drain: &ListedDrain) -> String {
    let nodes = nodeset::fold(drain.nodes.iter().map(|node| &*node.name));
    printable(&format!(
        "{nodes}: drained by {}: {}",
        drain.user,
        excerpt(&drain.reason, 1000)
    ))
    .into_owned()
        + "\n"
}

fn table(ledger: &Listing) -> String {
    let titles =
        format!("{BOLD}ID          USER        EXPIRES  CORES    MEMORY  GPUS  NODES{BOLD:#}\n");
    let rows = ledger
        .claims
        .iter()
        .map(claim_row)
        .chain(ledger.drains.iter().map(drain_row));
    let place = ledger
        .url
        .as_deref()
        .or(ledger.directory.as_deref())
        .unwrap_or("no directory");
    let reach = if ledger.personal {
        "your own, so they bind you alone"
    } else {
        "shared by all who use it"
    };
    let totals = format!(
        "{} and {} in {}, which is {reach}\n",
        counted(ledger.claims.len() as u64, "claim"),
        counted(ledger.drains.len() as u64, "drain"),
        printable(place)
    );
    (!ledger.claims.is_empty())
        .then_some(titles)
        .into_iter()
        .chain(rows)
        .chain([totals])
        .collect()
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let store = args
        .from
        .client()?
        .map_or_else(Store::usual, |client| client.claims().clone());
    let listing = store.list().await?;
    tell(&crate::placing::ignored(&listing.unreadable));
    if args.release.is_empty() {
        return Ok(match args.format {
            Format::Table => terminal::print(&table(&listing)),
            Format::Json => super::print_json(&listing, Layout::Indented),
        }?);
    }
    let is_named = |claim: &ListedClaim, id: &str| claim.id == id || id == "mine" && claim.mine;
    if let Some(id) = args
        .release
        .iter()
        .find(|id| *id != "mine" && !listing.claims.iter().any(|claim| is_named(claim, id)))
    {
        return Err(Failure::Usage(format!(
            "there is no claim '{}'; it may have expired",
            excerpt(id, 60)
        )));
    }
    for claim in listing
        .claims
        .iter()
        .filter(|claim| args.release.iter().any(|id| is_named(claim, id)))
    {
        store
            .release(&claim.id)
            .await
            .map_err(|error| Failure::Failed(format!("the claim {}: {error}", claim.id)))?;
        tell(&[format!("released {}", claim.id)]);
    }
    Ok(())
}
