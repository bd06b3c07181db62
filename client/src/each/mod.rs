//! Runs a *sweep*: one command for each of many values, wherever there is room.
//!
//! ```no_run
//! use rollcall_client::each::{Sweep, Values};
//! use rollcall_client::run::{Job, Launcher, Signals};
//! use rollcall_client::{Client, Request};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::open("ssh://gpu[01-12]")?;
//! let job = Job::new(["python", "train.py", "--lr", "{1}", "--seed", "{2}"]);
//! let mut launcher = Launcher::new(job, Signals::of_process()?)?;
//! let values = Values::combinations([vec!["1e-3", "1e-4"], vec!["1", "2", "3"]]);
//! let sweep = Sweep::new(values).logs("sweep").resume(true);
//! let report = client.each(&Request::new(1).gpus(1), &mut launcher, sweep).await;
//! std::process::exit(report.exit_code.into())
//! # }
//! ```

// The sweep holds *slots*. Each is a claim for one task's room, in which tasks run in turn.

mod driver;
mod journal;
mod list;
mod logs;
mod report;
mod room;
mod slot_table;
mod surveys;
mod suspicion;
mod sweep;
mod task;
mod template;
mod values;

use rollcall_launcher::Launcher;
use rollcall_mapper::Request;

use self::driver::Driver;
pub use self::report::SweepReport;
pub use self::sweep::Sweep;
pub use self::values::Values;
use crate::client::Client;
pub use crate::sweep_event::{Progress, SetAside, SweepEvent, TaskAttempt};

impl Client {
    /// Runs the launcher's command once for each task of `sweep`, and returns when all have ended.
    ///
    /// `request` describes one task, and must be for one rank. In the command, `{}` stands for the
    /// task's values, `{1}` for the first of them, and `{#}` for its number. Without such a mark,
    /// the values are appended.
    ///
    /// The sweep waits for room without a limit, unless [`Client::wait`] has set one.
    pub async fn each(
        &self,
        request: &Request,
        launcher: &mut Launcher,
        sweep: Sweep,
    ) -> SweepReport {
        let report = match Driver::new(self, request, launcher, sweep).await {
            Ok(driver) => Box::pin(driver.run()).await,
            Err(report) => *report,
        };
        report.after_printing(launcher).await
    }
}
