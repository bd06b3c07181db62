//! Reads the file of tokens again when it changes.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use rollcall_support::lock;

use super::file_watch::FileWatch;
use crate::access::Tokens;
use crate::state::State;

pub(crate) async fn follow_tokens(state: Arc<State>, path: PathBuf) -> Infallible {
    let mut watch = FileWatch::new(vec![path.clone()]);
    loop {
        watch.changed().await;
        let path = path.clone();
        let tokens = match tokio::task::spawn_blocking(move || Tokens::read(&path)).await {
            Ok(Ok(tokens)) => tokens,
            // The edit that broke the file may have been meant to revoke a token, so none stays.
            Ok(Err(error)) => {
                tracing::error!("{error}; no token holds until it is mended");
                Tokens::default()
            }
            Err(_) => continue,
        };
        *lock(&state.tokens) = tokens;
    }
}
