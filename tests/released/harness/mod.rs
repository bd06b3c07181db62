//! What the tests share: the releases, their made-up site, and the comparison of outputs.

pub mod compare;
pub mod machine;
pub mod recording;
pub mod release;
pub mod released_daemon;
pub mod site;
