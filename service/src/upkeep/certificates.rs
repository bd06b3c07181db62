//! Reads the certificates again. Unlike the other files, that happens only on request.

use rollcall_daemon::check_authority;
use rollcall_tls::{Tls, TlsError};

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error(transparent)]
    Authority(#[from] rollcall_daemon::StartError),
    #[error(transparent)]
    Certificates(#[from] TlsError),
}

/// Reloads the certificates, and logs the outcome. If the new ones are wrong, the old ones stay.
///
/// `serves_tls` says whether they are also for the service's own clients, and not only for its
/// nodes.
pub async fn reload_certificates(tls: Tls, serves_tls: bool) {
    if !serves_tls && !tls.is_in_use() {
        return;
    }
    match tokio::task::spawn_blocking(move || load(&tls, serves_tls)).await {
        Ok(Ok(())) => tracing::info!("the certificates are reloaded"),
        Ok(Err(error)) => tracing::error!("{error}; the old certificates stay"),
        Err(_) => {}
    }
}

fn load(tls: &Tls, serves_tls: bool) -> Result<(), ReloadError> {
    if serves_tls {
        check_authority(Some(tls))?;
        tls.load_to_serve()?;
    } else {
        tls.load()?;
    }
    Ok(())
}
