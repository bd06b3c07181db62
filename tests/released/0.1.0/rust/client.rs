//! Surveys, maps, claims and drains with the async client, and asks the doctor.

use std::sync::Arc;
use std::time::Duration;

use rollcall_client::doctor::{Doctor, Finding};
use rollcall_client::model::{Node, NodeState};
use rollcall_client::store::{
    Claim, ClaimedNode, DrainedNode, Lease, ListedClaim, ListedDrain, ListedNode, Listing, Store,
    StoreError,
};
use rollcall_client::{
    Allocation, AllocationError, Bytes, Client, CommandScheduler, Error, Event, HostList, Offer,
    Options, Request, Scheduler,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const MINUTE: Duration = Duration::from_secs(60);

/// Fills the nodes from the end of the list.
struct LastFirst;

impl Scheduler for LastFirst {
    fn choose(&self, offers: &[Offer<'_>], mut ranks: u32) -> Result<Vec<u32>, String> {
        let mut slots = vec![0; offers.len()];
        for (slots, offer) in slots.iter_mut().zip(offers).rev() {
            *slots = offer.room.min(ranks);
            ranks -= *slots;
        }
        Ok(slots)
    }
}

fn patient(client: Client) -> Client {
    client.adjust(|options| options.timeout(MINUTE))
}

async fn survey() -> Outcome {
    let cluster = patient(Client::usual()?).survey().await?;
    let states: Vec<NodeState> = cluster.nodes.iter().map(|node| node.state).collect();
    assert_eq!(
        states,
        [
            NodeState::Up,
            NodeState::Up,
            NodeState::Drained,
            NodeState::Down
        ]
    );

    let findings: Vec<Finding> = Doctor::default()
        .floor("flops.core", 40.0)
        .examine(&cluster);
    let wrong = findings
        .iter()
        .find(|finding| finding.kind == "wrong_result")
        .expect("a finding");
    assert_eq!(wrong.node, "127.0.0.13");
    assert!(wrong.suspect && !wrong.message.is_empty() && !wrong.next_step.is_empty());

    let gpu_node: HostList = Client::hosts_named("@gpu")?;
    let mut client = patient(Client::open("")?);
    client.add_hosts(&Client::hosts_named("@lab")?)?;
    client.remove_hosts(&gpu_node)?;
    assert_eq!(client.survey().await?.nodes.len(), 3);

    let lab = patient(Client::open("@lab")?);
    assert_eq!(
        lab.clone()
            .exclude(gpu_node.clone())
            .survey()
            .await?
            .nodes
            .len(),
        3
    );
    let live = lab.only(gpu_node).live()?;
    // A live client answers at once, also before its nodes have.
    while live.survey().await?.nodes[0].state == NodeState::Unknown {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(live.survey().await?.nodes[0].free_cores(), Some(4.0));

    assert!(matches!(Client::open("n[1-"), Err(Error::Usage(_))));
    assert!(Client::from_url("unix:no-socket")?.survey().await.is_err());
    let _: fn() -> Client = Client::this_machine;
    Ok(())
}

async fn map(client: &Client) -> Outcome {
    assert_eq!(
        client.map(&Request::new(4)).await?.nodes[0].name,
        "127.0.0.11"
    );

    let own = client.clone().scheduler(Arc::new(LastFirst));
    assert_eq!(own.map(&Request::new(4)).await?.nodes[0].name, "127.0.0.12");

    let failing = client
        .clone()
        .scheduler(Arc::new(CommandScheduler::new("false")));
    assert!(matches!(
        failing.map(&Request::new(1)).await,
        Err(Error::Scheduler(_))
    ));

    let waiting = client
        .clone()
        .wait(Duration::from_millis(100))
        .observe(|event| {
            if let Event::Waiting(no_fit, _) = event {
                assert_eq!(no_fit.code(), "not_now");
            }
        });
    let error = waiting
        .map(&Request::new(9))
        .await
        .expect_err("two nodes have eight cores");
    assert!(error.with_reasons().contains("127.0.0.13"));
    assert!(matches!(error, Error::NoFit(no_fit) if no_fit.room == 8));
    Ok(())
}

async fn claim_and_drain(client: &Client) -> Outcome {
    let store: &Store = client.claims();
    let request = Request::new(1).cores(3).gpus(1).memory(Bytes(1 << 30));
    let lease = Lease::lasting(Lease::LONGEST).note("a note");
    let (placement, claim) = client.claim(&request, lease).await?;
    let claim: Claim = claim;
    let held: &ClaimedNode = &claim.nodes[0];
    assert_eq!(held.name, placement.nodes[0].name);
    assert_eq!(held.hostname.as_deref(), Some("n1"));
    assert_eq!(held.cores, 3);
    assert_eq!(held.bytes, 1 << 30);
    assert_eq!(held.gpus, ["GPU-0"]);
    assert!(claim.expires_in_s > 86_400.0);
    assert_eq!(client.map(&Request::range(1..=8)).await?.ranks(), 5);

    let slow: Vec<Node> = client.survey().await?.nodes[1..2].to_vec();
    store.drain(&slow, "new fans").await?;
    assert_eq!(client.map(&Request::range(1..=8)).await?.ranks(), 1);

    let listing: Listing = store.list().await?;
    assert!(listing.directory.is_some() && listing.url.is_none() && listing.unreadable.is_empty());
    assert_eq!(listing.personal, store.is_personal());
    let listed: &ListedClaim = &listing.claims[0];
    assert_eq!(listed.id, claim.id);
    assert_eq!(listed.note, claim.note);
    assert!(listed.mine && listed.expires_in_s > 86_400.0);
    let node: &ListedNode = &listed.nodes[0];
    assert_eq!(node.cores, 3);
    let drain: &ListedDrain = &listing.drains[0];
    assert_eq!(drain.user, listed.user);
    assert_eq!(drain.reason, "new fans");
    assert_eq!(drain.nodes, [DrainedNode::from(&slow[0])]);

    assert_eq!(store.resume(&slow).await?, ["127.0.0.12"]);
    assert!(store.renew(&claim.id).await?);
    assert!(store.release(&claim.id).await?);
    assert!(!store.renew(&claim.id).await?);
    assert_eq!(Store::usual().list().await?.claims, []);

    let broken = client.clone().store(Store::at("/dev/null/claims"));
    let refusal = broken.claim(&request, Lease::for_a_job()).await;
    assert!(matches!(refusal, Err(Error::Store(StoreError::Io(..)))));
    Ok(())
}

#[tokio::main]
pub async fn main() -> Outcome {
    let allocation: Result<Option<Allocation>, AllocationError> = Allocation::current();
    let client = Client::new(Client::hosts_named("@lab")?, Options::default())
        .options(Options::default().timeout(MINUTE))
        .store(Store::at("own-claims"))
        .within(allocation?);
    survey().await?;
    // A task can only be spawned if the client and its futures can go to another thread.
    let moved = client.clone();
    tokio::spawn(async move { moved.map(&Request::new(1)).await }).await??;
    map(&client).await?;
    claim_and_drain(&client).await
}
