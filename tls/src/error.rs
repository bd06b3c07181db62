//! Says why there is no connection, in words that name the end which is wrong.
//!
//! In the messages "it" is the peer, since callers print them after the peer's name.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use humantime::format_rfc3339_seconds;
use rollcall_support::text::excerpt;
use tokio_rustls::rustls::pki_types::{ServerName, UnixTime};
use tokio_rustls::rustls::{self, AlertDescription, CertificateError};

/// How much of a text that the peer can influence goes into a message.
const QUOTED_CHARS: usize = 100;

/// Our certificates cannot be read, or one end has refused the other.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct TlsError(Box<Cause>);

/// Other libraries' errors are kept as text here, since they can be neither cloned nor compared.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("there is no directory of certificates; set ROLLCALL_TLS")]
    NoDirectory,
    #[error("{}: {flaw}", path.display())]
    File { path: PathBuf, flaw: FileFlaw },
    #[error("no certificate can have such a name")]
    ImpossibleName,
    #[error("it refused our certificate: {0}")]
    OurCertificate(Objection),

    #[error("its certificate {0}")]
    PeersCertificate(CertificateFlaw),
    #[error("it showed no certificate")]
    NoCertificate,
    #[error("we are not in its allow list")]
    AccessDenied,
    #[error("it is not in the allow list")]
    NotAdmitted,
    #[error("it gave up the handshake: {0:?}")]
    Alert(AlertDescription),
    #[error("it closed the connection in the handshake")]
    Closed,
    #[error("its handshake took over {} s", .0.as_secs())]
    SlowHandshake(Duration),
    #[error("it does not speak TLS")]
    NotTls,
    #[error("it does not speak TLS 1.3, or shares no cipher with us")]
    Incompatible,
    #[error("{0}")]
    Rustls(String),
}

/// What is wrong with one of our own files.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FileFlaw {
    #[error("{0}")]
    Unreadable(String),
    #[error("it is not a file")]
    NotAFile,
    #[error("it is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("it is open to all users; chmod o-rw it")]
    NotSecret,
    #[error("all users can write it; chmod o-w it")]
    WorldWritable,
    #[error("it holds no certificate in PEM form")]
    NoCertificate,
    #[error("a certificate in it is cut off or damaged")]
    BadPem,
    #[error("a certificate in it is damaged")]
    BadAuthority,
    #[error("{0}")]
    UnusableAuthorities(String),
    #[error("it is not a certificate of X.509 version 3")]
    NotVersion3,
    #[error("the certificate {0}")]
    Certificate(CertificateFlaw),
    #[error("it holds no private key in PEM form, without a password")]
    NoKey,
    #[error("it is not the key of cert.pem, whose own certificate must come first")]
    WrongKey,
    #[error("its kind is not supported; use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits")]
    UnsupportedKey,
}

/// What is wrong with a certificate. Each message completes "the certificate ...".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CertificateFlaw {
    #[error("is not signed by a CA in our ca.pem")]
    UnknownIssuer,
    #[error("expired at {}", format_rfc3339_seconds(*.0))]
    Expired(SystemTime),
    #[error("is not valid before {}", format_rfc3339_seconds(*.0))]
    NotValidYet(SystemTime),
    #[error("has no name; it needs a subjectAltName")]
    NoName,
    #[error("has its address after DNS:, where an address needs IP:")]
    AddressAsDnsName,
    #[error("is for another name: {0}")]
    OtherNames(String),
    #[error("is not for that use; see its extendedKeyUsage")]
    WrongPurpose,
    #[error("is not valid: {0}")]
    Invalid(String),
}

/// Why the peer has refused our certificate, as far as its alert tells.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Objection {
    #[error("it does not trust the CA that signed it")]
    UnknownIssuer,
    #[error("by its clock, that has expired or is not valid yet")]
    Expired,
    #[error("that is not for this use; see its extendedKeyUsage")]
    WrongPurpose,
    #[error("it finds that invalid")]
    Invalid,
}

impl TlsError {
    /// Whether our own files are the cause.
    pub fn is_ours(&self) -> bool {
        matches!(
            *self.0,
            Cause::NoDirectory
                | Cause::File { .. }
                | Cause::ImpossibleName
                | Cause::OurCertificate(_)
        )
    }

    pub(crate) fn from_rustls(error: &rustls::Error) -> Self {
        use rustls::Error;
        let cause = match error {
            Error::InvalidCertificate(flaw) => Cause::PeersCertificate(flaw.into()),
            Error::NoCertificatesPresented => Cause::NoCertificate,
            Error::AlertReceived(alert) => Cause::of_alert(*alert),
            Error::InvalidMessage(_) => Cause::NotTls,
            Error::PeerIncompatible(_) => Cause::Incompatible,
            other => Cause::Rustls(excerpt(&other.to_string(), QUOTED_CHARS)),
        };
        cause.into()
    }
}

impl From<Cause> for TlsError {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}

impl Cause {
    fn of_alert(alert: AlertDescription) -> Self {
        use AlertDescription as Alert;
        match alert {
            Alert::AccessDenied => Self::AccessDenied,
            Alert::UnknownCA | Alert::DecryptError => {
                Self::OurCertificate(Objection::UnknownIssuer)
            }
            Alert::CertificateExpired => Self::OurCertificate(Objection::Expired),
            Alert::UnsupportedCertificate => Self::OurCertificate(Objection::WrongPurpose),
            Alert::BadCertificate | Alert::CertificateUnknown | Alert::CertificateRequired => {
                Self::OurCertificate(Objection::Invalid)
            }
            other => Self::Alert(other),
        }
    }
}

impl FileFlaw {
    /// The error of the file at `path` having this flaw.
    pub(crate) fn at(self, path: &Path) -> TlsError {
        let path = path.into();
        Cause::File { path, flaw: self }.into()
    }
}

impl From<io::Error> for FileFlaw {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<&CertificateError> for CertificateFlaw {
    fn from(error: &CertificateError) -> Self {
        use CertificateError as Error;
        match error {
            Error::UnknownIssuer | Error::BadSignature => Self::UnknownIssuer,
            Error::ExpiredContext { not_after, .. } => Self::Expired(system_time(not_after)),
            Error::NotValidYetContext { not_before, .. } => {
                Self::NotValidYet(system_time(not_before))
            }
            Error::NotValidForNameContext {
                expected,
                presented,
            } => Self::of_names(expected, presented),
            Error::InvalidPurposeContext { .. } => Self::WrongPurpose,
            other => Self::Invalid(excerpt(&other.to_string(), QUOTED_CHARS)),
        }
    }
}

impl CertificateFlaw {
    /// The flaw of a certificate that lacks the `expected` name. rustls gives each name that it has
    /// in the form `DnsName("n1")`.
    fn of_names(expected: &ServerName<'_>, presented: &[String]) -> Self {
        if presented.is_empty() {
            return Self::NoName;
        }
        if presented.contains(&format!("DnsName(\"{}\")", expected.to_str())) {
            return Self::AddressAsDnsName;
        }
        let mut names = Vec::new();
        for name in presented {
            let in_parentheses = name.split(['(', ')']).nth(1).unwrap_or(name);
            names.push(in_parentheses.trim_matches('"'));
        }
        Self::OtherNames(excerpt(&names.join(" "), QUOTED_CHARS))
    }
}

fn system_time(time: &UnixTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.as_secs())
}
