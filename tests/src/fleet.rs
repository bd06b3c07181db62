//! Thousands of scripted nodes in one process.
//!
//! Each node has a loopback address of its own, and speaks the real protocol.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use rollcall_schemas::model::{Document, Identity};
use rollcall_schemas::{Command, Layout, Section, Sections, frame, nodeset};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::process::raise_descriptor_limit;

/// What a simulated node does with a connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Behaviour {
    /// It answers as a daemon does.
    Answer,
    /// Nothing listens. A node can only start this way, and then stays so.
    Refuse,
    /// It accepts the connection and reads the commands, but sends nothing.
    Silent,
    /// It closes every connection, including those that are open.
    HangUp,
    /// It sends these bytes and then falls silent.
    Say(Vec<u8>),
    /// It sends these bytes and then closes the connection.
    SayAndClose(Vec<u8>),
}

/// The script of one node.
#[derive(Debug, Clone)]
pub struct SimulatedNode {
    /// How it treats connections.
    pub behaviour: Behaviour,
    /// Its status, capability and availability.
    pub answers: Document,
    /// The host name that it reports. By default that is its address.
    pub hostname: Option<String>,
    /// The delay of its first reply on a connection. A real daemon at rest takes 200 ms.
    pub first_reply: Duration,
    /// When in each interval of the wall clock it reports to a watcher, from 0 to 1. Without this,
    /// the intervals count from the command `watch`.
    pub phase: Option<f64>,
}

/// A list of CPU flags that is as long as a real processor's.
pub(crate) fn cpu_flags() -> String {
    let made_up: String = (0..150).map(|number| format!("flag_{number} ")).collect();
    made_up + "avx2"
}

impl SimulatedNode {
    /// A ready node with 64 GiB, of which 48 are free.
    pub fn up(cores: u32, free_cores: f64) -> Self {
        let flags = cpu_flags();
        Self::answering(&format!(
            "<status schema='1' ready='true' boot_id='simulated' revision='1'/>
             <capability>
               <cpu arch='x86_64' model='Simulated CPU' sockets='2' cores='{cores}'
                    threads='{cores}' usable_cores='{cores}' mhz='2300' l2_bytes='524288'
                    flags='{flags}'/>
               <memory total_bytes='68719476736' usable_bytes='68719476736' numa_nodes='2'/>
             </capability>
             <availability age_ms='0' window_ms='1000'>
               <cpu free_cores='{free_cores}' load1='0.25'/>
               <memory available_bytes='51539607552'/>
             </availability>"
        ))
    }

    /// A node whose sections are this XML.
    pub fn answering(sections: &str) -> Self {
        let xml = format!("<xmlsysd>{sections}</xmlsysd>");
        let answers = Document::from_xml(xml.as_bytes()).unwrap();
        Self {
            behaviour: Behaviour::Answer,
            answers,
            hostname: None,
            first_reply: Duration::ZERO,
            phase: None,
        }
    }

    /// A node of four free cores with this behaviour.
    pub fn that(behaviour: Behaviour) -> Self {
        Self {
            behaviour,
            ..Self::up(4, 4.0)
        }
    }
}

/// A running node: its script, and the counts that tests read.
struct Member {
    address: SocketAddr,
    script: watch::Sender<SimulatedNode>,
    replies_sent: AtomicUsize,
    capabilities_sent: AtomicUsize,
    open_connections: AtomicUsize,
}

/// Running simulated nodes. Dropping the fleet stops them.
pub struct Fleet {
    members: Vec<Arc<Member>>,
    _runtime: Runtime,
    /// These sockets are bound but do not listen, so they hold their ports and refuse connections.
    _refusing: Vec<TcpSocket>,
}

impl Fleet {
    /// Starts the nodes on 127.x.0.1, 127.x.0.2 and so on, all on one free port.
    pub fn start(nodes: impl IntoIterator<Item = SimulatedNode>) -> Self {
        // The number always has three digits, so that tables of nodes have one width.
        Self::start_in(fastrand::u8(100..), nodes)
    }

    /// Starts one node on a free port of 127.0.0.1.
    pub fn start_on_localhost(node: SimulatedNode) -> Self {
        Self::start_in(0, [node])
    }

    /// `network` is the second number of the addresses.
    pub(crate) fn start_in(network: u8, nodes: impl IntoIterator<Item = SimulatedNode>) -> Self {
        raise_descriptor_limit();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let mut members = Vec::new();
        let mut refusing = Vec::new();
        // The kernel chooses the first node's port, and the other nodes take the same.
        let mut port = 0;
        for (index, node) in nodes.into_iter().enumerate() {
            let _context = runtime.enter();
            let socket = TcpSocket::new_v4().unwrap();
            let subnet = u8::try_from(index / 250).unwrap();
            let ip = Ipv4Addr::new(127, network, subnet, (index % 250 + 1) as u8);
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

    /// The host list of all nodes, for `-w`.
    pub fn hosts(&self) -> String {
        let names: Vec<_> = (0..self.members.len())
            .map(|index| self.name(index))
            .collect();
        let folded = nodeset::fold(names.iter().map(String::as_str));
        let port = self.members[0].address.port();
        let ranges: Vec<_> = folded
            .split(',')
            .map(|range| format!("{range}:{port}"))
            .collect();
        ranges.join(",")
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

    /// How many clients are connected to a node.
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
            // A client may go away at any moment, which is no fault.
            let _ = serve(stream, &member).await;
            member.open_connections.fetch_sub(1, Ordering::SeqCst);
        });
    }
}

/// The replies that a client has asked to get by themselves.
#[derive(Clone, Copy)]
struct Subscription {
    interval: Duration,
    next_due: Instant,
}

/// What a client has set on its connection.
struct Session {
    sections: Sections,
    layout: Layout,
    subscription: Option<Subscription>,
    is_first_reply: bool,
}

impl Session {
    fn new() -> Self {
        Self {
            sections: Sections::DEFAULT,
            layout: Layout::Indented,
            subscription: None,
            is_first_reply: true,
        }
    }

    /// Waits until the subscription's next reply is due. Without a subscription, waits for ever.
    async fn reply_is_due(&mut self, phase: Option<f64>) {
        let Some(subscription) = &mut self.subscription else {
            return std::future::pending().await;
        };
        sleep_until(subscription.next_due).await;
        subscription.next_due += subscription.interval;
        if let Some(phase) = phase {
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap();
            let intervals = since_epoch.div_duration_f64(subscription.interval);
            let next = (intervals - phase).round() + 1.0 + phase;
            subscription.next_due =
                Instant::now() + subscription.interval.mul_f64(next - intervals);
        }
    }

    /// The next reply with its framing. By default it has the sections that are turned on.
    fn reply(&mut self, member: &Member, sections: Option<Sections>) -> Vec<u8> {
        let mut document = member.document(sections.unwrap_or(self.sections));
        document.init = Some(self.is_first_reply.into());
        self.is_first_reply = false;

        let mut bytes = Vec::new();
        frame::write(&document, self.layout, &mut bytes);
        bytes
    }
}

/// Treats one connection as the node's script says.
async fn serve(mut stream: TcpStream, member: &Member) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::with_capacity(256, reader).lines();
    let mut script = member.script.subscribe();

    let behaviour = script.borrow().behaviour.clone();
    if let Behaviour::Say(bytes) | Behaviour::SayAndClose(bytes) = &behaviour {
        writer.write_all(bytes).await?;
        if matches!(behaviour, Behaviour::SayAndClose(_)) {
            writer.shutdown().await?;
        }
        // Closing with unread commands would reset the connection, and the bytes might be lost.
        while lines.next_line().await?.is_some() {}
        return Ok(());
    }

    let first_reply = script.borrow().first_reply;
    sleep(first_reply).await;
    let mut session = Session::new();
    while script.borrow_and_update().behaviour != Behaviour::HangUp {
        let phase = script.borrow().phase;
        let command = tokio::select! {
            line = lines.next_line() => {
                let Some(line) = line? else { break };
                Command::parse(&line).expect("the collector sends only valid commands")
            }
            () = session.reply_is_due(phase) => Some(Command::Send(None)),
            _ = script.changed() => None,
        };
        let is_silent = script.borrow().behaviour == Behaviour::Silent;
        match command {
            Some(Command::On(named)) => session.sections = session.sections.with(named.sections),
            Some(Command::Off(named)) => {
                session.sections = session.sections.without(named.sections);
                if named.whitespace {
                    session.layout = Layout::Compact;
                }
            }
            Some(Command::Watch(interval)) => {
                session.subscription = interval.map(|interval| Subscription {
                    interval,
                    next_due: Instant::now(),
                });
            }
            Some(Command::Send(sections)) if !is_silent => {
                let reply = session.reply(member, sections);
                writer.write_all(&reply).await?;
            }
            Some(Command::Quit) if !is_silent => break,
            _ => {}
        }
    }
    Ok(())
}

impl Member {
    /// The node's document with these sections. It is counted as a reply.
    fn document(&self, sections: Sections) -> Document {
        let script = self.script.borrow();
        let mut document = script.answers.clone();
        if !sections.contains(Section::Status) {
            document.status = None;
        }
        if !sections.contains(Section::Capability) {
            document.capability = None;
        }
        if !sections.contains(Section::Availability) {
            document.availability = None;
        }
        if sections.contains(Section::Identity) {
            let hostname = match &script.hostname {
                Some(hostname) => hostname.clone(),
                None => self.address.ip().to_string(),
            };
            let identity = Identity::with(|identity| identity.hostname = Some(hostname));
            document.system.get_or_insert_default().identity = Some(identity);
        }

        self.replies_sent.fetch_add(1, Ordering::SeqCst);
        if document.capability.is_some() {
            self.capabilities_sent.fetch_add(1, Ordering::SeqCst);
        }
        document
    }
}
