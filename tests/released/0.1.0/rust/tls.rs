//! Loads certificates, and asks a daemon that speaks only TLS.

use std::time::Duration;

use rollcall_collector::{HostList, Options, survey};
use rollcall_tls::{Tls, TlsError};

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let error: TlsError = Tls::at("no-certificates").load().unwrap_err();
    assert!(error.is_ours());

    let tls = Tls::at(std::env::var("ROLLCALL_TLS")?);
    tls.load()?;
    assert_eq!(tls, Tls::default());

    let hosts: HostList = std::env::var("TLS_NODE")?.parse()?;
    let options = Options::default()
        .timeout(Duration::from_secs(60))
        .tls(tls.clone());
    let cluster = survey(&hosts, &options).await;
    assert_eq!(cluster.nodes[0].hostname.as_deref(), Some("made-up"));
    assert_eq!(cluster.nodes[0].tls, Some(true));
    Ok(())
}
