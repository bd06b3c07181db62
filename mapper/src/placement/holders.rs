//! The users whose jobs are in a request's way.

use std::collections::BTreeSet;
use std::fmt;

use rollcall_support::text::excerpt;

const MAX_NAMED_USERS: usize = 3;
const MAX_NAME_CHARS: usize = 32;

/// The users who are known to hold something of a node. It prints as the end of a reason, and as
/// nothing if none is known.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Holders(Option<Box<str>>);

impl Holders {
    pub(crate) fn new<'a>(users: impl Iterator<Item = &'a str>) -> Self {
        let users: BTreeSet<_> = users.collect();
        if users.is_empty() {
            return Self(None);
        }
        let named = users.iter().take(MAX_NAMED_USERS);
        let named: Vec<_> = named.map(|user| excerpt(user, MAX_NAME_CHARS)).collect();
        let mut text = named.join(", ");
        if users.len() > named.len() {
            text += &format!(" and {} more", users.len() - named.len());
        }
        Self(Some(text.into()))
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(users) => write!(f, "; held by {users}"),
            None => Ok(()),
        }
    }
}
