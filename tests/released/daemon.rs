//! Today's daemon, on the release's machine and configs, answers what released clients have asked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rollcall_testbed::{Daemon, finish};

use crate::harness::compare::{Comparison, Difference, Form};
use crate::harness::machine::Machine;
use crate::harness::recording::{Conversation, Exchange, RecordedCommand};
use crate::harness::release::RELEASES;
use crate::harness::site::Site;

const ATTEMPTS: u32 = 20;
/// Longer than the time for which the daemon shares a sample.
const PAUSE: Duration = Duration::from_millis(250);

/// Under load the machine's ticker may miss a whole sample, whose cores then count as taken. So a
/// difference counts only if it is there each time.
#[track_caller]
fn assert_holds(what: &str, compare: impl Fn() -> Result<(), Difference>) {
    for _ in 1..ATTEMPTS {
        if compare().is_ok() {
            return;
        }
        std::thread::sleep(PAUSE);
    }
    if let Err(difference) = compare() {
        panic!("{what}: {difference}");
    }
}

fn start_daemon(machine: &Machine<'_>, node: &str) -> Daemon {
    machine.restore_history(node, Duration::ZERO);
    machine.start_daemon(node, &["--no-benchmarks"])
}

fn replay(conversation: &Conversation, daemon: &Daemon) -> Result<(), Difference> {
    let mut peer = daemon.connect();
    peer.send(&conversation.sent);
    for recorded in &conversation.replies {
        Comparison::default().outputs(Form::Xml, recorded, &peer.reply())?;
    }
    Ok(())
}

fn replay_all(file: &str) {
    for release in RELEASES {
        let site = Site::new(release);
        let machine = Machine::new(&site);
        for conversation in site.recorded::<Vec<Conversation>>(file) {
            let daemon = start_daemon(&machine, &conversation.node);
            let what = format!("{} on {:?}", conversation.node, conversation.sent);
            assert_holds(&what, || replay(&conversation, &daemon));
        }
    }
}

#[test]
fn the_released_configs_and_plug_in_tables_give_every_section_as_they_did() {
    replay_all("daemon/everything.json");
}

#[test]
fn the_surveys_and_the_watch_of_a_released_client_are_answered() {
    replay_all("daemon/clients.json");
}

#[test]
fn each_command_of_the_protocol_is_answered_or_refused_as_it_was() {
    replay_all("daemon/by-hand.json");
}

#[test]
fn its_routes_and_metrics_hold_all_that_they_had() {
    for release in RELEASES {
        let site = Site::new(release);
        let machine = Machine::new(&site);
        let routes: BTreeMap<String, Vec<Exchange>> = site.recorded("daemon/routes.json");
        for (node, exchanges) in routes {
            let daemon = start_daemon(&machine, &node);
            for exchange in exchanges {
                let what = format!("{} on {node}", exchange.line());
                assert_holds(&what, || {
                    exchange.compare(&exchange.send_to(daemon.address))
                });
            }
        }
    }
}

#[test]
fn its_one_document_holds_all_that_it_had() {
    for release in RELEASES {
        let site = Site::new(release);
        let machine = Machine::new(&site);
        machine.restore_history("n2", Duration::ZERO);
        let once: RecordedCommand = site.recorded("daemon/once.json");
        assert_holds("--once", || {
            let today = finish(site.command("rollcalld").args(&once.words[1..])).success();
            Comparison::default().outputs(once.form, &once.output, &today)
        });
    }
}

/// Each name that a schema declares, with its type and the names of the declarations around it.
fn declarations(xsd: &str) -> BTreeSet<String> {
    let document = roxmltree::Document::parse(xsd).unwrap();
    let mut declarations = BTreeSet::new();
    for node in document.descendants() {
        let names: Vec<&str> = node
            .ancestors()
            .filter_map(|outer| outer.attribute("name").or(outer.attribute("value")))
            .collect();
        let kind = node.attribute("type").unwrap_or_default();
        declarations.insert(format!("{} {kind}", names.join(" of ")));
    }
    declarations
}

/// The made-up machine lacks some things, such as free disk space. The schema has their names too.
#[test]
fn the_schema_still_declares_every_name_with_its_type() {
    let today = declarations(rollcall_schemas::XSD);
    for release in RELEASES {
        let recorded = declarations(&release.text("recorded/rollcall.xsd"));
        let lost: Vec<&String> = recorded.difference(&today).collect();
        assert!(lost.is_empty(), "not declared today: {lost:?}");
    }
}
