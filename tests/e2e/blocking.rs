//! The claims of the blocking client, when things go wrong.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollcall_client::store::{Lease, Store};
use rollcall_client::{Client, Error, Options, Request, blocking};
use rollcall_testbed::{Fleet, PATIENCE, SimulatedNode, wait_until};

fn client(fleet: &Fleet, store: &Path) -> blocking::Client {
    let client = Client::new(
        fleet.hosts().parse().unwrap(),
        Options::default().timeout(PATIENCE),
    );
    blocking::Client::new(client.store(Store::at(store))).unwrap()
}

fn claims(store: &Path) -> Vec<PathBuf> {
    fs::read_dir(store)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("lock"))
        .collect()
}

/// How often this process has the file open.
fn openings(file: &Path) -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors
        .filter(|entry| entry.path().read_link().is_ok_and(|target| target == file))
        .count()
}

#[test]
fn a_claim_whose_caller_was_interrupted_does_not_stay() {
    let (fleet, store) = (
        Fleet::start([SimulatedNode::up(4, 4.0)]),
        tempfile::tempdir().unwrap(),
    );
    let lock = store.path().canonicalize().unwrap().join("lock");
    let held = File::create(&lock).unwrap();
    held.lock().unwrap();
    File::open(&store)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    let client = client(&fleet, store.path()).interruptible(move || openings(&lock) > 1);
    assert!(matches!(
        client.claim(&Request::new(4), Lease::lasting(Lease::LONGEST)),
        Err(Error::Interrupted)
    ));
    drop(client);
    held.unlock().unwrap();
    wait_until("it to be made", || {
        store.path().metadata().unwrap().mtime() > 0
    });
    wait_until("it to be removed", || claims(store.path()).is_empty());
}

#[test]
fn a_claim_is_not_held_while_it_cannot_be_renewed() {
    let (fleet, store) = (
        Fleet::start([SimulatedNode::up(4, 4.0)]),
        tempfile::tempdir().unwrap(),
    );
    let lease = Lease::lasting(Duration::from_secs(1));
    let claim = client(&fleet, store.path())
        .claim(&Request::new(4), lease)
        .unwrap();
    let file = claims(store.path()).remove(0);
    let whole = fs::read(&file).unwrap();
    fs::write(&file, "damaged").unwrap();
    wait_until("it to expire", || !claim.is_held());
    fs::write(&file, whole).unwrap();
    wait_until("it to come back", || claim.is_held());
}
