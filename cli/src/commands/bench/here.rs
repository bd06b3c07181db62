//! Measures this machine, for a user at it or for a caller that has logged in to it.

use std::io;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rollcall_client::benchmark::{Benchmarker, NodeReport, Plan, Problem, serve_caller};
use rollcall_client::model::Benchmark;
use rollcall_schemas::Layout;
use serde_json::json;

use super::output::{EXIT_FAILED, EXIT_NOT_IDLE, Format, STORED_IN, combined_exit_code, row};
use crate::failure::Failure;
use crate::terminal::{self, print_json, print_plain, tell};

/// Measures for the user, and returns the exit code.
pub async fn measure(plan: Plan, format: Format) -> Result<u8, Failure> {
    let mut user = User {
        format,
        results: Vec::new(),
        progress_bar: None,
    };
    let exit_code = carry_out(plan, &mut user).await?;
    if format == Format::Json {
        print_json(&json!({"benchmarks": user.results}), Layout::Indented)?;
    }
    Ok(exit_code)
}

/// Measures for the caller at the other end of standard input and output. This is
/// `rollcall agent bench`.
pub async fn serve() -> Result<(), Failure> {
    match serve_caller(tokio::io::stdin(), print_plain, measure_for_caller).await {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Failure::Usage(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

async fn measure_for_caller(plan: Plan) -> NodeReport {
    let mut report = NodeReport::default();
    match carry_out(plan, &mut report).await {
        Ok(exit_code) => report.exit_code = exit_code,
        Err(failure) => {
            report.exit_code = failure.exit_code(false);
            report.messages.extend(failure.message());
        }
    }
    report
}

/// Runs the plan's steps until the node is found busy, and returns the exit code.
async fn carry_out(plan: Plan, listener: &mut impl Listener) -> Result<u8, Failure> {
    let benchmarker = Benchmarker::new(plan)
        .await
        .map_err(|error| Failure::Usage(error.to_string()))?;

    let mut exit_codes = Vec::new();
    let mut stored_in = None;
    let mut was_confined = false;
    let steps = benchmarker.steps();
    let total = steps.len();
    for (done, step) in steps.enumerate() {
        listener.step_starts(step.name(), done, total);
        let outcome = benchmarker.run(&step).await;
        listener.step_ends(&outcome.problems, outcome.results)?;

        exit_codes.extend(outcome.problems.iter().map(exit_code_for));
        stored_in = outcome.stored_in.or(stored_in);
        was_confined |= outcome.was_confined;
        if matches!(outcome.problems[..], [Problem::Busy { .. }]) {
            break;
        }
    }

    if was_confined {
        listener.remark(
            "this process may use fewer cores than the node offers, so there are no .node values",
        );
    }
    if let Some(path) = stored_in {
        listener.remark(&format!("{STORED_IN}{}", path.display()));
    }
    Ok(combined_exit_code(exit_codes))
}

fn exit_code_for(problem: &Problem) -> u8 {
    match problem {
        Problem::Busy { .. } | Problem::Disturbed { .. } | Problem::GpuBusy { .. } => EXIT_NOT_IDLE,
        Problem::GpuSkipped { .. } => 0,
        _ => EXIT_FAILED,
    }
}

/// Whoever is told how the measuring goes.
trait Listener {
    fn step_starts(&mut self, benchmark: &str, done: usize, total: usize);
    fn step_ends(&mut self, problems: &[Problem], results: Vec<Benchmark>) -> io::Result<()>;
    fn remark(&mut self, message: &str);
}

/// A caller gets all at the end, in one report.
impl Listener for NodeReport {
    fn step_starts(&mut self, _benchmark: &str, _done: usize, _total: usize) {}

    fn step_ends(&mut self, problems: &[Problem], results: Vec<Benchmark>) -> io::Result<()> {
        self.messages
            .extend(problems.iter().map(Problem::to_string));
        self.results.extend(results);
        Ok(())
    }

    fn remark(&mut self, message: &str) {
        self.messages.push(message.to_owned());
    }
}

/// A user sees each step as it happens.
struct User {
    format: Format,
    /// The results so far, if they are printed together at the end.
    results: Vec<Benchmark>,
    progress_bar: Option<ProgressBar>,
}

impl Listener for User {
    /// Shows a bar on a terminal, and prints a line elsewhere.
    fn step_starts(&mut self, benchmark: &str, done: usize, total: usize) {
        let message = format!("measuring {benchmark}");
        let style = ProgressStyle::with_template("{spinner} {msg:20} {bar:20} {pos}/{len}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total as u64)
            .with_style(style)
            .with_position(done as u64)
            .with_message(message.clone())
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            tell(&[format!("[{}/{total}] {message}", done + 1)]);
        }
        bar.enable_steady_tick(Duration::from_millis(250));
        self.progress_bar = Some(bar);
    }

    fn step_ends(&mut self, problems: &[Problem], results: Vec<Benchmark>) -> io::Result<()> {
        if let Some(bar) = self.progress_bar.take() {
            bar.finish_and_clear();
        }
        for problem in problems {
            tell(&[format!("rollcall: {problem}")]);
        }
        match self.format {
            Format::Table => terminal::print(&results.iter().map(row).collect::<String>())?,
            Format::Json => self.results.extend(results),
        }
        Ok(())
    }

    fn remark(&mut self, message: &str) {
        tell(&[message.to_owned()]);
    }
}
