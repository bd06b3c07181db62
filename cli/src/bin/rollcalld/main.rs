//! `rollcalld`: the daemon, and the things that it can do once instead of listening.

mod args;
mod listening;
mod privileges;
mod signals;
#[path = "../../static_libc.rs"]
mod static_libc;
#[path = "../../usage.rs"]
mod usage;

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rollcall_daemon::{
    ConfigError, Sampler, Server, Settings, StartError, TrialError, check_authority, try_plugin,
};
use rollcall_schemas::model::Document;
use rollcall_schemas::{Layout, Sections};

use crate::args::Args;
use crate::signals::until_stopped;

const FAILED: u8 = 1;
/// The exit code for a wrong flag or config, which a restart would not mend.
const BAD_USAGE: u8 = 2;

fn main() -> ExitCode {
    static_libc::prepare();
    let args: Args = usage::parse(|_| BAD_USAGE);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(args.log_level())
        .with_target(false)
        .log_internal_errors(false)
        .init();

    match run_on_this_thread(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "rollcalld: {error:#}");
            ExitCode::from(exit_code(&error))
        }
    }
}

fn run_on_this_thread(args: Args) -> anyhow::Result<()> {
    // Plain `build` would link the scheduler for many threads too, and libm with it.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    let outcome = runtime.block_on(run(args));
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}

async fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.load_settings()?;
    if args.gives_up_root_at_once() {
        privileges::give_up_root(&settings)?;
        check_authority(settings.tls.as_ref())?;
    }

    if args.check_config {
        check_config(&args.config_path(), &settings)
    } else if args.once {
        until_stopped(print_one_sample(settings)).await
    } else if let Some(path) = &args.capture {
        capture(settings, path).await
    } else if let Some(name) = &args.try_plugin {
        print_document(&try_plugin(&settings, name, args.kind.as_deref())?)
    } else if args.is_stdio() {
        until_stopped(serve_stdio(settings)).await
    } else {
        listening::serve(args, settings).await
    }
}

fn check_config(path: &Path, settings: &Settings) -> anyhow::Result<()> {
    let verdict = if path.exists() {
        "valid"
    } else {
        "there is no such file, so the defaults hold"
    };
    // The daemon would read its certificates as this user.
    if let Some(user) = privileges::user_to_become(settings)? {
        privileges::become_user(&user)?;
    }
    listening::check_strictly(settings)?;
    print(format!("{}: {verdict}\n", path.display()).as_bytes())
}

async fn print_one_sample(settings: Settings) -> anyhow::Result<()> {
    // The wait needs no limit, since every plug-in has a deadline of its own.
    let mut document = Sampler::new(settings)
        .sample_in_full(Sections::ALL, true, Duration::MAX)
        .await;
    document.init = Some(1);
    print_document(&document)
}

async fn capture(settings: Settings, path: &Path) -> anyhow::Result<()> {
    let gzip = matches!(path.extension().and_then(OsStr::to_str), Some("gz" | "tgz"));
    let archive = rollcall_daemon::capture(settings, gzip).await?;
    if path == Path::new("-") {
        return print(&archive);
    }
    std::fs::write(path, archive).with_context(|| path.display().to_string())
}

async fn serve_stdio(settings: Settings) -> anyhow::Result<()> {
    Server::new(settings).serve_stdio().await?;
    Ok(())
}

fn print_document(document: &Document) -> anyhow::Result<()> {
    let mut xml = Vec::new();
    document.write_xml(Layout::Indented, &mut xml);
    print(&xml)
}

fn print(bytes: &[u8]) -> anyhow::Result<()> {
    io::stdout().write_all(bytes).context("standard output")
}

/// Whether the reader of the output has gone, as `head` does. That is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

fn exit_code(error: &anyhow::Error) -> u8 {
    let is_bad_usage = if let Some(error) = error.downcast_ref::<StartError>() {
        !matches!(error, StartError::Listen { .. })
    } else if let Some(error) = error.downcast_ref::<TrialError>() {
        error.is_usage()
    } else {
        error.is::<ConfigError>() || error.is::<privileges::NoSuchUser>()
    };
    if is_bad_usage { BAD_USAGE } else { FAILED }
}
