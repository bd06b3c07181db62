//! Host files as other tools write them. The format is told from the content.

mod lines;
mod wulfhosts;

use rollcall_schemas::nodeset::{MAX_NAMES, NodesetError};
use rollcall_support::text::{decode, excerpt};

use self::lines::Line;
use crate::groups::{Groups, definition};
use crate::host::{Host, HostError};
use crate::host_list::HostList;

/// The kinds of host file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostFormat {
    /// Node sets, with the options of Open MPI, MPICH or PVM.
    Plain,
    /// A line for each slot, as in `PBS_NODEFILE`.
    Pbs,
    /// Torque's `nodes`. Properties become labels.
    Torque,
    /// Attributes become labels.
    Genders,
    /// ClusterShell's `name: nodeset`.
    Groups,
    /// wulfstat's XML.
    Wulfhosts,
}

impl HostFormat {
    /// Every format, with its name.
    pub const ALL: &[(&str, Self)] = &[
        ("plain", Self::Plain),
        ("pbs", Self::Pbs),
        ("torque", Self::Torque),
        ("genders", Self::Genders),
        ("groups", Self::Groups),
        ("wulfhosts", Self::Wulfhosts),
    ];
}

/// What a host file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFile {
    /// Every host that it names.
    pub hosts: HostList,
    /// What it was read as.
    pub format: HostFormat,
}

fn at_line(number: usize) -> impl Fn(HostError) -> HostError {
    move |cause| HostError::Line {
        line: number,
        cause: Box::new(cause),
    }
}

impl HostFile {
    /// Reads a file, however an editor saved it. The groups that it defines are added to `groups`.
    pub fn read(
        content: &[u8],
        format: Option<HostFormat>,
        groups: &mut Groups,
    ) -> Result<Self, HostError> {
        let text = decode(content);
        if format.map_or(text.trim_start().starts_with('<'), |format| {
            format == HostFormat::Wulfhosts
        }) {
            return Ok(Self {
                hosts: wulfhosts::read(&text)?.into_iter().collect(),
                format: HostFormat::Wulfhosts,
            });
        }
        let lines = text
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default().trim());
        let lines: Vec<(&str, usize)> = lines
            .zip(1..)
            .filter(|(line, _)| !line.is_empty())
            .collect();
        let is_groups = format.map_or(
            lines.iter().any(|(line, _)| definition(line).is_some()),
            |format| format == HostFormat::Groups,
        );
        let (mut hosts, mut budget) = (Vec::new(), 4 * MAX_NAMES);
        let mut add = |more: Result<Vec<Host>, HostError>, (line, number): (&str, usize)| {
            hosts.extend(more.map_err(at_line(number))?);
            if hosts.len() > MAX_NAMES {
                Err(at_line(number)(
                    NodesetError::TooMany(excerpt(line, 60)).into(),
                ))
            } else {
                Ok(())
            }
        };
        if is_groups {
            // The file's own definitions come before any that there were.
            let mut own = Groups::default();
            own.read(content);
            *groups = own.over(std::mem::take(groups));
            for (line, number) in lines {
                let set = definition(line).ok_or_else(|| {
                    HostError::entry(line, "in a file of groups, a line is `name: nodeset`")
                });
                add(
                    set.and_then(|(_, set)| groups.evaluate(set, 0, &mut budget)),
                    (line, number),
                )?;
            }
            return Ok(Self {
                hosts: hosts.into_iter().collect(),
                format: HostFormat::Groups,
            });
        }
        let split: Vec<_> = lines
            .iter()
            .map(|(line, number)| Line::new(line, *number))
            .collect();
        let format = format.map_or_else(|| lines::format(&split), Ok)?;
        for (line, written) in split.iter().zip(lines) {
            add(
                line.hosts(format, &mut |set| groups.evaluate(set, 0, &mut budget)),
                written,
            )?;
        }
        let hosts = if format == HostFormat::Pbs {
            HostList::counting_repeats(hosts)
        } else {
            hosts.into_iter().collect()
        };
        Ok(Self { hosts, format })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: impl AsRef<[u8]>) -> Result<String, String> {
        let file = HostFile::read(content.as_ref(), None, &mut Groups::default())
            .map_err(|error| error.to_string())?;
        let describe = |host: &Host| {
            let labels: String = host
                .labels
                .iter()
                .map(|(name, value)| format!("+{name}={value}"))
                .collect();
            let number = host
                .slot_limit
                .or(host.port.map(u32::from))
                .map(|number| format!(":{number}"));
            format!("{}{}{labels}", host.name(), number.unwrap_or_default())
        };
        Ok(format!(
            "{:?} {}",
            file.format,
            file.hosts
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(" ")
        ))
    }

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
            let utf16: Vec<u8> = format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect();
            for saved in [
                text.into(),
                utf16,
                [b"\xef\xbb\xbf# caf\xe9\n\n", text.trim_end().as_bytes()].concat(),
                text.replace('\n', " # note\r\n").into(),
                text.replace(' ', "\t\u{a0}")
                    .replace('=', " = ")
                    .replace(',', ", ")
                    .into(),
                text.replace("slots", "SLOTS")
                    .replace("np=", "NP=")
                    .into_bytes(),
            ] {
                assert_eq!(
                    read(&saved).as_deref(),
                    Ok(expected),
                    "{}",
                    String::from_utf8_lossy(&saved)
                );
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
        assert!(
            read(xml.replace("<imax>10", "<imax>99999999999"))
                .unwrap_err()
                .starts_with("line 3: ")
        );
        assert!(read(&xml[..xml.len() - 11]).unwrap_err().contains("ends"));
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
            assert!(
                read(text).unwrap_err().starts_with(message),
                "{:?}",
                read(text)
            );
        }
    }
}
