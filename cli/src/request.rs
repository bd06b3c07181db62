//! The flags that say what a job needs.
//!
//! This file only names and describes them. Their texts go to [`Request::from_flags`], which has
//! the rules that JSON and the libraries keep as well.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command};
use rollcall_client::{Bound, Policy, Request, RequestError, RequestErrorKind};

use crate::failure::Failure;

const NEEDS: &str = "What the job needs";
const FILTERS: &str = "Filters";
const CHOICE: &str = "The choice among the nodes that fit";

/// The one flag here that is no key of a request, because a scheduler belongs to the client.
const SCHEDULER: &str = "scheduler";

fn flags() -> Vec<Arg> {
    let policies = Policy::ALL.iter().map(|policy| policy.name());
    let bounds = Bound::ALL.iter().map(|bound| bound.name());
    vec![
        number("np", "N|MIN..MAX")
            .short('n')
            .help("Ranks; with a range, as many as fit [default: 1]"),
        switch("all-cpus").help("As many ranks as fit"),
        switch("all-nodes").help("One rank on each node that fits"),
        value("shape", "square|cube|pow2|multiple:K")
            .help("The counts that the job can use; without -n, as many as fit"),
        number("cores", "C")
            .help("Physical cores for each rank; it sets OMP_NUM_THREADS too [default: 1]"),
        value("mem", "SIZE").help("Memory for each rank, such as 512M or 8G"),
        number("gpus", "G").help("GPUs for each rank"),
        value("gpu-mem", "SIZE").help("Free memory on each GPU; it implies one"),
        switch("share-gpus").help("Also take GPUs that have compute processes"),
        value("gpu-model", "TEXT")
            .action(ArgAction::Append)
            .help("Only GPUs whose model holds this, in any case; if repeated, any of them"),
        switch("same-gpu-model").help("All of the job's GPUs are of one model"),
        number("per-gpu", "K").help("Up to K ranks on a GPU, each claiming --gpu-mem of it"),
        switch("gpu-indices")
            .help("Tell ranks their GPUs by index, for programs that take no UUID"),
        number("per-node", "K").help("At most K ranks on a node"),
        switch("oversubscribe").help("Let ranks share cores if too few are free"),
        value("cpu-flag", "F")
            .action(ArgAction::Append)
            .help_heading(FILTERS)
            .help("Only CPUs with this flag, such as avx512f; may be repeated"),
        value("label", "K[=V]")
            .action(ArgAction::Append)
            .help_heading(FILTERS)
            .help("Only nodes with this label; may be repeated"),
        value("mount", "PATH")
            .action(ArgAction::Append)
            .help_heading(FILTERS)
            .help("Only nodes where this path is mounted and responds; may be repeated"),
        value("network", "NETWORK").help_heading(FILTERS).help(
            "Only nodes on this network, such as 192.0.2.0/24 or ib0, by their addresses there",
        ),
        value("where", "CEL")
            .action(ArgAction::Append)
            .allow_hyphen_values(true)
            .help_heading(FILTERS)
            .help("Only nodes for which this holds, such as 'capability.cpu.cores >= 32'"),
        switch("no-local")
            .help_heading(FILTERS)
            .help("Leave out this machine"),
        value("policy", "POLICY")
            .value_parser(PossibleValuesParser::new(policies))
            .help_heading(CHOICE)
            .help("[default: fastest]"),
        value("bound", "BOUND")
            .value_parser(PossibleValuesParser::new(bounds))
            .help_heading(CHOICE)
            .help("What limits the job's speed [default: compute; for GPUs, both]"),
        value("within", "LABEL")
            .help_heading(CHOICE)
            .help("Keep the job to one value of this label, such as rack"),
        value("rank", "CEL")
            .allow_hyphen_values(true)
            .help_heading(CHOICE)
            .help("Fill nodes by this number, highest first, such as '-availability.cpu.load1'"),
        Arg::new(SCHEDULER)
            .long(SCHEDULER)
            .value_name("COMMAND")
            .conflicts_with_all(["policy", "rank"])
            .help_heading(CHOICE)
            .help("Let this shell command choose: JSON in and out"),
        value("seed", "N")
            .help_heading(CHOICE)
            .help("Break ties the same way each time"),
    ]
}

fn switch(name: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue)
}

/// A flag that takes a value. The value is checked alone first, so that clap's message quotes it.
fn value(name: &'static str, value_name: &'static str) -> Arg {
    let check = move |text: &str| match Request::from_flags([(name, text)]) {
        Ok(_) => Ok(text.to_owned()),
        Err(error) if concerns_another_flag(error.kind()) => Ok(text.to_owned()),
        Err(error) => Err(BadValue {
            takes_a_range: name == "np",
            kind: error.kind().clone(),
        }),
    };
    Arg::new(name)
        .long(name)
        .value_name(value_name)
        .value_parser(check)
}

/// Such an error is reported when all flags are read together.
fn concerns_another_flag(kind: &RequestErrorKind) -> bool {
    matches!(
        kind,
        RequestErrorKind::NoCountHasShape | RequestErrorKind::Needs { .. }
    )
}

/// A flag that takes a count. A negative count is a wrong value, and not an unknown flag.
fn number(name: &'static str, value_name: &'static str) -> Arg {
    value(name, value_name).allow_negative_numbers(true)
}

#[derive(Debug, thiserror::Error)]
#[error("{kind}{}", self.hint())]
struct BadValue {
    takes_a_range: bool,
    kind: RequestErrorKind,
}

impl BadValue {
    fn hint(&self) -> &'static str {
        match self.kind {
            RequestErrorKind::OutOfRange { .. } if self.takes_a_range => {
                ", or a range such as 4..16"
            }
            _ => "",
        }
    }
}

/// The request's flags, as they were given.
pub struct RequestArgs {
    /// Each flag's name and text. A switch has the text `true` or `false`.
    given: Vec<(String, String)>,
    pub scheduler: Option<String>,
}

impl RequestArgs {
    pub fn request(&self) -> Result<Request, Failure> {
        let flags = self.given.iter().map(|(name, text)| (&**name, &**text));
        Request::from_flags(flags).map_err(|error| Failure::Usage(in_terms_of_flags(&error)))
    }

    /// Whether the choice goes by measured speed.
    pub fn wants_speed(&self) -> bool {
        let policy = self.text_of("policy");
        self.text_of("rank").is_none()
            && self.scheduler.is_none()
            && policy.is_none_or(|name| name == Policy::Fastest.name())
    }

    /// The command that measures what the job's speed goes by.
    pub fn measuring_command(&self) -> &'static str {
        match self.text_of("bound") {
            Some(name) if name == Bound::Network.name() => "links",
            _ => "bench",
        }
    }

    /// The MIN of `-n MIN..MAX`, or else 1.
    pub fn min(&self) -> u32 {
        let range = self.text_of("np").and_then(|text| text.split_once(".."));
        let min = range.and_then(|(min, _)| min.trim().parse().ok());
        min.unwrap_or(1)
    }

    /// The C of `--cores C`, if that is given.
    pub fn cores(&self) -> Option<u32> {
        self.text_of("cores")?.trim().parse().ok()
    }

    fn text_of(&self, flag: &str) -> Option<&str> {
        let (_, text) = self.given.iter().find(|(name, _)| name == flag)?;
        Some(text)
    }
}

/// The error's message with flags in place of JSON's keys.
fn in_terms_of_flags(error: &RequestError) -> String {
    let flag = flag_for(error.key());
    match error.kind() {
        RequestErrorKind::SeveralCounts => {
            "only one of -n, --all-cpus and --all-nodes may be given".into()
        }
        RequestErrorKind::Conflict { other } => {
            format!("{flag} cannot be used with {}", flag_for(other))
        }
        RequestErrorKind::Needs { other } => format!("{flag} needs {}", flag_for(other)),
        RequestErrorKind::NoCountHasShape => "no count that -n allows has that --shape".into(),
        kind => format!("{flag}: {kind}"),
    }
}

fn flag_for(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

impl clap::Args for RequestArgs {
    fn augment_args(command: Command) -> Command {
        command.next_help_heading(NEEDS).args(flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for RequestArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in flags() {
            let name = flag.get_id().as_str();
            if name == SCHEDULER {
                continue;
            }
            for text in matches.get_raw(name).into_iter().flatten() {
                given.push((name.to_owned(), text.to_string_lossy().into_owned()));
            }
        }
        let scheduler = matches.get_one(SCHEDULER).cloned();
        Ok(Self { given, scheduler })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Map {
        #[command(flatten)]
        request: RequestArgs,
    }

    fn parse(line: &str) -> Result<RequestArgs, clap::Error> {
        let words = std::iter::once("map").chain(line.split(' '));
        Map::try_parse_from(words).map(|map| map.request)
    }

    fn request(line: &str) -> Request {
        match parse(line).unwrap().request() {
            Ok(request) => request,
            Err(failure) => panic!("{line}: {:?}", failure.message()),
        }
    }

    /// The message of a line that must be refused as bad usage.
    fn refusal(line: &str) -> String {
        match parse(line).map(|args| args.request()) {
            Err(error) => error.to_string(),
            Ok(Err(Failure::Usage(message))) => message,
            Ok(_) => panic!("{line} was not refused as bad usage"),
        }
    }

    #[test]
    fn flags_give_the_request_that_the_builder_gives() {
        assert_eq!(request("--seed 1"), Request::new(1).seed(1));
        let line = "--all-nodes --cores 2 --cpu-flag avx2,fma --cpu-flag sse --label a=b \
                    --no-local --rank -1 --bound memory --seed 1";
        let built = Request::range(1..=Request::MAX_RANKS)
            .per_node(1)
            .cores(2)
            .cpu_flag("avx2")
            .cpu_flag("fma")
            .cpu_flag("sse")
            .label("a", Some("b"))
            .no_local(true)
            .rank("-1".parse().unwrap())
            .bound(Bound::Memory)
            .seed(1);
        assert_eq!(request(line), built);
    }

    #[test]
    fn every_key_of_a_request_but_its_user_has_a_flag() {
        let flags = flags();
        for key in Request::new(1).to_json().keys() {
            let name = key.replace('_', "-");
            let has_flag = flags.iter().any(|flag| flag.get_long() == Some(&name));
            assert_eq!(has_flag, key != "user" && key != "groups", "{key}");
        }
    }

    #[test]
    fn a_wrong_request_is_refused_in_terms_of_its_flags() {
        for (line, words) in [
            ("--mount data", "'--mount <PATH>': it must start with '/'"),
            ("-n 3 --shape square", "-n allows has that --shape"),
            ("--shape multiple:20000000", "-n allows has that --shape"),
            ("-n 10000001", "1 to 10000000, or a range such as 4..16"),
            ("-n 9..2", "MIN is above MAX"),
            ("--cores -1", "'--cores <C>': expected a whole number"),
            ("--gpus 4097", "'--gpus <G>': expected a whole number"),
            ("--per-gpu 2", "--per-gpu needs --gpu-mem"),
            ("--gpu-model=", "it must not be empty"),
            ("-n 2 --all-cpus", "only one of -n, --all-cpus and"),
            ("--per-node 2 --all-nodes", "be used with --per-node"),
            ("--rank 1 --policy fastest", "be used with --policy"),
            ("--rank 1 --scheduler x", "cannot be used with"),
        ] {
            let message = refusal(line);
            assert!(message.contains(words), "{line}: {message}");
        }
    }

    #[test]
    fn only_a_range_has_a_min() {
        assert_eq!(parse("-n 4..16").unwrap().min(), 4);
        assert_eq!(parse("-n 4").unwrap().min(), 1);
    }
}
