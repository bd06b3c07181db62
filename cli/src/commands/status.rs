//! `rollcall status`.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, SystemTime};

use rollcall_client::model::Cluster;
use rollcall_schemas::Layout;
use rollcall_schemas::text::parse_duration;
use serde_json::json;
use tokio::time::MissedTickBehavior;

use crate::choices::one_of;
use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::views::{self, Cell, Column, LEADING, Subject, VIEWS, View};
use crate::{table, terminal};

/// List the nodes: their state, and what is free
#[derive(clap::Args)]
pub struct Args {
    /// How to print them
    #[arg(long, default_value = "table")]
    format: Format,
    /// Which figures the table or CSV has
    #[arg(long, default_value = "summary", value_parser = one_of(VIEWS.iter().map(|view| (view.name, view)).collect()))]
    view: &'static View,
    /// Order by this column: numbers from the largest, text from A
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Order the other way
    #[arg(long, requires = "sort")]
    reverse: bool,
    /// Ask again and again; JSON then has a line each time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Stop after this many times
    #[arg(long, value_name = "N", requires = "every", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    #[value(alias = "jsonl")]
    Json,
    Xml,
    Csv,
}

fn print_csv(
    view: &View,
    rows: &[Subject<'_>],
    time: Option<&str>,
    with_titles: bool,
) -> io::Result<()> {
    let (mut csv, columns) = (csv::Writer::from_writer(Vec::new()), || {
        LEADING.iter().chain(view.columns)
    });
    if with_titles {
        csv.write_record(
            time.map(|_| "time")
                .into_iter()
                .chain(columns().map(|column| column.key)),
        )?;
    }
    for row in rows {
        let remark = |column: &Column| {
            (column.key == "reason")
                .then(|| (view.remark)(*row).map(Cell::Text))
                .flatten()
        };
        let cells = columns().map(|column| {
            (column.cell)(*row)
                .or_else(|| remark(column))
                .map(|cell| cell.for_csv())
                .unwrap_or_default()
        });
        csv.write_record(time.map(str::to_owned).into_iter().chain(cells))?;
    }
    terminal::print_plain(&csv.into_inner().map_err(|error| error.into_error())?)
}

/// The nodes in the order of their first rows.
fn reordered(rows: &[Subject<'_>]) -> Cluster {
    let mut seen = HashSet::new();
    let nodes = rows
        .iter()
        .filter(|row| seen.insert(std::ptr::from_ref(row.node)));
    Cluster::with(|cluster| cluster.nodes = nodes.map(|row| row.node.clone()).collect())
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let view = args.view;
    let sort_column = args
        .sort
        .map(|name| view.column(&name))
        .transpose()
        .map_err(Failure::Usage)?;
    if args.every.is_some() && args.format == Format::Xml {
        return Err(Failure::Usage(
            "--every needs --format table, csv or json; XML holds one document".into(),
        ));
    }
    let nodes = args
        .nodes
        .open(|options| options.processes(view.needs_processes))?;
    let mut pace = tokio::time::interval(args.every.unwrap_or(Duration::from_secs(1)));
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for round in 0..args
        .count
        .unwrap_or(if args.every.is_some() { u64::MAX } else { 1 })
    {
        pace.tick().await;
        let time = args
            .every
            .map(|_| humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        let cluster = survey(&nodes).await?;
        let mut rows = view.rows(&cluster);
        sort_column
            .into_iter()
            .for_each(|column| views::sort(&mut rows, |row| (column.cell)(*row), args.reverse));
        match (args.format, time) {
            (Format::Table, time) => {
                let heading =
                    time.map(|time| format!("{}{time}\n", if round > 0 { "\n" } else { "" }));
                let table = table::render(&cluster, view, &rows, terminal::width())
                    .map_err(io::Error::other)?;
                terminal::print(&(heading.unwrap_or_default() + &table))
            }
            (Format::Json, None) => super::print_json(&reordered(&rows), Layout::Indented),
            (Format::Json, Some(time)) => super::print_json(
                &json!({"time": time, "nodes": reordered(&rows).nodes}),
                Layout::Compact,
            ),
            (Format::Xml, _) => super::print_xml(&reordered(&rows)),
            (Format::Csv, time) => print_csv(view, &rows, time.as_deref(), round == 0),
        }?;
    }
    Ok(())
}
