//! Reads Open MPI's rankfile, whose lines are like `rank 0=n1 slot=2-3`.

use crate::hosts::error::HostError;
use crate::hosts::host::Host;
use crate::hosts::list::HostList;

use super::line::Line;

/// The host of a rankfile's line, if it is one.
pub(super) fn host_in<'a>(line: &'a Line<'_>) -> Option<&'a str> {
    let (rank, host) = line.later_words().next()?.split_once('=')?;
    let is_rank = line.first_word().eq_ignore_ascii_case("rank") && rank.parse::<u32>().is_ok();
    is_rank.then_some(host)
}

/// Each host has as many slots as it has ranks.
pub(super) fn read(lines: &[Line<'_>]) -> Result<HostList, HostError> {
    let mut hosts = Vec::new();
    for line in lines {
        hosts.push(parse(line).map_err(|error| error.at_line(line.number))?);
    }
    Ok(HostList::counting_repeats(hosts))
}

fn parse(line: &Line<'_>) -> Result<Host, HostError> {
    let Some(login) = host_in(line) else {
        let cause = "in a rankfile, a line is `rank N=HOST slot=CORES`";
        return Err(HostError::entry(line.written, cause));
    };
    login.rsplit('@').next().unwrap_or(login).parse()
}
