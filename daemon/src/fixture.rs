//! File trees that tests read as if they were a node.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rollcall_schemas::Sections;

use crate::config::Settings;
use crate::read::files::{Files, ReadError};
use crate::read::source::{ReadRequest, Source};

/// A temporary directory that stands for a node's root. Dropping it removes the directory.
pub(crate) struct Tree(tempfile::TempDir);

impl Tree {
    /// A tree with these files, each given as its path and its content.
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for (path, content) in files {
            tree.write(path, content);
        }
        tree
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    /// Creates or replaces a file, and creates the directories above it.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The default settings, with this tree as their root.
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            root: self.root().into(),
            ..Settings::default()
        }
    }

    /// Access to the tree, as a source has it on a helper thread.
    pub(crate) fn files(&self) -> Files {
        let mut files = Files::new(self.root());
        files.begin(true);
        files
    }

    /// What a new source reads from the tree.
    pub(crate) fn read<S: Source>(&self) -> Result<S::Value, ReadError> {
        self.read_with(&mut S::default(), self.settings())
    }

    /// What `source` reads from the tree with `settings`.
    pub(crate) fn read_with<S: Source>(
        &self,
        source: &mut S,
        settings: Settings,
    ) -> Result<S::Value, ReadError> {
        let request = ReadRequest {
            sections: Sections::ALL,
            settings: Arc::new(settings),
            recorder: None,
            may_swap: true,
        };
        let mut value = S::Value::default();
        source.read(&mut self.files(), &request, &mut value)?;
        Ok(value)
    }
}
