//! Describes jobs, signals one, and reads how their ranks have ended.

use std::time::Duration;

use rollcall_client::run::Recovery;
use rollcall_client::{Client, Event, Request};
use rollcall_launcher::{
    Attempt, Cause, Job, Launcher, Outcome, RankReport, Signal, SignalError, Signals, Verdict,
};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    assert_eq!("USR1".parse::<Signal>()?, Signal::USR1);
    assert_eq!(Signal::TERM.exit_code(), 143);
    let _: SignalError = "NOTHING".parse::<Signal>().unwrap_err();
    let _: fn() -> std::io::Result<Signals> = Signals::of_process;
    assert_eq!(Verdict::TimedOut.exit_code(), 124);

    let client = Client::open("@gpu")?
        .adjust(|options| options.all_timeouts(MINUTE))
        .observe(|event| {
            if let Event::Ended(attempt) = event {
                let attempt: &Attempt = attempt;
                assert!(attempt.ranks.len() == 1 && attempt.verdict.exit_code() != 0);
            }
        });
    let one_rank = Request::new(1);
    let no_retry = Recovery::default();

    let missing = Job::new(["./nothing"])
        .directory("/")
        .tag_output(true)
        .node_gpus(true);
    let mut launcher = Launcher::new(missing, Signals::by_hand().0)?;
    assert_eq!(launcher.job().command(), ["./nothing"]);
    launcher.voice()("a line of the caller's own");
    let report = client.run(&one_rank, &mut launcher, &no_retry).await;
    let rank: &RankReport = &report.ranks[0];
    assert_eq!(rank.rank, 0);
    assert_eq!(rank.node, "127.0.0.11");
    assert_eq!(rank.outcome, Outcome::NotLaunched);
    assert_eq!(rank.cause, Some(Cause::NoProgram));
    assert_eq!(rank.code, Some(127));
    assert!(rank.signal.is_none() && !rank.reason.is_empty());

    let script = "trap 'touch checkpoint; exit' USR1; touch started; while :; do sleep 0.1; done";
    let endless = Job::new(["sh", "-c", script])
        .checkpoint_signal(Signal::USR1)
        .grace(MINUTE)
        .link_grace(MINUTE)
        .time_limit(MINUTE);
    let (signals, send) = Signals::by_hand();
    let mut launcher = Launcher::new(endless, signals)?;
    tokio::spawn(async move {
        while !std::path::Path::new("started").exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        send(Signal::TERM);
    });
    let report = client.run(&one_rank, &mut launcher, &no_retry).await;
    assert_eq!(report.exit_code, Signal::TERM.exit_code());
    assert!(std::path::Path::new("checkpoint").exists());
    launcher.pass_on_interrupt();
    Ok(())
}
