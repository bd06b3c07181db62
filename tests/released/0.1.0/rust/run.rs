//! Runs a job's ranks, and a command that would start its own.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_client::run::{
    Job, Launcher, NodeFailure, Outcome, Recovery, Report, ReportError, Signals, Verdict,
};
use rollcall_client::{Client, Error, Event, Request};

fn launcher(script: &str) -> std::io::Result<Launcher> {
    let job = Job::new(["sh", "-c", script])
        .env("WORD", "hello")
        .keep_going(true);
    Launcher::new(job, Signals::by_hand().0)
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let verdicts = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&verdicts);
    let client = Client::open("@lab")?
        .adjust(|options| options.all_timeouts(Duration::from_secs(60)))
        .observe(move |event| match event {
            Event::Placed(attempt, placement) => assert!(attempt >= 1 && placement.ranks() >= 1),
            Event::Ended(attempt) => seen.lock().unwrap().push(attempt.verdict.clone()),
            Event::Retrying { number, most, .. } => assert!(number <= most),
            _ => {}
        });

    let mut ranks = launcher("echo $WORD $RANK of $WORLD_SIZE >rank-$RANK")?;
    let report: Report = client
        .run(&Request::new(8), &mut ranks, &Recovery::default())
        .await;
    assert_eq!(report.exit_code, 0);
    assert_eq!(report.ranks.len(), 8);
    assert_eq!(report.ranks[7].outcome, Outcome::Exited);
    assert_eq!(std::fs::read_to_string("rank-7")?, "hello 7 of 8\n");

    let recovery = Recovery::default()
        .on_node_failure(NodeFailure::Replace)
        .retries(1)
        .retry_on([75])
        .fewest_ranks(1);
    let mut second_try = launcher("[ $ROLLCALL_ATTEMPT = 2 ] || exit 75")?;
    let report = client
        .run(&Request::new(1), &mut second_try, &recovery)
        .await;
    assert_eq!(report.attempts, 2);
    assert_eq!(
        *verdicts.lock().unwrap(),
        [Verdict::Succeeded, Verdict::Failed(75), Verdict::Succeeded]
    );

    let report = client
        .run(
            &Request::new(9),
            &mut launcher("true")?,
            &Recovery::default(),
        )
        .await;
    let error: ReportError = report.error.expect("two nodes have eight cores");
    assert_eq!(error.code, "not_now");
    assert!(matches!(report.unplaced, Some(Error::NoFit(_))));
    assert_eq!(Report::of_usage("no job").exit_code, 125);

    let report = client
        .alloc(
            &Request::new(3),
            &mut launcher("true")?,
            &Recovery::default(),
            |placement, claim, attempt| {
                assert!(attempt == 1 && !claim.id.is_empty());
                let mut command = Command::new("sh");
                command.args(["-c", &format!("exit {}", placement.ranks())]);
                Ok(command)
            },
        )
        .await;
    assert_eq!(report.exit_code, 3);
    assert_eq!(client.claims().list().await?.claims, []);
    Ok(())
}
