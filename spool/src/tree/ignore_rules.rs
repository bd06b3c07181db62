//! The rules that keep files out of a job's copy: those of git, and above them our own.
//!
//! The files are read here, since the `ignore` crate stops without a word at a line that is no
//! UTF-8. The rules after that line may be the ones that keep a secret out.

use std::io::ErrorKind;
use std::path::Path;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rollcall_support::file::read_limited;
use rollcall_support::text::decode;

use crate::base::{AtPath, SpoolError};

pub(super) const GITS_FILE: &str = ".gitignore";
pub(super) const OUR_FILE: &str = ".rollcallignore";

/// The rules that hold in one directory. In each list, a later set holds over an earlier one.
#[derive(Clone, Default)]
pub(super) struct IgnoreRules {
    gits: Vec<Gitignore>,
    ours: Vec<Gitignore>,
}

impl IgnoreRules {
    /// The rules that `root` inherits. Outside a repository, the files above it do not count, since
    /// they may be those of the home.
    pub(super) fn above(root: &Path) -> Result<Self, SpoolError> {
        let repository = root.ancestors().find(|folder| folder.join(".git").exists());
        let top = repository.unwrap_or(root);
        let mut rules = Self::default();
        let (global, _) = GitignoreBuilder::new(top).build_global();
        rules.gits.push(global);
        rules.gits.extend(read(top, ".git/info/exclude")?);

        let parents = root
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(top));
        for parent in parents.collect::<Vec<_>>().into_iter().rev() {
            rules = rules.with_those_in(parent)?;
        }
        Ok(rules)
    }

    pub(super) fn with_those_in(&self, directory: &Path) -> Result<Self, SpoolError> {
        let mut rules = self.clone();
        rules.gits.extend(read(directory, GITS_FILE)?);
        rules.ours.extend(read(directory, OUR_FILE)?);
        Ok(rules)
    }

    pub(super) fn ignore(&self, path: &Path, is_directory: bool) -> bool {
        for rules in self.gits.iter().chain(&self.ours).rev() {
            match rules.matched(path, is_directory) {
                Match::Ignore(_) => return true,
                Match::Whitelist(_) => return false,
                Match::None => {}
            }
        }
        false
    }
}

/// The rules in the file `name` of `directory`, if there is such a file.
fn read(directory: &Path, name: &str) -> Result<Option<Gitignore>, SpoolError> {
    let path = directory.join(name);
    let content = match path.metadata() {
        Ok(metadata) if metadata.is_file() => read_limited(&path).at(&path)?,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error).at(&path),
        _ => return Ok(None),
    };
    let mut builder = GitignoreBuilder::new(directory);
    for line in decode(&content).lines() {
        // Git passes over a malformed pattern too.
        let _ = builder.add_line(None, line);
    }
    builder
        .build()
        .map(Some)
        .map_err(std::io::Error::other)
        .at(&path)
}
