//! The daemon's flags, which override its config.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Parser};
use rollcall_daemon::{ConfigError, Network, Settings, Tls};
use rollcall_support::server::parse_address;
use tracing::level_filters::LevelFilter;

/// Tells whoever asks whether this machine is up, what it can do, and what is free. It only reads.
#[derive(Parser, Clone)]
#[command(
    name = "rollcalld",
    version,
    after_help = "Try it:  printf 'help\\nquit\\n' | nc 127.0.0.1 7887"
)]
#[command(group = ArgGroup::new("mode").conflicts_with_all(["listen", "port"]))]
pub struct Args {
    /// Listen here; may be repeated [default: 127.0.0.1:7887]
    #[arg(long, value_name = "ADDR:PORT", value_parser = |text: &str| parse_address(text, rollcall_schemas::DEFAULT_PORT))]
    listen: Vec<SocketAddr>,
    /// Only these may ask; may be repeated. Listening beyond loopback needs it, or --tls
    #[arg(long, value_name = "CIDR|any", value_delimiter = ',')]
    allow: Vec<Network>,
    /// Speak only TLS, to clients with a certificate; DIR holds ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR")]
    tls: Option<PathBuf>,
    /// Whom to become when started as root [default: rollcall, or else nobody]
    #[arg(long, value_name = "NAME", overrides_with = "user")]
    user: Option<String>,
    /// Hold one conversation on standard input and output
    #[arg(long, group = "mode")]
    stdio: bool,
    /// Print one document with every section, and exit
    #[arg(long, group = "mode")]
    pub once: bool,
    /// Archive the files that are read, without user or process names, and exit
    #[arg(long, value_name = "FILE", group = "mode")]
    pub capture: Option<PathBuf>,
    /// Read DIR/proc and DIR/sys
    #[arg(long, value_name = "DIR", value_parser = directory)]
    root: Option<PathBuf>,
    /// The host name to report
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The config [default: /etc/rollcall/rollcalld.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the config and the flags, and exit
    #[arg(long)]
    pub check_config: bool,
    /// Where the results of benchmarks are kept [default: /var/lib/rollcall, or ~/.local/state/rollcall]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Run no benchmark; what is stored is still reported
    #[arg(long)]
    no_benchmarks: bool,
    /// Run one plug-in, show what was understood, and exit
    #[arg(long, value_name = "NAME|FILE", group = "mode")]
    pub try_plugin: Option<String>,
    /// The kind of that file, if its name does not say
    #[arg(long, requires = "try_plugin", value_parser = ["check", "probe", "benchmark"])]
    pub kind: Option<String>,
    /// Listen on this port: on loopback, or everywhere once there is an allow list or TLS
    #[arg(short = 'd', value_name = "PORT", help_heading = XMLSYSD)]
    port: Option<u16>,
    /// As --stdio, for inetd; the allow list holds
    #[arg(short = 'i', value_name = "PORT", group = "mode", help_heading = XMLSYSD)]
    inetd: Option<Option<u16>>,
    /// The most clients at once
    #[arg(short = 'n', value_name = "CONNECTIONS", value_parser = clap::value_parser!(u32).range(1..), help_heading = XMLSYSD)]
    connections: Option<u32>,
    /// Log each client too; level 0 does not
    #[arg(short = 'v', value_name = "LEVEL", num_args = 0..=1, default_missing_value = "1", help_heading = XMLSYSD)]
    verbosity: Option<u32>,
}

const XMLSYSD: &str = "xmlsysd's options";

fn directory(text: &str) -> io::Result<PathBuf> {
    std::fs::read_dir(text).map(|_| text.into())
}

impl Args {
    pub fn is_stdio(&self) -> bool {
        self.stdio || self.inetd.is_some()
    }

    /// Whether others reach it, or it tries a plug-in for a daemon that they will.
    pub fn needs_no_root(&self) -> bool {
        let socket = || {
            io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map(TcpStream::from)
        };
        let is_socket = || socket().and_then(|socket| socket.peer_addr()).is_ok();
        self.inetd.is_some() || self.try_plugin.is_some() || self.stdio && is_socket()
    }

    /// Under inetd standard error is the client's socket, and elsewhere a single reply says it all.
    pub fn log_level(&self) -> LevelFilter {
        match self.verbosity {
            Some(1..) if self.inetd.is_none() => LevelFilter::DEBUG,
            _ if self.capture.is_some() => LevelFilter::WARN,
            _ if self.is_stdio() || self.once => LevelFilter::OFF,
            _ => LevelFilter::INFO,
        }
    }

    fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("/"))
    }

    pub fn config_path(&self) -> PathBuf {
        self.config
            .clone()
            .unwrap_or_else(|| self.root().join(Settings::DEFAULT_PATH))
    }

    /// Reads the config anew.
    pub fn settings(&self) -> Result<Settings, ConfigError> {
        let mut settings = Settings::load(self.config.as_deref(), self.root())?;
        if !self.allow.is_empty() {
            settings.allow = self.allow.clone();
        }
        settings.tls = self.tls.as_ref().map(Tls::at).or(settings.tls);
        settings.user = self.user.clone().or(settings.user);
        let ip: IpAddr = if settings.allow.is_empty() && settings.tls.is_none() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listen: Vec<_> = self
            .listen
            .iter()
            .copied()
            .chain(self.port.map(|port| (ip, port).into()))
            .collect();
        if !listen.is_empty() {
            settings.listen = listen;
        }
        settings.state_dir = self.state_dir.clone().or(settings.state_dir);
        settings.benchmarks = if self.no_benchmarks {
            Some(false)
        } else {
            settings.benchmarks
        };
        settings.name = self.name.clone().or(settings.name);
        settings.max_connections = self
            .connections
            .map_or(settings.max_connections, |count| count as usize);
        Ok(settings)
    }
}
