//! The tokens that may change claims and drains, and whose they are.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rollcall_client::engine::Actor;
use rollcall_support::file::read_limited;
use rollcall_support::text::decode;
use sha2::{Digest, Sha256};

const MIN_TOKEN_LENGTH: usize = 16;
/// The permissions that a token file must not have: writing by its group, and reading or writing by
/// others.
const FORBIDDEN_MODE_BITS: u32 = 0o026;

/// Why a file of tokens cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {flaw}", .path.display())]
pub struct TokenFileError {
    path: PathBuf,
    flaw: Flaw,
}

/// No message quotes a line, since it may be a token.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not a file")]
    NotAFile,
    #[error("other users can read or write it; chmod 600 it")]
    OpenToOthers,
    #[error("line {line}: expected TOKEN, TOKEN USER, or TOKEN USER admin")]
    Syntax { line: usize },
    #[error("line {line}: a token has {MIN_TOKEN_LENGTH} or more letters, digits and -._~+/=")]
    BadToken { line: usize },
    #[error("line {line}: its token is also that of another line")]
    SharedToken { line: usize },
}

type TokenHash = [u8; 32];

/// Each token's user. Tokens are kept as hashes, so that the time of a look-up gives nothing away.
#[derive(Debug, Default)]
pub(crate) struct Tokens(HashMap<TokenHash, Actor>);

impl Tokens {
    pub(crate) fn read(path: &Path) -> Result<Self, TokenFileError> {
        read_private_file(path)
            .and_then(|text| Self::parse(&text))
            .map_err(|flaw| TokenFileError {
                path: path.into(),
                flaw,
            })
    }

    fn parse(text: &str) -> Result<Self, Flaw> {
        let mut users = HashMap::new();
        for (content, line) in text.lines().zip(1..) {
            let words: Vec<_> = content
                .split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .collect();
            let Some((token, user_words)) = words.split_first() else {
                continue;
            };
            let user = parse_user(user_words).ok_or(Flaw::Syntax { line })?;
            if !is_well_formed(token) {
                return Err(Flaw::BadToken { line });
            }
            if let Some(earlier) = users.insert(hash(token), user.clone())
                && earlier != user
            {
                return Err(Flaw::SharedToken { line });
            }
        }
        Ok(Self(users))
    }

    pub(super) fn find(&self, token: &str) -> Option<Actor> {
        self.0.get(&hash(token)).cloned()
    }
}

fn read_private_file(path: &Path) -> Result<String, Flaw> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Flaw::NotAFile);
    }
    if metadata.mode() & FORBIDDEN_MODE_BITS != 0 {
        return Err(Flaw::OpenToOthers);
    }
    Ok(decode(&read_limited(path)?))
}

/// Reads the words that follow a token on its line.
fn parse_user(words: &[&str]) -> Option<Actor> {
    let (name, is_admin) = match *words {
        [] => ("admin", true),
        [name] => (name, false),
        [name, role] if role.eq_ignore_ascii_case("admin") => (name, true),
        _ => return None,
    };
    Some(Actor {
        name: name.into(),
        is_admin,
    })
}

/// Whether a token is long enough, and has only the characters that a bearer token may have.
fn is_well_formed(token: &str) -> bool {
    token.len() >= MIN_TOKEN_LENGTH
        && token
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte))
}

fn hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str, is_admin: bool) -> Option<Actor> {
        Some(Actor {
            name: name.into(),
            is_admin,
        })
    }

    #[test]
    fn a_line_gives_a_user_or_an_admin() {
        let text =
            "# ours\naaaaaaaaaaaaaaaa\n\n bbbbbbbbbbbbbbbb\tana # lab\ncccccccccccccccc bo admin";
        let tokens = Tokens::parse(text).unwrap();

        assert_eq!(tokens.find("aaaaaaaaaaaaaaaa"), user("admin", true));
        assert_eq!(tokens.find("bbbbbbbbbbbbbbbb"), user("ana", false));
        assert_eq!(tokens.find("cccccccccccccccc"), user("bo", true));
        assert_eq!(tokens.find("dddddddddddddddd"), None);
    }

    #[test]
    fn a_wrong_line_is_not_quoted() {
        for text in [
            "secret",
            "secretsecretsecret,ana",
            "secretsecretsecret a b",
            "secretsecretsecret a\nsecretsecretsecret b",
        ] {
            let message = Tokens::parse(text).unwrap_err().to_string();
            assert!(!message.contains("secret"));
        }
    }
}
