//! The tokens that may change things, and whose they are.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rollcall_support::text::decode;
use sha2::{Digest, Sha256};

use crate::access::Identity;

const FEWEST_CHARACTERS: usize = 16;

/// By their hashes, so that the time of a look-up tells nothing.
#[derive(Debug, Default)]
pub(crate) struct Tokens(HashMap<[u8; 32], Identity>);

impl Tokens {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let read = || match path.metadata().map_err(|cause| cause.to_string())? {
            about if !about.is_file() => Err("it is not a file".into()),
            about if about.mode() & 0o026 != 0 => {
                Err("other users can read or write it; chmod 600 it".into())
            }
            _ => Self::parse(&decode(
                &rollcall_client::read_limited(path).map_err(|cause| cause.to_string())?,
            )),
        };
        read().map_err(|cause: String| format!("{}: {cause}", path.display()))
    }

    /// No message quotes a line, which may be a token.
    fn parse(text: &str) -> Result<Self, String> {
        let mut tokens = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let words: Vec<_> = line
                .split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .collect();
            let (token, name, is_admin) = match words[..] {
                [] => continue,
                [token] => (token, "admin", true),
                [token, user] => (token, user, false),
                [token, user, role] if role.eq_ignore_ascii_case("admin") => (token, user, true),
                _ => {
                    return Err(format!(
                        "line {number}: expected TOKEN, TOKEN USER, or TOKEN USER admin"
                    ));
                }
            };
            if token.len() < FEWEST_CHARACTERS
                || !token
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte))
            {
                return Err(format!(
                    "line {number}: a token has {FEWEST_CHARACTERS} or more letters, digits and -._~+/="
                ));
            }
            let identity = Identity {
                name: name.into(),
                is_admin,
            };
            if tokens
                .0
                .insert(Sha256::digest(token).into(), identity.clone())
                .is_some_and(|other| other != identity)
            {
                return Err(format!(
                    "line {number}: its token is also that of another line"
                ));
            }
        }
        Ok(tokens)
    }

    pub(crate) fn find(&self, token: &str) -> Option<Identity> {
        self.0
            .get(&<[u8; 32]>::from(Sha256::digest(token)))
            .cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_a_user_or_an_admin_and_a_wrong_one_is_not_quoted() {
        let tokens = Tokens::parse(
            "# ours\naaaaaaaaaaaaaaaa\n\n bbbbbbbbbbbbbbbb\tana # lab\ncccccccccccccccc bo admin",
        )
        .unwrap();
        let found = ["a", "b", "c", "d"].map(|letter| {
            tokens
                .find(&letter.repeat(16))
                .map(|it| format!("{} {}", it.name, it.is_admin))
        });
        assert_eq!(
            found.each_ref().map(Option::as_deref),
            [Some("admin true"), Some("ana false"), Some("bo true"), None]
        );
        for text in [
            "secret",
            "secretsecretsecret,ana",
            "secretsecretsecret a b",
            "secretsecretsecret a\nsecretsecretsecret b",
        ] {
            assert!(!Tokens::parse(text).unwrap_err().contains("secret"));
        }
    }
}
