//! Which CPUs are online, and which of them share a core or a socket.

use std::collections::HashSet;

use rollcall_schemas::IdSet;

use crate::read::files::{Files, ReadError};
use crate::read::parse::{id, lines, words};

/// The directory that has an entry `cpuN` for each CPU.
pub(crate) const CPUS: &str = "sys/devices/system/cpu";
pub(super) const ONLINE: &str = "sys/devices/system/cpu/online";

/// The files that name the CPUs of one core, in newer and in older kernels.
pub(super) const CORE_SIBLINGS: [&str; 2] = ["core_cpus", "thread_siblings"];
/// The files that name the CPUs of one socket, in newer and in older kernels.
pub(super) const SOCKET_SIBLINGS: [&str; 2] = ["package_cpus", "core_siblings"];

/// The online CPUs, of which there is at least one.
pub(super) fn read_online(files: &mut Files) -> Result<IdSet, ReadError> {
    if let Some(listed) = files.text(ONLINE).and_then(IdSet::parse)
        && !listed.is_empty()
    {
        return Ok(listed);
    }

    let mut cpus = online_by_directories(files);
    if cpus.is_empty() {
        cpus = online_by_proc_stat(files);
    }
    cpus.retain(|cpu| *cpu <= IdSet::MAX_ID);
    if cpus.is_empty() {
        // The error names the file that should have had the answer.
        files.read(ONLINE)?;
        return Err(ReadError::Format(ONLINE));
    }
    Ok(cpus.into_iter().collect())
}

/// An old kernel has a directory for each CPU, with a switch in those that can go offline.
fn online_by_directories(files: &mut Files) -> Vec<u32> {
    let mut cpus = files.numbered(CPUS, "cpu").unwrap_or_default();
    cpus.retain(|cpu| files.number(&format!("{CPUS}/cpu{cpu}/online")) != Some(0));
    cpus
}

/// Without sysfs, /proc/stat still has a row for each online CPU. The procfs crate is of no use
/// here, since it drops the rows' ids.
fn online_by_proc_stat(files: &mut Files) -> Vec<u32> {
    let stat = files.read("proc/stat").unwrap_or_default();
    lines(stat)
        .filter_map(|line| words(line).next()?.strip_prefix(b"cpu"))
        .filter_map(id)
        .collect()
}

/// Splits the online CPUs into the groups that `sibling_files` state, in the order of their lowest
/// CPU. It returns `None` if no CPU states any siblings.
///
/// Each CPU is in exactly one group, even if the firmware contradicts itself.
pub(super) fn group_siblings(
    files: &mut Files,
    online: &IdSet,
    sibling_files: [&str; 2],
) -> Option<Vec<Vec<u32>>> {
    let mut groups = Vec::new();
    let mut grouped = HashSet::new();
    let mut any_stated = false;
    for cpu in online.iter() {
        if !grouped.insert(cpu) {
            continue;
        }
        let siblings = sibling_files
            .iter()
            .find_map(|name| read_siblings(files, cpu, name));
        any_stated |= siblings.is_some();

        let mut group = vec![cpu];
        for sibling in siblings.unwrap_or_default().iter() {
            if online.contains(sibling) && grouped.insert(sibling) {
                group.push(sibling);
            }
        }
        groups.push(group);
    }
    any_stated.then_some(groups)
}

fn read_siblings(files: &mut Files, cpu: u32, file_name: &str) -> Option<IdSet> {
    // Every kernel has the mask, so it is tried first. The list came later.
    let mask_path = format!("{CPUS}/cpu{cpu}/topology/{file_name}");
    if let Some(siblings) = files.text(&mask_path).and_then(parse_mask) {
        return Some(siblings);
    }
    IdSet::parse(files.text(&format!("{mask_path}_list"))?)
}

/// Parses a bit mask such as `00000001,0000000f`, whose last word holds the lowest 32 ids.
fn parse_mask(text: &str) -> Option<IdSet> {
    let mut ids = IdSet::default();
    let first_ids = (0..IdSet::MAX_ID).step_by(32);
    for (first_id, word) in first_ids.zip(text.rsplit(',')) {
        let bits = u32::from_str_radix(word, 16).ok()?;
        for bit in 0..32 {
            if bits & (1 << bit) != 0 {
                ids.insert(first_id + bit);
            }
        }
    }
    Some(ids)
}
