//! One file a command.

pub mod agent;
pub mod alloc;
pub mod bench;
pub mod claims;
pub mod describe;
pub mod doctor;
pub mod drain;
pub mod gpu_exec;
pub mod map;
pub mod run;
pub mod serve;
pub mod show;
pub mod status;

use std::io;
use std::time::Duration;

use rollcall_client::Format;
use rollcall_client::model::Cluster;
use rollcall_schemas::text::parse_duration;
use rollcall_schemas::{Layout, write_json};

use crate::terminal::print_plain;

fn formats() -> impl clap::builder::TypedValueParser<Value = Format> {
    crate::choices::one_of(
        Format::ALL
            .iter()
            .map(|format| (format.name(), *format))
            .collect(),
    )
}

pub fn interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    if allowed.contains(&interval) {
        Ok(interval)
    } else {
        Err("expected a time from 100ms to 1h".into())
    }
}

fn print_json(value: &impl serde::Serialize, layout: Layout) -> io::Result<()> {
    let mut text = Vec::new();
    write_json(value, layout, &mut text)?;
    print_plain(&text)
}

fn print_xml(cluster: &Cluster) -> io::Result<()> {
    let mut text = Vec::new();
    cluster.write_xml(Layout::Indented, &mut text);
    print_plain(&text)
}
