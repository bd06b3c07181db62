//! How `rollcall bench` shows results, and the codes that it exits with.

use rollcall_client::model::Benchmark;
use rollcall_support::text::printable;

pub const EXIT_FAILED: u8 = 1;
pub const EXIT_NOT_IDLE: u8 = 3;

/// How the message starts that names the file of the results. A node of any release words it so,
/// and the caller knows it by that.
pub const STORED_IN: &str = "stored in ";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// The exit code for several benchmarks or nodes. It is the lowest that is not 0, so a failure
/// outweighs a busy node.
pub fn combined_exit_code(codes: impl IntoIterator<Item = u8>) -> u8 {
    let failures = codes.into_iter().filter(|code| *code != 0);
    failures.min().unwrap_or(0)
}

/// One line of the table.
pub fn row(result: &Benchmark) -> String {
    let name = printable(result.name.as_deref().unwrap_or_default());
    let value = result.value.unwrap_or_default();
    let unit = printable(result.unit.as_deref().unwrap_or_default());
    let spread = match result.spread {
        Some(spread) => format!("spread {:.1}%", spread * 100.0),
        None => String::new(),
    };
    format!("{name:20} {value:>9} {unit:8} {spread}\n")
}
