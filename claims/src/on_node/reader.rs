//! Reads the claims of all users from the kernel's table of Unix sockets.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rollcall_support::file::read_limited;
use rollcall_support::os::error_text;
use rollcall_support::text::excerpt;
use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{SocketAddrUnix, connect};

use super::held::new_socket;
use super::names::{Name, NameError, PREFIX};
use super::record::{FoundClaim, uptime_ms};

/// The kernel's table of the Unix sockets in this network namespace.
pub const SOCKET_TABLE: &str = "/proc/net/unix";
/// This is some 5,000 claims.
const MAX_SOCKETS: usize = 20_000;

/// The column `Flags` of a socket that listens.
const LISTENING: &str = "00010000";
/// The column `Type` of a stream socket.
const STREAM: &str = "0001";
/// The kernel pads the columns before a name to at least this width. A name may hold a line feed
/// and so fake a line, but then has no room for both this and a claim's amounts.
const NAME_COLUMN: usize = 2 * size_of::<usize>() + 43;

/// Why the claims on this node are unknown.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{SOCKET_TABLE}: {}", error_text(.0))]
    Table(io::Error),
    #[error("{SOCKET_TABLE}: it has over {MAX_SOCKETS} sockets of claims")]
    TooMany,
    #[error("the socket @{name}: {}", error_text(.cause))]
    Socket { name: String, cause: io::Error },
    #[error("the socket @{name}{} {cause}", of_user(*.uid))]
    Name {
        name: String,
        uid: Option<u32>,
        cause: NameError,
    },
}

fn of_user(uid: Option<u32>) -> String {
    match uid {
        Some(uid) => format!(" of the user with id {uid}"),
        None => String::new(),
    }
}

/// Reads claims. It remembers who listens on each socket, and so connects to each only once.
#[derive(Debug, Default)]
pub struct ClaimReader {
    /// The sockets that were there at the last reading, by name.
    listeners: BTreeMap<String, Listener>,
}

#[derive(Debug, Clone, Copy)]
struct Listener {
    /// It tells the socket from a later one of the same name.
    inode: u64,
    uid: Option<u32>,
}

/// Whose a socket is. One whose user is unknown could be anybody's, and so stands alone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner<'a> {
    User(u32),
    UnknownOf(&'a str),
}

impl ClaimReader {
    /// The claims on this node, among which is each that was published before this call.
    pub fn read(&mut self) -> Result<Vec<FoundClaim>, ReadError> {
        // The kernel gives the table a page at a time, and may pass over a line if a socket closes
        // between two pages. What the first reading misses in that way, the second finds.
        for _ in 0..2 {
            let table = read_limited(Path::new(SOCKET_TABLE));
            self.update(&table.map_err(ReadError::Table)?)?;
        }
        self.claims()
    }

    /// The claims in `table`, which is the content of [`SOCKET_TABLE`], and those of the last call
    /// that are still there.
    pub fn read_table(&mut self, table: &[u8]) -> Result<Vec<FoundClaim>, ReadError> {
        self.update(table)?;
        self.claims()
    }

    fn update(&mut self, table: &[u8]) -> Result<(), ReadError> {
        let mut listed = BTreeMap::new();
        for (name, inode) in sockets_named(PREFIX, table) {
            listed.insert(name, inode);
            if listed.len() > MAX_SOCKETS {
                return Err(ReadError::TooMany);
            }
        }

        let mut listeners = BTreeMap::new();
        for (name, known) in &self.listeners {
            let listener = match listed.remove(name.as_str()) {
                Some(inode) if inode == known.inode && known.uid.is_some() => Some(*known),
                Some(inode) => probe(name, inode)?,
                // It has most likely closed, but its line may also have been passed over.
                None => probe(name, known.inode)?,
            };
            if let Some(listener) = listener {
                listeners.insert(name.clone(), listener);
            }
        }
        for (name, inode) in listed {
            if let Some(listener) = probe(name, inode)? {
                listeners.insert(name.to_owned(), listener);
            }
        }
        self.listeners = listeners;
        Ok(())
    }

    /// Puts the names together. Those of two users never make one claim, even under one id.
    fn claims(&self) -> Result<Vec<FoundClaim>, ReadError> {
        if self.listeners.is_empty() {
            return Ok(Vec::new());
        }
        let now_ms = uptime_ms();
        let mut claims = BTreeMap::<_, FoundClaim>::new();
        for (text, listener) in &self.listeners {
            let unreadable = |cause| ReadError::Name {
                name: excerpt(text, 110),
                uid: listener.uid,
                cause,
            };
            let name = Name::parse(text).map_err(unreadable)?;
            let owner = match listener.uid {
                Some(uid) => Owner::User(uid),
                None => Owner::UnknownOf(text),
            };
            let claim = claims.entry((name.id, name.tag, owner)).or_default();
            name.id.clone_into(&mut claim.terms.id);
            claim.uid = listener.uid;
            name.read_into(claim, now_ms).map_err(unreadable)?;
        }

        let mut claims: Vec<_> = claims.into_values().collect();
        claims.sort_by(|a, b| b.age_s.total_cmp(&a.age_s));
        Ok(claims)
    }
}

/// The name and the inode of each listening stream socket in `table` whose name starts with `prefix`.
pub(super) fn sockets_named<'a>(
    prefix: &'a str,
    table: &'a [u8],
) -> impl Iterator<Item = (&'a str, u64)> {
    // Most nodes have many sockets and no claim, and one search is much quicker than parsing lines.
    let has_any = memchr::memmem::find(table, prefix.as_bytes()).is_some();
    let table = if has_any { table } else { &[] };
    let lines = table.split(|byte| *byte == b'\n');
    lines.filter_map(move |line| parse_line(line, prefix))
}

fn parse_line<'a>(line: &'a [u8], prefix: &str) -> Option<(&'a str, u64)> {
    let (columns, name) = str::from_utf8(line).ok()?.split_once(" @")?;
    if !name.starts_with(prefix) || columns.len() + 1 < NAME_COLUMN {
        return None;
    }
    match columns.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, LISTENING, STREAM, _, inode] => Some((name, inode.parse().ok()?)),
        _ => None,
    }
}

/// Finds out whether a socket of this name listens, and whose it is. The kernel answers by itself,
/// so this never waits for the holder.
fn probe(name: &str, inode: u64) -> Result<Option<Listener>, ReadError> {
    let failure = |cause: io::Error| ReadError::Socket {
        name: excerpt(name, 110),
        cause,
    };
    let Ok(address) = SocketAddrUnix::new_abstract_name(name.as_bytes()) else {
        return Ok(None);
    };
    let socket = new_socket().map_err(failure)?;
    let uid = match connect(&socket, &address).and_then(|()| socket_peercred(&socket)) {
        Ok(credentials) => Some(credentials.uid.as_raw()),
        Err(Errno::CONNREFUSED) => return Ok(None),
        // Its backlog is full, or a security module keeps us out. It counts all the same.
        Err(Errno::AGAIN | Errno::ACCESS | Errno::PERM) => None,
        Err(errno) => return Err(failure(errno.into())),
    };
    Ok(Some(Listener { inode, uid }))
}

#[cfg(test)]
mod tests {
    use super::super::held::{HeldClaim, listen_on};
    use super::super::record::Terms;
    use super::*;

    /// These claims hold nothing that a job on this machine could miss.
    fn harmless_terms() -> Terms {
        let id = format!("{:016x}", fastrand::u64(..));
        Terms {
            gpus: (0..3).map(|gpu| format!("GPU-{id}-{gpu:020}")).collect(),
            id,
            ..Terms::default()
        }
    }

    fn find(claims: Vec<FoundClaim>, terms: &Terms) -> Option<FoundClaim> {
        claims.into_iter().find(|claim| claim.terms.id == terms.id)
    }

    #[test]
    fn a_claim_shows_with_its_user_and_stage_until_it_is_dropped() {
        let terms = harmless_terms();
        let mut reader = ClaimReader::default();
        let mut held = HeldClaim::publish(&terms, 7).unwrap();

        let mut found = find(reader.read().unwrap(), &terms).unwrap();
        found.terms.gpus.sort();
        assert_eq!(found.terms, terms);
        assert_eq!(found.uid, Some(rustix::process::geteuid().as_raw()));
        assert_eq!((found.is_undecided, found.pending_ticket), (true, Some(7)));

        held.mark_won();
        held.mark_started();
        let found = find(reader.read().unwrap(), &terms).unwrap();
        assert_eq!((found.is_undecided, found.pending_ticket), (false, None));

        drop(held);
        assert_eq!(find(reader.read().unwrap(), &terms), None);
    }

    #[test]
    fn a_claim_whose_lines_were_passed_over_stays() {
        let terms = harmless_terms();
        let mut reader = ClaimReader::default();
        let _held = HeldClaim::publish(&terms, 0).unwrap();
        reader.read().unwrap();
        assert!(find(reader.read_table(b"").unwrap(), &terms).is_some());
    }

    #[test]
    fn a_claim_whose_holder_takes_no_more_connections_counts_without_a_user() {
        let terms = harmless_terms();
        let name = format!("rollcall/1/{}/gpu=GPU-none", terms.id);
        let socket = listen_on(&name).unwrap();
        rustix::net::listen(&socket, 0).unwrap();
        probe(&name, 0).unwrap();

        let found = find(ClaimReader::default().read().unwrap(), &terms).unwrap();
        assert_eq!(found.uid, None);
        assert_eq!(found.terms.gpus, ["GPU-none"]);
    }

    #[test]
    fn a_line_that_no_socket_stands_behind_is_no_claim() {
        let line =
            "0000000000000000: 00000002 00000000 00010000 0001 01  4711 @rollcall/1/a/cores=9";
        assert_eq!(sockets_named(PREFIX, line.as_bytes()).count(), 1);
        let claims = ClaimReader::default().read_table(line.as_bytes());
        assert_eq!(claims.unwrap(), []);

        let squeezed = "0: 2 0 00010000 0001 01 4711 @rollcall/1/a/cores=9";
        assert_eq!(sockets_named(PREFIX, squeezed.as_bytes()).count(), 0);
    }
}
