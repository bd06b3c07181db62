//! `rollcall serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rollcall_client::api::DEFAULT_PORT;
use rollcall_client::store::Store;
use rollcall_client::{Client, Event, Slurm, SlurmError, Tls};
use rollcall_daemon::{Network, check_authority};
use rollcall_service::{Service, Settings, StartError, reload_certificates};
use rollcall_support::server::{AddressError, parse_address};
use rollcall_support::text::printable;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::doctor_args::DoctorArgs;
use crate::failure::Failure;
use crate::nodes::{NodeArgs, store_created};

/// Keep a live view of the nodes, and serve it with a web page; other commands then take --from
#[derive(clap::Args)]
pub struct Args {
    /// Listen here; may be repeated [default: 127.0.0.1:7888]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_listen_address)]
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
    /// Where claims and drains are kept; it is created if it is missing [default: as for other commands]
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    state_dir: Option<PathBuf>,
    /// How often nodes report
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = crate::durations::interval)]
    interval: Duration,
    /// With --slurm, how often Slurm is asked
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::durations::interval)]
    slurm_interval: Duration,
    #[command(flatten)]
    doctor: DoctorArgs,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    publishing: publishing::Args,
    #[command(flatten)]
    nodes: NodeArgs,
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, AddressError> {
    parse_address(text, DEFAULT_PORT)
}

#[cfg(feature = "nats")]
mod publishing {
    use rollcall_client::engine::Publisher;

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
        /// The publisher that the flags ask for, for a service that listens on `port`.
        pub fn publisher(&self, port: u16) -> Result<Option<Publisher>, Failure> {
            let Some(url) = &self.publish else {
                return Ok(None);
            };
            let name = match &self.name {
                Some(name) => name.clone(),
                None => Publisher::default_name(port),
            };
            match Publisher::new(url, &name) {
                Ok(publisher) => Ok(Some(publisher)),
                Err(error) => Err(Failure::Usage(format!("--publish: {error}"))),
            }
        }
    }

    /// Removes a collector's nodes from NATS.
    pub async fn retire(publisher: Publisher) -> Result<(), Failure> {
        match publisher.retire().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::Usage("NATS has no collector of that name".into())),
            Err(error) => Err(Failure::Failed(error.to_string())),
        }
    }
}

impl Args {
    fn settings(&self) -> Settings {
        let listen = if self.listen.is_empty() {
            Settings::default().listen
        } else {
            self.listen.clone()
        };
        Settings {
            listen,
            socket: self.socket.clone(),
            allow: self.allow.clone(),
            tls: self.tls.as_ref().map(Tls::at),
            server_names: self.server_name.clone(),
            token_file: self.token_file.clone(),
            doctor: self.doctor.doctor(),
            slurm_interval: self.slurm_interval,
        }
    }

    /// The nodes and the store that the flags name. `ROLLCALL_FROM` is not heeded, since it may
    /// point at this very service.
    fn client(&self, tls: Tls) -> Result<Client, Failure> {
        let from = match self.nodes.from.flag() {
            None => None,
            Some(url) if url.to_ascii_lowercase().starts_with("nats://") => {
                self.nodes.from.client()?
            }
            Some(_) => {
                return Err(Failure::Usage(
                    "--from: a service takes its nodes from NATS, not from another service".into(),
                ));
            }
        };
        let client = self.nodes.open_from(from, None)?;
        let client = client.adjust(|options| options.interval(self.interval).tls(tls));
        let client = client.observe(log_event);
        match &self.state_dir {
            Some(directory) => Ok(client.store(Store::at(directory))),
            None => Ok(client),
        }
    }
}

pub async fn run(mut args: Args) -> Result<(), Failure> {
    crate::allocator::use_one_arena();
    log_to_standard_error();
    args.nodes.slurm_source = Slurm::default().observe(log_slurm);
    args.nodes.slurm_source.leave_asking_to_caller();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let settings = args.settings();
    check_authority(settings.tls.as_ref()).map_err(|cause| Failure::Usage(cause.to_string()))?;
    // Without --tls, the user's own certificates still serve for tls:// nodes.
    let tls = settings.tls.clone().unwrap_or_default();
    let hangups = signal(SignalKind::hangup())?;
    tokio::spawn(reload_on_hangup(hangups, tls.clone(), args.tls.is_some()));

    #[cfg(feature = "nats")]
    let publisher = match args.publishing.publisher(settings.listen[0].port())? {
        Some(publisher) if args.publishing.retire => return publishing::retire(publisher).await,
        publisher => publisher,
    };
    let client = args.client(tls.clone())?;
    #[cfg(feature = "nats")]
    let client = match &publisher {
        Some(publisher) => client.store(publisher.store()),
        None => client,
    };

    tokio::spawn(warn_unless_readable(client.claims().clone()));
    let mut service = Service::bind(client.live()?.into(), settings).map_err(start_failure)?;
    #[cfg(feature = "nats")]
    if let Some(publisher) = publisher {
        service.publish(publisher, args.interval);
    }
    announce(&args, &service, &tls);
    if args.nodes.from.flag().is_none() {
        service.follow(args.nodes);
    }

    tokio::select! {
        never = service.serve() => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Logs only our own lines, since those of the NATS client repeat at each try to reconnect.
fn log_to_standard_error() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(Targets::new().with_target("rollcall", tracing::Level::INFO))
        .init();
}

fn log_slurm(error: Option<&SlurmError>) {
    match error {
        Some(error) => tracing::warn!("Slurm does not answer: {}", printable(&error.to_string())),
        None => tracing::info!("Slurm answers again"),
    }
}

fn log_event(event: Event<'_>) {
    if let Event::StoreCreated(path) = event {
        tracing::warn!("{}", printable(&store_created(path)));
    }
}

/// The service runs even so, and heals when its store can be read, as after a late mount.
async fn warn_unless_readable(store: Store) {
    if let Err(error) = store.check().await {
        tracing::warn!("{}", printable(&error.to_string()));
    }
}

async fn reload_on_hangup(mut hangups: Signal, tls: Tls, serves_tls: bool) {
    while hangups.recv().await.is_some() {
        reload_certificates(tls.clone(), serves_tls).await;
    }
}

fn start_failure(error: StartError) -> Failure {
    match error {
        StartError::Listen(..) => Failure::Failed(error.to_string()),
        _ => Failure::Usage(error.to_string()),
    }
}

/// Tells the log where the service listens, and tells systemd that it is ready.
fn announce(args: &Args, service: &Service, tls: &Tls) {
    if args.tls.is_some()
        && let Err(flaw) = tls.load_to_serve()
    {
        tracing::warn!("{flaw}");
    }
    if let Some(path) = &args.socket {
        tracing::info!("its socket is unix:{}", path.display());
    }
    let scheme = if args.tls.is_some() { "https" } else { "http" };
    for address in service.addresses() {
        tracing::info!("listening on {scheme}://{address}");
    }
    crate::systemd::report_ready();
}
