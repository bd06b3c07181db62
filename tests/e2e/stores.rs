//! A store that is missing, damaged or crowded grants nothing that it should not.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rollcall_client::store::{Lease, Store};
use rollcall_client::{Client, Event, Options, Request, blocking};
use rollcall_testbed::{
    Finished, Fleet, PATIENCE, Response, Running, Served, SimulatedNode, finish, text_between,
    wait_until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::client::{LONG_TIMEOUT, ROLLCALL};
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::served_fleet::{ADMIN, ANA, BO, NO_TOKEN, ServedFleet};
use crate::fixtures::text::{assert_contains, assert_lacks, items, parse_json, string};

/// A node of four cores, and a user whose `ROLLCALL_CLAIMS_DIR` is the directory `store`.
struct Site {
    fleet: Fleet,
    home: TempDir,
}

impl Site {
    fn new() -> Self {
        let site = Self {
            fleet: Fleet::start([SimulatedNode::up(4, 4.0)]),
            home: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(site.path("store")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// A shell script that runs in the user's home. `rollcall` in it is the program under test.
    fn script(&self, script: &str) -> Command {
        let programs = PathBuf::from(ROLLCALL).with_file_name("");
        let mut command = Command::new("/bin/sh");
        command
            .env_clear()
            .env("HOME", self.home.path())
            .env("PATH", format!("{}:{SYSTEM_PATH}", programs.display()))
            .env("ROLLCALL_CLAIMS_DIR", self.path("store"))
            .env("ROLLCALL_HOSTS", self.fleet.hosts())
            .current_dir(&self.home)
            .args(["-c", script, "sh"]);
        command
    }

    fn shell(&self, script: &str) -> Finished {
        finish(&mut self.script(script))
    }

    /// Runs a script whose last command asks the node.
    fn ask(&self, script: &str) -> Finished {
        self.shell(&format!("{script} {LONG_TIMEOUT}"))
    }

    /// Claims all cores, and returns the claim's id.
    fn claim_all(&self) -> String {
        claim_id(&self.ask("rollcall map -n 4 --claim 1h"))
    }

    /// Starts a service, after the shell has run `preparation`.
    fn serve(&self, preparation: &str) -> Served {
        let script = format!("{preparation}; exec rollcall serve {LONG_TIMEOUT} \"$@\"");
        Served::start(&mut self.script(&script))
    }

    fn files_in_store(&self) -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.path("store")).unwrap() {
            names.push(entry.unwrap().file_name().into_string().unwrap());
        }
        names.sort();
        names
    }

    fn client(&self) -> Client {
        let hosts = self.fleet.hosts().parse().unwrap();
        let options = Options::default().all_timeouts(PATIENCE);
        Client::new(hosts, options).store(Store::at(self.path("store")))
    }
}

/// The id that `map --claim` has told.
#[track_caller]
fn claim_id(map: &Finished) -> String {
    let id = text_between(&map.stderr, "--release ", "`");
    id.unwrap_or_else(|| panic!("{map:#?}")).to_owned()
}

#[test]
fn nothing_is_granted_beside_a_record_that_cannot_be_read() {
    let site = Site::new();
    site.ask("rollcall map --claim 1h").success();
    let cases = [
        (
            "claim-a.json",
            "printf '{\"version\":1,' >",
            "it is damaged",
        ),
        ("claim-b.json", "touch", "it is damaged"),
        ("drain-c.json", "echo '{\"version\":1}' >", "it is damaged"),
        (
            "drain-d.json",
            "echo '{\"version\":2}' >",
            "it is in version 2",
        ),
        ("claim-e.json", "ln -s nowhere", "it is not a plain file"),
        ("claim-f.json", "mkfifo", "it is not a plain file"),
        ("drain-g.json", "mkdir", "it is not a plain file"),
        ("claim-h.json", "truncate -s 65M", "it is larger than"),
    ];
    for (name, make, cause) in cases {
        site.shell(&format!("{make} store/{name}")).success();
        let message = format!("/store/{name}: {cause}");
        assert_contains(&site.ask("rollcall map").failure(1), &message);
        assert_contains(&site.ask("rollcall map --claim 1h").failure(1), &message);
        assert_contains(
            &site.ask("rollcall status --format csv").stdout,
            ",unknown,",
        );

        let listing = site.shell("rollcall claims");
        assert_contains(&listing.stderr, &message);
        assert_contains(&listing.stdout, "1 claim and");
        site.shell(&format!("rm -r store/{name}")).success();
    }
    site.ask("rollcall map").success();
}

#[test]
fn its_owner_can_release_a_damaged_claim() {
    let site = Site::new();
    let id = site.claim_all();
    fs::write(site.path(&format!("store/claim-{id}.json")), "").unwrap();

    site.shell(&format!("rollcall claims --release {id}"))
        .success();
    site.ask("rollcall map -n 4").success();
}

#[test]
fn resume_fails_beside_a_damaged_drain_and_not_beside_a_damaged_claim() {
    let site = Site::new();
    fs::write(site.path("store/claim-a.json"), "").unwrap();
    fs::write(site.path("store/drain-b.json"), "").unwrap();
    site.ask("rollcall drain --reason fan $ROLLCALL_HOSTS")
        .success();

    let resume = "rollcall resume $ROLLCALL_HOSTS";
    assert_contains(&site.ask(resume).failure(1), "drain-b.json: it is damaged");
    fs::remove_file(site.path("store/drain-b.json")).unwrap();
    assert_contains(&site.ask(resume).stderr, ": resumed");
}

#[test]
fn a_link_in_place_of_a_lock_is_not_followed() {
    for name in ["lock", "lock.fcntl"] {
        let site = Site::new();
        fs::write(site.path("thesis"), "precious").unwrap();
        symlink(site.path("thesis"), site.path("store").join(name)).unwrap();

        let message = site.ask("rollcall map --claim 1h").failure(1);
        assert_contains(&message, &format!("/{name}: it is not a plain file"));
        assert_eq!(fs::read(site.path("thesis")).unwrap(), b"precious");
    }
}

#[test]
fn a_store_works_on_after_a_backup_with_hard_links() {
    let site = Site::new();
    let id = site.claim_all();
    site.shell("cp -al store backup").success();
    site.ask("rollcall map --claim 1h").failure(3);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let store = Store::at(site.path("store"));
    assert!(runtime.block_on(store.renew(&id)).unwrap());
    site.shell("rollcall claims --release mine").success();

    site.ask("rollcall drain --reason fan $ROLLCALL_HOSTS")
        .success();
    site.shell("cp -al store second-backup").success();
    assert_contains(&site.ask("rollcall map").stderr, "fan");
    site.ask("rollcall resume $ROLLCALL_HOSTS").success();
    site.claim_all();
}

#[test]
fn no_shortage_of_descriptors_makes_a_claim_count_for_nothing() {
    let site = Site::new();
    let id = site.claim_all();
    let mut messages = String::new();
    for limit in 4..=20 {
        for flags in ["", "--claim 1h"] {
            let script = format!("ulimit -n {limit}; exec rollcall map --timeout 5s {flags}");
            let map = site.shell(&script);
            assert_ne!(map.code, Some(0), "{script}: {map:#?}");
            messages += &map.stderr;
        }
    }
    assert_contains(&messages, &format!("claim-{id}.json: Too many open files"));
    assert_lacks(&messages, "removed");
}

#[test]
fn a_service_that_idle_connections_leave_without_descriptors_grants_nothing() {
    const DESCRIPTORS: usize = 48;
    let site = Site::new();
    site.claim_all();
    let service = site.serve(&format!("ulimit -n {DESCRIPTORS}"));
    service.await_states(&["up"]);

    let request = "POST /v1/map HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}";
    let mut idle_connections = Vec::new();
    for _ in 0..10 * DESCRIPTORS {
        let mut connection = TcpStream::connect(service.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        let answer = Response::read(&connection);
        if answer.status != 409 {
            assert_eq!(answer.status, 503, "{answer:?}");
            assert_contains(&answer.body, "/store");
            assert_contains(&answer.body, "Too many open files");
            return;
        }
        idle_connections.push(connection);
    }
    panic!("the service never ran out of descriptors");
}

#[test]
fn a_service_with_a_damaged_claim_is_unhealthy_until_an_admin_releases_that() {
    let site = ServedFleet::idle(1);
    site.run(ANA, "map --claim 1h").success();
    fs::write(site.path("claims/claim-bad.json"), "").unwrap();
    let cause = "claim-bad.json: it is damaged";

    assert_contains(&site.run(ANA, "map --claim 1h").failure(1), cause);
    assert_eq!(site.service.ask("GET /healthz", "").status, 503);
    let listing = site.run(ANA, "claims");
    assert_contains(&listing.stderr, cause);
    assert_contains(&listing.stdout, "1 claim and");

    assert_eq!(site.ask_as(BO, "DELETE /v1/claims/bad", "").status, 503);
    assert_eq!(site.ask_as(ADMIN, "DELETE /v1/claims/bad", "").status, 200);
    assert_eq!(site.service.ask("GET /healthz", "").status, 200);
}

#[test]
fn a_store_that_must_exist_fails_every_command_and_is_not_created() {
    let site = Site::new();
    fs::write(site.path("config.toml"), "claims_dir = '~/unmounted'").unwrap();
    let namings = [
        "export ROLLCALL_CLAIMS_DIR=$HOME/unmounted",
        "export ROLLCALL_CLAIMS_DIR= ROLLCALL_CONFIG=config.toml ROLLCALL_STATE_DIR=store",
    ];
    let commands = [
        ("map --timeout 60s", 1),
        ("map --timeout 60s --claim 1h", 1),
        ("alloc --timeout 60s -- true", 125),
        ("run --timeout 60s -- true", 125),
        ("claims", 1),
        ("drain --reason fan $ROLLCALL_HOSTS", 1),
        ("resume $ROLLCALL_HOSTS", 1),
    ];
    for naming in namings {
        for (command, code) in commands {
            let finished = site.shell(&format!("{naming}; rollcall {command}"));
            assert_contains(&finished.failure(code), "/unmounted: the store that ");
        }
        let status = site.ask(&format!("{naming}; rollcall status --format csv"));
        assert_contains(&status.stdout, "/unmounted: the store that ");
    }
    assert!(!site.path("unmounted").exists());
}

#[test]
fn a_service_waits_for_a_store_that_must_exist() {
    let site = Site::new();
    let mut service = site.serve("rmdir store");
    service.process.wait_for_log("/store: the store that ");
    assert_eq!(service.ask("POST /v1/map", "{}").status, 503);
    assert_eq!(service.ask("GET /healthz", "").status, 503);

    fs::create_dir(site.path("store")).unwrap();
    service.await_states(&["up"]);
}

#[test]
fn the_state_directory_is_created_with_a_warning_and_the_users_own_without() {
    let site = Site::new();
    let setting = "export ROLLCALL_CLAIMS_DIR= ROLLCALL_STATE_DIR=state";
    for command in ["map --claim 1h", "drain --reason fan $ROLLCALL_HOSTS"] {
        let script = format!("{setting}; rollcall {command}");
        assert_contains(&site.ask(&script).stderr, "created the store state,");
        assert_lacks(&site.ask(&script).stderr, "created");
        fs::remove_dir_all(site.path("state")).unwrap();
    }
    let own = site.ask("ROLLCALL_CLAIMS_DIR= rollcall map --claim 1h");
    assert_lacks(&own.stderr, "created");

    let mut served = ServedFleet::idle(1);
    served.run(ANA, "map --claim 1h").success();
    let service = &mut served.service.process;
    service.wait_for_log("created the store claims,");
}

#[test]
fn the_variable_for_claims_comes_before_the_config_and_that_before_the_state_directory() {
    let site = Site::new();
    site.shell("mkdir -p .config/rollcall/configured state")
        .success();
    let directory = |variables: &str| {
        let script = format!("{variables} ROLLCALL_STATE_DIR=state rollcall claims --format json");
        let listing = parse_json(&site.shell(&script).success());
        PathBuf::from(string(&listing["directory"]))
    };
    assert_eq!(directory("ROLLCALL_CLAIMS_DIR="), PathBuf::from("state"));

    let config = site.path(".config/rollcall/config.toml");
    fs::write(&config, "claims_dir = 'configured'").unwrap();
    let configured = config.with_file_name("configured");
    assert_eq!(directory("ROLLCALL_CLAIMS_DIR="), configured);
    assert_eq!(directory(""), site.path("store"));
}

#[test]
fn a_config_that_is_wrong_or_piped_does_not_lead_to_another_store() {
    let site = Site::new();
    let with_config = |config: &str, command: &str| {
        let variables = "ROLLCALL_CLAIMS_DIR= ROLLCALL_CONFIG=/dev/stdin";
        site.shell(&format!(
            "printf \"{config}\" | {variables} rollcall {command}"
        ))
    };
    site.claim_all();
    with_config("claims_dir = '~/store'", "map --timeout 60s").failure(3);

    let cases = [
        ("claims_dir = ''", "line 1: claims_dir names no directory"),
        ("claims-dir = 'a'", "unknown field `claims-dir`"),
        ("[groups]\\nclaims_dir = 'a'", "belongs above [groups]"),
    ];
    for (config, cause) in cases {
        assert_contains(&with_config(config, "claims").failure(1), cause);
    }
}

#[test]
fn a_config_behind_a_link_that_leads_nowhere_does_not_lead_to_another_store() {
    for link in [".config/rollcall", ".config/rollcall/config.toml"] {
        let site = Site::new();
        let make_link = format!("mkdir -p $(dirname {link}); ln -s ~/unmounted {link}");
        site.shell(&make_link).success();
        let map = site.ask("ROLLCALL_CLAIMS_DIR= rollcall map --claim 1h");
        assert_contains(&map.failure(1), &format!("{link} leads nowhere"));
    }
}

#[test]
fn a_damaged_claim_stops_nobody_once_it_is_older_than_any_lease() {
    let site = Site::new();
    site.ask("touch -d '29 days ago' store/claim-a.json; rollcall map")
        .failure(1);
    site.ask("touch -d '31 days ago' store/claim-a.json; rollcall map")
        .success();
    site.ask("touch -d '31 days ago' store/drain-a.json; rollcall map")
        .failure(1);
}

#[test]
fn a_claim_of_a_batch_job_is_listed_and_released_though_a_service_is_set() {
    let site = ServedFleet::idle(1);
    let store = tempfile::tempdir().unwrap();
    let node_file = site.path("pbs_nodes");
    fs::write(&node_file, site.fleet.name(0) + "\n").unwrap();
    let run = |line: &str, is_in_job: bool| {
        let mut command = site.command(NO_TOKEN, line);
        command.env("ROLLCALL_CLAIMS_DIR", store.path());
        if is_in_job {
            command
                .env("PBS_JOBID", "7")
                .env("PBS_NODEFILE", &node_file);
        }
        finish(&mut command)
    };

    for is_still_in_job in [true, false] {
        let id = claim_id(&run("map --claim 1h", true));
        run("map", true).failure(3);
        assert_contains(&run("claims", is_still_in_job).success(), &id);
        run(&format!("claims --release {id}"), is_still_in_job).success();
        run("map", true).success();
    }

    let id = claim_id(&run("map --claim 1h", true));
    let no_service = format!("--from unix:{}", site.path("no-socket").display());
    run(&format!("claims --release {id} {no_service}"), false).success();
    run("map", true).success();
}

/// A node that calls itself `ubuntu`, as every fresh installation does.
fn ubuntu(boot_id: &str) -> SimulatedNode {
    let mut node = SimulatedNode::answering(&format!(
        "<status ready='true' boot_id='{boot_id}'/>
         <capability><cpu cores='4'/></capability>
         <availability><cpu free_cores='4'/></availability>"
    ));
    node.hostname = Some("ubuntu".into());
    node
}

#[test]
fn in_a_service_two_machines_of_one_host_name_stay_apart_and_a_drain_outlasts_a_reboot() {
    let site = ServedFleet::new(vec![ubuntu("first"), ubuntu("second")]);
    let fleet = &site.fleet;
    let run = |line: &str| site.run(ANA, line);
    let first = fleet.host(0);
    let second = fleet.host(1);
    let usable_nodes = || run("map --all-nodes --format list").stdout;
    let only_second = fleet.name(1) + "\n";

    run(&format!("map -n 4 --claim 1h -w {first}")).success();
    run(&format!("map -n 4 -w {second}")).success();
    assert_eq!(usable_nodes(), only_second);
    run("claims --release mine").success();

    run(&format!("drain --reason fan {first}")).success();
    assert_contains(&run(&format!("resume {second}")).stderr, "was not drained");
    assert_eq!(usable_nodes(), only_second);

    fleet.change(0, |node| *node = ubuntu("rebooted"));
    wait_until("the reboot to show", || {
        run("status --format json").stdout.contains("rebooted")
    });
    assert_eq!(usable_nodes(), only_second);
    assert_contains(&run(&format!("resume {second}")).stderr, "was not drained");
    assert_contains(&run(&format!("resume {first}")).stderr, ": resumed");
    assert_eq!(usable_nodes().lines().count(), 2);
}

#[test]
fn a_store_recovers_from_over_100_000_expired_claims() {
    let site = Site::new();
    let id = site.claim_all();
    let record = fs::read(site.path(&format!("store/claim-{id}.json"))).unwrap();
    site.shell("rollcall claims --release mine").success();

    // Links are much quicker to make than files, but ext4 allows only 65,000 to one file.
    let yesterday = SystemTime::now() - Duration::from_secs(86_400);
    for original in ["a", "b"] {
        let mut file = File::create(site.path(original)).unwrap();
        file.write_all(&record).unwrap();
        file.set_modified(yesterday).unwrap();
        for number in 0..50_001 {
            let link = site.path(&format!("store/claim-{original}{number}.json"));
            fs::hard_link(site.path(original), link).unwrap();
        }
    }

    // On a slow machine a caller runs out of time, and the next goes on with the sweep.
    wait_until("a map", || site.ask("rollcall map").code == Some(0));
    let claim = format!("claim-{}.json", site.claim_all());
    assert_eq!(site.files_in_store(), [&claim, "lock", "lock.fcntl"]);
}

#[test]
fn a_caller_waits_for_one_that_takes_only_flock() {
    let site = Site::new();
    let lock = File::create(site.path("store/lock")).unwrap();
    lock.lock().unwrap();
    let script = format!("exec rollcall map --claim 1h {LONG_TIMEOUT}");
    let mut caller = Running::start(&mut site.script(&script));
    let descriptors = format!("ls -l /proc/{}/fd", caller.id());
    wait_until("the caller to try the lock", || {
        caller.assert_alive();
        site.shell(&descriptors).stdout.contains("/store/lock")
    });

    // The caller must see what is stored within the other's turn.
    let node = json!({"name": site.fleet.name(0), "hostname": null});
    let drain = json!({"version": 1, "reason": "fan", "nodes": [node]});
    fs::write(site.path("store/drain-a.json"), drain.to_string()).unwrap();
    lock.unlock().unwrap();
    assert_contains(&caller.finish().stderr, "fan");
}

#[test]
fn a_blocking_client_tells_of_a_renewal_that_fails_and_of_a_lost_claim() {
    let site = Site::new();
    let told = Arc::new(Mutex::new(String::new()));
    let client = site.client().observe({
        let told = Arc::clone(&told);
        move |event| match event {
            Event::RenewalFailed(error) => *told.lock().unwrap() = error.to_string(),
            Event::ClaimLost => *told.lock().unwrap() = "lost".into(),
            _ => {}
        }
    });
    let client = blocking::Client::new(client).unwrap();
    let lease = Lease::lasting(Duration::from_millis(400));
    let claim = client.claim(&Request::range(1..=1), lease).unwrap();

    let file = site.path(&format!("store/claim-{}.json", claim.id()));
    fs::write(&file, "").unwrap();
    wait_until("the failure", || {
        told.lock().unwrap().ends_with("it is damaged")
    });
    fs::remove_file(file).unwrap();
    wait_until("the loss", || *told.lock().unwrap() == "lost");
}

/// The names of the nodes that hold their parts of the service's only claim.
fn confirmed_nodes(site: &ServedFleet) -> Vec<Value> {
    let listing = site.service.get("/v1/claims");
    let parts = items(&listing["claims"][0]["nodes"]).iter();
    parts
        .filter(|part| part["on_node_for_s"].is_number())
        .map(|part| part["name"].clone())
        .collect()
}

#[test]
fn only_its_owner_confirms_a_claim_and_a_later_confirmation_replaces_the_first() {
    let site = ServedFleet::idle(2);
    let id = claim_id(&site.run(ANA, "map -n 8 --claim 1h"));
    let confirm = |token: &str, on_nodes: &[String]| {
        let line = format!("POST /v1/claims/{id}/confirm");
        let body = json!({"on_nodes": on_nodes}).to_string();
        site.ask_as(token, &line, &body).status
    };
    let second = [site.fleet.name(1)];

    assert_eq!(confirm(NO_TOKEN, &second), 401);
    assert_eq!(confirm(BO, &second), 403);
    assert!(confirmed_nodes(&site).is_empty());
    assert_eq!(confirm(ANA, &second), 200);
    assert_eq!(confirmed_nodes(&site), second);
    assert_eq!(confirm(ANA, &[]), 200);
    assert!(confirmed_nodes(&site).is_empty());

    // A confirmation ends with its claim, and does not bring that back.
    site.run(ANA, "claims --release mine").success();
    assert_eq!(confirm(ANA, &second), 200);
    let files = fs::read_dir(site.path("claims")).unwrap();
    assert_eq!(files.count(), ["lock", "lock.fcntl"].len());
}

#[tokio::test]
async fn a_service_that_has_no_route_for_confirmations_is_no_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut request = Vec::new();
        let mut reader = BufReader::new(&stream);
        reader.read_until(b'}', &mut request).unwrap();
        let reply = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";
        stream.write_all(reply.as_bytes()).unwrap();
        String::from_utf8(request).unwrap()
    });

    let client = Client::from_url(&url).unwrap();
    client.claims().confirm("abc", &[]).await.unwrap();
    assert_contains(&service.join().unwrap(), "POST /v1/claims/abc/confirm ");
}
