//! The query string of the routes that show nodes.

use rollcall_collector::Options;
use rollcall_schemas::Section;
use rollcall_support::text::excerpt;

/// A parameter that a route may take in its query string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    /// See [`Query::format`].
    Format,
    /// See [`Query::hosts`].
    Hosts,
    /// See [`Query::with`].
    With,
}

impl Parameter {
    fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Hosts => "hosts",
            Self::With => "with",
        }
    }
}

/// How a view of the nodes is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ViewFormat {
    /// As `rollcall status --format json` prints it.
    Json,
    /// As `rollcall status --format xml` prints it.
    Xml,
}

impl ViewFormat {
    fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Xml => "xml",
        }
    }

    fn parse(name: &str) -> Result<Self, QueryError> {
        [Self::Json, Self::Xml]
            .into_iter()
            .find(|format| format.name() == name)
            .ok_or(QueryError::UnknownFormat)
    }
}

/// Something that nodes report only when they are asked for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    /// Each node's processes.
    Processes,
    /// Each node's mounts.
    Mounts,
    /// Each node's clock.
    Clocks,
}

impl Extra {
    const ALL: [Self; 3] = [Self::Processes, Self::Mounts, Self::Clocks];

    /// The extras that `options` ask for.
    pub(crate) fn asked_by(options: &Options) -> Vec<Self> {
        let sections = options.sections();
        Self::ALL
            .into_iter()
            .filter(|extra| sections.contains(extra.section()))
            .collect()
    }

    /// Whether this extra shows what other users are doing.
    pub fn is_private(self) -> bool {
        self == Self::Processes
    }

    /// Makes `options` ask for this extra too.
    pub fn add_to(self, options: Options) -> Options {
        match self {
            Self::Processes => options.processes(true),
            Self::Mounts => options.mounts(true),
            Self::Clocks => options.clocks(true),
        }
    }

    fn section(self) -> Section {
        match self {
            Self::Processes => Section::Pids,
            Self::Mounts => Section::Mounts,
            Self::Clocks => Section::Time,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Processes => "processes",
            Self::Mounts => "mounts",
            Self::Clocks => "clocks",
        }
    }

    fn parse(name: &str) -> Result<Self, QueryError> {
        Self::ALL
            .into_iter()
            .find(|extra| extra.name() == name)
            .ok_or(QueryError::UnknownExtra)
    }
}

/// What is wrong with a query string.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The route does not take this parameter.
    #[error("there is no parameter '{}'; this path has: {}", excerpt(.name, 60), names(.allowed))]
    UnknownParameter {
        /// The parameter that was given.
        name: String,
        /// The parameters that the route takes.
        allowed: &'static [Parameter],
    },
    /// `with` lists something that is no [`Extra`].
    #[error("with: expected some of processes, mounts and clocks")]
    UnknownExtra,
    /// `format` is no [`ViewFormat`].
    #[error("format: expected json or xml")]
    UnknownFormat,
}

fn names(parameters: &[Parameter]) -> String {
    let names: Vec<_> = parameters.iter().map(|known| known.name()).collect();
    names.join(" ")
}

/// Which nodes a caller wants to see, and how.
#[derive(Debug, Default, PartialEq)]
pub struct Query {
    /// A node set that selects among the service's nodes. Without one, all are shown.
    pub hosts: Option<String>,
    /// What the nodes report beyond the usual.
    pub with: Vec<Extra>,
    /// Without a format, the `Accept` header decides.
    pub format: Option<ViewFormat>,
}

impl Query {
    /// Reads the query string of a route that takes the `allowed` parameters. Of a parameter that
    /// is repeated, the last value counts.
    pub fn parse(text: &str, allowed: &'static [Parameter]) -> Result<Self, QueryError> {
        let mut hosts = None;
        let mut with = None;
        let mut format = None;
        for (name, value) in form_urlencoded::parse(text.as_bytes()).into_owned() {
            match allowed.iter().find(|parameter| parameter.name() == name) {
                Some(Parameter::Hosts) => hosts = Some(value),
                Some(Parameter::With) => with = Some(value),
                Some(Parameter::Format) => format = Some(value),
                None => return Err(QueryError::UnknownParameter { name, allowed }),
            }
        }

        let with = with
            .unwrap_or_default()
            .split(',')
            .filter(|name| !name.is_empty())
            .map(Extra::parse)
            .collect::<Result<_, _>>()?;
        let format = format.as_deref().map(ViewFormat::parse).transpose()?;
        Ok(Self {
            hosts,
            with,
            format,
        })
    }

    /// Writes the query string, without its `?`.
    pub(crate) fn encode(&self) -> String {
        let mut text = form_urlencoded::Serializer::new(String::new());
        if let Some(hosts) = &self.hosts {
            text.append_pair(Parameter::Hosts.name(), hosts);
        }
        let extras: Vec<_> = self.with.iter().map(|extra| extra.name()).collect();
        text.append_pair(Parameter::With.name(), &extras.join(","));
        if let Some(format) = self.format {
            text.append_pair(Parameter::Format.name(), format.name());
        }
        text.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_reads_the_query_that_the_client_writes() {
        let query = Query {
            hosts: Some("n[1-2]".into()),
            with: vec![Extra::Mounts, Extra::Clocks],
            format: Some(ViewFormat::Xml),
        };
        let text = query.encode();
        assert_eq!(text, "hosts=n%5B1-2%5D&with=mounts%2Cclocks&format=xml");

        let allowed = &[Parameter::Format, Parameter::Hosts, Parameter::With];
        assert_eq!(Query::parse(&text, allowed).unwrap(), query);
        let error = Query::parse(&text, &[Parameter::Hosts]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "there is no parameter 'with'; this path has: hosts"
        );
    }
}
