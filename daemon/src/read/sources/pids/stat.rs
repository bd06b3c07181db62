//! A process's `stat` file, which the procfs crate parses.
//!
//! procfs alone would not do for a file under `--root`, which may hold any bytes. It panics if the
//! brackets around the name are out of place, so it gets only what follows the name. It also
//! refuses the whole line for one bad or missing field, so such a line is repaired and parsed
//! again.

use std::io::Read;

use procfs::FromRead;
use procfs::process::Stat;

use crate::read::files::Files;
use crate::read::parse::{number, text, words};

/// Longer than any name that the kernel gives, those of its worker threads included.
const MAX_NAME_BYTES: usize = 64;

// Fields are numbered as in proc(5), where the pid is 1, the name 2 and the state 3.
const FIRST_NUMBER_FIELD: usize = 4;
const LAST_32_BIT_FIELD: usize = 9;
const LAST_FIELD_THAT_PROCFS_NEEDS: usize = 37;

/// Stands for a bad or missing state in a repaired line.
const UNKNOWN_STATE: char = '?';
/// Stands for a bad or missing number in a repaired line. It fits the type of every field.
const UNKNOWN_NUMBER: u64 = i32::MAX as u64;

/// What the daemon uses of a `stat` file. A field that cannot be read is `None`.
#[derive(Debug, PartialEq)]
pub(super) struct ProcessStat {
    pub(super) name: String,
    pub(super) state: Option<char>,
    pub(super) ppid: Option<u32>,
    pub(super) threads: Option<u32>,
    pub(super) rss_pages: Option<u64>,
    /// When the process started, counted from boot.
    pub(super) start_ticks: Option<u64>,
    /// The time that it has run, in user and kernel mode.
    pub(super) cpu_ticks: Option<u64>,
}

/// The `stat` of a process, or `None` if it has ended.
pub(super) fn read(files: &mut Files, pid: u32) -> Option<ProcessStat> {
    parse(files.read(&format!("proc/{pid}/stat")).ok()?)
}

/// The name in a process's `stat`, and what follows it. A name may hold any bytes, brackets too.
pub(crate) fn split_at_name(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let open = memchr::memchr(b'(', line)?;
    let close = memchr::memrchr(b')', line)?;
    Some((line.get(open + 1..close)?, &line[close + 1..]))
}

fn parse(line: &[u8]) -> Option<ProcessStat> {
    let (name, fields) = split_at_name(line)?;
    let fields = fields.trim_ascii();
    let stat = parse_fields(fields).or_else(|| parse_fields(repair(fields).as_bytes()))?;

    let cpu_ticks = known::<u64>(stat.utime).zip(known::<u64>(stat.stime));
    Some(ProcessStat {
        name: text(&name[..name.len().min(MAX_NAME_BYTES)]),
        state: Some(stat.state).filter(|state| *state != UNKNOWN_STATE),
        ppid: known(stat.ppid),
        threads: known(stat.num_threads),
        rss_pages: known(stat.rss),
        start_ticks: known(stat.starttime),
        cpu_ticks: cpu_ticks.map(|(user, kernel)| user + kernel),
    })
}

/// Has procfs parse the fields that follow the name.
fn parse_fields(fields: &[u8]) -> Option<Stat> {
    // The state must be one character. procfs would take the first of a longer word, and would
    // panic if nothing but white space followed the name.
    if !matches!(fields, [state, b' ', ..] if state.is_ascii_graphic()) {
        return None;
    }
    let pid_and_name: &[u8] = b"0 () ";
    Stat::from_read(pid_and_name.chain(fields)).ok()
}

/// The fields that procfs needs, with a mark in place of each one that is bad or missing.
fn repair(fields: &[u8]) -> String {
    let mut words = words(fields);
    let mut repaired = match words.next() {
        Some(&[state]) if state.is_ascii_graphic() => char::from(state).to_string(),
        _ => UNKNOWN_STATE.to_string(),
    };
    for field in FIRST_NUMBER_FIELD..=LAST_FIELD_THAT_PROCFS_NEEDS {
        let mut value = words.next().and_then(number).unwrap_or(UNKNOWN_NUMBER);
        if field <= LAST_32_BIT_FIELD && i32::try_from(value).is_err() {
            value = UNKNOWN_NUMBER;
        }
        repaired.push_str(&format!(" {value}"));
    }
    repaired
}

/// A field's value, unless it is the mark of a repair or is negative. A value of 2^63 or more is a
/// negative number that the kernel has printed as unsigned.
fn known<T: TryFrom<u64>>(value: impl TryInto<i64>) -> Option<T> {
    let signed: i64 = value.try_into().ok()?;
    let value = u64::try_from(signed).ok()?;
    if value == UNKNOWN_NUMBER {
        return None;
    }
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line as Linux 6 writes it, of a process without a terminal.
    const LINE: &str = "42 (a) b) S 7 42 42 0 -1 4194560 90 0 3 0 500 60 0 0 20 -5 4 0 8800 \
        5586944 256 \
        18446744073709551615 1 1 0 0 0 0 0 4096 0 0 0 0 17 1 0 0 0 0 0 0 0 0 0 0 0 0 0\n";

    fn sound_stat() -> ProcessStat {
        ProcessStat {
            name: "a) b".into(),
            state: Some('S'),
            ppid: Some(7),
            threads: Some(4),
            rss_pages: Some(256),
            start_ticks: Some(8800),
            cpu_ticks: Some(560),
        }
    }

    fn parse_damaged(sound: &str, damaged: &str) -> ProcessStat {
        assert!(LINE.contains(sound));
        parse(LINE.replacen(sound, damaged, 1).as_bytes()).unwrap()
    }

    #[test]
    fn a_line_from_the_kernel_needs_no_repair() {
        assert_eq!(parse(LINE.as_bytes()), Some(sound_stat()));

        let own = std::fs::read("/proc/self/stat").unwrap();
        for line in [LINE.as_bytes(), &own] {
            let (_, fields) = split_at_name(line).unwrap();
            assert!(parse_fields(fields.trim_ascii()).is_some());
        }
    }

    #[test]
    fn a_bad_field_is_lost_alone() {
        let mut without_rss = sound_stat();
        without_rss.rss_pages = None;
        for bad in [" -3 ", " x ", " 18446744073709551613 "] {
            assert_eq!(parse_damaged(" 256 ", bad), without_rss, "{bad}");
        }

        let mut without_parent = sound_stat();
        without_parent.ppid = None;
        assert_eq!(parse_damaged(" S 7 ", " S 99999999999 "), without_parent);

        let mut without_state = sound_stat();
        without_state.state = None;
        assert_eq!(parse_damaged(" S ", " Sleeping "), without_state);

        assert_eq!(parse_damaged(" 4096 ", " unused "), sound_stat());
    }

    #[test]
    fn a_short_line_gives_the_fields_that_it_has() {
        let stat = parse(b"42 (a) S 7\n").unwrap();
        assert_eq!(stat.state, Some('S'));
        assert_eq!(stat.ppid, Some(7));
        assert_eq!(stat.threads, None);
        assert_eq!(stat.cpu_ticks, None);
    }

    #[test]
    fn lines_on_which_procfs_would_panic_do_no_harm() {
        for line in ["(a)", "1 (a)", "1 (a) \u{a0}", "é(a)é"] {
            let stat = parse(line.as_bytes()).unwrap();
            assert_eq!(stat.name, "a", "{line}");
            assert_eq!(stat.state, None, "{line}");
        }
        assert_eq!(parse(b"1 )a( S 1"), None);
    }
}
