//! How a claim is spelt in the names of its sockets.
//!
//! A name is `rollcall/1/ID.TAG/FIELDS`, where 1 is the format's version and the fields are written
//! as in a URL's query. A name has room for 107 bytes, so a claim takes as many as it needs:
//!
//! ```text
//! rollcall/1/8105ed7006.3f9a/at=8861230&cores=4&bytes=0&used_cores=0.25&used_bytes=901120000
//! rollcall/1/8105ed7006.3f9a/name=python&core=0-3&gpu=GPU-9a9a6c50-2a47-2f51-a902-b82c3b127e94
//! ```
//!
//! The tag is random, and may be absent. With it, a job can hold two claims on one kernel, as when
//! two of its nodes are containers there, and nobody can take a claim's names before it does.
//!
//! A share of a GPU takes two fields beside its `gpu`: `share=UUID_RANKS_BYTES` for what it holds, and
//! `limit=UUID_RANKS_BYTES` for what all shares of the card may hold.
//!
//! `core` and the fields of GPUs may be repeated. A reader skips the fields that it does not know, so
//! a later release can add some without a new version.

use std::str::FromStr;

use rollcall_schemas::IdSet;

use super::record::{FoundClaim, Terms};
use crate::share::Share;

pub(super) const PREFIX: &str = "rollcall/";
const VERSION: &str = "1";
/// The kernel's limit on an abstract name.
const MAX_NAME_BYTES: usize = 107;
const MAX_ID_BYTES: usize = 16;

/// Why a claim cannot be spelt.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpellingError {
    #[error("a claim's id has 1 to {MAX_ID_BYTES} letters and digits")]
    BadId,
    #[error("its `{0}` is too long for the name of a socket")]
    TooLong(&'static str),
}

/// Why a name that starts with [`PREFIX`] cannot be read.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("is in the format of another release; upgrade Rollcall")]
    OtherVersion,
    #[error("is damaged")]
    Damaged,
}

/// The names of one claim's sockets.
#[derive(Debug, PartialEq)]
pub(super) struct Names {
    /// What each name starts with.
    start: String,
    /// The names that hold the claim's terms.
    pub(super) of_terms: Vec<String>,
}

impl Names {
    /// Spells a claim that is taken at this time since boot.
    pub(super) fn new(terms: &Terms, taken_at_ms: u64) -> Result<Self, SpellingError> {
        if !is_id(&terms.id) {
            return Err(SpellingError::BadId);
        }
        let mut names = Self {
            start: format!("{PREFIX}{VERSION}/{}.{:04x}/", terms.id, fastrand::u16(..)),
            of_terms: Vec::new(),
        };
        names.add("at", taken_at_ms)?;
        names.add("cores", terms.cores)?;
        names.add("bytes", terms.bytes)?;
        names.add("used_cores", (terms.used_cores * 100.0).round() / 100.0)?;
        names.add("used_bytes", terms.used_bytes)?;
        if let Some(allocation) = &terms.allocation {
            names.add("allocation", allocation)?;
        }
        if terms.yields {
            names.add("yields", 1)?;
        }
        if let Some(seconds) = terms.time_limit_s {
            names.add("time_limit", seconds)?;
        }
        if let Some(name) = &terms.name {
            names.add_start_of("name", name);
        }
        let core_ids: IdSet = terms.core_ids.iter().copied().collect();
        for run in core_ids.to_string().split_terminator(',') {
            names.add("core", run)?;
        }
        for uuid in &terms.gpus {
            names.add("gpu", uuid)?;
        }
        for share in &terms.gpu_shares {
            let uuid = &share.uuid;
            names.add("share", format!("{uuid}_{}_{}", share.ranks, share.bytes))?;
            names.add(
                "limit",
                format!("{uuid}_{}_{}", share.max_ranks, share.max_bytes),
            )?;
        }
        Ok(names)
    }

    /// The name that the claim has beside its others until its job starts.
    pub(super) fn of_pending(&self, ticket: u64) -> String {
        format!("{}pending={ticket}", self.start)
    }

    /// The name that the claim has beside its others until it has won its place.
    pub(super) fn of_undecided(&self) -> String {
        format!("{}undecided=1", self.start)
    }

    /// Adds a field to the last name if that has room, and otherwise to a new one.
    fn add(&mut self, key: &'static str, value: impl ToString) -> Result<(), SpellingError> {
        let value = value.to_string();
        let encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let field = format!("{key}={encoded}");
        match self.of_terms.last_mut() {
            Some(name) if name.len() + 1 + field.len() <= MAX_NAME_BYTES => {
                name.push('&');
                name.push_str(&field);
            }
            _ if self.start.len() + field.len() <= MAX_NAME_BYTES => {
                self.of_terms.push(format!("{}{field}", self.start));
            }
            _ => return Err(SpellingError::TooLong(key)),
        }
        Ok(())
    }

    /// Adds as many characters of `text` as a name has room for.
    fn add_start_of(&mut self, key: &'static str, text: &str) {
        let mut start: String = text.chars().take(MAX_NAME_BYTES).collect();
        while self.add(key, &start).is_err() && start.pop().is_some() {}
    }
}

fn is_id(text: &str) -> bool {
    let has_length = (1..=MAX_ID_BYTES).contains(&text.len());
    has_length && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// One name of a claim.
pub(super) struct Name<'a> {
    pub(super) id: &'a str,
    pub(super) tag: &'a str,
    fields: &'a str,
}

impl<'a> Name<'a> {
    pub(super) fn parse(name: &'a str) -> Result<Self, NameError> {
        let (id_and_tag, fields) = match name.splitn(4, '/').collect::<Vec<_>>()[..] {
            [_, VERSION, id_and_tag, fields] => (id_and_tag, fields),
            [_, version, _, ..] if version != VERSION && version.parse::<u32>().is_ok() => {
                return Err(NameError::OtherVersion);
            }
            _ => return Err(NameError::Damaged),
        };
        let (id, tag) = id_and_tag.split_once('.').unwrap_or((id_and_tag, ""));
        if !is_id(id) {
            return Err(NameError::Damaged);
        }
        Ok(Self { id, tag, fields })
    }

    /// Adds what this name says to `claim`. `now_ms` is the time since boot.
    pub(super) fn read_into(&self, claim: &mut FoundClaim, now_ms: u64) -> Result<(), NameError> {
        let terms = &mut claim.terms;
        for (key, value) in form_urlencoded::parse(self.fields.as_bytes()) {
            match &*key {
                "at" => claim.age_s = now_ms.saturating_sub(number(&value)?) as f64 / 1000.0,
                "cores" => terms.cores = number(&value)?,
                "bytes" => terms.bytes = number(&value)?,
                "used_cores" => terms.used_cores = core_count(&value)?,
                "used_bytes" => terms.used_bytes = number(&value)?,
                "allocation" => terms.allocation = Some(value.into_owned()),
                "name" => terms.name = Some(value.into_owned()),
                "core" => add_core_ids(&mut terms.core_ids, &value)?,
                "gpu" => terms.gpus.push(value.into_owned()),
                "share" => {
                    let (share, ranks, bytes) = share_field(&mut terms.gpu_shares, &value)?;
                    (share.ranks, share.bytes) = (ranks, bytes);
                }
                "limit" => {
                    let (share, ranks, bytes) = share_field(&mut terms.gpu_shares, &value)?;
                    (share.max_ranks, share.max_bytes) = (ranks, bytes);
                }
                "pending" => claim.pending_ticket = Some(number(&value)?),
                "yields" => terms.yields = true,
                "time_limit" => terms.time_limit_s = Some(number(&value)?),
                "undecided" => claim.is_undecided = true,
                _ => {}
            }
        }
        Ok(())
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, NameError> {
    text.parse().map_err(|_| NameError::Damaged)
}

/// Reads `UUID_RANKS_BYTES`, and finds or adds the share of that GPU. Until both of its fields have
/// been read, a share leaves no room for another.
fn share_field<'a>(
    shares: &'a mut Vec<Share>,
    text: &str,
) -> Result<(&'a mut Share, u32, u64), NameError> {
    let [bytes, ranks, uuid] = text.rsplitn(3, '_').collect::<Vec<_>>()[..] else {
        return Err(NameError::Damaged);
    };
    let known = shares.iter().position(|share| share.uuid == uuid);
    let index = known.unwrap_or(shares.len());
    if known.is_none() {
        shares.push(Share {
            uuid: uuid.into(),
            ranks: u32::MAX,
            bytes: 0,
            max_ranks: 0,
            max_bytes: 0,
        });
    }
    Ok((&mut shares[index], number(ranks)?, number(bytes)?))
}

fn core_count(text: &str) -> Result<f64, NameError> {
    let cores: f64 = number(text)?;
    if cores.is_finite() && cores >= 0.0 {
        Ok(cores)
    } else {
        Err(NameError::Damaged)
    }
}

fn add_core_ids(core_ids: &mut Vec<u32>, run: &str) -> Result<(), NameError> {
    let ids = IdSet::parse(run).ok_or(NameError::Damaged)?;
    if core_ids.len() + ids.len() > IdSet::MAX_ID as usize + 1 {
        return Err(NameError::Damaged);
    }
    core_ids.extend(ids.iter());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(names: &[impl AsRef<str>]) -> Result<FoundClaim, NameError> {
        let mut claim = FoundClaim::default();
        for name in names {
            let name = Name::parse(name.as_ref())?;
            claim.terms.id = name.id.into();
            name.read_into(&mut claim, 9_000)?;
        }
        Ok(claim)
    }

    /// Jobs outlive an upgrade, so every later release must read these names.
    #[test]
    fn version_1_is_read_and_unknown_fields_are_skipped() {
        let claim = read(&[
            "rollcall/1/8105ed7006.3f9a/at=6500&cores=4&bytes=16&used_cores=0.25&used_bytes=9&new=x",
            "rollcall/1/8105ed7006.3f9a/allocation=77&name=a+b%26c&core=0-2&core=8&gpu=GPU-a&gpu=GPU-b",
            "rollcall/1/8105ed7006.3f9a/limit=GPU-b_4_24&share=GPU-b_2_10&time_limit=3600",
            "rollcall/1/8105ed7006.3f9a/pending=12",
            "rollcall/1/8105ed7006.3f9a/undecided=1",
        ]);
        let terms = Terms {
            id: "8105ed7006".into(),
            name: Some("a b&c".into()),
            cores: 4,
            core_ids: vec![0, 1, 2, 8],
            bytes: 16,
            gpus: vec!["GPU-a".into(), "GPU-b".into()],
            gpu_shares: vec![Share {
                uuid: "GPU-b".into(),
                ranks: 2,
                bytes: 10,
                max_ranks: 4,
                max_bytes: 24,
            }],
            used_cores: 0.25,
            used_bytes: 9,
            yields: false,
            time_limit_s: Some(3600),
            allocation: Some("77".into()),
        };
        let expected = FoundClaim {
            terms,
            uid: None,
            age_s: 2.5,
            pending_ticket: Some(12),
            is_undecided: true,
        };
        assert_eq!(claim, Ok(expected));
    }

    #[test]
    fn a_large_claim_with_any_name_fits_into_names_and_comes_back() {
        let mut terms = Terms {
            id: "a".repeat(MAX_ID_BYTES),
            name: Some("é\n/&=".repeat(50)),
            cores: 192,
            core_ids: (0..192).map(|core| core * 2).collect(),
            bytes: u64::MAX,
            gpus: (0..16).map(|gpu| format!("GPU-{gpu:036}")).collect(),
            gpu_shares: vec![Share {
                uuid: format!("GPU-{:036}", 0),
                ranks: 4096,
                bytes: u64::MAX,
                max_ranks: 4096,
                max_bytes: u64::MAX,
            }],
            ..Terms::default()
        };
        let names = Names::new(&terms, 0).unwrap().of_terms;
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_BYTES));
        assert!(names.iter().all(|name| !name.contains(['\n', ' '])));

        // Only the start of the job's name has room.
        terms.name = Some("é\n/&=".repeat(3) + "é\n/&");
        assert_eq!(read(&names).unwrap().terms, terms);
    }

    #[test]
    fn what_cannot_be_spelt_or_read_is_an_error() {
        let terms = Terms {
            id: "a".into(),
            gpus: vec!["x".repeat(100)],
            ..Terms::default()
        };
        assert_eq!(Names::new(&terms, 0), Err(SpellingError::TooLong("gpu")));
        assert_eq!(Names::new(&Terms::default(), 0), Err(SpellingError::BadId));

        assert_eq!(read(&["rollcall/2/a/x"]), Err(NameError::OtherVersion));
        assert_eq!(read(&["rollcall/x"]), Err(NameError::Damaged));
        for fields in [
            "cores=-1",
            "used_cores=NaN",
            "core=9-1",
            "share=a_1",
            "pending=",
        ] {
            let name = format!("rollcall/1/a/{fields}");
            assert_eq!(read(&[name]), Err(NameError::Damaged), "{fields}");
        }
    }
}
