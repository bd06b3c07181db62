//! The daemon's commands and framing.

use rollcall_schemas::model::Document;
use rollcall_schemas::{Section, Sections};
use rollcall_testbed::{Machine, Peer, Running, finish_with_input, wait_until};

use crate::fixtures::daemon::{CONFIG, daemon_on, rollcalld, whole_reply, xml_once};
use crate::fixtures::text::{assert_contains, assert_ends_with, assert_starts_with};

fn has_element(xml: &str, name: &str) -> bool {
    let ends = [" ", ">", "/>"];
    ends.iter()
        .any(|end| xml.contains(&format!("<{name}{end}")))
}

/// The sections whose tags are in the text. The product's own reader has no part in this.
fn sections_in(xml: &str) -> Sections {
    let present: Vec<Section> = Sections::ALL
        .iter()
        .filter(|section| has_element(xml, section.name()))
        .collect();
    Sections::of(&present)
}

#[test]
fn the_reply_that_nmap_knows_is_exact() {
    let machine = Machine::new(1);
    let reply = whole_reply(
        &daemon_on(&machine),
        "init\noff all\non identity version\nsend\nquit\n",
    );
    let expected = r#"<?xml version="1.0"?>
<xmlsysd init="1">
  <system>
    <identity>
      <hostname>made-up</hostname>
      <hostip>127.0.0.1</hostip>
    </identity>
  </system>
  <proc>
    <version>Linux version 6.1.0-test</version>
  </proc>
</xmlsysd>
"#;
    assert_eq!(
        reply,
        format!("Content-Length: {}\n\n{expected}", expected.len())
    );
}

#[test]
fn each_section_comes_alone_when_it_is_asked_for() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    for section in Sections::ALL.iter() {
        let reply = peer.send(format!("SEND {}\r\n", section.name())).reply();
        assert_eq!(sections_in(&reply), section.into());
    }
}

#[test]
fn a_bad_command_is_answered_and_the_connection_goes_on() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send(b"off all\non uptime\n\non stat nonsense\n<\x1b\xff\0>\nsend\n");

    let bad_section = peer.document().error.unwrap();
    assert_eq!(bad_section.code.unwrap(), "unknown_section");
    assert_eq!(bad_section.command.unwrap(), "on stat nonsense");
    assert_contains(&bad_section.message, "meminfo");

    let bad_command = peer.document().error.unwrap();
    assert_contains(&bad_command.message, "the commands are: init");

    // The line that was refused has not switched `stat` on.
    assert_eq!(sections_in(&peer.reply()), Section::Uptime.into());
}

#[test]
fn help_lists_the_commands_and_sections() {
    let help = daemon_on(&Machine::new(1)).ask("help\n").help.unwrap();
    let commands: Vec<_> = help
        .commands
        .into_iter()
        .filter_map(|command| command.name)
        .collect();
    assert_eq!(
        commands.join(" "),
        "init on off send sendall watch user task help quit"
    );

    let groups: Vec<_> = help
        .sections
        .iter()
        .filter_map(|section| section.members.as_deref())
        .collect();
    assert!(groups.contains(&"identity time users"), "{groups:?}");
}

#[test]
fn whitespace_and_init_are_switched_as_documented() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send("off whitespace\nsend version\nsend version\ninit\nsend version\n");

    let compact = r#"<?xml version="1.0"?>
<xmlsysd init="1"><proc><version>Linux version 6.1.0-test</version></proc></xmlsysd>
"#;
    assert_eq!(peer.reply(), compact);
    assert_eq!(peer.document().init, Some(0));
    assert_contains(&peer.reply(), "<xmlsysd init=\"1\">\n  <proc>");
}

#[test]
fn a_client_that_stops_sending_gets_what_it_asked_for() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send("send availability\nsend uptime\nsend time")
        .stop_sending();
    assert_eq!(peer.rest().matches("Content-Length").count(), 3);

    let mut watcher = daemon.connect();
    watcher.send("off all\non time\nwatch 0.1\n").stop_sending();
    for _ in 0..3 {
        assert!(watcher.document().system.is_some());
    }
}

#[test]
fn commands_work_during_a_watch_and_watch_off_ends_it() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send("off all\non time\nwatch 0.1\n");
    assert_eq!(sections_in(&peer.reply()), Section::Time.into());

    peer.send("off time\non uptime\n");
    wait_until("the new section", || {
        sections_in(&peer.reply()) == Section::Uptime.into()
    });

    // A watch that was still on would keep this connection open.
    peer.send("watch off\nhelp\n").stop_sending();
    assert_ends_with(&peer.rest(), "</help>\n</xmlsysd>\n");
}

#[test]
fn aligned_watches_report_at_whole_multiples_of_their_interval() {
    let machine = Machine::new(1);
    machine.write(CONFIG, "align_watches = true");
    let daemon = daemon_on(&machine);
    let clock_ms = |peer: &mut Peer| {
        peer.document()
            .system
            .unwrap()
            .time
            .unwrap()
            .unix_ms
            .unwrap()
    };

    // The watch starts in the middle of a second, where it would otherwise stay.
    let mut peer = daemon.connect();
    wait_until("the middle of a second", || {
        (400..600).contains(&(clock_ms(peer.send("send time\n")) % 1000))
    });
    peer.send("off all\non time\nwatch 1\n");
    wait_until("a report at a whole second", || {
        clock_ms(&mut peer) % 1000 < 100
    });
}

#[test]
fn nothing_after_quit_is_answered_and_nothing_before_it_is_lost() {
    let machine = Machine::new(1);
    let commands = format!("send time\nquit\n{}", "send time\n".repeat(2000));
    let replies = whole_reply(&daemon_on(&machine), &commands);
    assert_eq!(replies.matches("<time").count(), 1);
}

#[test]
fn an_overlong_line_is_refused_with_the_limit() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send(format!("user {}\nsend time\n", "x".repeat(8000)));
    assert!(peer.document().system.is_some());

    peer.send("x".repeat(9000));
    let error = peer.document().error.unwrap();
    assert_eq!(error.message, "a line may have at most 8192 bytes");
    assert_eq!(peer.rest(), "");
}

#[test]
fn stdio_holds_one_conversation_and_ends_at_quit_or_the_end_of_input() {
    let mut command = rollcalld();
    command.args(["--stdio", "--name", "n7"]);
    let replies = finish_with_input(&mut command, "send identity\nsend time\n").success();
    assert_starts_with(&replies, "Content-Length: ");
    assert_contains(&replies, "<hostname>n7</hostname>");
    assert_contains(&replies, "<time");

    // This daemon's input stays open.
    let mut daemon = Running::start(rollcalld().arg("--stdio"));
    daemon.send("send time\nquit\n");
    assert_contains(&daemon.finish().success(), "<time");
}

#[test]
fn once_prints_one_unframed_document_of_this_machine() {
    let xml = xml_once(rollcalld());
    let document = Document::from_xml(xml.as_bytes()).unwrap();
    let capability = document.capability.unwrap();
    let availability = document.availability.unwrap();

    let usable_cores = f64::from(capability.usable_cores().unwrap());
    let free_cores = availability.free_cores().unwrap();
    assert!((0.0..=usable_cores).contains(&free_cores), "{xml}");
    assert!(availability.available_bytes().unwrap() <= capability.usable_bytes().unwrap());
    assert!((200..=5000).contains(&availability.window_ms.unwrap()));
}
