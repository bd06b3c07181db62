//! Measures nodes through ssh, side by side. An agent reads its order as a line of JSON, and answers with another.

use std::time::Duration;

use futures_util::StreamExt;
use rollcall_client::model::Benchmark;
use rollcall_client::{Host, HostList, Ssh};
use rollcall_schemas::Layout;
use rollcall_schemas::nodeset::fold_by;
use rollcall_ssh::Role;
use rollcall_support::text::{counted, excerpt, printable};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::here::{self, News, Order};
use super::{Format, row};
use crate::failure::Failure;
use crate::terminal::{self, print_plain, tell};

/// How many nodes are measured at once.
const AT_ONCE: usize = 64;
/// An agent sends an empty line this often.
const BEAT: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Figure {
    name: Option<String>,
    value: Option<f64>,
    unit: Option<String>,
    spread: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Answer {
    code: u8,
    benchmarks: Vec<Figure>,
    messages: Vec<String>,
}

/// The agent's side. It stops when its caller has gone.
pub async fn serve() -> Result<(), Failure> {
    let (mut input, mut line) = (
        BufReader::new(tokio::io::stdin().take(MAX_BYTES)),
        String::new(),
    );
    input.read_line(&mut line).await?;
    let order: Order =
        serde_json::from_str(&line).map_err(|error| Failure::Usage(error.to_string()))?;
    let mut answer = Answer::default();
    let figure = |it: Benchmark| Figure {
        name: it.name,
        value: it.value,
        unit: it.unit,
        spread: it.spread,
    };
    let report = |news| {
        match news {
            News::Step(..) => {}
            News::Results(results) => answer.benchmarks.extend(results.into_iter().map(figure)),
            News::Line(line) => answer
                .messages
                .push(line.trim_start_matches("rollcall: ").into()),
        }
        Ok(())
    };
    let beat = async {
        while print_plain(b"\n").is_ok() {
            tokio::time::sleep(BEAT).await;
        }
    };
    let outcome = tokio::select! {
        outcome = here::measure(&order, report) => outcome,
        _ = input.read_u8() => return Ok(()),
        () = beat => return Ok(()),
    };
    answer.code = outcome.unwrap_or_else(|failure| {
        answer.messages.extend(failure.message());
        failure.exit_code(false)
    });
    Ok(print_plain(format!("\n{}\n", json!(answer)).as_bytes())?)
}

async fn ask(host: &Host, ssh: &Ssh, order: &str) -> Result<Answer, String> {
    let mut channel = ssh
        .open(&host.target(), Role::Bench)
        .await
        .map_err(|error| error.to_string())?;
    let _ = channel.write_all(order.as_bytes()).await;
    let mut lines = BufReader::new((&mut channel).take(MAX_BYTES)).split(b'\n');
    let silent = |_| format!("silent for {} s while it was measured", SILENCE.as_secs());
    while let Ok(Some(line)) = tokio::time::timeout(SILENCE, lines.next_segment())
        .await
        .map_err(silent)?
    {
        if let Ok(answer) = serde_json::from_slice(&line) {
            return Ok(answer);
        }
    }
    Err(format!(
        "Rollcall ended there: {}",
        channel
            .last_words()
            .await
            .unwrap_or_else(|| "it did not say why".into())
    ))
}

fn rows(name: &str, width: usize, answer: &Answer) -> String {
    let result = |figure: &Figure| {
        let [name, unit] = [&figure.name, &figure.unit]
            .map(|text| text.as_deref().map(|text| printable(text).into()));
        Benchmark::with(|it| {
            (it.name, it.value, it.unit, it.spread) = (name, figure.value, unit, figure.spread)
        })
    };
    answer
        .benchmarks
        .iter()
        .map(|figure| format!("{name:width$}  {}", row(&result(figure))))
        .collect()
}

/// Gives the exit code.
pub(super) async fn measure(
    hosts: &HostList,
    ssh: &Ssh,
    order: &Order,
    format: Format,
) -> Result<u8, Failure> {
    let order =
        serde_json::to_string(order).map_err(|error| Failure::Usage(error.to_string()))? + "\n";
    tell(&[format!(
        "measuring {}",
        counted(hosts.iter().len() as u64, "node")
    )]);
    let failed = |cause| Answer {
        code: 1,
        benchmarks: Vec::new(),
        messages: vec![cause],
    };
    let ask = async |host: &'_ Host| {
        (
            host.name().to_owned(),
            ask(host, ssh, &order).await.unwrap_or_else(failed),
        )
    };
    let (mut asking, mut answers) = (
        futures_util::stream::iter(hosts.iter())
            .map(&ask)
            .buffered(AT_ONCE),
        Vec::new(),
    );
    let width = hosts
        .iter()
        .map(|host| host.name().len())
        .max()
        .unwrap_or(0);
    while let Some((name, answer)) = asking.next().await {
        if format == Format::Table {
            terminal::print(&rows(&name, width, &answer))?;
        }
        answers.push((name, answer));
    }
    let brief = |message: &String| {
        if message.starts_with("stored in ") {
            "stored there".into()
        } else {
            excerpt(message, 600)
        }
    };
    let messages = answers.iter().flat_map(|(name, answer)| {
        answer
            .messages
            .iter()
            .map(|message| (&**name, brief(message)))
    });
    tell(
        &fold_by(messages)
            .into_iter()
            .map(|(names, message)| format!("{names}: {message}"))
            .collect::<Vec<_>>(),
    );
    if format == Format::Json {
        let node = |(name, it): &(String, Answer)| json!({"name": name, "code": it.code, "benchmarks": it.benchmarks, "messages": it.messages});
        crate::commands::print_json(
            &json!({"nodes": answers.iter().map(node).collect::<Vec<_>>()}),
            Layout::Indented,
        )?;
    }
    Ok(answers
        .iter()
        .map(|(_, answer)| answer.code)
        .filter(|code| *code != 0)
        .min()
        .unwrap_or(0))
}
