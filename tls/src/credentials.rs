//! Turns a directory's three files into rustls's configurations for both ends.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{
    NoServerSessionStorage, VerifierBuilderError, WebPkiClientVerifier,
};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore, ServerConfig};

use crate::error::{FileFlaw, TlsError};
use crate::pem;

/// What was read from a directory at one time.
pub(crate) struct Credentials {
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) authorities: Authorities,
    /// Why no client would accept our certificate from a server.
    pub(crate) flaw_as_server: Option<TlsError>,
}

/// Checks certificates against those in `ca.pem`.
pub(crate) struct Authorities {
    of_clients: Arc<dyn ClientCertVerifier>,
    of_servers: Arc<WebPkiServerVerifier>,
}

/// The content of `cert.pem` and `key.pem`.
struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Credentials {
    pub(crate) fn read(directory: &Path) -> Result<Self, TlsError> {
        let ca_path = directory.join("ca.pem");
        let cert_path = directory.join("cert.pem");
        let key_path = directory.join("key.pem");
        let authorities = Authorities::read(&ca_path).map_err(|flaw| flaw.at(&ca_path))?;
        let identity = Identity {
            chain: pem::read_certificates(&cert_path).map_err(|flaw| flaw.at(&cert_path))?,
            key: pem::read_key(&key_path).map_err(|flaw| flaw.at(&key_path))?,
        };

        let blame_a_file = |error| match error {
            Error::InvalidCertificate(_) => FileFlaw::NotVersion3.at(&cert_path),
            Error::InconsistentKeys(_) => FileFlaw::WrongKey.at(&key_path),
            _ => FileFlaw::UnsupportedKey.at(&key_path),
        };
        let server = server_config(&authorities, &identity).map_err(blame_a_file)?;
        let client = client_config(&authorities, &identity).map_err(blame_a_file)?;
        let flaw_as_server = flaw_as_server(&authorities, &identity);
        Ok(Self {
            server: Arc::new(server),
            client: Arc::new(client),
            authorities,
            flaw_as_server: flaw_as_server.map(|flaw| flaw.at(&cert_path)),
        })
    }
}

impl Authorities {
    fn read(path: &Path) -> Result<Self, FileFlaw> {
        let mut roots = RootCertStore::empty();
        for authority in pem::read_certificates(path)? {
            roots.add(authority).map_err(|_| FileFlaw::BadAuthority)?;
        }
        Self::new(Arc::new(roots)).map_err(|cause| FileFlaw::UnusableAuthorities(cause.to_string()))
    }

    fn new(roots: Arc<RootCertStore>) -> Result<Self, VerifierBuilderError> {
        let clients = WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), provider());
        let servers = WebPkiServerVerifier::builder_with_provider(roots, provider());
        Ok(Self {
            of_clients: clients.build()?,
            of_servers: servers.build()?,
        })
    }

    /// Checks that `chain` is valid now for the server `name`.
    pub(crate) fn verify_server(
        &self,
        chain: &[CertificateDer],
        name: &ServerName,
    ) -> Result<(), Error> {
        let (own, issuers) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let now = UnixTime::now();
        self.of_servers
            .verify_server_cert(own, issuers, name, &[], now)?;
        Ok(())
    }

    /// Checks that `chain` is valid now for a client.
    pub(crate) fn verify_client(&self, chain: &[CertificateDer]) -> Result<(), Error> {
        let (own, issuers) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let now = UnixTime::now();
        self.of_clients.verify_client_cert(own, issuers, now)?;
        Ok(())
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the other provider is a large C library"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn server_config(authorities: &Authorities, identity: &Identity) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::clone(&authorities.of_clients))
        .with_single_cert(identity.chain.clone(), identity.key.clone_key())?;
    // A session that is resumed shows no certificate, and so would outlive it.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config(authorities: &Authorities, identity: &Identity) -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_webpki_verifier(Arc::clone(&authorities.of_servers))
        .with_client_auth_cert(identity.chain.clone(), identity.key.clone_key())?;
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// A flaw for which every client would refuse our certificate. Its issuer and its names are for
/// each client to judge, so any name will do for the check.
fn flaw_as_server(authorities: &Authorities, identity: &Identity) -> Option<FileFlaw> {
    let verdict = authorities.verify_server(&identity.chain, &Ipv4Addr::LOCALHOST.into());
    let Err(Error::InvalidCertificate(flaw)) = &verdict else {
        return None;
    };
    match flaw {
        CertificateError::ExpiredContext { .. }
        | CertificateError::InvalidPurposeContext { .. } => {
            Some(FileFlaw::Certificate(flaw.into()))
        }
        _ => None,
    }
}
