//! The daemon's commands and framing.

use rollcall_schemas::model::Document;
use rollcall_schemas::{Section, Sections};
use rollcall_testbed::{Machine, Running, finish_with_input, wait_until};

use crate::{daemon_on, rollcalld};

fn sections_in(xml: &str) -> Sections {
    let holds = |section: &Section| {
        [" ", ">", "/>"]
            .iter()
            .any(|end| xml.contains(&format!("<{}{end}", section.name())))
    };
    Sections::of(&Sections::ALL.iter().filter(holds).collect::<Vec<_>>())
}

#[test]
fn the_reply_that_nmap_knows_is_exact() {
    let machine = Machine::new(1);
    let reply = daemon_on(&machine)
        .connect()
        .send("init\noff all\non identity version\nsend\nquit\n")
        .rest();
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
        assert_eq!(
            sections_in(&peer.send(format!("SEND {}\r\n", section.name())).reply()),
            section.into()
        );
    }
}

#[test]
fn a_bad_command_is_answered_and_the_connection_goes_on() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send(b"off all\non uptime\n\non stat nonsense\n<\x1b\xff\0>\nsend\n");
    let error = peer.document().error.unwrap();
    assert_eq!(
        (error.code.unwrap(), error.command.unwrap()),
        ("unknown_section".into(), "on stat nonsense".into())
    );
    assert!(error.message.contains("meminfo"));
    assert!(
        peer.document()
            .error
            .unwrap()
            .message
            .contains("the commands are: init")
    );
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
    assert!(
        help.sections
            .iter()
            .any(|section| section.members.as_deref() == Some("identity time users"))
    );
}

#[test]
fn whitespace_and_init_are_switched_as_documented() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    peer.send("off whitespace\nsend version\nsend version\ninit\nsend version\n");
    let compact = "<?xml version=\"1.0\"?>\n<xmlsysd init=\"1\"><proc><version>Linux version 6.1.0-test</version></proc></xmlsysd>\n";
    assert_eq!(peer.reply(), compact);
    assert_eq!(peer.document().init, Some(0));
    assert!(peer.reply().contains("<xmlsysd init=\"1\">\n  <proc>"));
}

#[test]
fn a_client_that_stops_sending_gets_what_it_asked_for() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let replies = daemon
        .connect()
        .send("send availability\nsend uptime\nsend time")
        .stop_sending()
        .rest();
    assert_eq!(replies.matches("Content-Length").count(), 3);

    let mut watcher = daemon.connect();
    watcher.send("off all\non time\nwatch 0.1\n").stop_sending();
    (0..3).for_each(|_| assert!(watcher.document().system.is_some()));
}

#[test]
fn commands_work_during_a_watch_and_watch_off_ends_it() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    assert_eq!(
        sections_in(&peer.send("off all\non time\nwatch 0.1\n").reply()),
        Section::Time.into()
    );
    peer.send("off time\non uptime\n");
    wait_until("the new section", || {
        sections_in(&peer.reply()) == Section::Uptime.into()
    });
    // A watch that was still on would keep this connection open.
    assert!(
        peer.send("watch off\nhelp\n")
            .stop_sending()
            .rest()
            .ends_with("</help>\n</xmlsysd>\n")
    );
}

#[test]
fn nothing_after_quit_is_answered_and_nothing_before_it_is_lost() {
    let commands = format!("send time\nquit\n{}", "send time\n".repeat(2000));
    assert_eq!(
        daemon_on(&Machine::new(1))
            .connect()
            .send(commands)
            .rest()
            .matches("<time")
            .count(),
        1
    );
}

#[test]
fn an_overlong_line_is_refused_with_the_limit() {
    let machine = Machine::new(1);
    let daemon = daemon_on(&machine);
    let mut peer = daemon.connect();
    assert!(
        peer.send(format!("user {}\nsend time\n", "x".repeat(8000)))
            .document()
            .system
            .is_some()
    );
    assert_eq!(
        peer.send("x".repeat(9000))
            .document()
            .error
            .unwrap()
            .message,
        "a line may have at most 8192 bytes"
    );
    assert_eq!(peer.rest(), "");
}

#[test]
fn stdio_holds_one_conversation_and_ends_at_quit_or_the_end_of_input() {
    let replies = finish_with_input(
        rollcalld().args(["--stdio", "--name", "n7"]),
        "send identity\nsend time\n",
    )
    .success();
    assert!(
        replies.starts_with("Content-Length: ")
            && replies.contains("<hostname>n7</hostname>")
            && replies.contains("<time")
    );

    let mut daemon = Running::start(rollcalld().arg("--stdio"));
    daemon.send("send time\nquit\n");
    assert!(daemon.finish().success().contains("<time"));
}

#[test]
fn once_prints_one_unframed_document_of_this_machine() {
    let xml = finish_with_input(rollcalld().arg("--once"), "").success();
    let document = Document::from_xml(xml.as_bytes()).unwrap();
    let (capability, availability) = (document.capability.unwrap(), document.availability.unwrap());
    assert!(
        (0.0..=capability.usable_cores().unwrap().into())
            .contains(&availability.free_cores().unwrap()),
        "{xml}"
    );
    assert!(availability.available_bytes().unwrap() <= capability.usable_bytes().unwrap());
    assert!((200..=5000).contains(&availability.window_ms.unwrap()));
}
