//! `rollcall claims`.

use rollcall_client::Bytes;
use rollcall_client::store::{ListedClaim, ListedDrain, Listing, Store};
use rollcall_schemas::{Layout, nodeset};
use rollcall_support::text::{counted, excerpt, printable};

use crate::failure::Failure;
use crate::nodes::FromArg;
use crate::terminal::{self, BOLD, tell};
use crate::views::Cell;

/// What `--release` takes, in place of an id, for all of the user's own claims.
const MINE: &str = "mine";
const TITLES: &str = "ID          USER        EXPIRES  CORES    MEMORY  GPUS  NODES";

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

pub async fn run(args: Args) -> Result<(), Failure> {
    let store = match args.from.client()? {
        Some(client) => client.claims().clone(),
        None => Store::usual(),
    };
    let listing = store.list().await?;
    tell(&terminal::ignored_files(&listing.unreadable));

    if !args.release.is_empty() {
        return release(&store, &listing.claims, &args.release).await;
    }
    match args.format {
        Format::Table => terminal::print(&table(&listing))?,
        Format::Json => terminal::print_json(&listing, Layout::Indented)?,
    }
    Ok(())
}

/// Releases those of `claims` that `ids` name. If one id is unknown, none is released.
async fn release(store: &Store, claims: &[ListedClaim], ids: &[String]) -> Result<(), Failure> {
    for id in ids {
        if id != MINE && !claims.iter().any(|claim| claim.id == *id) {
            let id = excerpt(id, 60);
            let message = format!("there is no claim '{id}'; it may have expired");
            return Err(Failure::Usage(message));
        }
    }

    let releases_mine = ids.iter().any(|id| id == MINE);
    for claim in claims {
        let is_named = ids.contains(&claim.id) || (releases_mine && claim.mine);
        if !is_named {
            continue;
        }
        if let Err(error) = store.release(&claim.id).await {
            return Err(Failure::Failed(format!("the claim {}: {error}", claim.id)));
        }
        tell(&[format!("released {}", claim.id)]);
    }
    Ok(())
}

fn table(listing: &Listing) -> String {
    let mut table = String::new();
    if !listing.claims.is_empty() {
        table += &format!("{BOLD}{TITLES}{BOLD:#}\n");
    }
    let claims = listing.claims.iter().map(claim_row);
    let drains = listing.drains.iter().map(drain_row);
    for row in claims.chain(drains).chain([totals_row(listing)]) {
        // Other users have written the notes, reasons and names.
        table += &printable(&row);
        table.push('\n');
    }
    table
}

fn claim_row(claim: &ListedClaim) -> String {
    let id = &claim.id;
    let user = &claim.user;
    let expires = Cell::Seconds(claim.expires_in_s.ceil() as u64).for_people();
    let cores = claim.total_cores();
    let memory = Bytes(claim.total_bytes());
    let gpus = claim.total_gpus();
    let nodes = nodeset::fold(claim.nodes.iter().map(|node| &*node.name));
    let note = match &claim.note {
        Some(note) => format!("  ({})", excerpt(note, 200)),
        None => String::new(),
    };
    format!("{id:10}  {user:10}  {expires:>7}  {cores:>5}  {memory:>8}  {gpus:>4}  {nodes}{note}")
}

fn drain_row(drain: &ListedDrain) -> String {
    let nodes = nodeset::fold(drain.nodes.iter().map(|node| &*node.name));
    let reason = excerpt(&drain.reason, 1000);
    format!("{nodes}: drained by {}: {reason}", drain.user)
}

/// Says how much the store holds, where it is, and whom it binds.
fn totals_row(listing: &Listing) -> String {
    let claims = counted(listing.claims.len() as u64, "claim");
    let drains = counted(listing.drains.len() as u64, "drain");
    let place = listing
        .url
        .as_deref()
        .or(listing.directory.as_deref())
        .unwrap_or("no directory");
    let reach = if listing.personal {
        "your own, so they bind you alone"
    } else {
        "shared by all who use it"
    };
    format!("{claims} and {drains} in {place}, which is {reach}")
}
