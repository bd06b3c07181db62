//! The maps and claims of the blocking client, when things go wrong.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rollcall_client::store::{Lease, Store};
use rollcall_client::{Client, Error, Options, Request, Shape, blocking};
use rollcall_testbed::{Fleet, PATIENCE, SimulatedNode, wait_until};

fn blocking_client(fleet: &Fleet, store: &Path) -> blocking::Client {
    let hosts = fleet.hosts().parse().unwrap();
    let client = Client::new(hosts, Options::default().timeout(PATIENCE));
    blocking::Client::new(client.store(Store::at(store))).unwrap()
}

fn claim_files(store: &Path) -> Vec<PathBuf> {
    fs::read_dir(store)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|suffix| suffix == "json"))
        .collect()
}

/// How many descriptors of this process lead to `file`.
fn times_open(file: &Path) -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors
        .filter(|entry| entry.path().read_link().is_ok_and(|target| target == file))
        .count()
}

#[test]
fn a_claim_whose_caller_was_interrupted_does_not_stay() {
    let fleet = Fleet::start([SimulatedNode::up(4, 4.0)]);
    let store = tempfile::tempdir().unwrap();
    let lock_path = store.path().canonicalize().unwrap().join("lock");
    let lock = File::create(&lock_path).unwrap();
    lock.lock().unwrap();
    File::create(store.path().join("lock.fcntl")).unwrap();
    // The directory's time then tells whether a claim was ever made in it.
    File::open(&store)
        .unwrap()
        .set_modified(UNIX_EPOCH)
        .unwrap();

    // The caller is interrupted while its client waits for the lock.
    let client = blocking_client(&fleet, store.path());
    let client = client.interruptible(move || times_open(&lock_path) > 1);
    let outcome = client.claim(&Request::new(4), Lease::lasting(Lease::LONGEST));
    assert!(matches!(outcome, Err(Error::Interrupted)));
    drop(client);

    lock.unlock().unwrap();
    wait_until("it to be made", || {
        store.path().metadata().unwrap().mtime() > 0
    });
    wait_until("it to be removed", || claim_files(store.path()).is_empty());
}

#[test]
fn a_claim_is_not_held_while_it_cannot_be_renewed() {
    let fleet = Fleet::start([SimulatedNode::up(4, 4.0)]);
    let store = tempfile::tempdir().unwrap();
    let lease = Lease::lasting(Duration::from_secs(1));
    let claim = blocking_client(&fleet, store.path())
        .claim(&Request::new(4), lease)
        .unwrap();
    let file = claim_files(store.path()).remove(0);
    let sound_content = fs::read(&file).unwrap();

    fs::write(&file, "damaged").unwrap();
    wait_until("it to expire", || !claim.is_held());

    fs::write(&file, sound_content).unwrap();
    wait_until("it to come back", || claim.is_held());
}

#[test]
fn a_built_request_that_breaks_a_rule_can_never_fit() {
    let fleet = Fleet::start([SimulatedNode::up(4, 4.0)]);
    let store = tempfile::tempdir().unwrap();
    let client = blocking_client(&fleet, store.path());

    let no_square = Request::new(3).shape(Shape::Square);
    for request in [no_square, Request::new(1).gpus(5000)] {
        let outcome = client.map(&request);
        assert!(matches!(outcome, Err(Error::NoFit(no_fit)) if no_fit.is_never()));
    }
}
