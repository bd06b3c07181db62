//! The daemon.

#[path = "../usage.rs"]
mod usage;

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rollcall_daemon::{Network, Sampler, Server, Settings, StartError};
use rollcall_schemas::{Layout, Sections};

/// Tells whoever asks whether this machine is up, what it can do, and what is free. It only reads.
#[derive(Parser)]
#[command(name = "rollcalld", version, after_help = "Try it:  printf 'help\\nquit\\n' | nc 127.0.0.1 7887")]
struct Args {
    /// Listen here; may be repeated [default: 127.0.0.1:7887]
    #[arg(long, value_name = "ADDR:PORT", value_parser = address, conflicts_with_all = ["stdio", "once"])]
    listen: Vec<SocketAddr>,
    /// Only these may ask; may be repeated. Listening beyond loopback needs it
    #[arg(long, value_name = "CIDR|any", value_delimiter = ',')]
    allow: Vec<Network>,
    /// Hold one conversation on standard input and output
    #[arg(long, conflicts_with = "once")]
    stdio: bool,
    /// Print one document with every section, and exit
    #[arg(long)]
    once: bool,
    /// Read DIR/proc and DIR/sys
    #[arg(long, value_name = "DIR", value_parser = directory)]
    root: Option<PathBuf>,
    /// The host name to report
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "expected an address and a port, such as 0.0.0.0:7887 or [::]:7887")
}

fn directory(text: &str) -> io::Result<PathBuf> {
    std::fs::read_dir(text).map(|_| text.into())
}

impl Args {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        if !self.listen.is_empty() {
            settings.listen = self.listen.clone();
        }
        settings.allow = self.allow.clone();
        settings.root = self.root.clone().unwrap_or(settings.root);
        settings.name = self.name.clone();
        settings
    }
}

async fn run(args: Args) -> anyhow::Result<()> {
    if args.once {
        let mut document = Sampler::new(args.settings()).sample(Sections::ALL).await;
        document.init = Some(1);
        let mut xml = Vec::new();
        document.write_xml(Layout::Indented, &mut xml);
        return Ok(io::stdout().write_all(&xml)?);
    }
    let server = Server::new(args.settings());
    if args.stdio {
        return Ok(server.serve_stdio().await?);
    }
    let listeners = server.listen()?;
    listeners.addresses().for_each(|address| tracing::info!("listening on {address}"));
    match server.serve(listeners).await {}
}

fn main() -> ExitCode {
    let args = usage::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(args));
        // A read of standard input cannot be cancelled, and must not be waited for.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) =>
        {
            let _ = writeln!(io::stderr(), "rollcalld: {error:#}");
            ExitCode::from(if matches!(error.downcast_ref(), Some(StartError::NoAllowList(_))) {
                2
            } else {
                1
            })
        }
        _ => ExitCode::SUCCESS,
    }
}
