//! `rollcall claims`.

use std::time::Duration;

use rollcall_client::store::{ListedClaim, ListedDrain, Listing, UnaskedNode};
use rollcall_client::{Allocation, Bytes, Client, HostList, Options};
use rollcall_schemas::{Layout, nodeset};
use rollcall_support::text::{counted, excerpt, printable};

use crate::choices::TableOrJson;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::{self, BOLD, tell};
use crate::views::Cell;

/// What `--release` takes, in place of an id, for all of the user's own claims.
const MINE: &str = "mine";
const TITLES: &str = "ID          USER        EXPIRES  CORES    MEMORY  GPUS  NODES";
/// A list is of use without some nodes, so it does not wait as long for a login as a job does.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// How many unreadable files, and how many reasons for unasked nodes, are told.
const MAX_WARNINGS: usize = 20;

/// List the claims and drains, or release claims
#[derive(clap::Args)]
#[command(mut_arg("timeout", |flag| flag.help("How long to wait for the nodes [default: 3s]")))]
pub struct Args {
    /// Take this claim out of the store, or with `mine` all of yours; it stops no job
    #[arg(long, value_name = "ID|mine", num_args = 1..)]
    release: Vec<String>,
    /// How to list them
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    #[command(flatten)]
    nodes: NodeArgs,
}

pub async fn run(mut args: Args) -> Result<(), Failure> {
    args.nodes.timeout.get_or_insert(DEFAULT_TIMEOUT);
    let client = open(&args.nodes)?;
    if !args.release.is_empty() {
        return release(&client, &args.release).await;
    }

    let listed = client.list_claims().await;
    let listing = listed.map_err(|error| Failure::Failed(error.to_string()))?;
    warn_of_unreadable(&listing.unreadable);
    warn_of_unasked(&listing.unasked);
    match args.format {
        TableOrJson::Table => terminal::print(&table(&listing))?,
        TableOrJson::Json => terminal::print_json(&listing, Layout::Indented)?,
    }
    Ok(())
}

/// A client of the store and the nodes. A fault in the default hosts costs only the nodes.
fn open(nodes: &NodeArgs) -> Result<Client, Failure> {
    let service = nodes.from.client()?;
    // A batch job only supplies the default hosts here, and must not hide the service's store.
    let allocation = match service {
        Some(_) => None,
        None => Allocation::current().unwrap_or_default(),
    };
    let failure = match nodes.open_from(service.clone(), allocation) {
        Ok(client) => return Ok(client),
        Err(failure) if nodes.names_hosts() => return Err(failure),
        Err(failure) => failure,
    };
    let cause = failure.message().unwrap_or_default();
    tell(&[format!("rollcall: {cause}")]);
    Ok(service.unwrap_or_else(|| Client::new(HostList::default(), Options::default())))
}

fn warn_of_unreadable(causes: &[String]) {
    for cause in causes.iter().take(MAX_WARNINGS) {
        tell(&[format!(
            "rollcall: cannot be read, so nothing is granted: {cause}"
        )]);
    }
}

fn warn_of_unasked(nodes: &[UnaskedNode]) {
    let reasons = nodes.iter().map(|node| (&*node.name, node.reason.clone()));
    for (names, reason) in nodeset::fold_by(reasons).into_iter().take(MAX_WARNINGS) {
        tell(&[format!(
            "rollcall: the claims on {names} are unknown: {reason}"
        )]);
    }
}

/// Releases the claims that `ids` name. If one of them is not in the store, none is released.
async fn release(client: &Client, ids: &[String]) -> Result<(), Failure> {
    let store = client.claims();
    let stored = match store.list().await {
        Ok(stored) => stored,
        Err(error) if ids.iter().any(|id| id == MINE) => return Err(error.into()),
        Err(error) => return release_unlisted(client, ids, error.into()).await,
    };
    for id in ids {
        if id == MINE || stored.claims.iter().any(|claim| claim.id == *id) {
            continue;
        }
        // A claim whose file is damaged is not listed, and its owner can still remove it.
        if stored.unreadable.is_empty() || !store.release(id).await? {
            return Err(not_in_store(client, id).await);
        }
        tell(&[format!("released {id}")]);
    }

    let releases_mine = ids.iter().any(|id| id == MINE);
    for claim in &stored.claims {
        let is_named = ids.contains(&claim.id) || (releases_mine && claim.mine);
        if !is_named {
            continue;
        }
        if let Err(error) = store.release(&claim.id).await {
            return Err(Failure::Failed(format!("the claim {}: {error}", claim.id)));
        }
        if claim.job {
            tell(&[
                format!("released {} from the store", claim.id),
                what_stays(claim),
            ]);
        } else {
            tell(&[format!("released {}", claim.id)]);
        }
    }

    if releases_mine {
        for job in claims_outside_store(client).await {
            if job.mine && !stored.claims.iter().any(|claim| claim.id == job.id) {
                tell(&[format!("{} is not in the store", job.id), what_stays(&job)]);
            }
        }
    }
    Ok(())
}

/// Releases claims although the store cannot be listed. That works for a batch job's claim while
/// the service is down.
async fn release_unlisted(client: &Client, ids: &[String], cause: Failure) -> Result<(), Failure> {
    for id in ids {
        if !client.claims().release(id).await? {
            return Err(cause);
        }
        tell(&[format!("released {id}")]);
    }
    Ok(())
}

/// The failure to release `id`, which may be that of a job on the nodes.
async fn not_in_store(client: &Client, id: &str) -> Failure {
    let shown_id = excerpt(id, 60);
    let jobs = claims_outside_store(client).await;
    match jobs.iter().find(|job| job.id == id) {
        Some(job) => {
            tell(&[what_stays(job)]);
            Failure::Failed(format!(
                "{shown_id} is not in the store, so nothing was released"
            ))
        }
        None => Failure::Usage(format!(
            "there is no claim '{shown_id}'; it may have expired"
        )),
    }
}

/// The claims that only nodes hold. They serve to explain a release, which does not fail for them.
async fn claims_outside_store(client: &Client) -> Vec<ListedClaim> {
    let mut claims = client.list_claims().await.unwrap_or_default().claims;
    claims.retain(|claim| !claim.in_store);
    claims
}

/// Says what a release does not do to a running job, and how to do that.
fn what_stays(job: &ListedClaim) -> String {
    let holders = job.nodes.iter().filter(|node| node.held_by_node);
    let holders = nodeset::fold(holders.map(|node| &*node.name));
    let claim = if holders.is_empty() {
        "one that still runs goes on unclaimed".to_owned()
    } else {
        format!("its claim on {holders} ends only with its last process there")
    };
    let remedy = if job.mine {
        "to end the job, send SIGTERM to the `rollcall run`, `rollcall alloc` or other program \
         that started it"
            .to_owned()
    } else {
        format!("the job belongs to {}", excerpt(&job.user, 60))
    };
    format!("rollcall: a release stops no job, and {claim}; {remedy}")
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
    let expires = if claim.nodes.iter().all(|node| node.held_by_node) {
        "job end".to_owned()
    } else {
        Cell::Seconds(claim.expires_in_s.ceil() as u64).for_people()
    };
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

/// Says how much the store and the nodes hold, and whom that binds. A claim that only some of its
/// nodes hold counts for both.
fn totals_row(listing: &Listing) -> String {
    let count_with_part = |held_by_node: bool| {
        let claims = listing.claims.iter();
        let has_part = |claim: &&ListedClaim| {
            let mut parts = claim.nodes.iter();
            parts.any(|part| part.held_by_node == held_by_node)
        };
        claims.filter(has_part).count() as u64
    };
    let claims = counted(count_with_part(false), "claim");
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
    let of_store = format!("{claims} and {drains} in {place}, which is {reach}");
    match count_with_part(true) {
        0 => of_store,
        on_nodes => {
            let claims = counted(on_nodes, "claim");
            format!("{claims} on the nodes, binding every user; {of_store}")
        }
    }
}
