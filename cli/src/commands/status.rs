//! `rollcall status`.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, SystemTime};

use clap::builder::TypedValueParser;
use clap::value_parser;
use rollcall_client::model::Cluster;
use rollcall_schemas::Layout;
use rollcall_schemas::text::parse_duration;
use serde_json::json;
use tokio::time::MissedTickBehavior;

use crate::choices::one_of;
use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::terminal;
use crate::views::{self, Cell, Row, STATUS_VIEWS, View, table};

/// List the nodes: their state, and what is free
#[derive(clap::Args)]
pub struct Args {
    /// How to print them
    #[arg(long, default_value = "table")]
    format: Format,
    /// Which figures the table or CSV has [default: summary, or slurm with --slurm]
    #[arg(long, value_parser = view_parser())]
    view: Option<&'static View>,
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
    #[arg(long, value_name = "N", requires = "every", value_parser = value_parser!(u64).range(1..))]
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

/// One of the surveys of `--every`.
struct Round {
    /// When it began, in RFC 3339.
    time: String,
    is_first: bool,
}

fn view_parser() -> impl TypedValueParser<Value = &'static View> {
    one_of(STATUS_VIEWS.iter().map(|view| (view.name, view)).collect())
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let view = match args.view {
        Some(view) => view,
        None if args.nodes.asks_slurm() => &views::SLURM,
        None => &STATUS_VIEWS[0],
    };
    let sort_column = args.sort.as_deref().map(|name| view.column(name));
    let sort_column = sort_column
        .transpose()
        .map_err(|error| Failure::Usage(error.to_string()))?;
    if args.every.is_some() && args.format == Format::Xml {
        return Err(Failure::Usage(
            "--every needs --format table, csv or json; XML holds one document".into(),
        ));
    }
    let client = args
        .nodes
        .open(|options| options.processes(view.needs_processes))?;

    let survey_and_print = async |round: Option<Round>| -> Result<(), Failure> {
        let cluster = survey(&client).await?;
        let mut rows = view.rows(&cluster);
        if let Some(column) = sort_column {
            views::sort(&mut rows, |row| (column.cell)(*row), args.reverse);
        }
        match args.format {
            Format::Table => print_table(&cluster, view, &rows, round)?,
            Format::Json => print_json(&rows, round)?,
            Format::Xml => terminal::print_xml(&nodes_of(&rows))?,
            Format::Csv => print_csv(view, &rows, round)?,
        }
        Ok(())
    };

    let Some(period) = args.every else {
        return survey_and_print(None).await;
    };
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for number in 0..args.count.unwrap_or(u64::MAX) {
        ticks.tick().await;
        let round = Round {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            is_first: number == 0,
        };
        survey_and_print(Some(round)).await?;
    }
    Ok(())
}

fn print_table(
    cluster: &Cluster,
    view: &View,
    rows: &[Row<'_>],
    round: Option<Round>,
) -> io::Result<()> {
    let heading = match round {
        Some(round) if round.is_first => format!("{}\n", round.time),
        Some(round) => format!("\n{}\n", round.time),
        None => String::new(),
    };
    let table = table::render(cluster, view, rows, terminal::width());
    terminal::print(&(heading + &table))
}

fn print_json(rows: &[Row<'_>], round: Option<Round>) -> io::Result<()> {
    let cluster = nodes_of(rows);
    match round {
        Some(round) => {
            let line = json!({"time": round.time, "nodes": cluster.nodes});
            terminal::print_json(&line, Layout::Compact)
        }
        None => terminal::print_json(&cluster, Layout::Indented),
    }
}

/// With `--every`, each record starts with the time, and only the first round has the header.
fn print_csv(view: &View, rows: &[Row<'_>], round: Option<Round>) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    if round.as_ref().is_none_or(|round| round.is_first) {
        if round.is_some() {
            csv.write_field("time")?;
        }
        csv.write_record(view.all_columns().map(|column| column.key))?;
    }
    for row in rows {
        if let Some(round) = &round {
            csv.write_field(&round.time)?;
        }
        csv.write_record(csv_fields(view, *row))?;
    }
    let text = csv.into_inner().map_err(|error| error.into_error())?;
    terminal::print_plain(&text)
}

fn csv_fields(view: &View, row: Row<'_>) -> Vec<String> {
    let mut fields = Vec::new();
    for column in view.all_columns() {
        let mut cell = (column.cell)(row);
        // As in the table, the view's remark stands in for a reason.
        if cell.is_none() && column.key == "reason" {
            cell = (view.remark)(row).map(Cell::Text);
        }
        fields.push(cell.map(|cell| cell.for_csv()).unwrap_or_default());
    }
    fields
}

/// The nodes of `rows`, each once, in the order of their first rows.
fn nodes_of(rows: &[Row<'_>]) -> Cluster {
    // Two nodes may have one name, so they are told apart by their addresses in memory.
    let mut seen = HashSet::new();
    let mut cluster = Cluster::default();
    for row in rows {
        if seen.insert(std::ptr::from_ref(row.node)) {
            cluster.nodes.push(row.node.clone());
        }
    }
    cluster
}
