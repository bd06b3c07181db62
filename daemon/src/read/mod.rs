//! Reads the node: the sources, the file access that they share, and the byte parsers.

pub(crate) mod files;
pub(crate) mod max_age;
pub(crate) mod parse;
pub(crate) mod recorder;
pub(crate) mod source;
pub(crate) mod sources;
pub(crate) mod user_names;
