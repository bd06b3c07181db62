//! Reads a directory's three files.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rollcall_support::text::decode;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    CertificateError as Flaw, ClientConfig, Error, RootCertStore, ServerConfig,
};

use crate::TlsError;
use crate::error::of_certificate;

const MAX_BYTES: u64 = 1 << 20;

pub(crate) struct Credentials {
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) verifier: Arc<dyn ClientCertVerifier>,
    server_verifier: Arc<WebPkiServerVerifier>,
    /// Why no client would take them from a server.
    pub(crate) flaw: Option<TlsError>,
}

fn wrong(path: &Path, cause: impl Display) -> TlsError {
    TlsError::ours(format!("{}: {cause}", path.display()))
}

/// Without what an editor or a mail may have put around its lines.
fn pem(path: &Path, is_secret: bool) -> io::Result<Vec<u8>> {
    // Before it is opened, since a pipe would wait.
    let about = path.metadata()?;
    let refuse = |cause| Err(io::Error::other(cause));
    match about.permissions().mode() {
        _ if !about.is_file() => return refuse("it is not a file"),
        _ if about.len() > MAX_BYTES => return refuse("it is larger than the limit of 1 MiB"),
        mode if is_secret && mode & 0o006 != 0 => {
            return refuse("it is open to all users; chmod o-rw it");
        }
        mode if mode & 0o002 != 0 => return refuse("all users can write it; chmod o-w it"),
        _ => {}
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    // The second mends files that were joined, where the first had no last newline.
    let text = decode(&bytes)
        .replace('\u{a0}', " ")
        .replace("----------BEGIN", "-----\n-----BEGIN");
    Ok(text
        .split(['\r', '\n'])
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("\n")
        .into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let text = pem(path, false).map_err(|cause| wrong(path, cause))?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&text).collect();
    let found = found.map_err(|_| wrong(path, "a certificate in it is cut off or damaged"))?;
    if found.is_empty() {
        Err(wrong(path, "it holds no certificate in PEM form"))
    } else {
        Ok(found)
    }
}

impl Credentials {
    pub(crate) fn read(directory: &Path) -> Result<Self, TlsError> {
        let [ca, cert, key_path] =
            ["ca.pem", "cert.pem", "key.pem"].map(|name| directory.join(name));
        let mut roots = RootCertStore::empty();
        for authority in certificates(&ca)? {
            roots
                .add(authority)
                .map_err(|_| wrong(&ca, "a certificate in it is damaged"))?;
        }
        let chain = certificates(&cert)?;
        let key = pem(&key_path, true).map_err(|cause| wrong(&key_path, cause))?;
        let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| {
            wrong(
                &key_path,
                "it holds no private key in PEM form, without a password",
            )
        })?;
        let unfit = |error| match error {
            Error::InconsistentKeys(_) => wrong(
                &key_path,
                "it is not the key of cert.pem, whose own certificate must come first",
            ),
            Error::InvalidCertificate(_) => {
                wrong(&cert, "it is not a certificate of X.509 version 3")
            }
            _ => wrong(
                &key_path,
                "its kind is not supported; use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits",
            ),
        };

        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but the other provider is a large C library"
        )]
        let (provider, roots) = (Arc::new(ring::default_provider()), Arc::new(roots));
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(&provider));
        let verifier = verifier.build().map_err(|cause| wrong(&ca, cause))?;
        let server_verifier =
            WebPkiServerVerifier::builder_with_provider(roots, Arc::clone(&provider));
        let server_verifier = server_verifier.build().map_err(|cause| wrong(&ca, cause))?;
        let server = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&TLS13]);
        let mut server = (server
            .map_err(unfit)?
            .with_client_cert_verifier(Arc::clone(&verifier)))
        .with_single_cert(chain.clone(), key.clone_key())
        .map_err(unfit)?;
        let client =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13]);
        let mut client = client
            .map_err(unfit)?
            .with_webpki_verifier(Arc::clone(&server_verifier))
            .with_client_auth_cert(chain.clone(), key)
            .map_err(unfit)?;
        // A session that is resumed shows no certificate, and so would outlive it.
        (server.session_storage, server.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        client.resumption = Resumption::disabled();
        let (server, client) = (Arc::new(server), Arc::new(client));
        let mut own = Self {
            server,
            client,
            verifier,
            server_verifier,
            flaw: None,
        };
        // Its CA and its names are for each client to judge.
        if let Err(Error::InvalidCertificate(
            flaw @ (Flaw::ExpiredContext { .. } | Flaw::InvalidPurposeContext { .. }),
        )) = own.verify_server(&chain, &std::net::Ipv4Addr::LOCALHOST.into())
        {
            own.flaw = Some(wrong(
                &cert,
                format!("the certificate {}", of_certificate(&flaw)),
            ));
        }
        Ok(own)
    }

    pub(crate) fn verify_server(
        &self,
        chain: &[CertificateDer],
        name: &ServerName,
    ) -> Result<(), Error> {
        let (own, issuers) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        self.server_verifier
            .verify_server_cert(own, issuers, name, &[], UnixTime::now())
            .map(drop)
    }
}
