//! Reads and writes documents, commands, frames, node sets and sizes.

use std::time::Duration;

use rollcall_schemas::frame::{self, FrameError};
use rollcall_schemas::model::{
    CheckState, Cluster, Document, ErrorReply, Node, NodeState, Status, UnavailableCode,
};
use rollcall_schemas::nodeset::{self, NodesetError};
use rollcall_schemas::text::{Bytes, SizeError, parse_duration};
use rollcall_schemas::{
    Command, CommandError, DEFAULT_PORT, IdSet, Layout, Section, Sections, Words, XSD, XmlError,
    write_json,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const REPLY: &str = "<xmlsysd init='1' later='skipped'>
  <status schema='1' ready='false'>
    <check name='scratch' state='failed' reason='full'/><admit users='ana' groups='lab'/>
  </status>
  <capability>
    <cpu cores='8' usable_cores='6' flags='avx2 fma'/><memory total_bytes='8000'/>
    <benchmark name='flops.core' value='60'/>
  </capability>
  <availability>
    <cpu free_cores='5.5' free_core_ids='0-3,7'/><memory available_bytes='6000'/>
    <unavailable source='gpu' code='pending'/>
  </availability>
</xmlsysd>";

fn documents() -> Outcome {
    let document = Document::from_xml(REPLY.as_bytes())?;
    assert!(document.is_pending(true) && !document.is_pending(false));

    let status = document.status.as_ref().ok_or("no status")?;
    assert_eq!(status.schema, Some(Status::SCHEMA));
    assert_eq!(status.checks[0].state, Some(CheckState::Failed));
    assert!(status.checks[0].blocks() && status.obstacle().is_some());
    assert!(
        status
            .admit
            .as_ref()
            .is_some_and(|admit| admit.admits("bo", &["lab".to_owned()]))
    );

    let capability = document.capability.as_ref().ok_or("no capability")?;
    assert_eq!(capability.usable_cores(), Some(6));
    assert_eq!(capability.usable_bytes(), Some(8000));
    assert_eq!(capability.benchmark("flops.core"), Some(60.0));
    let flags: Option<&Words> = capability.cpu.as_ref().and_then(|cpu| cpu.flags.as_ref());
    assert!(flags.is_some_and(|flags| flags.contains("fma")));

    let availability = document.availability.as_ref().ok_or("no availability")?;
    assert_eq!(availability.free_cores(), Some(5.5));
    assert_eq!(availability.available_bytes(), Some(6000));
    assert_eq!(
        availability.unavailable[0].code,
        Some(UnavailableCode::Pending)
    );

    let mut framed = Vec::new();
    frame::write(&document, Layout::Compact, &mut framed);
    let (body, rest) = frame::split(&framed, 1 << 20)?.ok_or("no whole frame")?;
    assert!(rest.is_empty());
    assert_eq!(Document::from_xml(body)?, document);
    assert!(matches!(
        frame::split(&framed, 10),
        Err(FrameError::TooLarge { .. })
    ));
    assert!(matches!(
        Document::from_xml(b"<other/>"),
        Err(XmlError::WrongRoot { .. })
    ));
    assert!(
        Document::from(ErrorReply::new("busy", "too many clients"))
            .error
            .is_some()
    );

    let cluster = Cluster::new([Node::with(|node| {
        node.name = "n1".to_owned();
        node.state = NodeState::Up;
        node.availability = document.availability.clone();
    })]);
    let mut xml = Vec::new();
    cluster.write_xml(Layout::Indented, &mut xml);
    assert_eq!(Cluster::from_xml(&xml)?, cluster);
    let mut json = Vec::new();
    write_json(&cluster, Layout::Compact, &mut json)?;
    assert_eq!(
        serde_json::from_slice::<Cluster>(&json)?.nodes[0].free_bytes(),
        Some(6000)
    );
    Ok(())
}

fn commands() -> Outcome {
    assert_eq!(
        Command::parse("SEND status")?,
        Some(Command::Send(Some(Section::Status.into())))
    );
    assert_eq!(
        Command::parse("watch 2")?,
        Some(Command::Watch(Some(Duration::from_secs(2))))
    );
    assert!(matches!(Command::parse("off whitespace")?, Some(Command::Off(it)) if it.whitespace));
    assert!(matches!(
        Command::parse("dance"),
        Err(CommandError::UnknownCommand(_))
    ));
    assert!(!Command::help().commands.is_empty());
    assert!(
        Sections::ALL
            .without(Sections::DEFAULT)
            .contains(Section::Pids)
    );
    assert_eq!(
        Sections::named("meminfo"),
        Some(Sections::of(&[Section::Meminfo]))
    );
    assert!(
        Sections::ANSWERS
            .iter()
            .any(|section| section.name() == "capability")
    );
    Ok(())
}

fn texts() -> Outcome {
    assert_eq!(nodeset::expand("n[08-10]")?, ["n08", "n09", "n10"]);
    assert_eq!(nodeset::count("r[1-2]n[1-4]")?, 8);
    assert_eq!(nodeset::fold(["n1", "n2", "n4"]), "n[1-2,4]");
    assert_eq!(nodeset::fold_for_slurm(["n1", "n2"]), "n[1-2]");
    assert!(nodeset::is_host_name("n1"));
    assert!(matches!(
        nodeset::expand("n[1-"),
        Err(NodesetError::Malformed { .. })
    ));

    let mut ids = IdSet::parse("0-2").ok_or("no set")?;
    ids.insert(7);
    assert!(ids.contains(7) && ids.len() == 4);
    assert_eq!(ids.to_string(), "0-2,7");

    assert_eq!("1.5GiB".parse::<Bytes>()?, Bytes(3 << 29));
    assert!(matches!("8".parse::<Bytes>(), Err(SizeError::NoUnit(_))));
    assert_eq!(parse_duration("500ms")?, Duration::from_millis(500));
    assert_eq!(DEFAULT_PORT, 7887);
    assert!(XSD.contains("xmlsysd"));
    Ok(())
}

pub fn main() -> Outcome {
    documents()?;
    commands()?;
    texts()
}
