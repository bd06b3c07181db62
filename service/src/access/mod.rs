//! Who asks, and whether they may.

mod browser;
mod peer;
mod tokens;

pub(crate) use self::browser::check_origin;
pub(crate) use self::peer::{Peer, header};
pub(crate) use self::tokens::{TokenFileError, Tokens};
