//! Thousands of scripted nodes in one process, each on its own loopback address, speaking the real protocol.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_schemas::model::{Document, Identity};
use rollcall_schemas::{Command, Layout, Section, Sections, frame, nodeset};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

/// What a simulated node does with a connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Behaviour {
    /// It answers as a daemon does.
    Answer,
    /// Nothing listens. This holds from the start, and for good.
    Refuse,
    /// It takes the connection and the commands, and says nothing.
    Silent,
    /// It closes every connection, also those that are open.
    HangUp,
    /// It says this and falls silent.
    Say(Vec<u8>),
    /// It says this and closes.
    SayAndClose(Vec<u8>),
}

/// The script of one node.
#[derive(Debug, Clone)]
pub struct SimulatedNode {
    /// How it treats connections.
    pub behaviour: Behaviour,
    /// The three answers that it gives.
    pub answers: Document,
    /// The host name that it reports; by default, its address.
    pub hostname: Option<String>,
    /// How long its first reply on a connection takes. A real daemon that nobody has asked takes 200 ms.
    pub first_reply: Duration,
}

impl SimulatedNode {
    /// A ready node with 64 GiB, of which 48 are free.
    pub fn up(cores: u32, free_cores: f64) -> Self {
        let flags: String = (0..150).map(|number| format!("flag_{number} ")).collect();
        Self::answering(&format!(
            "<status schema='1' ready='true' boot_id='simulated' revision='1'/>
             <capability>
               <cpu arch='x86_64' model='Simulated CPU' sockets='2' cores='{cores}' threads='{cores}'
                    usable_cores='{cores}' mhz='2300' l2_bytes='524288' flags='{flags}avx2'/>
               <memory total_bytes='68719476736' usable_bytes='68719476736' numa_nodes='2'/>
             </capability>
             <availability age_ms='0' window_ms='1000'>
               <cpu free_cores='{free_cores}' load1='0.25'/><memory available_bytes='51539607552'/>
             </availability>"
        ))
    }

    /// A node whose sections are this XML.
    pub fn answering(sections: &str) -> Self {
        let answers =
            Document::from_xml(format!("<xmlsysd>{sections}</xmlsysd>").as_bytes()).unwrap();
        Self {
            behaviour: Behaviour::Answer,
            answers,
            hostname: None,
            first_reply: Duration::ZERO,
        }
    }

    /// A node that behaves so.
    pub fn that(behaviour: Behaviour) -> Self {
        Self {
            behaviour,
            ..Self::up(4, 4.0)
        }
    }
}

struct Member {
    address: SocketAddr,
    script: watch::Sender<SimulatedNode>,
    replies_sent: AtomicUsize,
    capabilities_sent: AtomicUsize,
    open_connections: AtomicUsize,
}

/// Running simulated nodes. Dropping it stops them.
pub struct Fleet {
    members: Vec<Arc<Member>>,
    _runtime: Runtime,
    /// Bound and not listening, which holds the port and refuses connections.
    _refusing: Vec<TcpSocket>,
}

impl Fleet {
    /// Starts the nodes on 127.x.0.1, 127.x.0.2 and so on, all on one free port.
    pub fn start(nodes: impl IntoIterator<Item = SimulatedNode>) -> Self {
        crate::raise_descriptor_limit();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (mut members, mut refusing) = (Vec::new(), Vec::new());
        // Always three digits, so that tables of nodes have one width.
        let (network, mut port) = (fastrand::u8(100..), 0);
        for (index, node) in nodes.into_iter().enumerate() {
            let _context = runtime.enter();
            let socket = TcpSocket::new_v4().unwrap();
            let ip = Ipv4Addr::new(
                127,
                network,
                (index / 250).try_into().unwrap(),
                (index % 250 + 1) as u8,
            );
            socket.bind((ip, port).into()).unwrap();
            let address = socket.local_addr().unwrap();
            port = address.port();
            let refuses = node.behaviour == Behaviour::Refuse;
            let script = watch::Sender::new(node);
            let member = Arc::new(Member {
                address,
                script,
                replies_sent: 0.into(),
                capabilities_sent: 0.into(),
                open_connections: 0.into(),
            });
            if refuses {
                refusing.push(socket);
            } else {
                runtime.spawn(accept(socket.listen(128).unwrap(), Arc::clone(&member)));
            }
            members.push(member);
        }
        Self {
            members,
            _runtime: runtime,
            _refusing: refusing,
        }
    }

    /// A node's name, as Rollcall prints it.
    pub fn name(&self, index: usize) -> String {
        self.members[index].address.ip().to_string()
    }

    /// A node's entry for a host list.
    pub fn host(&self, index: usize) -> String {
        self.members[index].address.to_string()
    }

    /// All nodes, for `-w`.
    pub fn hosts(&self) -> String {
        let names: Vec<_> = (0..self.members.len())
            .map(|index| self.name(index))
            .collect();
        let folded = nodeset::fold(names.iter().map(String::as_str));
        folded
            .split(',')
            .map(|range| format!("{range}:{}", self.members[0].address.port()))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Changes a node's script while it runs.
    pub fn change(&self, index: usize, change: impl FnOnce(&mut SimulatedNode)) {
        self.members[index].script.send_modify(change);
    }

    /// How many replies a node has made.
    pub fn replies_sent(&self, index: usize) -> usize {
        self.members[index].replies_sent.load(Ordering::SeqCst)
    }

    /// How many of a node's replies have held `capability`.
    pub fn capabilities_sent(&self, index: usize) -> usize {
        self.members[index].capabilities_sent.load(Ordering::SeqCst)
    }

    /// How many clients a node has now.
    pub fn open_connections(&self, index: usize) -> usize {
        self.members[index].open_connections.load(Ordering::SeqCst)
    }
}

async fn accept(listener: TcpListener, member: Arc<Member>) {
    loop {
        let (stream, _) = listener
            .accept()
            .await
            .expect("the fleet needs two descriptors a node");
        let member = Arc::clone(&member);
        tokio::spawn(async move {
            member.open_connections.fetch_add(1, Ordering::SeqCst);
            let _ = converse(stream, &member).await;
            member.open_connections.fetch_sub(1, Ordering::SeqCst);
        });
    }
}

async fn converse(mut stream: TcpStream, member: &Member) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    let (mut lines, mut script) = (
        BufReader::with_capacity(256, reader).lines(),
        member.script.subscribe(),
    );
    let (behaviour, first_reply) = {
        let script = script.borrow();
        (script.behaviour.clone(), script.first_reply)
    };
    if let Behaviour::Say(bytes) | Behaviour::SayAndClose(bytes) = &behaviour {
        writer.write_all(bytes).await?;
        if matches!(behaviour, Behaviour::SayAndClose(_)) {
            writer.shutdown().await?;
        }
        while lines.next_line().await?.is_some() {}
        return Ok(());
    }
    sleep(first_reply).await;
    let (mut on, mut layout, mut is_first) = (Sections::DEFAULT, Layout::Indented, true);
    let mut watch: Option<(Duration, Instant)> = None;
    while script.borrow_and_update().behaviour != Behaviour::HangUp {
        let command = tokio::select! {
            line = lines.next_line() => match line? {
                Some(line) => Command::parse(&line).expect("the collector sends only valid commands"),
                None => break,
            },
            () = sleep_until(watch.map_or_else(Instant::now, |(_, due)| due)), if watch.is_some() => {
                watch = watch.map(|(interval, due)| (interval, due + interval));
                Some(Command::Send(None))
            }
            _ = script.changed() => None,
        };
        match command {
            Some(Command::On(named)) => on = on.with(named.sections),
            Some(Command::Off(named)) => {
                on = on.without(named.sections);
                layout = if named.whitespace {
                    Layout::Compact
                } else {
                    layout
                };
            }
            Some(Command::Watch(interval)) => {
                watch = interval.map(|interval| (interval, Instant::now()))
            }
            Some(_) if script.borrow().behaviour == Behaviour::Silent => {}
            Some(Command::Send(sections)) => {
                let mut reply = Vec::new();
                frame::write(
                    &document(
                        member,
                        sections.unwrap_or(on),
                        std::mem::take(&mut is_first),
                    ),
                    layout,
                    &mut reply,
                );
                writer.write_all(&reply).await?;
            }
            Some(Command::Quit) => break,
            _ => {}
        }
    }
    Ok(())
}

fn document(member: &Member, sections: Sections, is_first: bool) -> Document {
    let script = member.script.borrow();
    let mut document = script.answers.clone();
    document.init = Some(is_first.into());
    document
        .status
        .take_if(|_| !sections.contains(Section::Status));
    document
        .capability
        .take_if(|_| !sections.contains(Section::Capability));
    document
        .availability
        .take_if(|_| !sections.contains(Section::Availability));
    member.replies_sent.fetch_add(1, Ordering::SeqCst);
    member
        .capabilities_sent
        .fetch_add(document.capability.is_some().into(), Ordering::SeqCst);
    if sections.contains(Section::Identity) {
        let hostname = script
            .hostname
            .clone()
            .unwrap_or_else(|| member.address.ip().to_string());
        let identity = Identity::with(|identity| identity.hostname = Some(hostname));
        document.system.get_or_insert_default().identity = Some(identity);
    }
    document
}
