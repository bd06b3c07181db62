//! Lists of hosts, from a flag or a file.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use rollcall_schemas::nodeset::{self, MAX_NAMES, NodesetError};
use rollcall_schemas::text::{decode, excerpt};

use crate::host::{Host, HostError};

/// Hosts in the order in which they were first named, each once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostList(Vec<Host>);

impl HostList {
    /// Reads a host file: node sets, each line with an optional `slots=N`, and `#` comments.
    pub fn from_file_content(content: &[u8]) -> Result<Self, HostError> {
        let mut hosts = Vec::new();
        for (index, line) in decode(content).lines().enumerate() {
            let at_line = |cause| HostError::Line { line: index + 1, cause: Box::new(cause) };
            hosts.extend(file_line(line).map_err(at_line)?);
            if hosts.len() > MAX_NAMES {
                return Err(at_line(NodesetError::TooMany(excerpt(line, 60)).into()));
            }
        }
        Ok(hosts.into_iter().collect())
    }

    /// Takes out the hosts that `excluded` names. An entry without a port excludes every port.
    pub fn exclude(&mut self, excluded: &HostList) {
        let excluded: HashSet<_> = excluded.iter().map(|host| (host.key().0, host.port)).collect();
        self.0.retain(|host| {
            [None, Some(host.port())].iter().all(|port| !excluded.contains(&(host.key().0, *port)))
        });
    }

    /// The hosts.
    pub fn iter(&self) -> std::slice::Iter<'_, Host> {
        self.0.iter()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn file_line(line: &str) -> Result<Vec<Host>, HostError> {
    let line = line.split('#').next().unwrap_or_default();
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let (mut hosts, mut slot_limit) = (Vec::new(), None);
    for word in nodeset::expand(&line)? {
        match word.split_once('=') {
            None if word.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Err(HostError::entry(&word, "a number is no host; for a slot limit, write slots=N"));
            }
            None => hosts.push(word.parse::<Host>()?),
            Some((key, count))
                if ["slots", "max_slots", "max-slots"].contains(&&*key.to_ascii_lowercase()) =>
            {
                let count =
                    count.parse::<u32>().map_err(|_| HostError::entry(&word, "expected a whole number"))?;
                slot_limit = lesser(slot_limit, Some(count));
            }
            Some(_) => return Err(HostError::entry(&word, "the only options are slots=N and max_slots=N")),
        }
    }
    if hosts.is_empty() && slot_limit.is_some() {
        return Err(HostError::entry(&line, "the line names no host"));
    }
    hosts.iter_mut().for_each(|host| host.slot_limit = lesser(host.slot_limit, slot_limit));
    Ok(hosts)
}

fn lesser(a: Option<u32>, b: Option<u32>) -> Option<u32> {
    a.into_iter().chain(b).min()
}

impl FromStr for HostList {
    type Err = HostError;

    /// Reads a node set such as `n[01-16],gpu1:9000`.
    fn from_str(list: &str) -> Result<Self, HostError> {
        nodeset::expand(list)?.iter().map(|entry| entry.parse()).collect()
    }
}

impl FromIterator<Host> for HostList {
    /// A host that is named twice keeps its first place and its lower slot limit.
    fn from_iter<I: IntoIterator<Item = Host>>(entries: I) -> Self {
        let (mut hosts, mut places) = (Vec::<Host>::new(), HashMap::<_, usize>::new());
        for host in entries {
            match places.entry(host.key()) {
                Entry::Occupied(place) => {
                    let first = &mut hosts[*place.get()];
                    first.slot_limit = lesser(first.slot_limit, host.slot_limit);
                }
                Entry::Vacant(place) => {
                    place.insert(hosts.len());
                    hosts.push(host);
                }
            }
        }
        Self(hosts)
    }
}

impl IntoIterator for HostList {
    type Item = Host;
    type IntoIter = std::vec::IntoIter<Host>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> HostList {
        text.parse().unwrap()
    }

    #[test]
    fn a_repeated_host_stands_once_but_another_port_is_another_daemon() {
        assert_eq!(list("n[1-2],N1:4,n2:7887,n2:9000"), list("n1:4,n2,n2:9000"));
        assert_eq!(list("n2,n2:9000").iter().count(), 2);
    }

    #[test]
    fn an_exclusion_without_a_port_covers_every_port() {
        let mut hosts = list("n[1-3]:[9000-9001]");
        hosts.exclude(&list("N1,n2:9001"));
        assert_eq!(hosts, list("n2:9000,n3:9000,n3:9001"));
    }

    #[test]
    fn a_file_may_have_comments_ranges_and_slots() {
        let content =
            b"\xef\xbb\xbf# caf\xe9\r\nn[1-2]\tSLOTS = 4 max_slots=8 # rack a\r\n\r\na, b\xc2\xa0c:2";
        assert_eq!(HostList::from_file_content(content).unwrap(), list("n1:4,n2:4,a,b,c:2"));
    }

    #[test]
    fn a_wrong_line_is_named() {
        let message =
            |content: &str| HostList::from_file_content(content.as_bytes()).unwrap_err().to_string();
        assert_eq!(message("n1\n\nn2 slots=many"), "line 3: 'slots=many': expected a whole number");
        assert_eq!(message("slots=2"), "line 1: 'slots=2': the line names no host");
        assert!(message("n1 4").contains("write slots=N"));
        assert!(message("n1 cpus=2").contains("the only options are"));
    }
}
