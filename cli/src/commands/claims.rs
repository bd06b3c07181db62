//! `rollcall claims`.

use rollcall_client::store::{Claim, Drain, Ledger, Store};
use rollcall_client::{Bytes, user_name};
use rollcall_schemas::text::{counted, excerpt, printable};
use rollcall_schemas::{Layout, nodeset};
use serde_json::{Value, json};

use crate::failure::Failure;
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn claim_row(claim: &Claim) -> String {
    let sum = |amount: fn(&rollcall_client::store::ClaimedNode) -> u64| {
        claim.nodes.iter().map(amount).fold(0, u64::saturating_add)
    };
    let (cores, bytes, gpus) =
        (sum(|node| node.cores.into()), sum(|node| node.bytes), sum(|node| node.gpus.len() as u64));
    let (nodes, note) = (
        nodeset::fold(claim.nodes.iter().map(|node| &*node.name)),
        claim.note.as_ref().map(|note| format!("  ({})", excerpt(note, 200))),
    );
    let left = Cell::Seconds(claim.expires_in_s.ceil() as u64).for_people();
    printable(&format!(
        "{:10}  {:10}  {left:>7}  {cores:>5}  {:>8}  {gpus:>4}  {nodes}{}",
        claim.id,
        user_name(claim.uid),
        Bytes(bytes),
        note.unwrap_or_default()
    ))
    .into_owned()
        + "\n"
}

fn drain_row(drain: &Drain) -> String {
    let nodes = nodeset::fold(drain.nodes.iter().map(|node| &*node.name));
    printable(&format!("{nodes}: drained by {}: {}", user_name(drain.uid), excerpt(&drain.reason, 1000)))
        .into_owned()
        + "\n"
}

fn table(store: &Store, ledger: &Ledger) -> String {
    let titles = format!("{BOLD}ID          USER        EXPIRES  CORES    MEMORY  GPUS  NODES{BOLD:#}\n");
    let rows = ledger.claims.iter().map(claim_row).chain(ledger.drains.iter().map(drain_row));
    let place = store.path().map_or("no directory".into(), |path| path.display().to_string());
    let reach =
        if store.is_personal() { "your own, so they bind you alone" } else { "shared by all who use it" };
    let totals = format!(
        "{} and {} in {}, which is {reach}\n",
        counted(ledger.claims.len() as u64, "claim"),
        counted(ledger.drains.len() as u64, "drain"),
        printable(&place)
    );
    (!ledger.claims.is_empty()).then_some(titles).into_iter().chain(rows).chain([totals]).collect()
}

fn as_json(store: &Store, ledger: &Ledger) -> Value {
    let claim = |claim: &Claim| {
        let nodes: Vec<_> = claim
            .nodes
            .iter()
            .map(|n| json!({"name": n.name, "cores": n.cores, "bytes": n.bytes, "gpus": n.gpus}))
            .collect();
        json!({"id": claim.id, "user": user_name(claim.uid), "expires_in_s": claim.expires_in_s.ceil(), "note": claim.note, "nodes": nodes})
    };
    let drain =
        |drain: &Drain| json!({"user": user_name(drain.uid), "reason": drain.reason, "nodes": drain.nodes});
    json!({
        "directory": store.path().map(|path| path.to_string_lossy()),
        "personal": store.is_personal(),
        "claims": ledger.claims.iter().map(claim).collect::<Vec<_>>(),
        "drains": ledger.drains.iter().map(drain).collect::<Vec<_>>(),
    })
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let store = Store::usual();
    let ledger = store.read().await?;
    tell(&crate::placing::ignored(&ledger.unreadable));
    if args.release.is_empty() {
        return Ok(match args.format {
            Format::Table => terminal::print(&table(&store, &ledger)),
            Format::Json => super::print_json(&as_json(&store, &ledger), Layout::Indented),
        }?);
    }
    let is_named = |claim: &Claim, id: &str| {
        claim.id == id || id == "mine" && claim.uid == rustix::process::geteuid().as_raw()
    };
    if let Some(id) =
        args.release.iter().find(|id| *id != "mine" && !ledger.claims.iter().any(|claim| is_named(claim, id)))
    {
        return Err(Failure::Usage(format!("there is no claim '{}'; it may have expired", excerpt(id, 60))));
    }
    for claim in ledger.claims.iter().filter(|claim| args.release.iter().any(|id| is_named(claim, id))) {
        store
            .release(claim)
            .await
            .map_err(|error| Failure::Failed(format!("the claim {}: {error}", claim.id)))?;
        tell(&[format!("released {}", claim.id)]);
    }
    Ok(())
}
