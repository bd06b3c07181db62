//! Today's programs read the values that a release has put into NATS, and write values that it
//! could read. Collectors of different releases share these buckets.

use std::io::{Read, Write};
use std::process::Command;
use std::time::SystemTime;

use async_nats::jetstream::kv;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rollcall_testbed::{Running, Served, finish, free_port, wait_for, wait_until};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::harness::compare::Comparison;
use crate::harness::release::RELEASES;
use crate::harness::site::Site;

const RECORDED_PORT: u16 = 17112;

/// A key of a bucket.
#[derive(Clone, Copy)]
struct Key {
    bucket: &'static str,
    name: &'static str,
}

const CAPABILITIES: Key = Key {
    bucket: "rollcall_nodes",
    name: "capability.rack1.0",
};
const STATES: Key = Key {
    bucket: "rollcall_nodes",
    name: "state.rack1.0",
};
const LEDGER: Key = Key {
    bucket: "rollcall_claims",
    name: "ledger",
};

/// A NATS server on loopback, with both buckets. Dropping it kills it.
struct Nats {
    url: String,
    runtime: Runtime,
    _server: Running,
}

impl Nats {
    fn start(site: &mut Site) -> Self {
        let port = free_port();
        site.change_port(RECORDED_PORT, port);
        let mut command = Command::new("/usr/sbin/nats-server");
        command.args(["--addr", "127.0.0.1", "--port", &port.to_string()]);
        command
            .args(["--jetstream", "--store_dir"])
            .arg(site.path("jetstream"));
        let server = Running::start(&mut command);
        wait_until("NATS", || server.stderr().contains("Server is ready"));

        let url = format!("nats://127.0.0.1:{port}");
        // A first look makes the buckets.
        finish(site.command("rollcall").args(["status", "--from", &url]));
        finish(site.command("rollcall").args(["claims", "--from", &url])).success();
        Self {
            url,
            runtime: Runtime::new().unwrap(),
            _server: server,
        }
    }

    async fn bucket(&self, key: Key) -> kv::Store {
        let client = async_nats::connect(&self.url).await.unwrap();
        let context = async_nats::jetstream::new(client);
        context.get_key_value(key.bucket).await.unwrap()
    }

    fn put(&self, key: Key, value: &[u8]) {
        self.runtime.block_on(async {
            let bucket = self.bucket(key).await;
            bucket.put(key.name, value.to_vec().into()).await.unwrap();
        });
    }

    fn get(&self, key: Key) -> Option<Vec<u8>> {
        self.runtime.block_on(async {
            let value = self.bucket(key).await.get(key.name).await.unwrap();
            value.map(Vec::from)
        })
    }
}

fn recorded_value(site: &Site, key: Key) -> Vec<u8> {
    site.release
        .bytes(&format!("recorded/nats/{}/{}.gz", key.bucket, key.name))
}

fn unpack(value: &[u8]) -> String {
    let mut text = String::new();
    GzDecoder::new(value).read_to_string(&mut text).unwrap();
    text
}

/// The ledger with its claims renewed just now, since they would else have expired.
fn renewed(ledger: &[u8]) -> Vec<u8> {
    let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let mut ledger: Value = serde_json::from_str(&unpack(ledger)).unwrap();
    for entry in ledger["claims"].as_object_mut().unwrap().values_mut() {
        entry[0] = now_s.into();
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(ledger.to_string().as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_values_of_both_buckets_are_read_whole_and_left_as_they_are() {
    let comparison = Comparison {
        varying: &[".mine"],
    };
    for release in RELEASES {
        let mut site = Site::new(release);
        let nats = Nats::start(&mut site);
        let values = [
            (CAPABILITIES, recorded_value(&site, CAPABILITIES)),
            (STATES, recorded_value(&site, STATES)),
            (LEDGER, renewed(&recorded_value(&site, LEDGER))),
        ];
        for (key, value) in &values {
            nats.put(*key, value);
        }
        site.check_all("nats.json", comparison);
        for (key, value) in values {
            assert_eq!(nats.get(key), Some(value));
        }
    }
}

/// A value as JSON. A ledger's claims and drains become lists, since their ids are random.
fn comparable(text: &str) -> Value {
    let mut value: Value = serde_json::from_str(text).unwrap();
    for list in ["claims", "drains"] {
        if let Some(Value::Object(by_id)) = value.get(list) {
            value[list] = by_id.values().cloned().collect();
        }
    }
    // A claim stands in a pair with the time at which it was renewed.
    if let Some(renewed_s) = value.pointer_mut("/claims/0/0") {
        assert!(renewed_s.is_f64());
        *renewed_s = 0.0.into();
    }
    value
}

#[test]
fn new_values_have_all_that_the_release_reads() {
    let comparison = Comparison {
        varying: &[".granted_unix_s", ".receipts", ".revision", ".user"],
    };
    for release in RELEASES {
        let mut site = Site::with_released_daemons(release);
        let nats = Nats::start(&mut site);
        let flags = "serve --timeout 60s --name rack1 --interval 1h --publish";
        let _collector = Served::start(
            site.command("rollcall")
                .args(flags.split(' '))
                .arg(&nats.url),
        );
        wait_for("a page", || nats.get(STATES));
        site.claim_and_drain(&["--from", &nats.url]);

        for key in [CAPABILITIES, STATES, LEDGER] {
            let recorded = site.with_todays_ports(&unpack(&recorded_value(&site, key)));
            let today = unpack(&nats.get(key).unwrap());
            if let Err(difference) = comparison.trees(&comparable(&recorded), &comparable(&today)) {
                panic!("{}: {difference}", key.name);
            }
        }
    }
}
