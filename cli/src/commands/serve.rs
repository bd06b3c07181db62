//! `rollcall serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rollcall_client::store::Store;
use rollcall_client::{Client, Tls};
use rollcall_daemon::{Network, check_authority};
use rollcall_service::{Service, Settings, StartError};
use rollcall_support::server::AddressError;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Failure;
use crate::nodes::NodeArgs;

/// Keep a live view of the nodes, and serve it with a web page; other commands then take --from
#[derive(clap::Args)]
pub struct Args {
    /// Listen here; may be repeated [default: 127.0.0.1:7888]
    #[arg(long, value_name = "ADDR:PORT", value_parser = address)]
    listen: Vec<SocketAddr>,
    /// Listen on this Unix socket too, where users need no token
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Only these may ask; may be repeated. Listening beyond loopback needs it, or --tls
    #[arg(long, value_name = "CIDR|any", value_delimiter = ',')]
    allow: Vec<Network>,
    /// Speak only TLS, to clients with a certificate; DIR holds ca.pem, cert.pem and key.pem, also for tls:// nodes
    #[arg(long, value_name = "DIR")]
    tls: Option<PathBuf>,
    /// Another name by which browsers and Prometheus reach it; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    server_name: Vec<String>,
    /// Who may claim and drain over TCP: lines of TOKEN for an admin, or TOKEN USER
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where claims and drains are kept [default: as for other commands]
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    state_dir: Option<PathBuf>,
    /// How often nodes report
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = super::interval)]
    interval: Duration,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    publishing: publishing::Args,
    #[command(flatten)]
    nodes: NodeArgs,
}

fn address(text: &str) -> Result<SocketAddr, AddressError> {
    rollcall_support::server::parse_address(text, 7888)
}

#[cfg(feature = "nats")]
mod publishing {
    use rollcall_client::Publisher;

    use crate::failure::Failure;

    #[derive(clap::Args)]
    #[group(id = "publishing")]
    #[command(next_help_heading = "Many collectors")]
    pub struct Args {
        /// Publish the nodes to NATS, and keep claims and drains there
        #[arg(long, value_name = "nats://HOST", conflicts_with_all = ["from", "state_dir"])]
        publish: Option<String>,
        /// This collector's name there [default: its host name and port]
        #[arg(long, requires = "publish")]
        name: Option<String>,
        /// Remove that collector's nodes from NATS, and exit
        #[arg(long, requires = "name")]
        pub retire: bool,
    }

    impl Args {
        /// Two on one machine differ in their ports, and one that restarts is the same.
        pub fn publisher(&self, port: u16) -> Result<Option<Publisher>, Failure> {
            let host = rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let port = if port == 0 {
                format!("p{}", std::process::id())
            } else {
                port.to_string()
            };
            let name = self
                .name
                .clone()
                .unwrap_or_else(|| format!("{host:.50}-{port}"));
            let open = |url| {
                Publisher::new(url, &name)
                    .map_err(|cause| Failure::Usage(format!("--publish: {cause}")))
            };
            self.publish.as_deref().map(open).transpose()
        }
    }
}

impl Args {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        if !self.listen.is_empty() {
            settings.listen.clone_from(&self.listen);
        }
        (settings.socket, settings.token_file) = (self.socket.clone(), self.token_file.clone());
        (settings.allow, settings.server_names) = (self.allow.clone(), self.server_name.clone());
        settings.tls = self.tls.as_ref().map(Tls::at);
        settings
    }

    /// `ROLLCALL_FROM` is not heeded, since it may point at this very service.
    fn client(&self, tls: Tls) -> Result<Client, Failure> {
        let from = match self.nodes.from.flag() {
            Some(url) if !url.to_ascii_lowercase().starts_with("nats://") => {
                return Err(Failure::Usage(
                    "--from: a service takes its nodes from NATS, not from another service".into(),
                ));
            }
            Some(_) => self.nodes.from.client()?,
            None => None,
        };
        let client = self
            .nodes
            .open_from(from, None)?
            .adjust(|options| options.interval(self.interval).tls(tls));
        Ok(self
            .state_dir
            .iter()
            .map(Store::at)
            .fold(client, Client::store))
    }
}

/// It follows its other files by itself. `serves` is whether the certificates are also for its own clients.
async fn reload_at(mut hangups: Signal, tls: Tls, serves: bool) {
    while hangups.recv().await.is_some() {
        let tls = tls.clone();
        let load = move || -> anyhow::Result<bool> {
            if serves {
                check_authority(Some(&tls))?;
                tls.load_to_serve()?;
            } else if tls.is_in_use() {
                tls.load()?;
            }
            Ok(tls.is_in_use())
        };
        match tokio::task::spawn_blocking(load).await {
            Ok(Ok(true)) => tracing::info!("the certificates are reloaded"),
            Ok(Err(error)) => tracing::error!("{error}; the old certificates stay"),
            _ => {}
        }
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    // Only our own lines: those of the NATS client repeat at each try to reconnect.
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    log.finish()
        .with(Targets::new().with_target("rollcall", tracing::Level::INFO))
        .init();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let settings = args.settings();
    let tls = settings.tls.clone().unwrap_or_default();
    check_authority(settings.tls.as_ref()).map_err(|cause| Failure::Usage(cause.to_string()))?;
    tokio::spawn(reload_at(
        signal(SignalKind::hangup())?,
        tls.clone(),
        args.tls.is_some(),
    ));
    #[cfg(feature = "nats")]
    let publisher = match args.publishing.publisher(settings.listen[0].port())? {
        Some(publisher) if args.publishing.retire => {
            let had_nodes = publisher
                .retire()
                .await
                .map_err(|error| Failure::Failed(error.to_string()))?;
            return had_nodes
                .then_some(())
                .ok_or_else(|| Failure::Usage("NATS has no collector of that name".into()));
        }
        publisher => publisher,
    };
    let client = args.client(tls.clone())?;
    #[cfg(feature = "nats")]
    let client = publisher
        .iter()
        .map(|publisher| publisher.store())
        .fold(client, Client::store);
    let mut service = Service::bind(client.live()?, settings).map_err(|error| match error {
        StartError::Listen(..) => Failure::Failed(error.to_string()),
        _ => Failure::Usage(error.to_string()),
    })?;
    #[cfg(feature = "nats")]
    publisher
        .into_iter()
        .for_each(|publisher| service.publish(publisher, args.interval));
    if let Some(Err(flaw)) = args.tls.as_ref().map(|_| tls.load_to_serve()) {
        tracing::warn!("{flaw}");
    }
    args.socket
        .iter()
        .for_each(|path| tracing::info!("its socket is unix:{}", path.display()));
    let scheme = if args.tls.is_some() { "https" } else { "http" };
    service
        .addresses()
        .for_each(|address| tracing::info!("listening on {scheme}://{address}"));
    crate::systemd::report_ready();
    if args.nodes.from.flag().is_none() {
        service.follow(args.nodes);
    }
    tokio::select! {
        never = service.serve() => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
