//! wulfstat's host list.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use quick_xml::Reader;
use quick_xml::events::Event;
use rollcall_schemas::nodeset::{MAX_NAMES, NodesetError};
use rollcall_support::text::line_at;

use super::at_line;
use crate::host::{Host, HostError};

/// The text of each child of an entry.
type Fields = HashMap<String, String>;

pub(super) fn read(text: &str) -> Result<Vec<Host>, HostError> {
    let (mut reader, mut path) = (Reader::from_str(text), Vec::<String>::new());
    let (mut hosts, mut fields) = (Vec::new(), Fields::new());
    loop {
        let event = reader.read_event();
        let here = |cause| at_line(line_at(text, reader.buffer_position() as usize))(cause);
        match event.map_err(|error| here(HostError::entry("XML", error.to_string())))? {
            Event::Start(tag) => {
                path.push(tag.name().as_ref().to_lowercase());
                if path[0] != "wulfstat" || path.len() > 8 {
                    return Err(here(HostError::entry(
                        &path.join("/"),
                        "the only XML that lists hosts is wulfhosts, whose root is <wulfstat>",
                    )));
                }
            }
            Event::Text(piece) if path.len() == 3 => fields
                .entry(path[2].clone())
                .or_default()
                .push_str(piece.trim()),
            Event::End(_) => match (path.pop(), path.len()) {
                (Some(kind), 1) => hosts.extend(
                    entry(&kind, &std::mem::take(&mut fields), MAX_NAMES - hosts.len())
                        .map_err(here)?,
                ),
                (_, 0) => return Ok(hosts),
                _ => {}
            },
            Event::Eof => {
                return Err(here(HostError::entry(
                    "XML",
                    "the file ends before </wulfstat>",
                )));
            }
            _ => {}
        }
    }
}

fn entry(kind: &str, fields: &Fields, room: usize) -> Result<Vec<Host>, HostError> {
    let field = |name: &str| {
        fields
            .get(name)
            .ok_or_else(|| HostError::entry(kind, format!("it lacks <{name}>")))
    };
    let range = |names: [&str; 2], parse: fn(&str) -> Option<u64>| {
        let [first, last] = names.map(|name| {
            field(name).and_then(|text| {
                parse(text).ok_or_else(|| HostError::entry(text, format!("not a valid <{name}>")))
            })
        });
        match (first?, last?) {
            (first, last) if first > last => {
                Err(HostError::entry(kind, "the range runs backwards"))
            }
            (first, last) if last - first >= room as u64 => {
                Err(NodesetError::TooMany(kind.into()).into())
            }
            (first, last) => Ok(first..=last),
        }
    };
    let names: Vec<String> = match kind {
        "host" if room == 0 => return Err(NodesetError::TooMany(kind.into()).into()),
        "host" => vec![
            field("name")
                .or_else(|error| field("ip").map_err(|_| error))?
                .clone(),
        ],
        "hostrange" => {
            let pattern = field("hostfmt")?;
            let parts = pattern
                .split_once('%')
                .and_then(|(head, rest)| Some((head, rest.split_once('d')?)));
            let parts = parts.and_then(|(head, (width, tail))| {
                Some((head, format!("0{width}").parse::<u8>().ok()?.into(), tail))
            });
            let (head, width, tail) = parts
                .filter(|_| pattern.len() < 256)
                .ok_or_else(|| HostError::entry(pattern, "expected a pattern such as g%02d"))?;
            range(["imin", "imax"], |text| text.parse().ok())?
                .map(|number| format!("{head}{number:0width$}{tail}"))
                .collect()
        }
        "iprange" => {
            let numbers = range(["ipmin", "ipmax"], |text| {
                text.parse::<Ipv4Addr>()
                    .ok()
                    .map(|address| address.to_bits().into())
            })?;
            numbers
                .map(|number| Ipv4Addr::from_bits(number as u32).to_string())
                .collect()
        }
        _ => Vec::new(),
    };
    let host = |name: String| {
        fields.get("port").map_or_else(
            || name.parse(),
            |port| format!("tcp://{name}:{port}").parse(),
        )
    };
    names.into_iter().map(host).collect()
}
