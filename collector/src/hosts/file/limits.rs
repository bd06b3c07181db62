//! Refuses a file that is too large to read, before its hosts are made.

use rollcall_schemas::nodeset;

use crate::hosts::error::HostError;
use crate::hosts::evaluate::{MAX_MENTIONS, too_many_mentions};
use crate::hosts::groups::without_comment;

/// The most labels of all hosts together. That is 40 for each of 100,000 nodes.
pub(super) const MAX_LABELS_IN_FILE: u64 = 4_000_000;

/// Counts the hosts and the attributes of a file in which each line is a node set and attributes.
pub(super) fn check_attributes(text: &str) -> Result<(), HostError> {
    let mut mentions = 0_u64;
    let mut labels = 0_u64;
    for (index, line) in text.lines().map(without_comment).enumerate() {
        let (set, attributes) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        // A set that is wrong is reported when it is read.
        let hosts = nodeset::count(set).unwrap_or(0);
        let attributes = attributes
            .split([',', ' ', '\t'])
            .filter(|word| !matches!(*word, "" | "="));
        mentions += hosts;
        labels += hosts * attributes.count() as u64;

        if labels > MAX_LABELS_IN_FILE {
            return Err(too_many_labels(line).at_line(index + 1));
        }
        if mentions > MAX_MENTIONS as u64 {
            return Err(too_many_mentions(line).at_line(index + 1));
        }
    }
    Ok(())
}

pub(super) fn too_many_labels(line: &str) -> HostError {
    let cause =
        format!("all hosts together have more than the limit of {MAX_LABELS_IN_FILE} attributes");
    HostError::entry(line, cause)
}
