//! The processes of this node, from /proc.

use std::collections::HashMap;
use std::fs;

#[derive(Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) id: i32,
    pub(crate) parent: i32,
    pub(super) group: i32,
    pub(super) name: Vec<u8>,
}

/// `None` for a zombie, unless it has threads that still run.
fn parse(id: i32, stat: &[u8]) -> Option<Process> {
    let (open, close) = (memchr::memchr(b'(', stat)?, memchr::memrchr(b')', stat)?);
    let fields: Vec<_> = str::from_utf8(&stat[close + 1..])
        .ok()?
        .split_whitespace()
        .take(18)
        .collect();
    let [state, parent, group, .., threads] = fields[..] else {
        return None;
    };
    let (parent, group, name) = (
        parent.parse().ok()?,
        group.parse().ok()?,
        stat.get(open + 1..close)?.into(),
    );
    (state != "Z" || threads != "1").then_some(Process {
        id,
        parent,
        group,
        name,
    })
}

pub(super) fn all() -> impl Iterator<Item = Process> {
    let ids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter_map(|id| parse(id, &fs::read(format!("/proc/{id}/stat")).ok()?))
}

/// Those of this process, but for the `strangers` and theirs.
pub(super) fn descendants(strangers: &[i32]) -> Vec<Process> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    all()
        .filter(|process| !strangers.contains(&process.id))
        .for_each(|it| by_parent.entry(it.parent).or_default().push(it));
    let (mut found, mut place) = (
        by_parent
            .remove(&(std::process::id() as i32))
            .unwrap_or_default(),
        0,
    );
    while let Some(process) = found.get(place) {
        found.extend(by_parent.remove(&process.id).unwrap_or_default());
        place += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_anything_and_a_zombie_counts_while_it_has_threads() {
        let stat = |state, threads| {
            format!("7 (a) Z 1 (b) {state} 5 6 0 0 0 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1")
        };
        let expected = Some(Process {
            id: 7,
            parent: 5,
            group: 6,
            name: b"a) Z 1 (b".into(),
        });
        assert_eq!(parse(7, stat("S", 1).as_bytes()), expected);
        assert_eq!(parse(7, stat("Z", 2).as_bytes()), expected);
        assert_eq!(parse(7, stat("Z", 1).as_bytes()), None);
    }
}
