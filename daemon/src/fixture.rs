//! File trees for tests to read as a node.

use std::fs;
use std::path::Path;

use rollcall_schemas::Sections;

use crate::Settings;
use crate::read::files::{Files, ReadError};
use crate::read::source::{ReadRequest, Source};

pub(crate) struct Tree(tempfile::TempDir);

impl Tree {
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        files
            .iter()
            .for_each(|(path, content)| tree.write(path, content));
        tree
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            root: self.root().into(),
            ..Settings::default()
        }
    }

    pub(crate) fn files(&self) -> Files {
        let mut files = Files::new(self.root());
        files.begin(true);
        files
    }

    pub(crate) fn read<S: Source>(&self) -> Result<S::Value, ReadError> {
        self.read_with(&mut S::default(), self.settings())
    }

    pub(crate) fn read_with<S: Source>(
        &self,
        source: &mut S,
        settings: Settings,
    ) -> Result<S::Value, ReadError> {
        let mut value = S::Value::default();
        let ask = ReadRequest {
            sections: Sections::ALL,
            settings: settings.into(),
            recorder: None,
            may_swap: true,
        };
        source
            .read(&mut self.files(), &ask, &mut value)
            .map(|()| value)
    }
}
