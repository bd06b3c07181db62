//! Host files as other tools write them. The format is told from the content.

mod ansible;
mod detect;
mod format;
mod limits;
mod line;
mod parallel;
mod rankfile;
mod report;
mod slurm;
mod words;
mod wulfhosts;

use std::io;

use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_support::text::decode;

pub use self::format::HostFormat;
use self::line::Line;
pub use self::slurm::ReadInclude;
use super::error::HostError;
use super::evaluate::Evaluator;
use super::groups::{Groups, parse_definition, without_comment};
use super::host::Host;
use super::list::{HostList, HostListBuilder};

/// What a host file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFile {
    /// Every host that the file names.
    pub hosts: HostList,
    /// The format that the file was read as.
    pub format: HostFormat,
}

impl HostFile {
    /// Reads a file, however an editor saved it. Without a `format`, that is told from the content.
    /// The groups that the file defines are added to `groups`.
    pub fn read(
        content: &[u8],
        format: Option<HostFormat>,
        groups: &mut Groups,
    ) -> Result<Self, HostError> {
        let mut refuse = |_: &str| Err(io::Error::other("an included file cannot be read here"));
        Self::read_with_includes(content, format, groups, &mut refuse)
    }

    /// As [`HostFile::read`], for a caller that can read the files which a slurm.conf includes.
    #[doc(hidden)]
    pub fn read_with_includes(
        content: &[u8],
        format: Option<HostFormat>,
        groups: &mut Groups,
        read_include: ReadInclude<'_>,
    ) -> Result<Self, HostError> {
        let text = decode(content);
        let Some(format) = format.or_else(|| detect::format_with_own_syntax(&text)) else {
            return Self::read_lines(&text, None, groups);
        };
        let hosts = match format {
            HostFormat::Wulfhosts => HostList::from_iter(wulfhosts::read(&text)?),
            HostFormat::Report => report::read(&text)?,
            HostFormat::Ansible => ansible::read(&text, groups)?,
            HostFormat::Slurm => slurm::read(&text, groups, read_include)?,
            _ => return Self::read_lines(&text, Some(format), groups),
        };
        Ok(Self { hosts, format })
    }

    fn read_lines(
        text: &str,
        format: Option<HostFormat>,
        groups: &mut Groups,
    ) -> Result<Self, HostError> {
        limits::check_attributes(text)?;
        let lines = significant_lines(text);
        let format = match format {
            Some(format) => format,
            None => detect::format_of(&lines)?,
        };
        if format == HostFormat::Groups {
            let mut own = Groups::default();
            own.read(text.as_bytes());
            groups.override_with(own);
        }
        let hosts = match format {
            HostFormat::Parallel => parallel::read(&lines, groups)?,
            HostFormat::Rankfile => rankfile::read(&lines)?,
            _ => hosts_of_node_sets(&lines, format, groups)?,
        };
        Ok(Self { hosts, format })
    }
}

/// The hosts of a file in which each line has a node set.
fn hosts_of_node_sets(
    lines: &[Line<'_>],
    format: HostFormat,
    groups: &Groups,
) -> Result<HostList, HostError> {
    let mut evaluator = groups.evaluator();
    let mut list = HostListBuilder::default();
    let mut with_repeats = Vec::new();
    for line in lines {
        let hosts = hosts_of(line, format, &mut evaluator);
        let hosts = hosts.map_err(|error| error.at_line(line.number))?;
        match format {
            HostFormat::Pbs => with_repeats.extend(hosts),
            _ => list.add(hosts),
        }
        if list.len().max(with_repeats.len()) > MAX_NAMES {
            return Err(HostError::too_many(line.written).at_line(line.number));
        }
    }
    Ok(match format {
        HostFormat::Pbs => HostList::counting_repeats(with_repeats),
        _ => list.finish(),
    })
}

/// The lines that have more than a comment.
fn significant_lines(text: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for (index, line) in text.lines().map(without_comment).enumerate() {
        if !line.is_empty() {
            lines.push(Line::new(index + 1, line));
        }
    }
    lines
}

fn hosts_of(
    line: &Line<'_>,
    format: HostFormat,
    evaluator: &mut Evaluator<'_>,
) -> Result<Vec<Host>, HostError> {
    if format != HostFormat::Groups {
        return line.hosts(format, evaluator);
    }
    match parse_definition(line.written) {
        Some((_name, set)) => evaluator.evaluate(set),
        None => Err(HostError::entry(
            line.written,
            "in a file of groups, a line is `name: nodeset`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a file, and gives its format and then each host as `NAME:NUMBER+LABEL=VALUE`.
    fn read(content: impl AsRef<[u8]>) -> Result<String, HostError> {
        let file = HostFile::read(content.as_ref(), None, &mut Groups::default())?;
        let mut text = format!("{:?}", file.format);
        for host in file.hosts {
            text += &format!(" {}", host.name());
            if let Some(number) = host.slot_limit.or(host.port.map(u32::from)) {
                text += &format!(":{number}");
            }
            for (name, value) in host.labels.for_host(host.name()) {
                text += &format!("+{name}={value}");
            }
        }
        Ok(text)
    }

    /// The same file as different editors and people would save it.
    fn variants(text: &str) -> [Vec<u8>; 6] {
        let with_mark = format!("\u{feff}{text}");
        let utf16 = with_mark.encode_utf16().flat_map(u16::to_le_bytes);
        let latin1_comment = [b"\xef\xbb\xbf# caf\xe9\n\n", text.trim_end().as_bytes()];
        let dos_with_comments = text.replace('\n', " # note\r\n");
        let spaced = text
            .replace(' ', "\t\u{a0}")
            .replace('=', " = ")
            .replace(',', ", ");
        let capitals = text.replace("slots", "SLOTS").replace("np=", "NP=");
        [
            text.into(),
            utf16.collect(),
            latin1_comment.concat(),
            dos_with_comments.into(),
            spaced.into(),
            capitals.into(),
        ]
    }

    /// Files, and what `read` gives for them.
    const SAMPLES: [(&str, &str); 16] = [
        ("n[1-2]\nhead\nn1\n", "Plain n1 n2 head"),
        ("n1 n2\na, b\nc d e\n", "Plain n1 n2 a b c d e"),
        ("n1 slots=4 max_slots=8\nn2 slots=2\n", "Plain n1:4 n2:2"),
        ("n1:4 user=ana\nn2\n", "Plain n1:4 n2"),
        ("* sp=500\nn1 sp=2000 lo=ana\n&spare\nn2\n", "Plain n1 n2"),
        ("n1\nn1\nn1\nn2\nn3\nn3\n", "Pbs n1:3 n2:1 n3:2"),
        (
            "n1:ts np=8 gpus=2 bigmem\nn2 np=4\n",
            "Torque n1:8+bigmem=true n2:4",
        ),
        (
            "n[1-2] compute,rack=a3\nn2 bmc=%n-bmc\n",
            "Genders n1+compute=true+rack=a3 n2+compute=true+rack=a3+bmc=n2-bmc",
        ),
        (
            "n1 gpu\nn2 gpu\nhead login\n",
            "Genders n1+gpu=true n2+gpu=true head+login=true",
        ),
        ("all: @gpu,n[1-2]!n2\ngpu: g1 g2\n", "Groups g1 g2 n1"),
        ("n1\n", "Plain n1"),
        ("ssh://ana@n[1-2] slots=2\n", "Plain n1:2 n2:2"),
        (
            "n1 slots=2,\nn2,slots=3\nn3: 4,\nana@n4 :5\n",
            "Plain n1:2 n2:3 n3:4 n4:5",
        ),
        ("n1 np=2,bigmem\n", "Torque n1:2+bigmem=true"),
        ("n1 n2,head\n", "Plain n1 n2 head"),
        (
            "n1 rack1\nn2 rack1\n",
            "Genders n1+rack1=true n2+rack1=true",
        ),
    ];

    #[test]
    fn each_format_is_told_and_reads_the_same_however_it_was_saved() {
        for (text, expected) in SAMPLES {
            for saved in variants(text) {
                let shown = String::from_utf8_lossy(&saved);
                assert_eq!(read(&saved).as_deref(), Ok(expected), "{shown}");
            }
        }
    }

    #[test]
    fn wulfhosts_has_hosts_and_ranges() {
        let xml = "<?xml version='1.0'?><wulfstat><root/><user>ana</user><!-- lab -->
            <host><name>head</name><port>9000</port></host><host><ip>192.0.2.1</ip></host>
            <hostrange><hostfmt>g%02d.lab</hostfmt><imin>9</imin><imax>10</imax></hostrange>
            <iprange><ipmin>192.0.2.255</ipmin><ipmax>192.0.3.0</ipmax></iprange></wulfstat>";
        assert_eq!(
            read(xml).unwrap(),
            "Wulfhosts head:9000 192.0.2.1 g09.lab g10.lab 192.0.2.255 192.0.3.0"
        );

        let too_long = read(xml.replace("<imax>10", "<imax>99999999999")).unwrap_err();
        assert!(too_long.to_string().starts_with("line 3: "));
        let cut_off = read(xml.trim_end_matches("</wulfstat>")).unwrap_err();
        assert!(cut_off.to_string().contains("ends"));
    }

    #[test]
    fn what_is_wrong_or_ambiguous_is_named_with_its_line() {
        for (text, message) in [
            (
                "n1\n\nn2 slots=many",
                "line 3: 'slots=many': expected a whole number",
            ),
            ("slots=2", "line 1: 'slots=2': the line names no host"),
            (
                "n1 4",
                "line 1: '4': a number is no host; for a slot limit, write slots=N",
            ),
            (
                "n1 slots=2\nn2 slot=2",
                "line 2: 'slot=2': unknown option; did you mean slots=N?",
            ),
            (
                "n2\nn1 head",
                "line 2: 'n1 head': 'head' may be a host or an attribute",
            ),
            (
                "-oProxyCommand",
                "line 1: '-oProxyCommand': a host name has",
            ),
            ("a: n1,2", "line 1: '2': a number is no host"),
            ("a: n1\nn2", "line 2: 'n2': in a file of groups"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
