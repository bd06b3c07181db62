//! A path that cannot leave the tree that it is in.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rollcall_support::text::excerpt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The kernel takes no longer path.
const MAX_BYTES: usize = 4096;

/// A path from the top of a tree, made of names alone. The default is the top itself.
///
/// A directory sorts before all that is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct TreePath(Vec<u8>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected a path inside the working directory, without '..' or a '/' at its start")]
pub struct PathError;

impl TreePath {
    /// Reads a path as a person writes it, such as `./out/`.
    pub fn new(path: &Path) -> Result<Self, PathError> {
        let mut inside = Self::default();
        for component in path.components() {
            match component {
                Component::Normal(name) => inside = inside.join(name),
                Component::CurDir => {}
                _ => return Err(PathError),
            }
        }
        Ok(inside)
    }

    /// The path of an entry of this directory. `name` must be a file's name.
    pub(crate) fn join(&self, name: &OsStr) -> Self {
        if self.0.is_empty() {
            return Self(name.as_bytes().into());
        }
        Self([&self.0, &b"/"[..], name.as_bytes()].concat())
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// The whole path, in the tree whose top is `root`.
    pub fn under(&self, root: &Path) -> PathBuf {
        if self.0.is_empty() {
            return root.into();
        }
        root.join(self.as_path())
    }

    /// Whether this is one of `paths`, or lies inside one.
    pub(crate) fn is_within_any(&self, paths: &[Self]) -> bool {
        let own = self.as_path();
        paths.iter().any(|path| own.starts_with(path.as_path()))
    }
}

impl TryFrom<ByteBuf> for TreePath {
    type Error = PathError;

    fn try_from(bytes: ByteBuf) -> Result<Self, PathError> {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let has_only_names = bytes.is_empty() || bytes.split(|byte| *byte == b'/').all(is_name);
        if !has_only_names || bytes.len() > MAX_BYTES {
            return Err(PathError);
        }
        Ok(Self(bytes.into_vec()))
    }
}

impl Serialize for TreePath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str(".");
        }
        f.write_str(&excerpt(&String::from_utf8_lossy(&self.0), 200))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_that_could_leave_the_tree_is_read() {
        for text in ["/etc", "..", "a/../../b", "a//b", "a/", "./a", "a\0b"] {
            assert_eq!(TreePath::try_from(ByteBuf::from(text)), Err(PathError));
        }
        for text in ["/etc", "../a", "a/.."] {
            assert_eq!(TreePath::new(text.as_ref()), Err(PathError));
        }
        assert_eq!(TreePath::new("./a//b/".as_ref()).unwrap().0, b"a/b");
    }

    #[test]
    fn a_path_is_within_its_directories_and_not_within_a_start_of_its_name() {
        let path = |text: &str| TreePath::new(text.as_ref()).unwrap();
        let within = |other| path("out/a").is_within_any(&[path(other)]);
        assert_eq!(
            [".", "out", "out/a", "ou", "out/a/b"].map(within),
            [true, true, true, false, false]
        );
    }
}
