//! `rollcall shell`.

use std::ffi::OsString;

use rollcall_client::run::{Job, Signal};

use crate::failure::Failure;
use crate::launching::{
    ContextPlan, EXIT_CODES, FilesArgs, ForwardArgs, JobKind, Launch, LaunchPlan, LaunchingArgs,
    Role, SettingArgs, parse_name,
};

/// Starts the user's shell on the node, in the directory `$1` if the node has that.
const SCRIPT: &str = r#"echo "rollcall: a shell on $ROLLCALL_NODE; its claim ends when you leave it"
cd -- "$1" 2>/dev/null || {
    echo "rollcall: your working directory is not here, so the shell starts at home; --sync copies it"
    cd
}
exec "${SHELL:-/bin/sh}" -i"#;

/// The flags that mean nothing for one process.
const FLAGS_OF_RANKS: [&str; 6] = [
    "np",
    "all-cpus",
    "all-nodes",
    "per-node",
    "shape",
    "addresses",
];

/// Pick a node, hold it, and open your shell there
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES, mut_args(hide_flag_of_ranks))]
pub struct Args {
    #[command(flatten)]
    setting: SettingArgs,
    #[command(flatten)]
    ports: ForwardArgs,
    /// Call the shell this, in the list of claims
    #[arg(long, default_value = "shell", value_parser = parse_name)]
    name: String,
    #[command(flatten)]
    files: FilesArgs,
    #[command(flatten)]
    launching: LaunchingArgs,
}

fn hide_flag_of_ranks(flag: clap::Arg) -> clap::Arg {
    if FLAGS_OF_RANKS.contains(&flag.get_id().as_str()) {
        return flag.hide(true);
    }
    flag
}

fn job(args: &Args) -> Result<Job, Failure> {
    let shell_in = |directory: OsString| {
        let words = ["/bin/sh", "-c", SCRIPT, "rollcall"].map(OsString::from);
        Job::new(words.into_iter().chain([directory]))
    };
    let in_place = shell_in(".".into());
    let job = if args.files.are_given() || args.setting.chdir.is_some() {
        in_place
    } else {
        // The user wants a prompt, whether or not the node has this directory.
        shell_in(in_place.working_directory().unwrap_or_default().into()).directory("/")
    };
    // A shell ignores TERM. It takes HUP for the end of its terminal, and passes it on to its jobs.
    let job = job.named(&args.name).checkpoint_signal(Signal::HUP);
    args.setting.apply_to(job)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let plan = LaunchPlan {
        command: &[],
        kind: JobKind::Shell,
        context: ContextPlan {
            role: Role::Attached,
            files: &args.files,
            chdir: args.setting.chdir.as_deref(),
        },
        forwards: &args.ports.forwards,
        has_terminal: true,
    };
    Launch::prepare(&args.launching, job(&args), plan)?
        .run()
        .await
}
