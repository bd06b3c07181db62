//! A store that is a directory. Each operation runs on a thread, since the file system may hang.

mod directory;
mod holder;
mod location;
mod lock;
mod operations;
mod plain_file;
mod scan;

pub(super) use self::operations::Files;
