//! Reads wulfstat's host list, an XML file of `<host>`, `<hostrange>` and `<iprange>` entries.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use quick_xml::Reader;
use quick_xml::events::Event;
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::line_at;

use crate::hosts::error::HostError;
use crate::hosts::host::Host;

const MAX_DEPTH: usize = 8;
const MAX_PATTERN_BYTES: usize = 255;

pub(super) fn read(text: &str) -> Result<Vec<Host>, HostError> {
    let mut reader = Reader::from_str(text);
    read_entries(&mut reader).map_err(|error| {
        let offset = reader.buffer_position() as usize;
        error.at_line(line_at(text, offset))
    })
}

fn read_entries(reader: &mut Reader<&[u8]>) -> Result<Vec<Host>, HostError> {
    let mut hosts = Vec::new();
    // The names of the open elements: the root, an entry, and a field of that entry.
    let mut path = Vec::<String>::new();
    let mut fields = HashMap::<String, String>::new();
    loop {
        let event = reader.read_event();
        match event.map_err(|error| HostError::entry("XML", error))? {
            Event::Start(tag) => {
                path.push(tag.name().as_ref().to_lowercase());
                if path[0] != "wulfstat" || path.len() > MAX_DEPTH {
                    let cause =
                        "the only XML that lists hosts is wulfhosts, whose root is <wulfstat>";
                    return Err(HostError::entry(&path.join("/"), cause));
                }
            }
            Event::Text(text) => {
                if let [_root, _entry, field] = &path[..] {
                    let value = fields.entry(field.clone()).or_default();
                    value.push_str(text.trim());
                }
            }
            Event::End(_) => {
                if let [_root, kind] = &path[..] {
                    let entry = Entry {
                        kind,
                        fields: std::mem::take(&mut fields),
                        max_hosts: MAX_NAMES - hosts.len(),
                    };
                    hosts.extend(entry.hosts()?);
                }
                path.pop();
                if path.is_empty() {
                    return Ok(hosts);
                }
            }
            Event::Eof => {
                return Err(HostError::entry("XML", "the file ends before </wulfstat>"));
            }
            _ => {}
        }
    }
}

/// A child of the root.
struct Entry<'a> {
    /// The name of its element.
    kind: &'a str,
    /// The text of each of its children.
    fields: HashMap<String, String>,
    /// How many hosts the list still has room for.
    max_hosts: usize,
}

impl Entry<'_> {
    fn hosts(&self) -> Result<Vec<Host>, HostError> {
        let names = match self.kind {
            "host" => vec![self.single_name()?],
            "hostrange" => self.numbered_names()?,
            "iprange" => self.addresses()?,
            // wulfstat has settings of its own, such as `<user>`.
            _ => Vec::new(),
        };
        names.iter().map(|name| self.host(name)).collect()
    }

    fn host(&self, name: &str) -> Result<Host, HostError> {
        match self.fields.get("port") {
            Some(port) => format!("tcp://{name}:{port}").parse(),
            None => name.parse(),
        }
    }

    fn single_name(&self) -> Result<String, HostError> {
        if self.max_hosts == 0 {
            return Err(HostError::too_many(self.kind));
        }
        let name = self.fields.get("name").or(self.fields.get("ip"));
        name.cloned().ok_or_else(|| self.lacks("name"))
    }

    fn numbered_names(&self) -> Result<Vec<String>, HostError> {
        let text = self.field("hostfmt")?;
        let Some(Pattern { head, width, tail }) = Pattern::parse(text) else {
            return Err(HostError::entry(text, "expected a pattern such as g%02d"));
        };
        let numbers = self.range(self.parsed_field("imin")?, self.parsed_field("imax")?)?;
        let names = numbers.map(|number| format!("{head}{number:0width$}{tail}"));
        Ok(names.collect())
    }

    fn addresses(&self) -> Result<Vec<String>, HostError> {
        let first: Ipv4Addr = self.parsed_field("ipmin")?;
        let last: Ipv4Addr = self.parsed_field("ipmax")?;
        let numbers = self.range(first.to_bits().into(), last.to_bits().into())?;
        let addresses = numbers.map(|number| Ipv4Addr::from_bits(number as u32).to_string());
        Ok(addresses.collect())
    }

    /// The numbers from `first` to `last`, if the list has room for that many hosts.
    fn range(&self, first: u64, last: u64) -> Result<RangeInclusive<u64>, HostError> {
        if first > last {
            return Err(HostError::entry(self.kind, "the range runs backwards"));
        }
        if last - first >= self.max_hosts as u64 {
            return Err(HostError::too_many(self.kind));
        }
        Ok(first..=last)
    }

    fn parsed_field<T: std::str::FromStr>(&self, name: &str) -> Result<T, HostError> {
        let text = self.field(name)?;
        text.parse()
            .map_err(|_| HostError::entry(text, format!("not a valid <{name}>")))
    }

    fn field(&self, name: &str) -> Result<&String, HostError> {
        self.fields.get(name).ok_or_else(|| self.lacks(name))
    }

    fn lacks(&self, field: &str) -> HostError {
        HostError::entry(self.kind, format!("it lacks <{field}>"))
    }
}

/// A printf pattern with one number, such as `g%02d.lab`.
struct Pattern<'a> {
    head: &'a str,
    /// The number is filled with zeros to this width.
    width: usize,
    tail: &'a str,
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            return None;
        }
        let (head, rest) = text.split_once('%')?;
        let (width, tail) = rest.split_once('d')?;
        // The zero makes the missing width of `%d` a number.
        let width: u8 = format!("0{width}").parse().ok()?;
        Some(Self {
            head,
            width: width.into(),
            tail,
        })
    }
}
