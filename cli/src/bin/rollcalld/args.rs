//! The daemon's flags, which override its config.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Parser, value_parser};
use rollcall_daemon::{ConfigError, Network, Settings, Tls};
use rollcall_schemas::DEFAULT_PORT;
use rollcall_support::server::{AddressError, parse_address};
use tracing::level_filters::LevelFilter;

const XMLSYSD: &str = "xmlsysd's options";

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
    #[arg(long, value_name = "ADDR:PORT", value_parser = listen_address)]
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
    #[arg(long, value_name = "DIR", value_parser = readable_directory)]
    root: Option<PathBuf>,
    /// The host name to report
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The config [default: /etc/rollcall/rollcalld.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the config and the flags, and exit
    #[arg(long)]
    pub check_config: bool,
    /// Where the results of benchmarks are kept [default: /var/lib/rollcall, or
    /// ~/.local/state/rollcall]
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
    // The port is optional and unused, since inetd has the socket.
    #[arg(short = 'i', value_name = "PORT", group = "mode", help_heading = XMLSYSD)]
    #[arg(num_args = 0..=1, default_missing_value = "0")]
    inetd: Option<u16>,
    /// The most clients at once
    #[arg(short = 'n', value_name = "CONNECTIONS", help_heading = XMLSYSD)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    connections: Option<u32>,
    /// Log each client too; level 0 does not
    #[arg(short = 'v', value_name = "LEVEL", help_heading = XMLSYSD)]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    verbosity: Option<u32>,
}

fn listen_address(text: &str) -> Result<SocketAddr, AddressError> {
    parse_address(text, DEFAULT_PORT)
}

fn readable_directory(text: &str) -> io::Result<PathBuf> {
    std::fs::read_dir(text)?;
    Ok(text.into())
}

impl Args {
    /// Whether the one client is on standard input and output.
    pub fn is_stdio(&self) -> bool {
        self.stdio || self.inetd.is_some()
    }

    /// Whether root must be given up before anything else is done. That is so if the client comes
    /// from the network, and for the trial of a plug-in, which must run as the daemon would run it.
    pub fn gives_up_root_at_once(&self) -> bool {
        self.inetd.is_some() || self.try_plugin.is_some() || (self.stdio && stdin_is_tcp_socket())
    }

    pub fn log_level(&self) -> LevelFilter {
        // Under inetd, standard error is the client's socket.
        let may_be_verbose = self.inetd.is_none();
        if may_be_verbose && self.verbosity.is_some_and(|level| level > 0) {
            LevelFilter::DEBUG
        } else if self.capture.is_some() {
            LevelFilter::WARN
        } else if self.is_stdio() || self.once {
            // The reply itself says what is unavailable.
            LevelFilter::OFF
        } else {
            LevelFilter::INFO
        }
    }

    fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("/"))
    }

    pub fn config_path(&self) -> PathBuf {
        match &self.config {
            Some(path) => path.clone(),
            None => self.root().join(Settings::DEFAULT_PATH),
        }
    }

    /// Reads the config, and applies the flags to it.
    pub fn load_settings(&self) -> Result<Settings, ConfigError> {
        let mut settings = Settings::load(self.config.as_deref(), self.root())?;
        if !self.allow.is_empty() {
            settings.allow = self.allow.clone();
        }
        if let Some(directory) = &self.tls {
            settings.tls = Some(Tls::at(directory));
        }
        if let Some(user) = &self.user {
            settings.user = Some(user.clone());
        }
        if let Some(name) = &self.name {
            settings.name = Some(name.clone());
        }
        if let Some(directory) = &self.state_dir {
            settings.state_dir = Some(directory.clone());
        }
        if self.no_benchmarks {
            settings.benchmarks = Some(false);
        }
        if let Some(count) = self.connections {
            settings.max_connections = count as usize;
        }

        let mut listen = self.listen.clone();
        if let Some(port) = self.port {
            listen.push(SocketAddr::new(widest_safe_address(&settings), port));
        }
        if !listen.is_empty() {
            settings.listen = listen;
        }
        Ok(settings)
    }
}

/// Every address if the settings say who may ask, and otherwise loopback.
fn widest_safe_address(settings: &Settings) -> IpAddr {
    if settings.allow.is_empty() && settings.tls.is_none() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    }
}

fn stdin_is_tcp_socket() -> bool {
    match io::stdin().as_fd().try_clone_to_owned() {
        Ok(descriptor) => TcpStream::from(descriptor).peer_addr().is_ok(),
        Err(_) => false,
    }
}
