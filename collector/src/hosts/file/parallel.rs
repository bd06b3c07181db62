//! Reads GNU parallel's sshloginfile, whose lines are `[@GROUP/][N/][ssh OPTIONS] [USER@]HOST`.

use std::collections::BTreeMap;

use rollcall_schemas::nodeset::is_host_name;

use super::line::Line;
use crate::hosts::error::HostError;
use crate::hosts::groups::Groups;
use crate::hosts::host::{Host, is_ipv6};
use crate::hosts::list::HostList;

/// How GNU parallel writes this machine.
const THIS_MACHINE: &str = ":";

/// Whether a line has something that only this format has.
pub(super) fn is_telltale(line: &Line<'_>) -> bool {
    let mut words = line.written.split_whitespace();
    let first_word = words.next().unwrap_or_default();
    let has_prefix = line.written.split_once('/').is_some_and(|(prefix, _)| {
        let prefix = prefix.trim();
        prefix.parse::<u32>().is_ok() || (prefix.starts_with('@') && !prefix.contains([':', '[']))
    });
    // In `ssh slots=4`, that is the name of a host.
    let is_argument = |word: &str| word.starts_with('-') || !word.contains('=');
    let has_command = is_ssh(first_word) && words.next().is_some_and(is_argument);
    let mut entries = line.written.split(',');
    entries.any(|entry| entry.trim() == THIS_MACHINE) || has_prefix || has_command
}

/// Reads the hosts, and defines the file's groups.
pub(super) fn read(lines: &[Line<'_>], groups: &mut Groups) -> Result<HostList, HostError> {
    let mut hosts = Vec::new();
    let mut members_by_group = BTreeMap::<&str, Vec<String>>::new();
    for line in lines {
        for entry in line.written.split(',').map(str::trim) {
            if entry.is_empty() {
                continue;
            }
            let (group_names, login) = match entry.split_once('/') {
                Some((names, login)) if names.starts_with('@') => (names, login),
                _ => ("", entry),
            };
            let host = parse_login(login).map_err(|error| error.at_line(line.number))?;
            for name in group_names
                .split(['@', '+'])
                .filter(|name| !name.is_empty())
            {
                members_by_group
                    .entry(name)
                    .or_default()
                    .push(host.name().into());
            }
            hosts.push(host);
        }
    }
    let mut own_groups = Groups::default();
    for (name, members) in members_by_group {
        own_groups.define(name, &members.join(","));
    }
    groups.override_with(own_groups);
    groups.describe(&hosts);
    Ok(HostList::from_iter(hosts))
}

fn parse_login(login: &str) -> Result<Host, HostError> {
    let (slots, command) = match login.split_once('/') {
        Some((slots, command)) if slots.trim().parse::<u32>().is_ok() => (slots.trim(), command),
        _ => ("", login),
    };
    let words: Vec<&str> = command.split_whitespace().collect();
    let mut host = match words[..] {
        [THIS_MACHINE] => this_machine()?,
        [destination] if is_ipv6(destination) || !destination.contains(['@', ':']) => {
            destination.parse()?
        }
        [destination] => parse_ssh(&[], destination, login)?,
        [program, ref options @ .., destination] if is_ssh(program) => {
            parse_ssh(options, destination, login)?
        }
        _ => {
            let cause = "expected [N/][USER@]HOST; ROLLCALL_SSH names another command than ssh";
            return Err(HostError::entry(login, cause));
        }
    };
    if let Ok(slots @ 1..) = slots.parse() {
        host.limit_slots(slots);
    }
    Ok(host)
}

fn is_ssh(program: &str) -> bool {
    program.rsplit('/').next() == Some("ssh")
}

/// The host of `ssh OPTIONS DESTINATION`. An option that would be lost is refused.
fn parse_ssh(options: &[&str], destination: &str, login: &str) -> Result<Host, HostError> {
    let mut user = None;
    let mut port = None;
    let mut options = options.iter().copied();
    while let Some(option) = options.next() {
        let (flag, joined_value) = option.split_at_checked(2).unwrap_or((option, ""));
        let value = Some(joined_value).filter(|value| !value.is_empty());
        match flag {
            "-l" => user = value.or_else(|| options.next()),
            "-p" => port = value.or_else(|| options.next()),
            _ => {
                let cause = format!("only -l and -p are read; put {flag} into ~/.ssh/config");
                return Err(HostError::entry(login, cause));
            }
        }
    }

    let mut name = destination;
    if let Some((own_user, rest)) = destination.rsplit_once('@') {
        if own_user.contains(':') {
            // The message must not repeat the password.
            return Err(HostError::entry(
                rest,
                "a login with a password cannot be used",
            ));
        }
        user = Some(own_user);
        name = rest;
    }
    Host::through_ssh(name, user, port)
}

fn this_machine() -> Result<Host, HostError> {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    let name = if is_host_name(&name) {
        &name
    } else {
        "localhost"
    };
    format!("local://{name}").parse()
}
